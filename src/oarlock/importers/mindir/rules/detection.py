"""Sampling at places that are data, and choosing among boxes."""

import math

from oarlock.importers.formulas import affine_places, grid_in_pixels, lattice
from oarlock.importers.mindir.arguments import Dims, Floats, Option, option
from oarlock.importers.mindir.registry import mindir_op
from oarlock.importers.mindir.rules.windows import on_image
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value
from oarlock.ir.ops.reduction import TopK
from oarlock.ir.ops.sampling import RoiAlign, Sample
from oarlock.ir.ops.suppression import Suppress
from oarlock.ir.types import INT32


@mindir_op("GridSampler2D GridSampler3D")
def grid_sample(
    g: GraphBuilder,
    x: Value,
    grid: Value,
    interpolation_mode: Option = "bilinear",
    padding_mode: Option = "zeros",
    align_corners: bool = False,
) -> Value:
    places = grid_in_pixels(g, grid, x.shape[2:], option(padding_mode, "zeros", "border", "reflection"), align_corners)
    op = Sample("linear" if option(interpolation_mode, "bilinear", "nearest") == "bilinear" else "nearest")
    return on_image(g, x, x.rank - 2, "NCHW", lambda image: g.apply(op, image, places))


@mindir_op("AffineGrid")
def affine_grid(g: GraphBuilder, theta: Value, output_size: Dims, align_corners: bool = False) -> Value:
    return affine_places(g, theta, output_size[2:], align_corners)


@mindir_op("CropAndResize")
def crop_and_resize(
    g: GraphBuilder,
    x: Value,
    boxes: Value,
    box_index: Value,
    crop_size: Dims,
    method: Option = "bilinear",
    extrapolation_value: float = 0,
) -> Value:
    """Images are channels-last, and a box is [top, left, bottom, right] as fractions of one."""
    is_nearest, count = option(method, "bilinear", "nearest") == "nearest", boxes.shape[0]
    last = g.cast(g.size_tensor([size - 1 for size in x.shape[1:3]]), boxes.dtype)
    low, high = g.split(g.reshape(boxes, (count, 1, 1, 4)), -1, [2, 2])
    gaps = g.cast(g.size_tensor([size - 1 for size in crop_size]), boxes.dtype)
    cells = g.flip(lattice(g, [g.iota(size, boxes.dtype) for size in crop_size]), [-1])
    spread = g.add(g.mul(low, last), g.mul(cells, g.div(g.mul(g.sub(high, low), last), g.maximum(gaps, 1))))
    places = g.where(g.elementwise("eq", gaps, 0), g.mul(g.mul(g.add(low, high), 0.5), last), spread)
    inside = g.clip(places, 0, last)
    images = g.gather(g.cast(x, boxes.dtype), box_index, 0, wraps=False)
    chosen = g.elementwise("floor", g.add(inside, 0.5)) if is_nearest else inside
    samples = g.apply(Sample("linear"), images, g.flip(chosen, [-1]))
    return g.where(g.reduce("min", g.elementwise("eq", places, inside), [-1], True), samples, extrapolation_value)


@mindir_op("BoundingBoxDecode")
def decode_boxes(
    g: GraphBuilder,
    anchors: Value,
    deltas: Value,
    max_shape: Dims,
    means: Floats = (0, 0, 0, 0),
    stds: Floats = (1, 1, 1, 1),
    wh_ratio_clip: float = 0.016,
) -> Value:
    """A delta is a shift of an anchor's centre and the logarithm of its growth. A box includes its last pixel."""
    dtype, most = anchors.dtype, abs(math.log(wh_ratio_clip))
    low, high = g.split(anchors, 1, [2, 2])
    shift, growth = g.split(g.add(g.mul(deltas, g.constant(stds, dtype)), g.constant(means, dtype)), 1, [2, 2])
    sizes = g.add(g.sub(high, low), 1)
    centres = g.add(g.mul(g.add(low, high), 0.5), g.mul(sizes, shift))
    reach = g.mul(g.sub(g.mul(sizes, g.elementwise("exp", g.clip(growth, -most, most))), 1), 0.5)
    last = g.cast(g.size_tensor([max_shape[1], max_shape[0]] * 2), dtype)  # One past the edge, as on MindSpore's CPU.
    return g.clip(g.concat([g.sub(centres, reach), g.add(centres, reach)], 1), 0, last)


@mindir_op("IOU", ignores="eps")
def overlaps(g: GraphBuilder, anchors: Value, boxes: Value, mode: Option = "iou") -> Value:
    """[box, anchor]: their intersection over their union, or with "iof" over the box."""

    def area(low: Value, high: Value) -> Value:
        return g.reduce("prod", g.maximum(g.add(g.sub(high, low), 1), 0), [-1])

    first, second = (g.split(x, -1, [2, 2]) for x in (anchors, g.unsqueeze(boxes, 1)))
    shared, whole = area(g.maximum(first[0], second[0]), g.minimum(first[1], second[1])), area(*second)
    if option(mode, "iou", "iof") == "iou":
        whole = g.sub(g.add(area(*first), whole), shared)
    return g.div(shared, g.add(whole, 1e-10))


@mindir_op("ROIAlign")
def roi_align(
    g: GraphBuilder,
    x: Value,
    rois: Value,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    sample_num: int = 2,
    roi_end_mode: int = 1,
) -> Value:
    """A region is [image, left, top, right, bottom]. With `roi_end_mode`, it includes its last pixel."""
    images, low, high = g.split(rois, 1, [1, 2, 2])
    low, high = g.mul(low, spatial_scale), g.mul(g.add(high, roi_end_mode), spatial_scale)
    sides = g.sub(high, low) if roi_end_mode else g.maximum(g.sub(high, low), 1)
    op = RoiAlign((pooled_height, pooled_width), max(sample_num, 0))
    regions = g.concat([low, sides], 1), g.cast(g.squeeze(images, [1]), INT32)
    return on_image(g, x, 2, "NCHW", lambda image: g.apply(op, image, *regions))


@mindir_op("NMSWithMask")
def suppress(g: GraphBuilder, boxes: Value, iou_threshold: float = 0.5) -> tuple[Value, Value, Value]:
    """The rows, [left, top, right, bottom, score], from best to worst; their numbers in that order; which are kept."""
    count = boxes.shape[0]
    scores, order = g.apply_all(TopK(count, 0), g.squeeze(g.narrow(boxes, 1, 4, 1), [1]))
    ranked = g.gather(boxes, order, 0)
    op = Suppress(overlap=iou_threshold, spares_empty=True)
    kept = g.apply(op, g.with_rank(g.narrow(ranked, 1, 0, 4), 4), g.with_rank(scores, 3))
    return ranked, g.iota(count, INT32), g.reshape(kept, [count])
