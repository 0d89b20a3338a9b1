"""Normalisation layers. Statistics are taken in float32 at least, which is what `stash_type` asks for."""

import numpy as np

from oarlock.errors import ShapeError
from oarlock.importers.formulas import inverse_deviation, moments, over_root_mean_square, vector_norm
from oarlock.importers.onnx.registry import onnx_op
from oarlock.ir import dims
from oarlock.ir.builder import GraphBuilder, normal_axis
from oarlock.ir.graph import Value
from oarlock.ir.ops.reduction import Normalize
from oarlock.ir.types import FLOAT32, FLOAT64


def at_least_single(g: GraphBuilder, x: Value) -> Value:
    return x if x.dtype == FLOAT64 else g.cast(x, FLOAT32)


def _by_channel(g: GraphBuilder, vector: Value, x: Value) -> Value:
    """Lined up with `x` from its second axis, and in its dtype."""
    if not 0 < vector.rank < max(x.rank, 2) or any(map(dims.differ, vector.shape, x.shape[1:] or (1,))):
        raise ShapeError(f"{vector.type} does not have an element for each channel of {x.type}")
    return g.reshape(g.cast(vector, x.dtype), (*vector.shape, *[1] * (x.rank - 1 - vector.rank)))


def _affine(g: GraphBuilder, x: Value, scale: Value, bias: Value) -> Value:
    return g.add(g.mul(x, _by_channel(g, scale, x)), _by_channel(g, bias, x))


@onnx_op("BatchNormalization", ignores="spatial")
def batch_norm(
    g: GraphBuilder,
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: bool = False,
) -> tuple[Value, ...]:
    """In training it also gives the new running statistics. Without `spatial`, each pixel has statistics of its own."""
    wide, running = at_least_single(g, x), []
    centre, spread = g.cast(mean, wide.dtype), g.cast(variance, wide.dtype)
    if training_mode:
        centre, spread = (g.reshape(moment, mean.shape) for moment in moments(g, wide, [0, *range(2, x.rank)]))
        for old, new in ((mean, centre), (variance, spread)):
            running.append(g.add(g.mul(old, momentum), g.cast(g.mul(new, 1 - momentum), old.dtype)))
    factor = g.mul(inverse_deviation(g, spread, epsilon), g.cast(scale, wide.dtype))
    y = _affine(g, wide, factor, g.sub(g.cast(bias, wide.dtype), g.mul(centre, factor)))
    return g.cast(y, x.dtype), *running


@onnx_op("InstanceNormalization")
def instance_norm(g: GraphBuilder, x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    return group_norm(g, x, scale, bias, num_groups=g.fixed(scale.size), epsilon=epsilon)


@onnx_op("GroupNormalization", ignores="stash_type")
def group_norm(
    g: GraphBuilder, x: Value, scale: Value, bias: Value, *, num_groups: int, epsilon: float = 1e-5
) -> Value:
    """Opset 18 has a scale and a bias for each group, and later ones for each channel."""
    if x.rank < 2 or num_groups < 1 or dims.differ(x.shape[1] % num_groups, 0):
        raise ShapeError(f"the channels of {x.type} do not make {num_groups} groups")
    rows = g.reshape(at_least_single(g, x), (x.shape[0], num_groups, dims.product(x.shape[1:]) // num_groups))
    y = g.apply(Normalize((2,), epsilon), rows)
    y = _affine(g, y if scale.size == num_groups else g.reshape(y, x.shape), scale, bias)
    return g.cast(g.reshape(y, x.shape), x.dtype)


@onnx_op("LayerNormalization")
def layer_norm(
    g: GraphBuilder,
    x: Value,
    scale: Value,
    bias: Value | None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: np.dtype = FLOAT32,
) -> tuple[Value, Value, Value]:
    """Also gives the mean and the inverse deviation."""
    wide, axes = at_least_single(g, x), list(range(normal_axis(axis, x.rank), x.rank))
    y = g.mul(g.cast(g.apply(Normalize(tuple(axes), epsilon), wide), x.dtype), scale)
    mean, variance = moments(g, wide, axes)
    inverse = inverse_deviation(g, variance, epsilon)
    return g.add(y, bias) if bias else y, g.cast(mean, stash_type), g.cast(inverse, stash_type)


@onnx_op("RMSNormalization", ignores="stash_type")
def rms_norm(g: GraphBuilder, x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5) -> Value:
    y = over_root_mean_square(g, x, range(normal_axis(axis, x.rank), x.rank), epsilon)
    return g.mul(g.cast(y, scale.dtype), scale)


@onnx_op("LpNormalization")
def lp_norm(g: GraphBuilder, x: Value, *, axis: int = -1, p: int = 2) -> Value:
    """A row of zeros stays so. Others are first divided by their largest element, so that no power overflows."""
    wide = at_least_single(g, x)
    if x.size == 0:
        return x
    largest = g.reduce("max", g.elementwise("abs", wide), [axis], keep=True)
    scaled = g.div(wide, g.clip(largest, np.finfo(wide.dtype).tiny, np.finfo(wide.dtype).max))
    norm = vector_norm(g, scaled, p, [axis], keep=True)
    return g.cast(g.div(scaled, g.where(g.elementwise("eq", norm, 0), 1, norm)), x.dtype)


@onnx_op("MeanVarianceNormalization")
def mean_variance_norm(g: GraphBuilder, x: Value, *, axes: list[int] | None, epsilon: float = 1e-9) -> Value:
    wide = at_least_single(g, x)
    mean, variance = moments(g, wide, [0, 2, 3] if axes is None else axes or list(range(x.rank)))
    return g.cast(g.div(g.sub(wide, mean), g.add(g.elementwise("sqrt", variance), epsilon)), x.dtype)


@onnx_op("LRN")
def local_response_norm(
    g: GraphBuilder, x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    wide = g.move_axis(at_least_single(g, x), 1, -1)
    squares = g.pad(g.mul(wide, wide), [*[(0, 0)] * (x.rank - 1), ((size - 1) // 2, size // 2)])
    neighbours = g.gather(squares, g.add(g.unsqueeze(g.iota(size), 1), g.iota(x.shape[1])), -1)
    base = g.add(g.mul(g.reduce("sum", neighbours, [-2]), alpha / size), bias)
    return g.move_axis(g.cast(g.mul(wide, g.elementwise("pow", base, -beta)), x.dtype), -1, 1)
