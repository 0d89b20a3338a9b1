"""Quantised tensors and products. The passes put the products on the integer kernels."""

import numpy as np

from oarlock.errors import ShapeError, UnsupportedError
from oarlock.importers.onnx.registry import onnx_op
from oarlock.importers.onnx.rules.convolution import biased, filters_of
from oarlock.importers.onnx.rules.sliding import AutoPad, channels_first, channels_last, geometry
from oarlock.ir import dims
from oarlock.ir.builder import GraphBuilder, normal_axis
from oarlock.ir.graph import Value
from oarlock.ir.ops.elementwise import Cast
from oarlock.ir.ops.linear import Conv, MatMul
from oarlock.ir.ops.movement import Movement
from oarlock.ir.ops.narrow import Dequantize, IntegerSums, Quantize
from oarlock.ir.types import FLOAT32, UINT8, shapes_differ


def _spread(g: GraphBuilder, numbers: Value, x: Value, axis: int, block_size: int = 0) -> Value:
    """Scales or zero points for the whole of `x`, for each index of an axis or for each block, lined up with `x`."""
    if numbers.size == 1:
        return g.reshape(numbers, ())
    axis = normal_axis(axis, x.rank)
    length = x.shape[axis]
    wanted = x.type.with_dim(axis, dims.ceil_div(length, block_size)).shape if block_size > 0 else (length,)
    if shapes_differ(numbers.shape, wanted):
        raise ShapeError(f"{x.type} needs one scale and zero point, or {list(wanted)}, but has {numbers.type}")
    if block_size > 0:
        return g.gather(numbers, g.div(g.iota(length), block_size), axis)
    return g.reshape(numbers, [length if n == axis else 1 for n in range(x.rank)])


def _rounded(g: GraphBuilder, x: Value, factor: Value, zero_point: Value) -> Value:
    """round(x * factor) + zero_point, in the zero point's dtype."""
    if zero_point.dtype.kind not in "iu" or zero_point.dtype.itemsize > 2:
        raise UnsupportedError(f"it quantises to {zero_point.dtype}")
    if not zero_point.is_constant or (zero_point.array % 2).any():  # `Quantize` adds first, which would move ties.
        x, factor = g.elementwise("rint", g.mul(x, factor)), g.constant(1, FLOAT32)
    limits = np.iinfo(zero_point.dtype)
    return g.apply(Quantize(zero_point.dtype, int(limits.min), int(limits.max)), x, factor, g.cast(zero_point, FLOAT32))


def _is_exact(x: Value) -> bool:
    """Whether every runtime has the same bits for `x`, since no arithmetic on floats has made it."""
    while x.produced_by(Movement) or x.produced_by(Cast):
        x = x.operands[0]
    return x.node is None or bool(x.produced_by(Dequantize))


@onnx_op("QuantizeLinear", ignores="saturate")
def quantize(
    g: GraphBuilder,
    x: Value,
    scale: Value,
    zero_point: Value | None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: np.dtype = UINT8,
    precision: np.dtype | None = None,
) -> Value:
    """A product with the reciprocal is faster, but can round a tie the other way."""
    zero_point = _spread(g, zero_point, x, axis, block_size) if zero_point else g.constant(0, output_dtype)
    scale = _spread(g, scale, x, axis, block_size)
    if precision is None and x.dtype == scale.dtype == FLOAT32 and not _is_exact(x):
        return _rounded(g, x, g.div(1, scale), zero_point)
    dtype = precision or (scale.dtype if x.dtype.kind == "f" else FLOAT32)
    steps = g.cast(g.div(g.cast(x, dtype), g.cast(scale, dtype)), dtype)
    return _rounded(g, g.cast(steps, FLOAT32), g.constant(1, FLOAT32), zero_point)


@onnx_op("DequantizeLinear")
def dequantize(
    g: GraphBuilder,
    x: Value,
    scale: Value,
    zero_point: Value | None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: np.dtype | None,
) -> Value:
    numbers = (_spread(g, g.cast(z, FLOAT32), x, axis, block_size) for z in (scale, _or_zero(g, zero_point, x)))
    return g.cast(g.apply(Dequantize(), x, *numbers), output_dtype or scale.dtype)


