"""Ops that read images between their pixels, or put them together from blocks."""

import itertools
from typing import Literal

from oarlock.errors import ShapeError
from oarlock.importers.formulas import affine_places, as_float, cubic_weights, grid_in_pixels, lattice
from oarlock.importers.onnx.registry import onnx_op
from oarlock.importers.onnx.rules.normalization import at_least_single
from oarlock.importers.onnx.rules.sliding import channels_first, channels_last, geometry, positions
from oarlock.ir import dims
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.dims import Dim, Shape
from oarlock.ir.graph import Value
from oarlock.ir.ops.indexing import ScatterND
from oarlock.ir.ops.sampling import Sample
from oarlock.ir.types import FLOAT64

Padding = Literal["zeros", "border", "reflection"]


@onnx_op("GridSample")
def grid_sample(
    g: GraphBuilder,
    x: Value,
    grid: Value,
    *,
    mode: Literal["linear", "bilinear", "nearest", "cubic", "bicubic"] = "linear",
    padding_mode: Padding = "zeros",
    align_corners: bool = False,
) -> Value:
    image, lengths = at_least_single(g, as_float(g, channels_last(g, x), FLOAT64)), x.shape[2:]
    is_linear = mode.endswith("linear")  # Only then is it the same to bring a place inside as each pixel around it.
    places = grid_in_pixels(
        g, g.cast(grid, image.dtype), lengths, padding_mode if is_linear else "zeros", align_corners
    )

    def read(pixels: Value) -> Value:
        return g.apply(Sample("nearest"), image, _brought_inside(g, pixels, lengths, padding_mode, align_corners))

    if is_linear:
        y = g.apply(Sample("linear"), image, places)
    elif mode == "nearest":
        y = read(g.elementwise("rint", places))
    else:
        offsets = g.constant(list(itertools.product(range(-1, 3), repeat=len(lengths))), image.dtype)
        places = g.unsqueeze(places, -2)
        taps = g.add(g.elementwise("floor", places), offsets)
        weights = g.reduce("prod", cubic_weights(g, g.elementwise("abs", g.sub(taps, places))), [-1], keep=True)
        y = g.reduce("sum", g.mul(read(taps), weights), [-2])
    return channels_first(g, g.cast(y, x.dtype))


def _brought_inside(g: GraphBuilder, pixels: Value, lengths: Shape, padding: Padding, align_corners: bool) -> Value:
    if padding == "zeros":
        return pixels
    last = g.sub(g.cast(g.size_tensor(lengths[::-1]), pixels.dtype), 1)
    if padding == "border":
        return g.clip(pixels, 0, last)
    margin = 0 if align_corners else 1  # The mirror is at the edge pixel's centre, or at its outer side.
    period = g.maximum(g.mul(g.add(last, margin), 2), 1)
    phase = g.elementwise("mod", pixels, period)
    return g.minimum(phase, g.sub(g.sub(period, margin), phase))


@onnx_op("AffineGrid")
def affine_grid(g: GraphBuilder, theta: Value, size: list[Dim], *, align_corners: bool = False) -> Value:
    return g.cast(affine_places(g, at_least_single(g, theta), tuple(size[2:]), align_corners), theta.dtype)


@onnx_op("Col2Im")
def columns_to_image(
    g: GraphBuilder,
    x: Value,
    image_shape: list[Dim],
    block_shape: list[int],
    *,
    strides: list[int] | None,
    dilations: list[int] | None,
    pads: list[int] | None,
) -> Value:
    """[batch, channels * taps, blocks] as an image, summed where blocks overlap."""
    steps, gaps, padding = where = geometry(tuple(image_shape), block_shape, strides, dilations, pads)
    counts, taps = positions(tuple(image_shape), block_shape, where), dims.product(block_shape)
    (batch, depth, blocks), rank = x.shape, len(image_shape)
    if dims.differ(depth % taps, 0) or dims.differ(blocks, dims.product(counts)):
        raise ShapeError(f"{x.type} does not hold {list(counts)} blocks of {block_shape}")
    corners = lattice(g, [g.mul(g.iota(count), step) for count, step in zip(counts, steps)])
    reach = lattice(g, [g.mul(g.iota(k), gap) for k, gap in zip(block_shape, gaps)])
    places = g.flip(g.add(g.reshape(reach, (taps, 1, rank)), g.reshape(corners, (blocks, rank))), [-1])
    values = g.transpose(g.reshape(x, (batch, depth // taps, taps, blocks)), (2, 3, 0, 1))
    padded = [n + before + after for n, (before, after) in zip(image_shape, padding)]
    sums = g.apply(ScatterND("add"), g.full((*padded, batch, depth // taps), 0, x.dtype), places, values)
    image = g.slice(sums, {axis: (pair[0], n, 1) for axis, (n, pair) in enumerate(zip(image_shape, padding))})
    return g.transpose(image, (rank, rank + 1, *range(rank)))
