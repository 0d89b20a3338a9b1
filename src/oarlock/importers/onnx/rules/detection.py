"""Suppression of boxes, and pooling over regions."""

import math
from typing import Literal

from oarlock.errors import UnsupportedError
from oarlock.importers.onnx.registry import onnx_op
from oarlock.importers.onnx.rules.normalization import at_least_single
from oarlock.importers.onnx.rules.sliding import channels_first, channels_last
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.dims import UNBOUNDED, Dim, Symbol
from oarlock.ir.graph import Value
from oarlock.ir.ops.indexing import GatherND, NonZero
from oarlock.ir.ops.reduction import TopK
from oarlock.ir.ops.regions import BinPool
from oarlock.ir.ops.sampling import RoiAlign
from oarlock.ir.ops.suppression import Suppress
from oarlock.ir.types import INT64


@onnx_op("NonMaxSuppression")
def non_max_suppression(
    g: GraphBuilder,
    boxes: Value,
    scores: Value,
    max_output_boxes_per_class: int = 0,
    iou_threshold: float = 0.0,
    score_threshold: float = -math.inf,
    *,
    center_point_box: bool = False,
) -> Value:
    """Rows of [image, class, box], by image and class, and then best first."""
    a, b = g.split(boxes, 2, [2, 2])
    if center_point_box:
        corners = [g.sub(a, g.mul(b, 0.5)), g.add(a, g.mul(b, 0.5))]
    else:
        corners = [g.minimum(a, b), g.maximum(a, b)]  # Any two opposite corners may be given.
    most = min(max(max_output_boxes_per_class, 0), UNBOUNDED)
    op = Suppress(floor=score_threshold, overlap=iou_threshold, most_kept=most, spares_empty=True)
    rows = g.apply(NonZero(Symbol()), g.apply(op, g.unsqueeze(g.concat(corners, 2), 1), scores))

    def sorted_by(keys: Value, rows: Value, largest: bool) -> Value:
        return g.gather(rows, g.apply_all(TopK(rows.shape[0], 0, largest), keys)[1], 0)

    rows = sorted_by(g.apply(GatherND(), scores, rows), rows, largest=True)
    image, label, _ = g.split(rows, 1, [1, 1, 1])
    return sorted_by(g.squeeze(g.add(g.mul(image, scores.shape[1]), label), [1]), rows, largest=False)


@onnx_op("RoiAlign", coordinate_transformation_mode="output_half_pixel")
@onnx_op("RoiAlign", since=16)
def roi_align(
    g: GraphBuilder,
    x: Value,
    rois: Value,
    batch_indices: Value,
    *,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] = "half_pixel",
    mode: Literal["avg", "max"] = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Value:
    image, is_aligned = at_least_single(g, channels_last(g, x)), coordinate_transformation_mode == "half_pixel"
    starts, ends = g.split(g.sub(g.mul(g.cast(rois, image.dtype), spatial_scale), 0.5 * is_aligned), 1, [2, 2])
    sizes = g.sub(ends, starts)
    regions = g.concat([starts, sizes if is_aligned else g.maximum(sizes, 1)], 1)
    op = RoiAlign((output_height, output_width), max(sampling_ratio, 0))
    if mode == "avg":
        return channels_first(g, g.cast(g.apply(op, image, regions, batch_indices), x.dtype))
    if not op.samples:
        raise UnsupportedError("in the mode 'max' it needs a sampling_ratio")
    return channels_first(g, g.cast(_largest_terms(g, op, image, regions, batch_indices), x.dtype))


def _largest_terms(g: GraphBuilder, op: RoiAlign, image: Value, regions: Value, images: Value) -> Value:
    """ONNX takes the largest of the weighted pixels that a bin's samples would add up, and not the largest sample."""
    (count, _), (left, top, width, height) = regions.shape, g.split(regions, 1, [1] * 4)

    def taps(start: Value, length: Value, bins: int, size: Dim, shape: tuple[Dim, ...]) -> tuple[Value, Value]:
        places = g.add(
            start, g.mul(g.add(g.iota(bins * op.samples, image.dtype), 0.5), g.div(length, bins * op.samples))
        )
        counts = g.cast(g.elementwise("eq", places, g.clip(places, -1, size)), image.dtype)
        places = g.clip(places, 0, size - 1)
        low = g.elementwise("floor", places)
        pixels = g.stack([low, g.minimum(g.add(low, 1), size - 1)], -1)
        weights = g.stack([g.mul(share, counts) for share in (g.sub(g.add(low, 1), places), g.sub(places, low))], -1)
        return g.reshape(g.cast(pixels, INT64), shape), g.reshape(weights, shape)

    rows, down = taps(top, height, op.bins[0], image.shape[1], (count, op.bins[0], 1, 2 * op.samples, 1))
    columns, across = taps(left, width, op.bins[1], image.shape[2], (count, 1, op.bins[1], 1, 2 * op.samples))
    weights = g.mul(down, across)
    coordinates = [g.broadcast(z, weights.shape) for z in (g.reshape(images, (count, 1, 1, 1, 1)), rows, columns)]
    return g.reduce(
        "max", g.mul(g.apply(GatherND(), image, g.stack(coordinates, -1)), g.unsqueeze(weights, -1)), [3, 4]
    )


@onnx_op("MaxRoiPool")
def max_roi_pool(
    g: GraphBuilder, x: Value, rois: Value, *, pooled_shape: list[int], spatial_scale: float = 1.0
) -> Value:
    images, corners = g.split(at_least_single(g, rois), 1, [1, 4])
    scaled = g.mul(corners, spatial_scale)
    rounded = g.elementwise("trunc", g.add(scaled, g.mul(g.elementwise("sign", scaled), 0.5)))
    (left, top, right, bottom), (down, across) = g.split(rounded, 1, [1] * 4), pooled_shape

    def bins(low: Value, high: Value, count: int) -> Value:
        edges = g.mul(g.iota(count + 1, low.dtype), g.div(g.maximum(g.add(g.sub(high, low), 1), 1), count))
        firsts, ends = (
            g.elementwise("floor", g.narrow(edges, 1, 0, count)),
            g.elementwise("ceil", g.narrow(edges, 1, 1, count)),
        )
        return g.cast(g.stack([g.add(firsts, low), g.add(ends, low)], -1), INT64)

    operands = bins(top, bottom, down), bins(left, right, across), g.cast(g.squeeze(images, [1]), INT64)
    return channels_first(g, g.apply(BinPool("max"), channels_last(g, x), *operands))
