"""Ops that make, encode and decode boxes. A box is [left, top, right, bottom], and a point or a size is [x, y]."""

import math
from typing import Literal

import numpy as np

from oarlock.importers.formulas import lattice
from oarlock.importers.paddle.frame import Context
from oarlock.importers.paddle.registry import legacy, paddle_op
from oarlock.importers.paddle.rules.common import PADDLE_2
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value
from oarlock.ir.ops.indexing import GatherElements
from oarlock.ir.ops.reduction import ArgReduce

_SAME_RATIO = 1e-6


def halves(g: GraphBuilder, boxes: Value) -> list[Value]:
    return g.split(boxes, -1, [2, 2])


def centres_and_sizes(g: GraphBuilder, boxes: Value, extra: float) -> tuple[Value, Value]:
    """`extra` is 1 where a box includes its last pixel."""
    low, high = halves(g, boxes)
    sizes = g.add(g.sub(high, low), extra)
    return g.add(low, g.mul(sizes, 0.5)), sizes


def corners(g: GraphBuilder, centres: Value, sizes: Value, extra: float = 0) -> tuple[Value, Value]:
    reach = g.mul(sizes, 0.5)
    return g.sub(centres, reach), g.sub(g.add(centres, reach), extra)


def decoded(g: GraphBuilder, priors: Value, deltas: Value, extra: float, most: float = math.inf) -> tuple[Value, Value]:
    """The corners of boxes that are given as a shift of a prior's centre, and the logarithm of its growth."""
    (centres, sizes), (shift, growth) = centres_and_sizes(g, priors, extra), halves(g, deltas)
    factors = g.elementwise("exp", g.minimum(growth, most))
    return corners(g, g.add(g.mul(shift, sizes), centres), g.mul(factors, sizes), extra)


def rounded(g: GraphBuilder, x: Value) -> Value:
    """Halves go away from zero, as in C."""
    return g.elementwise("trunc", g.add(x, g.mul(g.elementwise("sign", x), 0.5)))


def last_pixels(g: GraphBuilder, im_info: Value) -> Value:
    """[image, 2], before resizing. `im_info` has each image's height and width, and the scale of its resizing."""
    sides, scale = g.split(g.reshape(im_info, (-1, 3)), 1, [2, 1])
    return g.sub(rounded(g, g.div(g.flip(sides, [1]), scale)), 1)


def cells(g: GraphBuilder, features: Value) -> Value:
    """[height, width, 1, 2]: the column and row of each cell of a feature map."""
    return g.unsqueeze(lattice(g, [g.iota(size, features.dtype) for size in features.shape[2:]]), 2)


def extent_of(g: GraphBuilder, image: Value, dtype: np.dtype) -> Value:
    return g.cast(g.size_tensor(image.shape[:1:-1]), dtype)


@paddle_op("box_coder", "-> OutputBox")
def box_coder(
    g: GraphBuilder,
    prior_box: Value,
    prior_box_var: Value | None,
    target_box: Value,
    *,
    code_type: Literal["encode_center_size", "decode_center_size"] = "encode_center_size",
    box_normalized: bool = True,
    axis: int = 0,
    variance: list[float] | None,
) -> Value:
    extra, spread = int(not box_normalized), prior_box_var or g.constant([variance or [1] * 4], prior_box.dtype)
    if code_type == "decode_center_size":
        deltas = g.mul(g.unsqueeze(spread, axis), target_box)
        return g.concat(decoded(g, g.unsqueeze(prior_box, axis), deltas, extra), -1)
    centres, sizes = centres_and_sizes(g, prior_box, extra)
    low, high = halves(g, g.unsqueeze(target_box, 1))
    shift = g.div(g.sub(g.mul(g.add(low, high), 0.5), centres), sizes)
    growth = g.elementwise("log", g.elementwise("abs", g.div(g.add(g.sub(high, low), extra), sizes)))
    return g.div(g.concat([shift, growth], -1), spread)


@legacy("box_decoder_and_assign", "most=box_clip -> DecodeBox OutputAssignBox")
def box_decoder_and_assign(
    g: GraphBuilder, prior_box: Value, prior_box_var: Value, target_box: Value, box_score: Value, *, most: float = 4.135
) -> tuple[Value, Value]:
    """Decodes a box for each class, and picks that of the best class but the first, which is the background."""
    count, classes = box_score.shape
    spread = g.narrow(g.reshape(prior_box_var, [prior_box_var.size]), 0, 0, 4)
    priors, deltas = g.unsqueeze(prior_box, 1), g.mul(g.reshape(target_box, (count, classes, 4)), spread)
    boxes = g.concat(decoded(g, priors, deltas, 1, most), -1)
    # Where no class scores above -1, the prior stays.
    best = g.apply(ArgReduce("max", 1), g.where(g.elementwise("eq", g.iota(classes), 0), -1, box_score))
    choices = g.where(g.unsqueeze(g.elementwise("eq", g.iota(classes), 0), 1), priors, boxes)
    picked = g.apply(GatherElements(1), choices, g.broadcast(g.unsqueeze(best, 2), (count, 1, 4)))
    return g.reshape(boxes, (count, classes * 4)), g.squeeze(picked, [1])


