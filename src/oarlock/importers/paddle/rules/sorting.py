"""Ops that sort, search and find distinct elements, and Viterbi decoding."""

import numpy as np

from oarlock.importers.formulas import count_before
from oarlock.importers.paddle.registry import legacy, paddle_op, pir
from oarlock.ir import dims
from oarlock.ir.builder import GraphBuilder, normal_axis
from oarlock.ir.dims import Dim, Symbol
from oarlock.ir.graph import Value
from oarlock.ir.ops.decoding import Viterbi
from oarlock.ir.ops.indexing import NonZero, ScatterElements
from oarlock.ir.ops.reduction import Scan, TopK
from oarlock.ir.types import INT32, INT64

_RETURNS = "_=return_index|return_inverse|return_counts"


@paddle_op("top_k top_k_v2 / topk", "k=K _=sorted -> Out Indices")
def topk(g: GraphBuilder, x: Value, k: Dim = 1, *, axis: int = -1, largest: bool = True) -> tuple[Value, ...]:
    if not x.rank:
        return x, g.constant(0, INT64)
    return g.apply_all(TopK(k, normal_axis(axis, x.rank), largest), x)


@paddle_op("argsort", "_=stable -> Out Indices")
def argsort(g: GraphBuilder, x: Value, *, axis: int = -1, descending: bool = False) -> tuple[Value, ...]:
    return topk(g, x, x.shape[normal_axis(axis, x.rank)] if x.rank else 1, axis=axis, largest=descending)


@paddle_op("kthvalue", "-> Out Indices")
def kthvalue(g: GraphBuilder, x: Value, *, k: int = 1, axis: int = -1, keepdim: bool = False) -> tuple[Value, ...]:
    smallest = topk(g, x, k, axis=axis, largest=False)
    if not x.rank:
        return smallest
    return tuple(g.squeeze(g.narrow(part, axis, k - 1, 1), [] if keepdim else [axis]) for part in smallest)


@paddle_op("searchsorted")
def searchsorted(
    g: GraphBuilder, sorted_sequence: Value, values: Value, *, out_int32: bool = False, right: bool = False
) -> Value:
    dtypes = sorted_sequence.dtype, values.dtype
    common = np.result_type(*([dtype for dtype in dtypes if dtype.kind == "f"] or dtypes))
    rows = values if sorted_sequence.rank > 1 else g.reshape(values, [values.size])
    counts = count_before(g, g.cast(sorted_sequence, common), g.cast(rows, common), right)
    return g.cast(g.reshape(counts, values.shape), INT32 if out_int32 else INT64)


def _rows(g: GraphBuilder, x: Value, axis: list[int] | None) -> tuple[Value, int, Value]:
    """`x`, flat if there is no axis; the axis; and a matrix with a row for each place along it."""
    if not axis:
        x = g.reshape(x, [x.size])
    along = normal_axis(axis[0], x.rank) if axis else 0
    front = g.move_axis(x, along, 0)
    return x, along, g.reshape(front, (front.shape[0], dims.product(front.shape[1:])))


def _runs(g: GraphBuilder, rows: Value) -> tuple[Value, Value, Value]:
    """Where each run of equal rows starts, which run each row is in, and each run's length."""
    count = rows.shape[0]
    before = g.narrow(g.pad(rows, [(1, 0), (0, 0)]), 0, 0, count)
    differs = g.reduce("max", g.elementwise("ne", rows, before), [1])
    is_first = g.elementwise("or", differs, g.elementwise("eq", g.iota(count), 0))
    starts = g.squeeze(g.apply(NonZero(Symbol()), is_first), [1])
    ends = g.narrow(g.pad(starts, [(0, 1)], fill=count), 0, 1, starts.size)
    return starts, g.sub(g.apply(Scan("sum", 0), g.cast(is_first, INT64)), 1), g.sub(ends, starts)


def ranks_of(g: GraphBuilder, order: Value) -> Value:
    """The inverse of a permutation."""
    return g.apply(ScatterElements(0), order, order, g.iota(order.size))


@legacy("unique", f"{_RETURNS} -> Out Indices Index Counts")
@legacy("unique_with_counts", "-> Out _ Index Count")
@pir("unique", _RETURNS, always_sorted=True)
def unique(
    g: GraphBuilder,
    x: Value,
    *,
    axis: list[int] | None,
    dtype: np.dtype = INT64,
    is_sorted: bool = False,
    always_sorted: bool = False,
) -> tuple[Value, ...]:
    """Paddle 1 leaves the distinct elements in the order in which they first appear."""
    x, along, rows = _rows(g, x, axis)
    order = g.iota(rows.shape[0])
    for column in reversed(range(g.fixed(rows.shape[1]))):  # Stable sorts from the last column are lexicographic.
        keys = g.gather(g.squeeze(g.narrow(rows, 1, column, 1), [1]), order, 0)
        order = g.gather(order, argsort(g, keys)[1], 0)
    starts, groups, counts = _runs(g, g.gather(rows, order, 0))
    firsts, inverse = g.gather(order, starts, 0), g.gather(groups, ranks_of(g, order), 0)
    if not (is_sorted or always_sorted):
        firsts, by_appearance = argsort(g, firsts)
        inverse, counts = g.gather(ranks_of(g, by_appearance), inverse, 0), g.gather(counts, by_appearance, 0)
    return g.gather(x, firsts, along), *(g.cast(part, dtype) for part in (firsts, inverse, counts))


@paddle_op("unique_consecutive", f"{_RETURNS} -> Out Index Counts")
def unique_consecutive(
    g: GraphBuilder, x: Value, *, axis: list[int] | None, dtype: np.dtype = INT64
) -> tuple[Value, ...]:
    x, along, rows = _rows(g, x, axis)
    starts, groups, counts = _runs(g, rows)
    return g.gather(x, starts, along), *(g.cast(part, INT32 if dtype == INT32 else INT64) for part in (groups, counts))


@paddle_op("viterbi_decode", "-> Scores Path")
def viterbi_decode(
    g: GraphBuilder, input: Value, transition: Value, length: Value, *, include_bos_eos_tag: bool = True
) -> tuple[Value, Value]:
    length = g.cast(g.reshape(length, input.shape[:1]), INT64)
    if include_bos_eos_tag:  # The last row of the transitions scores a first tag, and the one before it a last tag.
        steps, tags = g.unsqueeze(g.iota(input.shape[1]), 1), transition.shape[0]
        for row, step in ((tags - 1, g.constant(0, INT64)), (tags - 2, g.reshape(g.sub(length, 1), (-1, 1, 1)))):
            input = g.where(g.elementwise("eq", steps, step), g.add(input, g.narrow(transition, 0, row, 1)), input)
    scores, paths = g.apply_all(Viterbi(), input, transition, length)
    (longest,) = g.sizes(g.reduce("max", length, [0]))
    return scores, g.narrow(paths, 1, 0, longest)
