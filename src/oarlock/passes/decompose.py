"""Uncommon forms of ops, written in terms of the forms that have kernels."""

from __future__ import annotations

from dataclasses import replace

from oarlock.ir.dims import Expr, product
from oarlock.ir.graph import Value
from oarlock.ir.op import Op
from oarlock.ir.ops.elementwise import Elementwise
from oarlock.ir.ops.linear import Conv, Convolution, MatMul
from oarlock.ir.ops.movement import Transpose
from oarlock.ir.ops.pooling import AdaptivePool, Pool
from oarlock.ir.ops.reduction import Normalize, Reduce, Softmax
from oarlock.ir.ops.resize import Resize
from oarlock.ir.ops.rounding import RoundToBfloat16
from oarlock.ir.types import BFLOAT16, FLOAT16, FLOAT32
from oarlock.passes.rewriter import Rewriter, rewrite

_SHORTEST_SUM = 32  # Terms. A shorter row fills too few vectors for a sum to beat the product.


@rewrite(Elementwise, MatMul, Convolution, Pool, AdaptivePool, Resize, Reduce, Softmax, Normalize)
def compute_halves_as_floats(g: Rewriter, op: Op, *operands: Value) -> Value | None:
    """Each result is still rounded to half precision, as the frameworks round it."""
    if operands[-1].dtype != FLOAT16:
        return None
    result = g.apply(op, *(g.cast(x, FLOAT32) if x.dtype == FLOAT16 else x for x in operands))
    return g.cast(result, FLOAT16) if result.dtype == FLOAT32 else result


@rewrite(RoundToBfloat16)
def round_by_casts(g: Rewriter, op: RoundToBfloat16, x: Value) -> Value:
    return g.cast(g.cast(x, BFLOAT16), FLOAT32)


@rewrite(Pool, AdaptivePool)
def global_pool_as_reduce(g: Rewriter, op: Pool | AdaptivePool, x: Value) -> Value | None:
    if set(op.size) != {1} or op.kind != "mean":
        return None
    if isinstance(op, Pool) and (op.window != x.shape[1:-1] or set(op.pads) != {(0, 0)} or set(op.dilations) != {1}):
        return None
    return g.reduce("mean", x, range(1, x.rank - 1), keep=True)


@rewrite(Softmax)
def softmax_across_rows(g: Rewriter, op: Softmax, x: Value) -> Value | None:
    if op.axis == x.rank - 1 or x.dtype != FLOAT32:
        return None
    return g.move_axis(g.apply(replace(op, axis=x.rank - 1), g.move_axis(x, op.axis, -1)), -1, op.axis)


@rewrite(Normalize)
def normalize_across_rows(g: Rewriter, op: Normalize, x: Value) -> Value | None:
    if op.axes == (x.rank - 1,) or x.dtype != FLOAT32:
        return None
    first = x.rank - len(op.axes)
    if op.axes == tuple(range(first, x.rank)):
        rows = g.reshape(x, (*x.shape[:first], product(x.shape[first:])))
        return g.reshape(g.apply(replace(op, axes=(first,)), rows), x.shape)
    centred = g.sub(x, g.reduce("mean", x, op.axes, keep=True))
    variance = g.reduce("mean", g.mul(centred, centred), op.axes, keep=True)
    return g.mul(centred, g.div(1, g.elementwise("sqrt", g.add(variance, op.epsilon))))


@rewrite(Conv)
def depthwise_in_plain_form(g: Rewriter, op: Conv, x: Value, w: Value) -> Value | None:
    """A depthwise convolution with two spatial axes and one filter for each channel."""
    if op.groups == 1 or w.shape[-2] != 1 or not isinstance(filters := w.shape[-1], int):
        return None
    if x.rank == 3:
        flat = Conv((1, *op.strides), (1, *op.dilations), ((0, 0), *op.pads), op.groups)
        return g.squeeze(g.apply(flat, g.unsqueeze(x, 1), g.unsqueeze(w, 0)), [1])
    if x.rank == 4 and filters != op.groups:
        repeated = g.broadcast(g.unsqueeze(x, -1), (*x.shape[:-1], op.groups, filters // op.groups))
        return g.apply(replace(op, groups=filters), g.reshape(repeated, (*x.shape[:-1], filters)), w)
    return None


@rewrite(MatMul)
def one_column_as_sum(g: Rewriter, op: MatMul, a: Value, w: Value) -> Value | None:
    """A product with one column would leave all lanes of the register tile but one idle."""
    depth = a.shape[-1]
    is_one_column = w.shape[-1] == 1 and w.size == w.shape[-2]
    is_short = not isinstance(depth, Expr) and depth < _SHORTEST_SUM
    if not is_one_column or is_short or a.dtype != FLOAT32 or a.produced_by(Transpose):
        return None
    return g.reduce("sum", g.mul(a, g.reshape(w, w.shape[-2:-1])), [-1], keep=True) if w.rank <= a.rank else None


HALF_PRECISION = [compute_halves_as_floats, round_by_casts]
REWRITES = [
    global_pool_as_reduce,
    softmax_across_rows,
    normalize_across_rows,
    depthwise_in_plain_form,
    one_column_as_sum,
]