@paddle_op("prior_box", "-> Boxes Variances")
def prior_box(
    g: GraphBuilder,
    input: Value,
    image: Value,
    *,
    min_sizes: list[float],
    max_sizes: list[float] | None,
    aspect_ratios: list[float] | None,
    variances: list[float],
    flip: bool = True,
    clip: bool = True,
    step_w: float = 0,
    step_h: float = 0,
    offset: float = 0.5,
    min_max_aspect_ratios_order: bool = False,
) -> tuple[Value, Value]:
    ratios = [1.0]
    for ratio in aspect_ratios or ():
        if all(abs(ratio - other) >= _SAME_RATIO for other in ratios):
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    sizes: list[tuple[float, float]] = []
    for n, least in enumerate(min_sizes):
        shapes = [(least * math.sqrt(ratio), least / math.sqrt(ratio)) for ratio in ratios]
        if max_sizes:
            side = math.sqrt(least * max_sizes[n])
            shapes.insert(1 if min_max_aspect_ratios_order else len(shapes), (side, side))
        sizes += shapes
    dtype = input.dtype
    extent = extent_of(g, image, dtype)
    steps = g.constant([step_w, step_h], dtype) if step_w and step_h else g.div(extent, extent_of(g, input, dtype))
    centres = g.mul(g.add(cells(g, input), offset), steps)
    boxes = g.concat([g.div(corner, extent) for corner in corners(g, centres, g.constant(sizes, dtype))], -1)
    return g.clip(boxes, 0, 1) if clip else boxes, g.broadcast(g.constant(variances, dtype), boxes.shape)


@paddle_op("anchor_generator", "-> Anchors Variances")
def anchor_generator(
    g: GraphBuilder,
    input: Value,
    *,
    anchor_sizes: list[float],
    aspect_ratios: list[float],
    variances: list[float],
    stride: list[float],
    offset: float = 0.5,
) -> tuple[Value, Value]:
    sizes = []
    for ratio in aspect_ratios:
        width = math.floor(math.sqrt(stride[0] * stride[1] / ratio) + 0.5)
        height = math.floor(width * ratio + 0.5)
        sizes += [(size / stride[0] * width - 1, size / stride[1] * height - 1) for size in anchor_sizes]
    steps = g.constant(stride, input.dtype)
    centres = g.add(g.mul(cells(g, input), steps), g.mul(g.sub(steps, 1), offset))
    anchors = g.concat(corners(g, centres, g.constant(sizes, input.dtype)), -1)
    return anchors, g.broadcast(g.constant(variances, input.dtype), anchors.shape)


@paddle_op("yolo_box", "-> Boxes Scores")
def yolo_box(
    g: GraphBuilder,
    op: Context,
    x: Value,
    img_size: Value,
    *,
    anchors: list[int],
    class_num: int = 1,
    conf_thresh: float = 0.01,
    downsample_ratio: int = 32,
    clip_bbox: bool = True,
    scale_x_y: float = 1.0,
    iou_aware: bool = False,
    iou_aware_factor: float = 0.5,
) -> tuple[Value, Value]:
    (n, _, height, width), count, dtype = x.shape, len(anchors) // 2, x.dtype

    def by_anchor(channels: Value, depth: int) -> Value:
        return g.move_axis(g.reshape(channels, (n, height, width, count, depth)), 3, 1)

    def sigmoid(logits: Value) -> Value:
        return g.elementwise("sigmoid", logits)

    overlaps, rest = g.split(g.move_axis(x, 1, -1), -1, [count * iou_aware, count * (5 + class_num)])
    shift, growth, objectness, classes = g.split(by_anchor(rest, 5 + class_num), -1, [2, 2, 1, class_num])
    confidence = sigmoid(objectness)
    if iou_aware:
        overlap = g.elementwise("pow", sigmoid(by_anchor(overlaps, 1)), iou_aware_factor)
        confidence = g.mul(g.elementwise("pow", confidence, 1 - iou_aware_factor), overlap)

    extent, grid = g.reshape(g.cast(g.flip(img_size, [1]), dtype), (n, 1, 1, 1, 2)), extent_of(g, x, dtype)
    if op.version < PADDLE_2:  # Paddle 1 takes the grid to be square.
        grid = g.full([2], height, dtype)
    within = g.add(g.mul(sigmoid(shift), scale_x_y), -0.5 * (scale_x_y - 1))
    centres = g.div(g.mul(g.add(g.squeeze(cells(g, x), [2]), within), extent), grid)
    sizes = g.mul(g.elementwise("exp", growth), g.constant(np.reshape(anchors, (count, 1, 1, 2)), dtype))
    low, high = corners(g, centres, g.div(g.mul(sizes, extent), g.mul(grid, downsample_ratio)))
    if clip_bbox:
        low, high = g.maximum(low, 0), g.minimum(high, g.sub(extent, 1))
    is_doubtful = g.elementwise("lt", confidence, conf_thresh)
    boxes = g.where(is_doubtful, 0, g.concat([low, high], -1))
    scores = g.where(is_doubtful, 0, g.mul(confidence, sigmoid(classes)))
    return g.reshape(boxes, (n, count * height * width, 4)), g.reshape(scores, (n, count * height * width, class_num))
