"""Activations. Those of several steps are computed in float32 at least, and rounded once."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Literal

from oarlock.importers import formulas
from oarlock.importers.onnx.arguments import Context
from oarlock.importers.onnx.registry import onnx_op
from oarlock.importers.onnx.rules.elementwise import widened
from oarlock.ir import activations, dims
from oarlock.ir.builder import GraphBuilder, normal_axis
from oarlock.ir.graph import Value
from oarlock.ir.ops.reduction import ArgReduce, Softmax

Approximation = Literal["none", "tanh"]


def _rounded_once(rule: Callable[..., Value]) -> Callable[..., Value]:
    @wraps(rule)
    def in_float32(g: GraphBuilder, x: Value, *others: Any, **attributes: Any) -> Value:
        operands = (widened(g, item) if isinstance(item, Value) else item for item in (x, *others))
        return g.cast(rule(g, *operands, **attributes), x.dtype)

    return in_float32


onnx_op("Relu")(activations.relu)
onnx_op("Elu")(_rounded_once(activations.elu))
onnx_op("Celu")(_rounded_once(formulas.celu))
onnx_op("HardSwish")(_rounded_once(activations.hard_swish))
onnx_op("Mish")(_rounded_once(activations.mish))
onnx_op("Softplus")(_rounded_once(activations.softplus))
onnx_op("Softsign")(_rounded_once(formulas.softsign))


@onnx_op("LeakyRelu")
@_rounded_once
def leaky_relu(g: GraphBuilder, x: Value, *, alpha: float = 0.01) -> Value:
    return activations.leaky_relu(g, x, alpha)


@onnx_op("PRelu")
def prelu(g: GraphBuilder, x: Value, slope: Value) -> Value:
    return activations.leaky_relu(g, x, slope)


@onnx_op("ThresholdedRelu")
def thresholded_relu(g: GraphBuilder, x: Value, *, alpha: float = 1.0) -> Value:
    return g.where(g.elementwise("gt", widened(g, x), alpha), x, 0)


@onnx_op("Selu")
@_rounded_once
def selu(g: GraphBuilder, x: Value, *, alpha: float = formulas.SELU_ALPHA, gamma: float = formulas.SELU_SCALE) -> Value:
    return formulas.selu(g, x, gamma, alpha)


@onnx_op("HardSigmoid")
@_rounded_once
def hard_sigmoid(g: GraphBuilder, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return activations.hard_sigmoid(g, x, alpha, beta)


@onnx_op("Shrink")
@_rounded_once
def shrink(g: GraphBuilder, x: Value, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    x = formulas.as_float(g, x, "float64")
    above = g.where(g.elementwise("gt", x, lambd), g.sub(x, bias), 0)
    return g.where(g.elementwise("lt", x, -lambd), g.add(x, bias), above)


@onnx_op("Gelu")
@_rounded_once
def gelu(g: GraphBuilder, x: Value, *, approximate: Approximation = "none") -> Value:
    return activations.gelu(g, x, approximate == "tanh")


@onnx_op("GeGLU")
@_rounded_once
def geglu(g: GraphBuilder, a: Value, b: Value, *, approximate: Approximation = "none") -> Value:
    return g.mul(gelu(g, a, approximate=approximate), b)


@onnx_op("Swish")
@_rounded_once
def swish(g: GraphBuilder, x: Value, *, alpha: float = 1.0) -> Value:
    return g.mul(x, g.elementwise("sigmoid", g.mul(x, alpha)))


@onnx_op("SwiGLU")
@_rounded_once
def swiglu(g: GraphBuilder, a: Value, b: Value, *, alpha: float = 1.0) -> Value:
    return g.mul(swish(g, a, alpha=alpha), b)


@onnx_op("Softmax LogSoftmax Hardmax", since=13)
def along_axis(g: GraphBuilder, op: Context, x: Value, *, axis: int = -1) -> Value:
    axis = normal_axis(axis, x.rank)
    if op.node.op_type != "Hardmax":
        return g.apply(Softmax(axis, log=op.node.op_type == "LogSoftmax"), x)
    places = g.reshape(g.iota(x.shape[axis]), (x.shape[axis], *[1] * (x.rank - 1 - axis)))
    return g.cast(g.elementwise("eq", g.apply(ArgReduce("max", axis), x), places), x.dtype)


@onnx_op("Softmax LogSoftmax Hardmax")
def along_last_axes(g: GraphBuilder, op: Context, x: Value, *, axis: int = 1) -> Value:
    """Before opset 13, the axes from `axis` on count as one."""
    axis = normal_axis(axis, x.rank)
    rows = g.reshape(x, (*x.shape[:axis], dims.product(x.shape[axis:])))
    return g.reshape(along_axis(g, op, rows), x.shape)
