"""Biases and normalisation, as chains that passes fold and fuse.

Of the statistics that an operator keeps for its gradient, only those that our rule for the gradient needs are made.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from oarlock.importers.formulas import inverse_deviation, moments, over_root_mean_square
from oarlock.importers.mindir.arguments import Dims, Ints, Option, is_channels_last, option
from oarlock.importers.mindir.registry import mindir_op
from oarlock.ir.builder import GraphBuilder, normal_axis
from oarlock.ir.dims import product
from oarlock.ir.graph import Value
from oarlock.ir.ops.pooling import Pool
from oarlock.ir.ops.reduction import Normalize
from oarlock.ir.types import FLOAT16, FLOAT32


def channel_axis(x: Value, format: Option) -> int:
    return x.rank - 1 if is_channels_last(format) else 1


def per_channel(g: GraphBuilder, vector: Value, x: Value, format: Option = "NCHW") -> Value:
    """`vector`, in the dtype of `x` and shaped to broadcast along its channels."""
    trailing = 0 if is_channels_last(format) else x.rank - 2
    return g.reshape(g.cast(vector, x.dtype), (vector.size, *[1] * trailing))


def _affine(g: GraphBuilder, x: Value, gamma: Value | None, beta: Value | None) -> Value:
    x = x if gamma is None else g.mul(x, g.cast(gamma, x.dtype))
    return x if beta is None else g.add(x, g.cast(beta, x.dtype))


def _normalized(g: GraphBuilder, x: Value, axes: Iterable[int], epsilon: float) -> Value:
    return g.apply(Normalize(tuple(axes), epsilon), x)


def _widened(g: GraphBuilder, x: Value) -> Value:
    """For statistics, since squares soon overflow a float16."""
    return g.cast(x, FLOAT32) if x.dtype == FLOAT16 else x


@mindir_op("BiasAdd")
def bias_add(g: GraphBuilder, x: Value, bias: Value | None, format: Option = "NCHW") -> Value:
    return x if bias is None else g.add(x, per_channel(g, bias, x, format))


def _uses_running_statistics(arguments: Mapping[str, Any]) -> bool:
    return not arguments.get("is_training")


@mindir_op("BatchNorm", sets="mean variance", inert=_uses_running_statistics)
def batch_norm(
    g: GraphBuilder,
    x: Value,
    gamma: Value | None,
    beta: Value | None,
    mean: Value,
    variance: Value,
    is_training: bool = False,
    epsilon: float = 1e-5,
    momentum: float = 0.1,
    format: Option = "NCHW",
) -> tuple[Any, ...]:
    if is_training:
        return _by_batch_statistics(g, x, gamma, beta, mean, variance, epsilon, momentum, format)
    scale = _affine(g, g.div(1, g.elementwise("sqrt", g.add(variance, epsilon))), gamma, None)
    shift = _affine(g, g.elementwise("neg", mean), scale, beta)
    return (_affine(g, x, per_channel(g, scale, x, format), per_channel(g, shift, x, format)),)


def _by_batch_statistics(
    g: GraphBuilder,
    x: Value,
    gamma: Value | None,
    beta: Value | None,
    mean: Value,
    variance: Value,
    epsilon: float,
    momentum: float,
    format: Option,
) -> tuple[tuple[Value], Value, Value]:
    """Also the new running statistics. `momentum` is the batch's share of them, and its variance there is unbiased."""
    axis, wide = channel_axis(x, format), g.cast(x, mean.dtype)
    others = [other for other in range(x.rank) if other != axis]
    centre, spread = moments(g, wide, others)
    scale = _affine(g, g.reshape(inverse_deviation(g, spread, epsilon), mean.shape), gamma, None)
    y = _affine(g, g.sub(wide, centre), *(vector and per_channel(g, vector, wide, format) for vector in (scale, beta)))
    count = g.value(product(x.shape[other] for other in others), mean.dtype)
    batch = centre, g.mul(spread, g.div(count, g.maximum(g.sub(count, 1), 1)))
    mean, variance = (
        g.add(g.mul(old, 1 - momentum), g.mul(g.reshape(new, old.shape), momentum))
        for old, new in zip((mean, variance), batch)
    )
    return (g.cast(y, x.dtype),), mean, variance


