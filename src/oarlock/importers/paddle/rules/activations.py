"""Activation functions."""

from typing import Literal

from oarlock.errors import ShapeError
from oarlock.importers import formulas
from oarlock.importers.draws import Draws
from oarlock.importers.formulas import SELU_ALPHA, SELU_SCALE
from oarlock.importers.paddle.frame import Context, RandomState
from oarlock.importers.paddle.registry import legacy, paddle_op, pir
from oarlock.importers.paddle.rules.common import FIRST_WITH_NEW_TIES, PADDLE_2, Layout, along, channel_axis
from oarlock.importers.paddle.rules.random import is_test
from oarlock.ir import activations, dims
from oarlock.ir.builder import GraphBuilder, normal_axis
from oarlock.ir.graph import Value
from oarlock.ir.ops.reduction import Softmax

_SOFTPLUS_IS_LINEAR = 20.0  # From here on, log(1 + exp(x)) is x to within rounding.
_FIRST_WITH_ONE_SIDED_MISH = (2, 2)


@paddle_op("relu")
def relu(g: GraphBuilder, x: Value) -> Value:
    return activations.relu(g, x)


@paddle_op("relu6")
def relu6(g: GraphBuilder, x: Value, *, threshold: float = 6.0) -> Value:
    return g.clip(x, 0, threshold)


@paddle_op("leaky_relu", "negative_slope=alpha")
def leaky_relu(g: GraphBuilder, op: Context, x: Value, *, negative_slope: float = 0.02) -> Value:
    if negative_slope > 1 and op.version < PADDLE_2:  # Paddle 1 takes the larger of the two lines.
        return g.maximum(x, g.mul(x, negative_slope))
    return activations.leaky_relu(g, x, negative_slope)


@paddle_op("rrelu", "-> Out Noise", inert=is_test)
def random_leaky_relu(
    g: GraphBuilder, state: RandomState, x: Value, *, lower: float = 1 / 8, upper: float = 1 / 3, is_test: bool = False
) -> tuple[Value, Value]:
    """Also gives the factor of each element."""
    share = g.constant(0.5, x.dtype) if is_test else g.cast(Draws(g, state).uniform(x.shape), x.dtype)
    factors = g.where(g.elementwise("ge", x, 0), 1, g.add(g.mul(share, upper - lower), lower))
    return g.mul(x, factors), factors


@paddle_op("prelu")
def prelu(
    g: GraphBuilder,
    x: Value,
    alpha: Value,
    *,
    mode: Literal["all", "channel", "element"] = "all",
    data_format: Layout = "NCHW",
) -> Value:
    if mode == "channel":
        return activations.leaky_relu(g, x, along(g, alpha, channel_axis(x, data_format), x.rank))
    return activations.leaky_relu(g, x, g.reshape(alpha, () if mode == "all" else x.shape[1:]))


@paddle_op("thresholded_relu")
def thresholded_relu(g: GraphBuilder, x: Value, *, threshold: float = 1.0, value: float = 0.0) -> Value:
    return g.where(g.elementwise("gt", x, threshold), x, value)


@paddle_op("hard_sigmoid / hardsigmoid")
def hard_sigmoid(g: GraphBuilder, x: Value, *, slope: float = 0.2, offset: float = 0.5) -> Value:
    return activations.hard_sigmoid(g, x, slope, offset)


@paddle_op("hard_swish / hardswish")
def hard_swish(g: GraphBuilder, x: Value, *, threshold: float = 6.0, scale: float = 6.0, offset: float = 3.0) -> Value:
    return g.mul(x, g.clip(g.add(g.mul(x, 1 / scale), offset / scale), 0, threshold / scale))


@paddle_op("swish silu")
def swish(g: GraphBuilder, x: Value, *, beta: float = 1.0) -> Value:
    return activations.silu(g, x) if beta == 1 else g.mul(x, g.elementwise("sigmoid", g.mul(x, beta)))


