"""Ops of Paddle 1 that later releases no longer write."""

import functools
from typing import Literal

import numpy as np

from oarlock.errors import ShapeError
from oarlock.importers.paddle.registry import legacy
from oarlock.importers.paddle.rules.common import from_channels_last, to_channels_last
from oarlock.importers.paddle.rules.pooling import PoolingType, pooled, pooling_op
from oarlock.importers.paddle.rules.products import as_matrix
from oarlock.ir import dims
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value
from oarlock.ir.types import FLOAT32

_PIXELS_PER_CELL = 4  # Of EAST's geometry maps.
_COUNTS = 2  # The first columns of a click model's embedding: times shown, and times clicked.


@legacy("minus")
def minus(g: GraphBuilder, x: Value, y: Value) -> Value:
    return g.sub(x, y)


@legacy("fill", "_=force_cpu")
def fill(g: GraphBuilder, *, value: list[float], shape: list[int], dtype: np.dtype = FLOAT32) -> Value:
    return g.cast(g.constant(np.reshape(value, shape), FLOAT32), dtype)


def _anywhere(g: GraphBuilder, holds: Value) -> Value:
    """Whether it holds for any element, as a vector of one. That is false if there are none."""
    return g.reduce("max", g.pad(g.reshape(holds, [holds.size]), [(0, 1)]), [0], keep=True)


@legacy("isnan")
def has_nan(g: GraphBuilder, x: Value) -> Value:
    return _anywhere(g, g.elementwise("ne", x, x))


@legacy("isinf")
def has_infinity(g: GraphBuilder, x: Value) -> Value:
    return _anywhere(g, g.elementwise("eq", g.elementwise("abs", x), np.inf)) if x.dtype.kind == "f" else has_nan(g, x)


@legacy("isfinite")
def is_all_finite(g: GraphBuilder, x: Value) -> Value:
    return g.elementwise("not", g.elementwise("or", has_nan(g, x), has_infinity(g, x)))


@legacy("squared_l2_distance", "-> Out sub_result")
def squared_distance(g: GraphBuilder, x: Value, y: Value) -> tuple[Value, Value]:
    """Of each row of `x` from the same row of `y`, or from its only one."""
    difference = g.sub(as_matrix(g, x, 1), as_matrix(g, y, 1))
    return g.reduce("sum", g.mul(difference, difference), [1], keep=True), difference


@legacy("fsp")
def channel_products(g: GraphBuilder, x: Value, y: Value) -> Value:
    """The mean over the pixels of each channel of `x` times each of `y`."""
    x, y = (g.reshape(image, (*image.shape[:2], dims.product(image.shape[2:]))) for image in (x, y))
    return g.div(g.matmul(x, y, transpose_b=True), x.shape[2])


@legacy("conv_shift")
def circular_correlation(g: GraphBuilder, x: Value, y: Value) -> Value:
    """Of each row of `x` with the same row of `y`, which is centred."""
    (_, width), (_, taps) = x.shape, y.shape
    places = g.add(g.unsqueeze(g.iota(width), 1), g.sub(g.iota(taps), (taps - 1) // 2))
    windows = g.gather(x, g.elementwise("mod", places, width), 1)
    return g.squeeze(g.matmul(windows, g.unsqueeze(y, 2)), [2])


@legacy("spp")
def pyramid_pool(g: GraphBuilder, x: Value, *, pyramid_height: int, pooling_type: PoolingType = "max") -> Value:
    """Pools to 1 x 1, 2 x 2, 4 x 4 and so on, and puts the results in a row."""
    image, levels = to_channels_last(g, x, "NCHW"), []
    lengths = [g.fixed(length) for length in image.shape[1:-1]]
    if not 0 < pyramid_height <= min(lengths).bit_length():
        raise ShapeError(f"{x.type} is too small for a pyramid of height {pyramid_height}")
    for bins in (2**level for level in range(pyramid_height)):
        window = [(length + bins - 1) // bins for length in lengths]
        pads = [(size * bins - length + 1) // 2 for size, length in zip(window, lengths)]
        y = pooled(g, pooling_op(image, pooling_type, window, window, pads), image)
        y = g.slice(y, dict.fromkeys((1, 2), (0, bins, 1)))
        levels.append(as_matrix(g, from_channels_last(g, y, "NCHW"), 1))
    return g.concat(levels, 1)


@legacy("polygon_box_transform", "-> Output")
def polygon_corners(g: GraphBuilder, input: Value) -> Value:
    """Channels are pairs of distances, across and down, from a corner to the cell's own pixel."""
    _, channels, height, width = input.shape
    is_across = g.reshape(g.elementwise("eq", g.elementwise("mod", g.iota(channels), 2), 0), (channels, 1, 1))
    cells = g.where(is_across, g.iota(width, input.dtype), g.unsqueeze(g.iota(height, input.dtype), 1))
    return g.sub(g.mul(cells, _PIXELS_PER_CELL), input)


@legacy("data_norm", "_=epsilon|summary_decay_rate|data_layout|sync_stats -> Y Means Scales")
def normalize_by_totals(
    g: GraphBuilder,
    x: Value,
    batch_size: Value,
    batch_sum: Value,
    batch_square_sum: Value,
    *,
    enable_scale_and_shift: Literal[False] = False,
    slot_dim: Literal[-1] = -1,
) -> tuple[Value, ...]:
    if x.rank != 2:
        raise ShapeError(f"{x.type} is not a matrix")
    means, scales = g.div(batch_sum, batch_size), g.elementwise("sqrt", g.div(batch_size, batch_square_sum))
    return g.mul(g.sub(x, means), scales), means, scales


@legacy("cvm", "_=CVM|cvm -> Y")
def click_features(g: GraphBuilder, x: Value, *, use_cvm: bool = True) -> Value:
    """The counts become the logarithms of the times shown and of the click rate, or are dropped."""
    shown, clicked, rest = g.split(x, 1, [1, 1, x.shape[1] - _COUNTS])
    shown, clicked = (g.elementwise("log1p", count) for count in (shown, clicked))
    return g.concat([shown, g.sub(clicked, shown), rest], 1) if use_cvm else rest


def _columns(g: GraphBuilder, x: Value, start: int, length: int) -> Value:
    first = x.shape[1] + start if start < 0 else start
    return g.narrow(x, 1, first, x.shape[1] - first if length < 0 else length)


@legacy("partial_concat")
def partial_concat(g: GraphBuilder, x: list[Value], *, start_index: int = 0, length: int = -1) -> Value:
    return g.concat([_columns(g, part, start_index, length) for part in x], 1)


@legacy("partial_sum")
def partial_sum(g: GraphBuilder, x: list[Value], *, start_index: int = 0, length: int = -1) -> Value:
    return functools.reduce(g.add, (_columns(g, part, start_index, length) for part in x))
