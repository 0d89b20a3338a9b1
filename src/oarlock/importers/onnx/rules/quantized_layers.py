"""The layers that ONNX Runtime's quantiser writes between `QLinearConv`s, which ONNX itself has no integer form of.

Each is its float layer on dequantised operands, quantised again. The passes then keep bytes between the products.
"""

from typing import Literal

from oarlock.errors import ShapeError
from oarlock.importers.onnx.arguments import Context
from oarlock.importers.onnx.registry import onnx_op
from oarlock.importers.onnx.rules import pooling
from oarlock.importers.onnx.rules.activations import along_axis, along_last_axes
from oarlock.importers.onnx.rules.quantization import dequantize, integer_matmul, quantize
from oarlock.importers.onnx.rules.sliding import AutoPad
from oarlock.ir import activations
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value
from oarlock.ir.types import FLOAT32


def _floats(g: GraphBuilder, q: Value, scale: Value, zero_point: Value | None) -> Value:
    return dequantize(g, q, scale, zero_point, output_dtype=FLOAT32)


def _bytes(g: GraphBuilder, y: Value, scale: Value, zero_point: Value | None, like: Value) -> Value:
    return quantize(g, y, scale, zero_point, output_dtype=like.dtype)


@onnx_op("com.microsoft.QLinearAdd", function="add")
@onnx_op("com.microsoft.QLinearMul", function="mul")
def arithmetic(
    g: GraphBuilder,
    a: Value,
    a_scale: Value,
    a_zero_point: Value | None,
    b: Value,
    b_scale: Value,
    b_zero_point: Value | None,
    scale: Value,
    zero_point: Value | None,
    *,
    function: Literal["add", "mul"],
) -> Value:
    y = g.elementwise(function, _floats(g, a, a_scale, a_zero_point), _floats(g, b, b_scale, b_zero_point))
    return _bytes(g, y, scale, zero_point, a)


@onnx_op("com.microsoft.QLinearSigmoid")
@onnx_op("com.microsoft.QLinearLeakyRelu", alpha=0.01)
def activation(
    g: GraphBuilder,
    q: Value,
    x_scale: Value,
    x_zero_point: Value | None,
    scale: Value,
    zero_point: Value | None,
    *,
    alpha: float | None,
) -> Value:
    x = _floats(g, q, x_scale, x_zero_point)
    y = g.elementwise("sigmoid", x) if alpha is None else activations.leaky_relu(g, x, alpha)
    return _bytes(g, y, scale, zero_point, q)


@onnx_op("com.microsoft.QLinearSoftmax")
def softmax(
    g: GraphBuilder,
    context: Context,
    q: Value,
    x_scale: Value,
    x_zero_point: Value | None,
    scale: Value,
    zero_point: Value | None,
    *,
    opset: int,
    axis: int | None,
) -> Value:
    """ONNX Runtime cuts 1 into a whole number of steps."""
    rule, default = (along_last_axes, 1) if opset < 13 else (along_axis, -1)
    y = rule(g, context, _floats(g, q, x_scale, x_zero_point), axis=default if axis is None else axis)
    return _bytes(g, y, g.div(1, g.elementwise("floor", g.div(1, scale))), zero_point, q)


@onnx_op("com.microsoft.QLinearGlobalAveragePool com.microsoft.QLinearAveragePool")
def average_pool(
    g: GraphBuilder,
    q: Value,
    x_scale: Value,
    x_zero_point: Value | None,
    scale: Value,
    zero_point: Value | None,
    *,
    kernel_shape: list[int] | None,
    strides: list[int] | None,
    pads: list[int] | None,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    channels_last: bool = False,
) -> Value:
    x = _floats(g, g.move_axis(q, -1, 1) if channels_last else q, x_scale, x_zero_point)
    if kernel_shape is None:
        y = pooling.global_pool(g, x, kind="mean")
    else:
        y = pooling.average_pool(
            g, x, kernel_shape=kernel_shape, strides=strides, dilations=None, pads=pads, auto_pad=auto_pad,
            ceil_mode=ceil_mode, count_include_pad=count_include_pad,
        )  # fmt: skip
    return _bytes(g, g.move_axis(y, 1, -1) if channels_last else y, scale, zero_point, q)


@onnx_op("com.microsoft.QLinearConcat")
def concat(g: GraphBuilder, scale: Value, zero_point: Value, *operands: Value, axis: int) -> Value:
    if not operands or len(operands) % 3:
        raise ShapeError("each part must come with its scale and its zero point")
    parts = [_floats(g, *part) for part in zip(operands[::3], operands[1::3], operands[2::3])]
    return g.concat([_bytes(g, x, scale, zero_point, zero_point) for x in parts], axis)


@onnx_op("com.microsoft.QGemm")
def gemm(
    g: GraphBuilder,
    a: Value,
    a_scale: Value,
    a_zero_point: Value | None,
    b: Value,
    b_scale: Value,
    b_zero_point: Value | None,
    bias: Value | None,
    scale: Value | None,
    zero_point: Value | None,
    *,
    alpha: float = 1.0,
    trans_a: bool = False,
    trans_b: bool = False,
) -> Value:
    """The bias is in the units of the integer sums. Without a `scale`, the result is floats."""
    left, right = (g.transpose(x, (1, 0)) if is_transposed else x for x, is_transposed in ((a, trans_a), (b, trans_b)))
    sums = g.cast(integer_matmul(g, left, right, a_zero_point, b_zero_point), FLOAT32)
    y = g.mul(g.add(sums, g.cast(bias, FLOAT32)) if bias else sums, g.mul(g.mul(a_scale, alpha), b_scale))
    return _bytes(g, y, scale, zero_point, a) if scale else y
