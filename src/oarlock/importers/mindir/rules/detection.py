"""Sampling at places that are data, and choosing among boxes."""

from __future__ import annotations

from oarlock.importers.grids import grid_in_pixels
from oarlock.importers.mindir.arguments import Option, option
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
