"""Activations."""

from typing import Literal

from oarlock.importers import formulas
from oarlock.importers.onnx.arguments import Context
from oarlock.importers.onnx.registry import onnx_op
from oarlock.ir import activations, dims
from oarlock.ir.builder import GraphBuilder, normal_axis
from oarlock.ir.graph import Value
from oarlock.ir.ops.reduction import ArgReduce, Softmax

Approximation = Literal["none", "tanh"]


onnx_op("Relu")(activations.relu)
onnx_op("Elu")(activations.elu)
onnx_op("Celu")(formulas.celu)
onnx_op("HardSwish")(activations.hard_swish)
onnx_op("Mish")(activations.mish)
onnx_op("Softplus")(activations.softplus)
onnx_op("Softsign")(formulas.softsign)


@onnx_op("LeakyRelu")
def leaky_relu(g: GraphBuilder, x: Value, *, alpha: float = 0.01) -> Value:
    return activations.leaky_relu(g, x, alpha)


@onnx_op("PRelu")
def prelu(g: GraphBuilder, x: Value, slope: Value) -> Value:
    return activations.leaky_relu(g, x, slope)


@onnx_op("ThresholdedRelu")
def thresholded_relu(g: GraphBuilder, x: Value, *, alpha: float = 1.0) -> Value:
    return g.where(g.elementwise("gt", x, alpha), x, 0)


@onnx_op("Selu")
def selu(g: GraphBuilder, x: Value, *, alpha: float = formulas.SELU_ALPHA, gamma: float = formulas.SELU_SCALE) -> Value:
    return formulas.selu(g, x, gamma, alpha)


@onnx_op("HardSigmoid")
def hard_sigmoid(g: GraphBuilder, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return activations.hard_sigmoid(g, x, alpha, beta)


@onnx_op("Shrink")
def shrink(g: GraphBuilder, x: Value, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    real = formulas.as_float(g, x, "float64")
    above = g.where(g.elementwise("gt", real, lambd), g.sub(real, bias), 0)
    return g.cast(g.where(g.elementwise("lt", real, -lambd), g.add(real, bias), above), x.dtype)


@onnx_op("Gelu")
def gelu(g: GraphBuilder, x: Value, *, approximate: Approximation = "none") -> Value:
    return activations.gelu(g, x, approximate == "tanh")


@onnx_op("GeGLU")
def geglu(g: GraphBuilder, a: Value, b: Value, *, approximate: Approximation = "none") -> Value:
    return g.mul(gelu(g, a, approximate=approximate), b)


@onnx_op("Swish")
def swish(g: GraphBuilder, x: Value, *, alpha: float = 1.0) -> Value:
    return g.mul(x, g.elementwise("sigmoid", g.mul(x, alpha)))


@onnx_op("SwiGLU")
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
