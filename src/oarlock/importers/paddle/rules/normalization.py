"""Normalisation layers."""

from collections.abc import Mapping
from typing import Any

from oarlock.errors import ShapeError, UnsupportedError
from oarlock.importers.formulas import inverse_deviation, moments, vector_norm
from oarlock.importers.paddle.frame import Context
from oarlock.importers.paddle.registry import legacy, paddle_op, pir
from oarlock.importers.paddle.rules.common import Layout, along, channel_axis, scalar
from oarlock.importers.paddle.rules.products import as_matrix
from oarlock.ir import dims
from oarlock.ir.builder import GraphBuilder, Operand, normal_axis
from oarlock.ir.graph import Value
from oarlock.ir.ops.reduction import Normalize

_MOST_POWER_ITERATIONS = 1000


def uses_running_statistics(attributes: Mapping[str, Any]) -> bool:
    is_test = attributes.get("is_test") and not attributes.get("trainable_statistics")
    return bool(is_test or attributes.get("use_global_stats"))


def _affine(g: GraphBuilder, x: Value, scale: Value | None, bias: Value | None, axis: int) -> Value:
    for function, vector in (("mul", scale), ("add", bias)):
        if vector:
            if dims.differ(vector.size, x.shape[axis]):
                raise ShapeError(f"{vector.type} does not have an element for each channel of {x.type}")
            x = g.elementwise(function, x, along(g, g.cast(vector, x.dtype), axis, x.rank))
    return x


@legacy(
    "batch_norm sync_batch_norm",
    "momentum=MomentumTensor data_format=data_layout -> Y MeanOut VarianceOut SavedMean SavedVariance",
    inert=uses_running_statistics,
)
@pir("batch_norm sync_batch_norm", "-> _ mean variance", inert=uses_running_statistics)
def batch_norm(
    g: GraphBuilder,
    x: Value,
    mean: Value,
    variance: Value,
    scale: Value | None,
    bias: Value | None,
    *,
    momentum: Operand = 0.9,
    epsilon: float = 1e-5,
    data_format: Layout = "NCHW",
    is_test: bool = False,
    use_global_stats: bool = False,
    trainable_statistics: bool = False,
    fuse_with_relu: bool = False,
) -> tuple[Value, ...]:
    """Also gives the new running statistics, then the mean and the inverse deviation that it used."""
    axis = channel_axis(x, data_format)
    if use_global_stats or (is_test and not trainable_statistics):
        inverse = inverse_deviation(g, variance, epsilon)
        factor = g.mul(inverse, scale) if scale else inverse
        y = _affine(g, x, factor, g.sub(bias or 0, g.mul(mean, factor)), axis)
        return g.maximum(y, 0) if fuse_with_relu else y, mean, variance, mean, inverse
    wide = g.cast(x, mean.dtype)
    centre, spread = moments(g, wide, (other for other in range(x.rank) if other != axis))
    inverse = g.reshape(inverse_deviation(g, spread, epsilon), mean.shape)
    y = _affine(g, g.sub(wide, centre), g.mul(inverse, scale) if scale else inverse, bias, axis)
    centre, spread, kept = g.reshape(centre, mean.shape), g.reshape(spread, mean.shape), scalar(g, momentum, mean.dtype)
    running = (g.add(g.mul(old, kept), g.mul(new, g.sub(1, kept))) for old, new in ((mean, centre), (variance, spread)))
    return g.cast(g.maximum(y, 0) if fuse_with_relu else y, x.dtype), *running, centre, inverse


@paddle_op("layer_norm", "-> Y Mean Variance")
def layer_norm(
    g: GraphBuilder,
    op: Context,
    x: Value,
    scale: Value | None,
    bias: Value | None,
    *,
    epsilon: float = 1e-5,
    begin_norm_axis: int = 1,
) -> tuple[Value, ...]:
    first = normal_axis(begin_norm_axis, x.rank)
    rows = g.reshape(x, (*x.shape[:first], dims.product(x.shape[first:])))
    y = _affine(g, g.apply(Normalize((first,), epsilon), rows), scale, bias, first)
    kept = x.shape[:first] if op.version >= (2, 5) else [dims.product(x.shape[:first])]
    return g.reshape(y, x.shape), *(g.reshape(moment, kept) for moment in moments(g, rows, [first]))


