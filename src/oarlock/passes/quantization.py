"""Turns what lies between a quantised program's `Quantize` and `Dequantize` ops into arithmetic on the integers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.ir.dims import is_static
from oarlock.ir.graph import Value
from oarlock.ir.op import Op
from oarlock.ir.ops.linear import Conv, MatMul
from oarlock.ir.ops.movement import Reshape, Transpose
from oarlock.ir.ops.narrow import Dequantize, IntegerProduct, Quantize, Widened
from oarlock.ir.ops.pooling import AdaptivePool, Pool
from oarlock.ir.ops.reduction import Reduce
from oarlock.ir.types import FLOAT32, INT8, INT32, UINT8
from oarlock.passes.patterns import is_per_channel, made_by, number
from oarlock.passes.rewriter import Rewrite, Rewriter, rewrite

DEEPEST = 65_000  # Products of bytes that an int32 can sum.
_MOST_DEPTHWISE_TAPS = 32  # Along a line.

Dequantized = tuple[Value, Value, Value]  # The integers, their scale and their zero point.


def as_dequantized(g: Rewriter, x: Value) -> Dequantized | None:
    """`x` as bytes with a constant scale and zero point. Transposes and reshapes of it are applied to the bytes."""
    if x.produced_by(Dequantize):
        q, scale, zero_point = x.operands
        fits = q.dtype in (INT8, UINT8) and q.shape == x.shape and scale.is_constant and zero_point.is_constant
        return (q, scale, zero_point) if fits else None
    op = x.produced_by(Transpose) or x.produced_by(Reshape)
    if op is None or (found := as_dequantized(g, x.operands[0])) is None:
        return None
    q, *others = found
    moved = []
    for other in others:
        if other.size == 1:
            moved.append(g.reshape(other, ()))
        elif isinstance(op, Transpose):
            moved.append(g.apply(op, other))
        elif [dim for dim in q.shape if dim != 1] == [dim for dim in op.shape if dim != 1]:  # Only adds or drops 1s.
            sizes = iter([own for own, dim in zip(other.shape, q.shape) if dim != 1])
            moved.append(g.reshape(other, [1 if dim == 1 else next(sizes) for dim in op.shape]))
        else:
            return None
    return g.apply(op, q), moved[0], moved[1]


def _as_whole_numbers(g: Rewriter, w: Value) -> Dequantized | None:
    """Paddle's older tools store quantised weights as floats, and scale the product afterwards."""
    values = w.array
    if not ((values == np.rint(values)) & (values >= -128) & (values <= 127)).all():
        return None
    return g.cast(w, INT8), g.constant(1, FLOAT32), g.constant(0, FLOAT32)


@rewrite(Conv, MatMul)
def integer_product(g: Rewriter, op: Conv | MatMul, x: Value, w: Value) -> Value | None:
    """product(dequantize(x), dequantize(w))  ->  integer_product(x, w), for weights with a scale for each filter."""
    if (left := as_dequantized(g, x)) is None or not is_static((*w.shape, x.shape[-1])):
        return None
    q, x_scale, zero_point = left
    right = _as_whole_numbers(g, w) if w.is_constant and number(x_scale) == 1 else as_dequantized(g, w)
    if right is None or (isinstance(op, MatMul) and w.rank != 2):
        return None
    weights, w_scale, w_zero_point = right
    shape: Any = w.shape
    points = zero_point.array
    is_symmetric = weights.is_constant and weights.dtype == INT8 and not w_zero_point.array.any()
    scales_fit = x_scale.size == 1 and is_per_channel(zero_point, q) and is_per_channel(w_scale, w)
    is_byte = (points == np.rint(points)) & (points >= np.iinfo(q.dtype).min) & (points <= np.iinfo(q.dtype).max)
    if not (is_symmetric and scales_fit and is_byte.all() and 0 < math.prod(shape[:-1]) <= DEEPEST):
        return None
    g.absorb(x, w)
    channels: Any = x.shape[-1]
    scale = np.broadcast_to(x_scale.array.ravel() * w_scale.array.ravel(), shape[-1])
    zero_points = g.constant(np.broadcast_to(points.ravel(), channels), INT32)
    return g.apply(IntegerProduct(op), q, weights, zero_points, g.constant(scale))


def activations_as(dtype: np.dtype) -> Rewrite:
    """A CPU's dot product takes either signed or unsigned activations. One is the other plus 128."""

    @rewrite(Dequantize, IntegerProduct)
    def match_signedness(g: Rewriter, op: Op, q: Value, *others: Value) -> Value | None:
        if q.dtype not in (INT8, UINT8) or q.dtype == dtype or q.is_constant:
            return None
        shift = 128 if dtype == UINT8 else -128
        if made := q.produced_by(Quantize):
            x, factor, zero_point = q.operands
            g.absorb(q)
            q = g.apply(
                Quantize(dtype, made.low + shift, made.high + shift, made.ties), x, factor, g.add(zero_point, shift)
            )
        elif isinstance(op, IntegerProduct):
            q = requantized(g, g.add(g.cast(q, FLOAT32), shift), dtype)
        else:
            return None
        second, zero_point, *rest = others  # The zero point is the third operand of both.
        return g.apply(op, q, second, g.add(zero_point, shift), *rest)

    return match_signedness


