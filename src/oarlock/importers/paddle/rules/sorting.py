"""Ops that sort, search and find distinct elements, and Viterbi decoding."""

import numpy as np

from oarlock.importers import distinct
from oarlock.importers.formulas import count_before
from oarlock.importers.paddle.registry import legacy, paddle_op, pir
from oarlock.ir.builder import GraphBuilder, normal_axis
from oarlock.ir.dims import Dim
from oarlock.ir.graph import Value
from oarlock.ir.ops.decoding import Viterbi
from oarlock.ir.ops.reduction import TopK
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
    values, *places = distinct.unique(g, x, axis[0] if axis else None, is_sorted or always_sorted)
    return values, *(g.cast(part, dtype) for part in places)


@paddle_op("unique_consecutive", f"{_RETURNS} -> Out Index Counts")
def unique_consecutive(
    g: GraphBuilder, x: Value, *, axis: list[int] | None, dtype: np.dtype = INT64
) -> tuple[Value, ...]:
    values, *places = distinct.unique_consecutive(g, x, axis[0] if axis else None)
    return values, *(g.cast(part, INT32 if dtype == INT32 else INT64) for part in places)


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