@paddle_op("group_norm", "data_format=data_layout -> Y Mean Variance")
def group_norm(
    g: GraphBuilder,
    x: Value,
    scale: Value | None,
    bias: Value | None,
    *,
    groups: int,
    epsilon: float = 1e-5,
    data_format: Layout = "NCHW",
) -> tuple[Value, ...]:
    axis = channel_axis(x, data_format)
    planar = g.move_axis(x, axis, 1)
    if groups < 1 or dims.differ(planar.shape[1] % groups, 0):
        raise ShapeError(f"the channels of {x.type} do not make {groups} groups")
    rows = g.reshape(planar, (x.shape[0], groups, dims.product(planar.shape[1:]) // groups))
    y = g.move_axis(g.reshape(g.apply(Normalize((2,), epsilon), rows), planar.shape), 1, axis)
    return _affine(g, y, scale, bias, axis), *(g.squeeze(moment, [2]) for moment in moments(g, rows, [2]))


@paddle_op("instance_norm", "-> Y SavedMean SavedVariance")
def instance_norm(
    g: GraphBuilder, x: Value, scale: Value | None, bias: Value | None, *, epsilon: float = 1e-5
) -> tuple[Value, ...]:
    y, mean, variance = group_norm(g, x, scale, bias, groups=g.fixed(x.shape[1]), epsilon=epsilon)
    return y, g.reshape(mean, [mean.size]), g.reshape(inverse_deviation(g, variance, epsilon), [mean.size])


@paddle_op("affine_channel")
def affine_channel(g: GraphBuilder, x: Value, scale: Value, bias: Value, *, data_layout: Layout = "NCHW") -> Value:
    return _affine(g, x, scale, bias, channel_axis(x, data_layout))


@paddle_op("lrn", "-> Out MidOut")
def local_response_norm(
    g: GraphBuilder,
    x: Value,
    *,
    n: int = 5,
    k: float = 2.0,
    alpha: float = 1e-4,
    beta: float = 0.75,
    data_format: Layout = "NCHW",
) -> tuple[Value, Value]:
    axis = channel_axis(x, data_format)
    channels = x.shape[axis]
    squares = g.pad(g.mul(x, x), [((n - 1) // 2, n // 2) if a == axis else (0, 0) for a in range(x.rank)])
    neighbours = g.gather(squares, g.add(g.unsqueeze(g.iota(n), 1), g.iota(channels)), axis)
    base = g.add(g.mul(g.reduce("sum", neighbours, [axis]), alpha), k)
    return g.mul(x, g.elementwise("pow", base, -beta)), base


@paddle_op("norm", "-> Out Norm")
def l2_normalize(g: GraphBuilder, x: Value, *, axis: int = 1, epsilon: float = 1e-10) -> tuple[Value, Value]:
    norm = g.elementwise("sqrt", g.add(g.reduce("sum", g.mul(x, x), [axis], keep=True), epsilon))
    return g.div(x, norm), norm


@paddle_op("spectral_norm")
def spectral_norm(
    g: GraphBuilder, weight: Value, u: Value, v: Value, *, dim: int = 0, power_iters: int = 1, eps: float = 1e-12
) -> Value:
    """`weight` over its largest singular value, as estimated by power iteration from `u` and `v`."""
    if power_iters > _MOST_POWER_ITERATIONS:
        raise UnsupportedError(f"it asks for more than {_MOST_POWER_ITERATIONS} iterations")

    def unit(x: Value) -> Value:
        return g.div(x, g.add(vector_norm(g, x, 2, [0]), eps))

    matrix = as_matrix(g, g.move_axis(weight, dim, 0), 1)
    u, v = g.reshape(u, [-1]), g.reshape(v, [-1])
    for _ in range(power_iters):
        v = unit(g.matmul(u, matrix))
        u = unit(g.matmul(matrix, v))
    return g.div(weight, g.matmul(u, g.matmul(matrix, v)))


@legacy("cos_sim", "-> Out XNorm YNorm")
def cosine_similarity(g: GraphBuilder, x: Value, y: Value) -> tuple[Value, ...]:
    """Of each row of `x` with the same row of `y`, or with its only one."""
    x, y = as_matrix(g, x, 1), as_matrix(g, y, 1)
    if dims.differ(x.shape[1], y.shape[1]):
        raise ShapeError(f"the rows of {x.type} and {y.type} differ in length")
    x_norm, y_norm = (vector_norm(g, rows, 2, [1], keep=True) for rows in (x, y))
    return g.div(g.reduce("sum", g.mul(x, y), [1], keep=True), g.mul(x_norm, y_norm)), x_norm, y_norm
