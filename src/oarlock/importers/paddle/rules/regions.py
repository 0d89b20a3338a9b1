"""The ops of older detectors: pooling over whole pixels of a region, dense priors and overlaps."""

import itertools
import math

from oarlock.errors import ShapeError
from oarlock.importers.paddle import ragged
from oarlock.importers.paddle.lod import LodTensor
from oarlock.importers.paddle.registry import legacy, paddle_op
from oarlock.importers.paddle.rules.boxes import cells, corners, extent_of, halves, last_pixels, rounded
from oarlock.importers.paddle.rules.sampling import images_of, require_one_image
from oarlock.ir import dims
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value
from oarlock.ir.ops.regions import BinPool
from oarlock.ir.types import INT64


def _bins(g: GraphBuilder, start: Value, length: Value, count: int) -> Value:
    """[regions, count, 2]: the first pixel of each equal part of a span, and the pixel after its last."""
    edges = g.add(g.mul(g.iota(count + 1, start.dtype), g.div(length, count)), start)
    firsts, ends = g.narrow(edges, 1, 0, count), g.narrow(edges, 1, 1, count)
    return g.cast(g.stack([g.elementwise("floor", firsts), g.elementwise("ceil", ends)], -1), INT64)


def _pooled(g: GraphBuilder, op: BinPool, x: Value, rows: Value, columns: Value, counts: Value | None) -> Value:
    if counts is None:
        require_one_image(g, x)
    return g.move_axis(g.apply(op, g.move_axis(x, 1, -1), rows, columns, images_of(g, counts, rows.shape[0])), -1, 1)


@paddle_op("roi_pool", "rois=ROIs")
def roi_pool(
    g: GraphBuilder,
    x: Value,
    rois: Value,
    rois_num: Value | None,
    *,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
) -> Value:
    left, top, right, bottom = g.split(rounded(g, g.mul(rois, spatial_scale)), 1, [1] * 4)

    def bins(low: Value, high: Value, count: int) -> Value:
        within = _bins(g, g.constant(0, low.dtype), g.maximum(g.add(g.sub(high, low), 1), 1), count)
        return g.add(within, g.unsqueeze(g.cast(low, INT64), -1))

    return _pooled(g, BinPool("max"), x, bins(top, bottom, pooled_height), bins(left, right, pooled_width), rois_num)


@paddle_op("psroi_pool", "rois=ROIs")
def psroi_pool(
    g: GraphBuilder,
    x: Value,
    rois: Value,
    rois_num: Value | None,
    *,
    output_channels: int,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
) -> Value:
    if x.shape[1] != output_channels * pooled_height * pooled_width:
        raise ShapeError(f"{x.type} lacks {output_channels} channels for each of {pooled_height}x{pooled_width} bins")
    pixels = g.add(rounded(g, rois), g.constant([0, 0, 1, 1], rois.dtype))
    left, top, right, bottom = g.split(g.mul(pixels, spatial_scale), 1, [1] * 4)
    rows = _bins(g, top, g.maximum(g.sub(bottom, top), 0.1), pooled_height)
    columns = _bins(g, left, g.maximum(g.sub(right, left), 0.1), pooled_width)
    return _pooled(g, BinPool("mean", channels_by_bin=True), x, rows, columns, rois_num)


@legacy("density_prior_box", "-> Boxes Variances")
def density_prior_box(
    g: GraphBuilder,
    input: Value,
    image: Value,
    *,
    densities: list[int],
    fixed_sizes: list[float],
    fixed_ratios: list[float],
    variances: list[float],
    clip: bool = True,
    flatten_to_2d: bool = False,
    step_w: float = 0,
    step_h: float = 0,
    offset: float = 0.5,
) -> tuple[Value, Value]:
    """Each size has a square of density x density priors in every cell, a whole number of pixels apart."""
    dtype = input.dtype
    priors = [
        (density, column + 0.5, row + 0.5, size * math.sqrt(ratio), size / math.sqrt(ratio))
        for size, density in zip(fixed_sizes, densities, strict=True)
        for ratio, row, column in itertools.product(fixed_ratios, range(density), range(density))
    ]
    per_side, places, sizes = g.split(g.constant(priors, dtype), 1, [1, 2, 2])
    extent = extent_of(g, image, dtype)
    steps = g.constant([step_w, step_h], dtype) if step_w and step_h else g.div(extent, extent_of(g, input, dtype))
    side = g.elementwise("floor", g.reduce("mean", steps, [0]))
    shifts = g.sub(g.mul(places, g.elementwise("floordiv", side, per_side)), g.mul(side, 0.5))
    centres = g.add(g.mul(g.add(cells(g, input), offset), steps), shifts)
    low, high = (g.div(corner, extent) for corner in corners(g, centres, sizes))
    boxes = g.concat([g.maximum(low, 0), g.minimum(high, 1)], -1)
    boxes = g.reshape(boxes, (-1, 4)) if flatten_to_2d else boxes
    return g.clip(boxes, 0, 1) if clip else boxes, g.broadcast(g.constant(variances, dtype), boxes.shape)


@legacy("iou_similarity")
def iou_similarity(g: GraphBuilder, x: Value, y: Value, *, box_normalized: bool = True) -> Value:
    def area(low: Value, high: Value) -> Value:
        return g.reduce("prod", g.maximum(g.add(g.sub(high, low), int(not box_normalized)), 0), [-1])

    (low, high), (other_low, other_high) = halves(g, g.unsqueeze(x, 1)), halves(g, y)
    shared = area(g.maximum(low, other_low), g.minimum(high, other_high))
    return g.div(shared, g.add(g.sub(g.add(area(low, high), area(other_low, other_high)), shared), 1e-10))


@paddle_op("box_clip", "-> Output")
def box_clip(g: GraphBuilder, input: LodTensor, im_info: Value) -> LodTensor:
    """The offsets say which image each row of boxes is in."""
    last, boxes = last_pixels(g, im_info), input.values
    if input.lod.levels:
        packed = ragged.fitted(g, input)
        problem = "the boxes' offsets must have one sequence for each image"
        ragged.require_equal(g, ragged.count_of(packed.offsets), last.shape[0], problem)
        last = ragged.for_each_row(g, last, packed.offsets, packed.rows)
    else:
        require_one_image(g, last)
    points = g.reshape(boxes, (boxes.shape[0], dims.product(boxes.shape[1:]) // 2, 2))
    return LodTensor(g.reshape(g.maximum(g.minimum(points, g.unsqueeze(last, 1)), 0), boxes.shape), input.lod)
