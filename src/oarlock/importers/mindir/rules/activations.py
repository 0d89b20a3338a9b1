"""Activation functions."""

import numpy as np

from oarlock.importers import formulas
from oarlock.importers.formulas import as_float
from oarlock.importers.mindir.arguments import Ints, Option, option
from oarlock.importers.mindir.registry import mindir_op
from oarlock.importers.mindir.rules.normalization import per_channel
from oarlock.ir import activations
from oarlock.ir.builder import GraphBuilder, Operand, normal_axis
from oarlock.ir.graph import Value
from oarlock.ir.ops.reduction import Softmax

mindir_op("ReLU ReLUV3", writes="InplaceReLU")(activations.relu)
mindir_op("HSwish")(activations.hard_swish)
mindir_op("SiLU", writes="InplaceSiLU")(activations.silu)
mindir_op("Elu EluExt", writes="InplaceElu")(activations.elu)
mindir_op("Mish MishExt")(activations.mish)
mindir_op("Softplus")(activations.softplus)
mindir_op("LeakyReLUExt")(activations.leaky_relu)
mindir_op("CeLU", ignores="alpha1 alpha2")(formulas.celu)
mindir_op("Softsign")(formulas.softsign)


@mindir_op("ReLUV2")
def relu_with_mask(g: GraphBuilder, x: Value) -> tuple[Value]:
    return (activations.relu(g, x),)


@mindir_op("ReLU6")
def relu6(g: GraphBuilder, x: Value) -> Value:
    return g.clip(x, 0, 6)


@mindir_op("PReLU")
def prelu(g: GraphBuilder, x: Value, slopes: Value) -> Value:
    return activations.leaky_relu(g, x, g.reshape(slopes, ()) if slopes.size == 1 else per_channel(g, slopes, x))


@mindir_op("Sigmoid", writes="InplaceSigmoid")
def sigmoid(g: GraphBuilder, x: Value) -> Value:
    return g.elementwise("sigmoid", as_float(g, x))


@mindir_op("Tanh", writes="InplaceTanh")
def tanh(g: GraphBuilder, x: Value) -> Value:
    return g.elementwise("tanh", as_float(g, x))


@mindir_op("HSigmoid")
def hard_sigmoid(g: GraphBuilder, x: Value) -> Value:
    return activations.hard_sigmoid(g, x)


@mindir_op("LogSigmoid")
def log_sigmoid(g: GraphBuilder, x: Value) -> tuple[Value]:
    return (formulas.log_sigmoid(g, x),)


@mindir_op("GeLU Gelu GeluExt")
def gelu(g: GraphBuilder, x: Value, approximate: Option = "tanh") -> Value:
    return activations.gelu(g, x, option(approximate, "none", "tanh") == "tanh")


@mindir_op("FastGeLU")
def fast_gelu(g: GraphBuilder, x: Value) -> Value:
    return g.mul(x, sigmoid(g, g.mul(x, 1.702)))


@mindir_op("SeLU SeLUExt")
def selu(g: GraphBuilder, x: Value) -> Value:
    return formulas.selu(g, x)


@mindir_op("SoftplusExt")
def scaled_softplus(g: GraphBuilder, x: Value, beta: float = 1.0, threshold: float = 20.0) -> Value:
    scaled = g.mul(x, beta)
    return g.where(g.elementwise("gt", scaled, threshold), x, g.div(activations.softplus(g, scaled), beta))


@mindir_op("HShrink")
def hard_shrink(g: GraphBuilder, x: Value, lambd: float = 0.5) -> Value:
    return formulas.hard_shrink(g, x, lambd)


@mindir_op("SoftShrink")
def soft_shrink(g: GraphBuilder, x: Value, lambd: float = 0.5) -> Value:
    return formulas.soft_shrink(g, x, lambd)


@mindir_op("Threshold", writes="InplaceThreshold")
def threshold(g: GraphBuilder, x: Value, threshold: Operand, value: Operand) -> Value:
    return g.where(g.elementwise("le", x, threshold), value, x)


@mindir_op("GLU")
def gated(g: GraphBuilder, x: Value, axis: int = -1) -> Value:
    value, gate = g.split(x, axis, [x.shape[axis] // 2] * 2)
    return g.mul(value, sigmoid(g, gate))


@mindir_op("Swiglu")
def swish_gated(g: GraphBuilder, x: Value, dim: int = -1) -> Value:
    gate, value = g.split(x, dim, [x.shape[dim] // 2] * 2)
    return g.mul(g.mul(gate, sigmoid(g, gate)), value)


@mindir_op("Softmax")
def softmax(g: GraphBuilder, x: Value, axis: Ints = (-1,)) -> Value:
    (only,) = axis
    return g.apply(Softmax(normal_axis(only, x.rank)), x)


@mindir_op("LogSoftmax LogSoftmaxExt")
def log_softmax(g: GraphBuilder, x: Value, axis: int = -1, dtype: np.dtype | None = None) -> Value:
    return g.apply(Softmax(normal_axis(axis, x.rank), log=True), g.cast(x, dtype or x.dtype))