@mindir_op("BatchNormExt", sets="mean variance", inert=_uses_running_statistics)
def batch_norm_ext(
    g: GraphBuilder,
    x: Value,
    gamma: Value | None,
    beta: Value | None,
    mean: Value,
    variance: Value,
    is_training: bool,
    momentum: float,
    epsilon: float,
) -> tuple[Any, ...]:
    return batch_norm(g, x, gamma, beta, mean, variance, is_training, epsilon, momentum)


@mindir_op("LayerNorm LayerNormV3")
def layer_norm(
    g: GraphBuilder,
    x: Value,
    gamma: Value | None,
    beta: Value | None,
    begin_norm_axis: int = 1,
    begin_params_axis: int = 1,
    epsilon: float = 1e-7,
) -> tuple[Value]:
    """The shapes of `gamma` and `beta` already say where the parameters begin."""
    return (_affine(g, _normalized(g, x, range(normal_axis(begin_norm_axis, x.rank), x.rank), epsilon), gamma, beta),)


@mindir_op("LayerNormExt")
def layer_norm_ext(
    g: GraphBuilder, x: Value, shape: Dims, gamma: Value | None, beta: Value | None, epsilon: float = 1e-5
) -> tuple[Value, ...]:
    """Also the mean and the inverse deviation."""
    mean, variance = moments(g, _widened(g, x), range(-len(shape), 0))
    return *layer_norm(g, x, gamma, beta, -len(shape), epsilon=epsilon), mean, inverse_deviation(g, variance, epsilon)


@mindir_op("GroupNorm")
def group_norm(
    g: GraphBuilder, x: Value, groups: int, gamma: Value | None, beta: Value | None, epsilon: float = 1e-5
) -> tuple[Value, ...]:
    """Also each group's mean and inverse deviation."""
    grouped = g.reshape(x, (x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))
    y = g.reshape(_normalized(g, grouped, range(2, grouped.rank), epsilon), x.shape)
    mean, variance = (g.reshape(z, grouped.shape[:2]) for z in moments(g, _widened(g, grouped), range(2, grouped.rank)))
    y = _affine(g, y, *(vector and per_channel(g, vector, x) for vector in (gamma, beta)))
    return y, mean, inverse_deviation(g, variance, epsilon)


@mindir_op("InstanceNorm", ignores="momentum")
def instance_norm(
    g: GraphBuilder, x: Value, gamma: Value, beta: Value, mean: Any, variance: Any, epsilon: float = 1e-5
) -> tuple[Value, ...]:
    """The running statistics are only ever written."""
    return group_norm(g, x, g.fixed(x.shape[1]), gamma, beta, epsilon)[:1]


@mindir_op("RmsNorm")
def rms_norm(g: GraphBuilder, x: Value, gamma: Value, epsilon: float = 1e-6) -> tuple[Value, Value]:
    """Also the inverse of the root mean square."""
    axes, wide = range(-gamma.rank, 0), _widened(g, x)
    y = g.cast(_affine(g, over_root_mean_square(g, x, axes, epsilon), gamma, None), x.dtype)
    return y, inverse_deviation(g, g.reduce("mean", g.mul(wide, wide), axes, keep=True), epsilon)


@mindir_op("L2Normalize")
def l2_normalize(g: GraphBuilder, x: Value, axis: Ints = (0,), epsilon: float = 1e-4) -> Value:
    return g.div(x, g.elementwise("sqrt", g.maximum(g.reduce("sum", g.mul(x, x), axis, keep=True), epsilon)))


@mindir_op("LRN")
def local_response_norm(
    g: GraphBuilder,
    x: Value,
    depth_radius: int = 5,
    bias: float = 1.0,
    alpha: float = 1.0,
    beta: float = 0.5,
    norm_region: Option = "ACROSS_CHANNELS",
) -> Value:
    option(norm_region, "across_channels")
    squares = g.reshape(g.mul(x, x), (x.shape[0], x.shape[1], product(x.shape[2:]), 1))
    window = 2 * depth_radius + 1
    mean = Pool((1, 1), (1, 1), ((depth_radius,) * 2, (0, 0)), "mean", (window, 1), squares.shape[1:3], True)
    energy = g.add(g.mul(g.reshape(g.apply(mean, squares), x.shape), alpha * window), bias)
    return g.mul(x, g.elementwise("pow", energy, -beta))
