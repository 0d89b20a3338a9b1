"""Connectionist temporal classification, the loss of text and speech recognisers.

A path goes through a row's labels, with a blank on each side of each one. These are its states.
"""

from oarlock.errors import UnsupportedError
from oarlock.importers.paddle.registry import paddle_op
from oarlock.ir import flow
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value
from oarlock.ir.ops.control import Check
from oarlock.ir.ops.indexing import GatherElements, ScatterElements
from oarlock.ir.ops.reduction import Softmax
from oarlock.ir.types import INT64

_NEVER = -1e30  # The logarithm of 0. It is finite, so that a difference of two is a number.


@paddle_op("warpctc", "_=norm_by_times -> Loss WarpCTCGrad")
def ctc_loss(
    g: GraphBuilder,
    logits: Value,
    label: Value,
    logits_length: Value | None,
    label_length: Value | None,
    *,
    blank: int = 0,
) -> tuple[Value, Value]:
    """Also gives the gradient by `logits`. Both are 0 for a row that has too few frames for its labels."""
    if logits_length is None or label_length is None:
        raise UnsupportedError("it works on packed sequences (LoD); give it padded batches and their lengths")
    (time, batch, _), longest = logits.shape, label.shape[1]
    frames, labels = _lengths(g, logits_length, logits, 0), _lengths(g, label_length, label, 1)
    given = g.where(g.elementwise("lt", g.iota(longest), labels), g.cast(label, INT64), blank)
    pairs = g.pad(g.unsqueeze(given, 2), [(0, 0), (0, 0), (1, 0)], fill=blank)
    states = g.pad(g.reshape(pairs, (batch, 2 * longest)), [(0, 0), (0, 1)], fill=blank)
    classes = g.broadcast(states, (time, *states.shape))
    log_p = g.apply(Softmax(2, log=True), logits)
    emitted = g.maximum(g.apply(GatherElements(2, wraps=False), log_p, classes), _NEVER)
    is_frame = g.elementwise("lt", g.reshape(g.iota(time), (time, 1, 1)), frames)

    up_to = _paths(g, emitted, is_frame, states, g.full(labels.shape, 0, INT64))
    mirrored = g.flip(emitted, [0, 2]), g.flip(is_frame, [0]), g.flip(states, [1])
    from_on = g.flip(_paths(g, *mirrored, g.mul(g.sub(longest, labels), 2)), [0, 2])
    through = g.where(is_frame, g.sub(g.add(up_to, from_on), emitted), _NEVER)
    total = _log_sum(g, g.squeeze(g.narrow(through, 0, 0, 1), [0]), 1)

    is_possible = g.elementwise("gt", total, _NEVER / 2)
    against = g.elementwise("neg", g.elementwise("exp", g.sub(through, total)))
    gradient = g.apply(ScatterElements(2, "add"), g.elementwise("exp", log_p), classes, against)
    loss = g.where(is_possible, g.elementwise("neg", total), 0)
    return loss, g.where(g.elementwise("and", is_frame, is_possible), gradient, 0)


@paddle_op("warpctc_grad", "_ logits_length slope loss_grad slope=WarpCTCGrad _=Logits|blank -> Logits@GRAD")
def ctc_loss_grad(
    g: GraphBuilder, logits_length: Value, slope: Value, loss_grad: Value, *, norm_by_times: bool = False
) -> Value:
    if norm_by_times:
        loss_grad = g.div(loss_grad, g.reshape(g.cast(g.maximum(logits_length, 1), slope.dtype), loss_grad.shape))
    return g.mul(slope, loss_grad)


def _lengths(g: GraphBuilder, lengths: Value, padded: Value, axis: int) -> Value:
    """As a column. `padded` has its rows along the other of its first two axes."""
    column = g.reshape(g.cast(lengths, INT64), (padded.shape[1 - axis], 1))
    fits = g.elementwise("eq", column, g.clip(column, 0, g.size_tensor(padded.shape[axis])))
    g.emit(Check("a sequence's length is negative, or more than its padded length"), [fits])
    return column


def _paths(g: GraphBuilder, emitted: Value, is_frame: Value, states: Value, start: Value) -> Value:
    """[time, batch, states]: the log probability of all paths from the state `start` that are there at that time."""
    time, _, count = emitted.shape
    may_skip = g.elementwise("ne", states, _shifted(g, states, 2))  # Only the blank between two different labels.

    def step(region: GraphBuilder, state: flow.Values) -> tuple[Value, flow.Values]:
        t, before, history = state
        assert t and before
        advancing = _shifted(region, before, 1, _NEVER)
        skipping = region.where(may_skip, _shifted(region, before, 2, _NEVER), _NEVER)
        arriving = region.squeeze(_log_sum(region, region.stack([before, advancing, skipping], 0), 0), [0])
        after = region.where(region.gather(is_frame, t, 0), region.add(arriving, region.gather(emitted, t, 0)), before)
        following = region.add(t, 1)
        return region.elementwise("lt", following, time), [following, after, flow.list_write(region, history, t, after)]

    first = g.where(g.elementwise("eq", g.iota(count), start), g.constant(0, emitted.dtype), _NEVER)
    zero = g.constant(0, INT64)
    *_, history = flow.loop(g, g.elementwise("lt", zero, time), [zero, first, None], step)
    return g.reshape(flow.list_join(g, history, 0, stack=True), emitted.shape) if history else emitted


def _shifted(g: GraphBuilder, x: Value, by: int, fill: float = 0) -> Value:
    return g.narrow(g.pad(x, [(0, 0), (by, 0)], fill=fill), 1, 0, x.shape[1])


def _log_sum(g: GraphBuilder, logs: Value, axis: int) -> Value:
    largest = g.reduce("max", logs, [axis], keep=True)
    shares = g.elementwise("exp", g.sub(logs, largest))
    return g.add(g.elementwise("log", g.reduce("sum", shares, [axis], keep=True)), largest)