@pir("swiglu")
def swiglu(g: GraphBuilder, x: Value, y: Value | None) -> Value:
    gate, linear = (x, y) if y else g.split(x, -1, [x.shape[-1] // 2] * 2)
    return g.mul(activations.silu(g, gate), linear)


@paddle_op("gelu")
def gelu(g: GraphBuilder, x: Value, *, approximate: bool = False) -> Value:
    return activations.gelu(g, x, approximate)


@paddle_op("elu")
def elu(g: GraphBuilder, x: Value, *, alpha: float = 1.0) -> Value:
    return activations.elu(g, x, alpha)


@paddle_op("selu")
def selu(g: GraphBuilder, x: Value, *, scale: float = SELU_SCALE, alpha: float = SELU_ALPHA) -> Value:
    return formulas.selu(g, x, scale, alpha)


@paddle_op("celu")
def celu(g: GraphBuilder, x: Value, *, alpha: float = 1.0) -> Value:
    return formulas.celu(g, x, alpha)


@paddle_op("softplus")
def softplus(g: GraphBuilder, x: Value, *, beta: float = 1.0, threshold: float = 20.0) -> Value:
    scaled = x if beta == 1 else g.mul(x, beta)
    y = activations.softplus(g, scaled)
    y = y if beta == 1 else g.div(y, beta)
    return y if threshold >= _SOFTPLUS_IS_LINEAR else g.where(g.elementwise("gt", scaled, threshold), x, y)


@legacy("soft_relu")
def soft_relu(g: GraphBuilder, x: Value, *, threshold: float = 40.0) -> Value:
    return activations.softplus(g, g.clip(x, -threshold, threshold))


@paddle_op("mish", "threshold=lambda")
def mish(g: GraphBuilder, op: Context, x: Value, *, threshold: float = 20.0) -> Value:
    return g.mul(x, g.elementwise("tanh", mish_softplus(g, op, x, threshold)))


def mish_softplus(g: GraphBuilder, op: Context, x: Value, threshold: float) -> Value:
    """In older releases the threshold applies on both sides, and only if it is positive."""
    if op.version >= _FIRST_WITH_ONE_SIDED_MISH or threshold >= _SOFTPLUS_IS_LINEAR:
        return softplus(g, x, threshold=threshold)
    if threshold <= 0:
        return softplus(g, x)
    return g.where(g.elementwise("lt", x, -threshold), g.elementwise("exp", x), softplus(g, x, threshold=threshold))


@paddle_op("logsigmoid")
def log_sigmoid(g: GraphBuilder, x: Value) -> Value:
    return formulas.log_sigmoid(g, x)


@paddle_op("softsign")
def softsign(g: GraphBuilder, x: Value) -> Value:
    return formulas.softsign(g, x)


@paddle_op("stanh")
def scaled_tanh(g: GraphBuilder, x: Value, *, scale_a: float = 0.67, scale_b: float = 1.7159) -> Value:
    return g.mul(g.elementwise("tanh", g.mul(x, scale_a)), scale_b)


@paddle_op("tanh_shrink")
def tanh_shrink(g: GraphBuilder, x: Value) -> Value:
    return g.sub(x, g.elementwise("tanh", x))


@paddle_op("softshrink", "threshold=lambda")
def soft_shrink(g: GraphBuilder, x: Value, *, threshold: float = 0.5) -> Value:
    return formulas.soft_shrink(g, x, threshold)


@paddle_op("hard_shrink / hardshrink")
def hard_shrink(g: GraphBuilder, op: Context, x: Value, *, threshold: float = 0.5) -> Value:
    if op.version >= FIRST_WITH_NEW_TIES:  # What is exactly at the threshold stays.
        return g.where(g.elementwise("lt", g.elementwise("abs", x), threshold), 0, x)
    return formulas.hard_shrink(g, x, threshold)


def maxout_groups(g: GraphBuilder, x: Value, groups: int, axis: int) -> tuple[Value, int]:
    """`x` with its rivals along a new axis, and that axis."""
    axis = normal_axis(axis, x.rank)
    if groups < 1 or dims.differ(x.shape[axis] % groups, 0):
        raise ShapeError(f"axis {axis} of {x.type} does not make groups of {groups}")
    return g.reshape(x, (*x.shape[:axis], x.shape[axis] // groups, groups, *x.shape[axis + 1 :])), axis + 1


@paddle_op("maxout")
def maxout(g: GraphBuilder, x: Value, *, groups: int, axis: int = 1) -> Value:
    rivals, axis = maxout_groups(g, x, groups, axis)
    return g.reduce("max", rivals, [axis])


@paddle_op("softmax", "_=data_format")
@paddle_op("log_softmax", log=True)
def softmax(g: GraphBuilder, x: Value, *, axis: int = -1, log: bool = False) -> Value:
    rows = g.with_rank(x, max(x.rank, 1))
    return g.reshape(g.apply(Softmax(normal_axis(axis, rows.rank), log), rows), x.shape)
