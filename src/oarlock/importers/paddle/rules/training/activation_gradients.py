"""Gradients of activations that are given only the result, or whose forward form has a kink that they lack."""

from oarlock.autodiff.arithmetic import elu_gradient, gradient_from_result, inverse_erf_gradient
from oarlock.autodiff.reductions import softmax_gradient
from oarlock.importers.complex_rules import takes_complex
from oarlock.importers.formulas import SELU_ALPHA, SELU_SCALE
from oarlock.importers.paddle.frame import Context
from oarlock.importers.paddle.registry import legacy, paddle_op, pir
from oarlock.importers.paddle.rules.activations import maxout_groups, mish_softplus
from oarlock.importers.paddle.rules.common import PADDLE_2, along
from oarlock.importers.signals import conjugate
from oarlock.ir.builder import GraphBuilder, normal_axis
from oarlock.ir.graph import Value
from oarlock.ir.ops.reduction import ArgReduce

_BY_X = "-> X@GRAD"


@paddle_op("exp_grad", _BY_X, function="exp")
@paddle_op("expm1_grad", _BY_X, function="expm1")
@paddle_op("sqrt_grad", _BY_X, function="sqrt")
@paddle_op("rsqrt_grad", _BY_X, function="rsqrt")
@paddle_op("reciprocal_grad", _BY_X, function="reciprocal")
@paddle_op("sigmoid_grad", _BY_X, function="sigmoid")
@paddle_op("tanh_grad", _BY_X, function="tanh")
@takes_complex
def from_result(g: GraphBuilder, out: Value, out_grad: Value, *, function: str) -> Value | None:
    """A complex gradient is multiplied by the conjugate of the slope."""
    return gradient_from_result(g, function, conjugate(g, out), out_grad)


@paddle_op("erfinv_grad", _BY_X)
def inverse_erf_grad(g: GraphBuilder, out: Value, out_grad: Value) -> Value:
    return inverse_erf_gradient(g, out, out_grad)


@paddle_op("floor_grad ceil_grad round_grad trunc_grad sign_grad poisson_grad", f"_=X|decimals {_BY_X}")
@pir("rint_grad")
def step_grad(g: GraphBuilder, out_grad: Value) -> Value:
    return g.full(out_grad.shape, 0, out_grad.dtype)


@paddle_op("relu_grad", _BY_X)
def relu_grad(g: GraphBuilder, out: Value, out_grad: Value) -> Value:
    return g.where(g.elementwise("gt", out, 0), out_grad, 0)


@paddle_op("relu6_grad", _BY_X)
def relu6_grad(g: GraphBuilder, out: Value, out_grad: Value, *, threshold: float = 6.0) -> Value:
    return g.where(g.elementwise("lt", out, threshold), relu_grad(g, out, out_grad), 0)


@paddle_op("hard_sigmoid_grad / hardsigmoid_grad", f"_=offset {_BY_X}")
def hard_sigmoid_grad(g: GraphBuilder, out: Value, out_grad: Value, *, slope: float = 0.2) -> Value:
    return relu6_grad(g, out, g.mul(out_grad, slope), threshold=1)


@paddle_op("leaky_relu_grad", f"x=Out negative_slope=alpha {_BY_X}")
def leaky_relu_grad(g: GraphBuilder, op: Context, x: Value, out_grad: Value, *, negative_slope: float = 0.02) -> Value:
    """At 0 it has the positive side's slope. Paddle 1 has the other's, and is given the result in place of `x`."""
    is_scaled = g.elementwise("le" if op.version < PADDLE_2 else "lt", x, 0)
    return g.where(is_scaled, g.mul(out_grad, negative_slope), out_grad)


@paddle_op("softshrink_grad", f"threshold=lambda {_BY_X}")
def soft_shrink_grad(g: GraphBuilder, x: Value, out_grad: Value, *, threshold: float = 0.5) -> Value:
    return g.where(g.elementwise("gt", g.elementwise("abs", x), threshold), out_grad, 0)


