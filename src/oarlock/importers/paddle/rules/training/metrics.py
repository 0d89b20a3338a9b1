"""Statistics that a training program keeps from step to step."""

from oarlock.importers.paddle.frame import Context
from oarlock.importers.paddle.registry import legacy, paddle_op, pir
from oarlock.importers.paddle.rules.common import scalar
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value
from oarlock.ir.ops.control import Check
from oarlock.ir.ops.indexing import ScatterElements
from oarlock.ir.ops.reduction import Scan
from oarlock.ir.types import BOOL, FLOAT32, FLOAT64, INT64

_LONGEST_SUM = 16384  # Terms, after which a running sum moves on to the next buffer so as to lose no precision.


@paddle_op("auc", "x=Predict _=curve -> AUC StatPosOut StatNegOut")
def area_under_curve(
    g: GraphBuilder,
    op: Context,
    x: Value,
    label: Value,
    stat_pos: Value,
    stat_neg: Value,
    ins_tag_weight: Value | None,
    *,
    num_thresholds: int = 8191,
    slide_steps: int = 1,
) -> tuple[Value, ...]:
    """The area under the ROC curve, from a histogram of the scores of positive samples and one of negative ones.

    They cover the last `slide_steps` batches, or for 0 all so far. A batch whose first weight is 0 does not count.
    """
    rows, bins = x.shape[0], num_thresholds + 1
    scores, label = g.reshape(g.narrow(x, 1, x.shape[1] - 1, 1), [rows]), g.reshape(label, [rows])
    g.emit(Check("a score is not between 0 and 1"), [g.elementwise("eq", scores, g.clip(scores, 0, 1))])
    places = g.cast(g.mul(scores, num_thresholds), INT64)
    is_real = g.constant(True)
    if ins_tag_weight:
        is_real = scalar(g, g.narrow(g.reshape(ins_tag_weight, [-1]), 0, 0, 1), BOOL)

    def counted(state: Value, test: str) -> tuple[Value, Value]:
        ones = g.cast(g.elementwise(test, label, 0), INT64)
        histogram = g.apply(ScatterElements(0, "add"), g.full([bins], 0, INT64), places, ones)
        total, new = _with_batch(g, g.reshape(state, [state.size]), histogram, is_real, slide_steps)
        is_one_row = not slide_steps and op.frame.program.format == "ProgramDesc"
        return g.cast(total, FLOAT64), g.with_rank(total, 2) if is_one_row else g.reshape(new, state.shape)

    (positives, stat_pos), (negatives, stat_neg) = counted(stat_pos, "gt"), counted(stat_neg, "eq")
    outranked = g.sub(g.apply(Scan("sum", 0), negatives), g.mul(negatives, 0.5))  # A tie counts as half.
    pairs = g.mul(g.reduce("sum", positives, [0]), g.reduce("sum", negatives, [0]))
    return g.div(g.reduce("sum", g.mul(positives, outranked), [0]), g.maximum(pairs, 1)), stat_pos, stat_neg


def _with_batch(g: GraphBuilder, state: Value, histogram: Value, is_real: Value, steps: int) -> tuple[Value, Value]:
    """The total and the new state. With `steps`, that is a ring of histograms, their total and a count of steps."""
    bins, added = histogram.size, g.where(is_real, histogram, 0)
    if not steps:  # The state may have room for a count all the same.
        total, unused = g.split(state, 0, [bins, state.size - bins])
        return g.add(total, added), g.concat([g.add(total, added), unused], 0)
    flat, total, count = g.split(state, 0, [steps * bins, bins, 1])
    ring = g.reshape(flat, (steps, bins))
    is_oldest = g.unsqueeze(g.elementwise("eq", g.iota(steps), g.elementwise("mod", count, steps)), 1)
    total = g.add(g.sub(total, g.reduce("sum", g.where(is_oldest, ring, 0), [0])), added)
    return total, g.concat([g.reshape(g.where(is_oldest, histogram, ring), flat.shape), total, g.add(count, 1)], 0)


_SUMS = "sum_1 sum_2 sum_3 num_accumulates old_num_accumulates num_updates".split()  # noqa: SIM905


@legacy("average_accumulates", f"-> {' '.join(f'out_{name}' for name in _SUMS)}")
@pir("average_accumulates_", f"-> {' '.join(f'in_{name}' for name in _SUMS)}")
def accumulate_for_average(
    g: GraphBuilder,
    param: Value,
    in_sum_1: Value,
    in_sum_2: Value,
    in_sum_3: Value,
    in_num_accumulates: Value,
    in_old_num_accumulates: Value,
    in_num_updates: Value,
    *,
    max_average_window: int,
    average_window: float = 0,
    min_average_window: int = 10000,
) -> tuple[Value, ...]:
    """Model averaging. The first two sums hold a parameter's values in this window of steps, the third the last's."""
    updates, count = g.add(in_num_updates, 1), g.add(in_num_accumulates, 1)
    window = g.minimum(g.cast(g.mul(g.cast(updates, FLOAT32), average_window), INT64), max_average_window)
    closes = scalar(g, g.elementwise("ge", count, g.maximum(window, min_average_window)), BOOL)
    spills = scalar(g, g.elementwise("eq", g.elementwise("mod", updates, _LONGEST_SUM), 0), BOOL)
    first = g.add(in_sum_1, g.cast(param, in_sum_1.dtype))
    whole = g.add(first, in_sum_2)
    return (
        g.where(g.elementwise("or", closes, spills), 0, first),
        g.where(closes, 0, g.where(spills, whole, in_sum_2)),
        g.where(closes, whole, in_sum_3),
        g.where(closes, 0, count),
        g.where(closes, count, in_old_num_accumulates),
        updates,
    )
