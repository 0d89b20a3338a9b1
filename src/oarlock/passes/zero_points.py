"""Brings ONNX's other integer products to the one form that `quantization.integer_product` takes.

In that form, the activations have a constant scale and zero point, and the weights are int8 with no zero point.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from oarlock.ir.dims import is_static
from oarlock.ir.graph import Value
from oarlock.ir.ops.elementwise import Cast
from oarlock.ir.ops.linear import Conv, MatMul
from oarlock.ir.ops.movement import Reshape, Transpose
from oarlock.ir.ops.narrow import Dequantize, IntegerSums
from oarlock.ir.types import FLOAT32, INT8, INT16, INT32, UINT8
from oarlock.passes.patterns import is_per_channel
from oarlock.passes.quantization import Dequantized, as_dequantized
from oarlock.passes.rewriter import Rewriter, rewrite

_DEEPEST_EXACT = 2**24 // 255**2  # Products of bytes that a float32 can sum.


def _middle(q: Value) -> int:
    return 128 if q.dtype == UINT8 else 0


def _dequantized(g: Rewriter, q: Value, scale: Value | int, zero_point: Value | int) -> Value:
    numbers = (g.cast(g.value(x, FLOAT32), FLOAT32) for x in (scale, zero_point))
    return g.apply(Dequantize(), q, *(g.with_rank(x, q.rank) if x.rank else x for x in numbers))


def _in_floats(g: Rewriter, op: IntegerSums, x: Value, w: Value, x_zero_point: Value, w_zero_point: Value) -> Value:
    return g.apply(op.inner, _dequantized(g, x, 1, x_zero_point), _dequantized(g, w, 1, w_zero_point))


@rewrite(Cast)
def sums_as_floats(g: Rewriter, op: Cast, x: Value) -> Value | None:
    """float(integer_sums(x, w))  ->  product(dequantize(x), dequantize(w))"""
    move = x.produced_by(Transpose) or x.produced_by(Reshape)
    x = x.operands[0] if move else x
    if op.dtype != FLOAT32 or (sums := x.produced_by(IntegerSums)) is None:
        return None
    g.absorb(x)
    y = _in_floats(g, sums, *x.operands)
    return g.apply(move, y) if move else y


@rewrite(IntegerSums)
def short_sums_through_floats(g: Rewriter, op: IntegerSums, x: Value, w: Value, *zero_points: Value) -> Value | None:
    """integer_sums(x, w)  ->  int(product(dequantize(x), dequantize(w))), for matrices whose sums floats hold."""
    depth = w.shape[-2]
    if not (isinstance(op.inner, MatMul) and isinstance(depth, int) and depth <= _DEEPEST_EXACT):
        return None
    return g.cast(_in_floats(g, op, x, w, *zero_points), INT32)


def _stored_weights(g: Rewriter, op: Conv | MatMul, w: Value) -> Dequantized | None:
    found = as_dequantized(g, w) if isinstance(op, Conv) or w.rank == 2 else None
    is_by_filter = found and found[0].is_constant and all(is_per_channel(numbers, w) for numbers in found[1:])
    return found if is_by_filter and is_static(w.shape) and w.size != 0 else None


@rewrite(Conv, MatMul)
def fix_activation_scale(g: Rewriter, op: Conv | MatMul, x: Value, w: Value) -> Value | None:
    """product((q - z) * s, w)  ->  (product(q - m, w) + (m - z) * sum(w)) * s, for an s and a z that a run finds."""
    if not x.produced_by(Dequantize):
        return None
    q, scale, zero_point = x.operands
    is_dynamic = scale.size == zero_point.size == 1 and not (scale.is_constant and zero_point.is_constant)
    if not is_dynamic or q.dtype not in (INT8, UINT8) or q.shape != x.shape or not _stored_weights(g, op, w):
        return None
    g.absorb(x)
    if isinstance(op, Conv):  # Padding stands for 0, which is z and not m.
        q = g.pad(q, [(0, 0), *op.pads, (0, 0)], fill=zero_point)
        op = replace(op, pads=((0, 0),) * len(op.pads))
    centred = g.apply(op, _dequantized(g, q, 1, _middle(q)), w)
    rest = g.mul(g.reduce("sum", w, range(w.rank - 1)), g.sub(_middle(q), g.reshape(zero_point, ())))
    return g.mul(g.add(centred, rest), g.reshape(scale, ()))


@rewrite(Conv, MatMul)
def centre_weights(g: Rewriter, op: Conv | MatMul, x: Value, w: Value) -> Value | None:
    """product(x, (q - z) * s)  ->  product(x, (q - m) * s) + sum(x) * (m - z) * s. If q - z fits int8, m is z."""
    if not as_dequantized(g, x) or (found := _stored_weights(g, op, w)) is None:
        return None
    q, scale, zero_point = found
    points: Any = zero_point.array
    if (q.dtype == INT8 and not points.any()) or (points % 1).any() or abs(points).max() > 255:
        return None
    centred = g.sub(g.cast(q, INT16), g.cast(zero_point, INT16))
    if (values := centred.array).min() >= -128 and values.max() <= 127:
        return g.apply(op, x, _dequantized(g, g.cast(centred, INT8), scale, 0))
    if isinstance(op, Conv) and op.groups != 1:
        return None
    y = g.apply(op, x, _dequantized(g, g.cast(g.sub(g.cast(q, INT16), _middle(q)), INT8), scale, 0))
    sums = g.reduce("sum", x, [-1], keep=True)
    if isinstance(op, Conv):
        sums = g.apply(op, sums, g.full((*w.shape[:-2], 1, 1), 1, FLOAT32))
    return g.add(y, g.mul(sums, g.reshape(g.mul(g.sub(_middle(q), zero_point), scale), [-1])))


REWRITES = [short_sums_through_floats, fix_activation_scale, centre_weights]
