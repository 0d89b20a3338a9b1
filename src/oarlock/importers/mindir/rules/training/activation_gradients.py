"""Gradients of activations and other functions of one element."""

from oarlock.autodiff.arithmetic import elu_gradient, gradient_from_result
from oarlock.autodiff.reductions import softmax_gradient
from oarlock.importers.formulas import SELU_ALPHA, SELU_SCALE
from oarlock.importers.mindir.registry import mindir_op
from oarlock.importers.mindir.rules.training.deriving import derive
from oarlock.ir import activations
from oarlock.ir.builder import GraphBuilder, normal_axis
from oarlock.ir.graph import Value

derive("GeLUGrad GeluGrad", "GeLU", "dy x _ -> x")
derive("GeluGradExt", "GeLU", "dy x -> x")
derive("FastGeLUGrad", "FastGeLU", "dy x -> x")
derive("SiLUGrad", "SiLU", "dy x -> x")
derive("MishGradExt", "Mish", "dy x -> x")
derive("SoftplusGrad", "Softplus", "dy x -> x")
derive("SoftplusGradExt", "SoftplusExt", "dy x -> x")
derive("LogSigmoidGrad", "LogSigmoid", "dy x _ -> x")
derive("HSigmoidGrad", "HSigmoid", "dy x -> x")
derive("HShrinkGrad", "HShrink", "dy x -> x")
derive("HardtanhGrad", "Hardtanh", "dy x -> x")
derive("PReLUGrad", "PReLU", "dy x slopes -> x slopes")
derive("GluGrad", "GLU", "dy x -> x")
derive("LogitGrad", "Logit", "dy x -> x")
derive("AbsGrad", "Abs", "x dy -> x")
derive("AsinGrad", "Asin", "x dy -> x")
derive("ACosGrad", "ACos", "x dy -> x")
derive("AtanGrad", "Atan", "x dy -> x")


@mindir_op("HSwishGrad")
def hard_swish_grad(g: GraphBuilder, dy: Value, x: Value) -> Value:
    """At -3 and 3 it has the parabola's slope."""
    inside = g.mul(dy, g.add(g.div(x, 3), 0.5))
    return g.where(g.elementwise("lt", x, -3), 0, g.where(g.elementwise("gt", x, 3), dy, inside))


@mindir_op("SoftShrinkGrad")
def soft_shrink_grad(g: GraphBuilder, dy: Value, x: Value, lambd: float = 0.5) -> Value:
    return g.where(g.elementwise("gt", g.elementwise("abs", x), lambd), dy, 0)


@mindir_op("ReLU6Grad")
def relu6_grad(g: GraphBuilder, dy: Value, x: Value) -> Value:
    return g.where(g.elementwise("le", x, 6), relu_grad(g, dy, x), 0)


@mindir_op("ThresholdGrad")
def threshold_grad(g: GraphBuilder, dy: Value, x: Value, threshold: float) -> Value:
    return g.where(g.elementwise("le", x, threshold), 0, dy)


# The rest are given only the result, or may be.


@mindir_op("LeakyReLUGradExt")
def leaky_relu_grad(g: GraphBuilder, dy: Value, x: Value, slope: float = 0.01, is_result: bool = False) -> Value:
    return g.where(g.elementwise("gt", x, 0), dy, g.mul(dy, slope))


def _register_from_result(name: str, function: str) -> None:
    @mindir_op(name)
    def from_result(g: GraphBuilder, y: Value, dy: Value) -> Value | None:
        return gradient_from_result(g, function, y, dy)


_register_from_result("TanhGrad", "tanh")
_register_from_result("SigmoidGrad", "sigmoid")
_register_from_result("SqrtGrad", "sqrt")
_register_from_result("RsqrtGrad", "rsqrt")
_register_from_result("ReciprocalGrad InvGrad", "reciprocal")


@mindir_op("AsinhGrad")
def asinh_grad(g: GraphBuilder, y: Value, dy: Value) -> Value:
    return g.div(dy, g.elementwise("cosh", y))


@mindir_op("AcoshGrad")
def acosh_grad(g: GraphBuilder, y: Value, dy: Value) -> Value:
    return g.div(dy, g.elementwise("sinh", y))


@mindir_op("ReluGrad")
def relu_grad(g: GraphBuilder, dy: Value, y: Value) -> Value:
    return g.where(g.elementwise("gt", y, 0), dy, 0)


@mindir_op("EluGrad")
def elu_grad(g: GraphBuilder, dy: Value, y: Value) -> Value:
    return elu_gradient(g, y, dy)


@mindir_op("EluGradExt")
def elu_grad_ext(g: GraphBuilder, dy: Value, x: Value, alpha: float = 1.0, is_result: bool = False) -> Value:
    return elu_gradient(g, x if is_result else activations.elu(g, x, alpha), dy, alpha=alpha)


@mindir_op("SeluGrad")
def selu_grad(g: GraphBuilder, dy: Value, y: Value) -> Value:
    return elu_gradient(g, y, dy, SELU_SCALE, SELU_ALPHA)


@mindir_op("SoftmaxBackward")
def softmax_grad(g: GraphBuilder, dy: Value, y: Value, dim: int = -1) -> Value:
    return softmax_gradient(g, y, dy, normal_axis(dim, y.rank), log=False)


@mindir_op("LogSoftmaxGrad")
def log_softmax_grad(g: GraphBuilder, y: Value, dy: Value, axis: int = -1) -> Value:
    return softmax_gradient(g, y, dy, normal_axis(axis, y.rank), log=True)