@onnx_op("DynamicQuantizeLinear")
def quantize_dynamically(g: GraphBuilder, x: Value) -> tuple[Value, Value, Value]:
    """To the bytes that span the values of `x`, and 0."""
    low, high = (g.elementwise(kind, g.reduce(kind, x, range(x.rank)), 0) for kind in ("min", "max"))
    scale = g.where(g.elementwise("eq", low, high), 1, g.div(g.sub(high, low), 255))
    zero_point = g.cast(g.elementwise("rint", g.clip(g.div(g.elementwise("neg", low), scale), 0, 255)), UINT8)
    return quantize(g, x, scale, zero_point), scale, zero_point


def _or_zero(g: GraphBuilder, zero_point: Value | None, x: Value) -> Value:
    return zero_point or g.constant(0, x.dtype)


def _by_row(g: GraphBuilder, numbers: Value) -> Value:
    """A left operand's scales or zero points. A vector has one for each row."""
    return g.reshape(numbers, ()) if numbers.size == 1 else g.unsqueeze(numbers, 1) if numbers.rank == 1 else numbers


@onnx_op("MatMulInteger")
def integer_matmul(
    g: GraphBuilder, a: Value, b: Value, a_zero_point: Value | None, b_zero_point: Value | None
) -> Value:
    left, right = g.unsqueeze(a, 0) if a.rank == 1 else a, g.unsqueeze(b, 1) if b.rank == 1 else b
    y = g.apply(
        IntegerSums(MatMul()), left, right, _by_row(g, _or_zero(g, a_zero_point, a)), _or_zero(g, b_zero_point, b)
    )
    return g.squeeze(y, [axis for axis, x in ((-2, a), (-1, b)) if x.rank == 1])


@onnx_op("QLinearMatMul")
def quantized_matmul(
    g: GraphBuilder,
    a: Value,
    a_scale: Value,
    a_zero_point: Value | None,
    b: Value,
    b_scale: Value,
    b_zero_point: Value | None,
    y_scale: Value,
    y_zero_point: Value | None,
) -> Value:
    sums = g.cast(integer_matmul(g, a, b, a_zero_point, b_zero_point), FLOAT32)
    factor = g.cast(g.div(g.mul(_by_row(g, a_scale), b_scale), _by_row(g, y_scale)), FLOAT32)
    return _rounded(g, sums, factor, _by_row(g, _or_zero(g, y_zero_point, a)))


@onnx_op("ConvInteger")
def integer_conv(
    g: GraphBuilder,
    x: Value,
    w: Value,
    x_zero_point: Value | None,
    w_zero_point: Value | None,
    *,
    kernel_shape: list[int] | None,
    strides: list[int] | None,
    dilations: list[int] | None,
    pads: list[int] | None,
    auto_pad: AutoPad = "NOTSET",
    group: int = 1,
) -> Value:
    op = Conv(*geometry(x.shape[2:], w.shape[2:], strides, dilations, pads, auto_pad), group)
    return channels_first(g, _convolved(g, op, x, x_zero_point, filters_of(g, w, kernel_shape), w_zero_point))


@onnx_op("QLinearConv")
def quantized_conv(
    g: GraphBuilder,
    x: Value,
    x_scale: Value,
    x_zero_point: Value | None,
    w: Value,
    w_scale: Value,
    w_zero_point: Value | None,
    y_scale: Value,
    y_zero_point: Value | None,
    bias: Value | None,
    *,
    kernel_shape: list[int] | None,
    strides: list[int] | None,
    dilations: list[int] | None,
    pads: list[int] | None,
    auto_pad: AutoPad = "NOTSET",
    group: int = 1,
) -> Value:
    op = Conv(*geometry(x.shape[2:], w.shape[2:], strides, dilations, pads, auto_pad), group)
    sums = g.cast(_convolved(g, op, x, x_zero_point, filters_of(g, w, kernel_shape), w_zero_point), FLOAT32)
    factor = g.div(g.mul(g.reshape(x_scale, ()), _spread(g, w_scale, sums, -1)), g.reshape(y_scale, ()))
    zero_point = g.reshape(_or_zero(g, y_zero_point, x), ())
    return channels_first(g, _rounded(g, biased(g, sums, bias and g.cast(bias, FLOAT32)), factor, zero_point))


def _convolved(
    g: GraphBuilder, op: Conv, x: Value, x_zero_point: Value | None, filters: Value, w_zero_point: Value | None
) -> Value:
    points = g.reshape(_or_zero(g, x_zero_point, x), ()), _spread(g, _or_zero(g, w_zero_point, filters), filters, -1)
    return g.apply(IntegerSums(op), channels_last(g, x), filters, *points)