@rewrite(Quantize)
def quantize_once(g: Rewriter, op: Quantize, x: Value, factor: Value, zero_point: Value) -> Value | None:
    """quantize(clip(dequantize(quantize(y))))  ->  quantize(y), with tighter bounds, if both have the same steps."""
    steps: list[tuple[Op, Sequence[Value]]] = [(op, (factor, zero_point))]
    while x.node and (made_by(x, "max") or made_by(x, "min") or made_by(x, "div")) and g.has_one_use(x):
        steps.append((x.node.op, x.operands[1:]))
        x = x.operands[0]
    if not x.produced_by(Dequantize) or not g.has_one_use(x):
        return None
    q, *numbers = x.operands
    steps.append((Dequantize(), numbers))
    first = q.produced_by(Quantize)
    is_uniform = all(c.is_constant and not c.rank for _, constants in steps for c in constants)
    if not (first and is_uniform and q.dtype.itemsize == 1 and g.has_one_use(q)):
        return None
    every = table = np.arange(first.low, first.high + 1)
    with np.errstate(all="ignore"):
        for step, constants in reversed(steps):
            table = step.reference(table, *(c.array for c in constants))
    shift, low, high = np.iinfo(op.dtype).min - np.iinfo(q.dtype).min, int(table[0]), int(table[-1])
    if low > high or not np.array_equal(table, (every + shift).clip(low, high)):
        return None
    y, factor, zero_point = q.operands
    g.absorb(q, x)
    return g.apply(Quantize(op.dtype, low, high, first.ties), y, factor, g.add(zero_point, shift))


def requantized(g: Rewriter, x: Value, dtype: np.dtype) -> Value:
    """Floats that hold whole numbers, as bytes."""
    limits = np.iinfo(dtype)
    return g.apply(Quantize(dtype, int(limits.min), int(limits.max)), x, g.constant(1, FLOAT32), g.constant(0, FLOAT32))


def is_plain_depthwise(op: Op, w: Value) -> bool:
    return isinstance(op, Conv) and w.rank == 4 and op.groups != 1 and w.shape[2:] == (1, op.groups)


def floats_where_needed(has_integer_kernels: bool) -> Rewrite:
    @rewrite(IntegerProduct)
    def integer_product_as_floats(
        g: Rewriter, op: IntegerProduct, x: Value, w: Value, zero_point: Value, scale: Value
    ) -> Value | None:
        """The same arithmetic in float32, where there is no integer kernel or it would be slower."""
        shape: Any = w.shape
        if is_plain_depthwise(op.inner, w):
            has_kernel = shape[1] <= _MOST_DEPTHWISE_TAPS
        else:
            has_kernel = not isinstance(op.inner, Conv) or op.inner.groups == 1 or shape[-2] % 4 == 0
        if has_integer_kernels and has_kernel:
            return None
        centred = g.apply(Dequantize(), x, g.constant(1, FLOAT32), g.with_rank(g.cast(zero_point, FLOAT32), x.rank))
        if isinstance(op.inner, Conv) and op.inner.groups == 1:
            # Still narrow, so no device takes a fast algorithm, whose rounding would move the next `Quantize` a step.
            return g.mul(g.apply(Widened(op.inner), centred, g.cast(w, FLOAT32)), scale)
        return g.apply(op.inner, centred, g.mul(g.cast(w, FLOAT32), scale))

    return integer_product_as_floats


@rewrite(Dequantize)
def dequantize_constant(g: Rewriter, op: Dequantize, q: Value, scale: Value, zero_point: Value) -> Value | None:
    """A weight that no integer product took becomes a constant of floats."""
    if not q.is_constant:
        return None
    floats = g.cast(q, FLOAT32)
    return g.mul(floats if number(zero_point) == 0 else g.sub(floats, zero_point), scale)


@rewrite(Pool, AdaptivePool, Reduce)
def pool_integers(g: Rewriter, op: Pool | AdaptivePool | Reduce, x: Value) -> Value | None:
    """pool(dequantize(q))  ->  dequantize(pool(q)), so that the pool reads bytes."""
    if not x.produced_by(Dequantize) or (found := as_dequantized(g, x)) is None:
        return None
    q, scale, zero_point = found
    if not (is_per_channel(scale, q) and is_per_channel(zero_point, q) and (scale.array > 0).all()):
        return None
    if isinstance(op, Reduce) and op != Reduce("mean", tuple(range(1, x.rank - 1))):
        return None
    if isinstance(op, Pool) and not reads_only_pixels(op, op.kind == "max"):
        return None
    g.absorb(x)
    return g.mul(g.sub(g.apply(Widened(op), q), zero_point), scale)


def reads_only_pixels(op: Pool, ignores_padding: bool) -> bool:
    """Whether each window's result depends on pixels alone, and not on what stands for padding."""
    geometry: Any = op.window, op.strides, op.pads
    if not is_static((*op.window, *(pad for pair in op.pads for pad in pair))) or set(op.dilations) != {1}:
        return False
    # The last window may hang over the padding by less than a stride.
    return all(
        max(pads) + stride <= window and (ignores_padding or not any(pads)) for window, stride, pads in zip(*geometry)
    )


@rewrite(IntegerProduct)
def pad_channels(g: Rewriter, op: IntegerProduct, x: Value, w: Value, zero_point: Value, scale: Value) -> Value | None:
    """A dot product takes four channels at a time. The weights of the added ones are zeros."""
    if is_plain_depthwise(op.inner, w) or (missing := -w.shape[-2] % 4) == 0:
        return None
    return g.apply(op, padded(g, x, -1, missing), padded(g, w, -2, missing), padded(g, zero_point, 0, missing), scale)


def padded(g: Rewriter, x: Value, axis: int, count: Any) -> Value:
    return g.pad(x, [(0, count if n == axis % x.rank else 0) for n in range(x.rank)])