@paddle_op("maxout_grad", f"x _ out_grad _=Out {_BY_X}")
def maxout_grad(g: GraphBuilder, x: Value, out_grad: Value, *, groups: int, axis: int = 1) -> Value:
    """A tie goes to the first."""
    rivals, axis = maxout_groups(g, x, groups, axis)
    winners = g.apply(ArgReduce("max", axis), rivals)
    has_won = g.elementwise("eq", along(g, g.iota(groups), axis, rivals.rank), winners)
    return g.reshape(g.where(has_won, g.reshape(out_grad, winners.shape), 0), x.shape)


@paddle_op("rrelu_grad", f"_ noise out_grad _=X {_BY_X}")
def random_leaky_relu_grad(g: GraphBuilder, noise: Value, out_grad: Value) -> Value:
    return g.mul(out_grad, noise)


@paddle_op("elu_grad", f"x _ out_grad _=Out {_BY_X}")
@paddle_op("celu_grad", _BY_X, is_smooth=True)
def elu_grad(g: GraphBuilder, x: Value, out_grad: Value, *, alpha: float = 1.0, is_smooth: bool = False) -> Value:
    slope = g.elementwise("exp", g.div(x, alpha)) if is_smooth else g.mul(g.elementwise("exp", x), alpha)
    return g.where(g.elementwise("gt", x, 0), out_grad, g.mul(out_grad, slope))


@paddle_op("selu_grad", _BY_X)
def selu_grad(
    g: GraphBuilder, out: Value, out_grad: Value, *, scale: float = SELU_SCALE, alpha: float = SELU_ALPHA
) -> Value:
    return elu_gradient(g, out, out_grad, scale, alpha)


@paddle_op("softplus_grad", _BY_X)
def softplus_grad(g: GraphBuilder, x: Value, out_grad: Value, *, beta: float = 1.0, threshold: float = 20.0) -> Value:
    scaled = g.mul(x, beta)
    return g.where(g.elementwise("gt", scaled, threshold), out_grad, g.mul(out_grad, g.elementwise("sigmoid", scaled)))


@legacy("soft_relu_grad", _BY_X)
def soft_relu_grad(g: GraphBuilder, out: Value, out_grad: Value, *, threshold: float = 40.0) -> Value:
    slope = g.elementwise("neg", g.elementwise("expm1", g.elementwise("neg", out)))
    return g.where(g.elementwise("lt", out, threshold), g.mul(out_grad, slope), 0)


@paddle_op("logsigmoid_grad", _BY_X)
def log_sigmoid_grad(g: GraphBuilder, x: Value, out_grad: Value) -> Value:
    return g.mul(out_grad, g.elementwise("sigmoid", g.elementwise("neg", x)))


@paddle_op("mish_grad", f"threshold=lambda {_BY_X}")
def mish_grad(g: GraphBuilder, op: Context, x: Value, out_grad: Value, *, threshold: float = 20.0) -> Value:
    soft = mish_softplus(g, op, x, threshold)
    gate = g.elementwise("tanh", soft)
    soft_slope = g.sub(1, g.elementwise("exp", g.elementwise("neg", soft)))
    return g.mul(out_grad, g.add(gate, g.mul(g.mul(x, soft_slope), g.sub(1, g.mul(gate, gate)))))


@paddle_op("softmax_grad", f"_=data_format {_BY_X}")
@paddle_op("fused_softmax_mask_grad fused_softmax_mask_upper_triangle_grad", f"out=Softmax {_BY_X}")
@paddle_op("log_softmax_grad", _BY_X, log=True)
def softmax_grad(g: GraphBuilder, out: Value, out_grad: Value, *, axis: int = -1, log: bool = False) -> Value:
    rows = g.with_rank(out, max(out.rank, 1))
    gradient = softmax_gradient(g, rows, g.reshape(out_grad, rows.shape), normal_axis(axis, rows.rank), log)
    return g.reshape(gradient, out.shape)
