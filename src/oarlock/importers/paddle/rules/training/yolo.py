"""YOLOv3's loss, and its gradient. Boxes are a centre and a size, as shares of the image's side."""

import functools

from oarlock.autodiff.losses import binary_cross_entropy, binary_cross_entropy_gradient
from oarlock.errors import ShapeError
from oarlock.importers.formulas import lattice
from oarlock.importers.paddle.registry import paddle_op
from oarlock.ir import dims
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value
from oarlock.ir.ops.control import Check
from oarlock.ir.ops.indexing import GatherElements, ScatterElements
from oarlock.ir.ops.reduction import ArgReduce
from oarlock.ir.types import INT32, INT64

_SLOTS = "gt_box=GTBox gt_label=GTLabel gt_score=GTScore"
_LEAST_SIDE, _LEAST_SCORE, _MOST_SMOOTHING = 1e-6, 1e-5, 1 / 40
_OBJECTNESS = 4  # Its place in a prediction: after the centre and the size, and before the classes.


def _overlap(g: GraphBuilder, centre: Value, size: Value, other_centre: Value, other_size: Value) -> Value:
    """Intersection over union. The last axis has x and y."""
    half, other_half = g.mul(size, 0.5), g.mul(other_size, 0.5)
    end = g.minimum(g.add(centre, half), g.add(other_centre, other_half))
    start = g.maximum(g.sub(centre, half), g.sub(other_centre, other_half))
    shared, area, other_area = (g.reduce("prod", x, [-1]) for x in (g.maximum(g.sub(end, start), 0), size, other_size))
    return g.div(shared, g.sub(g.add(area, other_area), shared))


class _Matches:
    """Each true box belongs to the anchor of the likest size, in the cell of its centre, if this level has that anchor.

    What is said of the boxes is [image, box, ...]. Predictions are [image, anchor and cell, number].
    """

    def __init__(
        self,
        g: GraphBuilder,
        x: Value,
        boxes: Value,
        labels: Value,
        scores: Value | None,
        anchors: list[int],
        used: list[int],
        classes: int,
        stride: int,
        is_smoothed: bool,
    ) -> None:
        (images, channels, height, width), self.g = x.shape, g
        if dims.differ(channels, len(used) * (classes + 5)) or boxes.rank != 3:
            raise ShapeError(f"{x.type} and {boxes.type} do not fit {len(used)} anchors and {classes} classes")
        self.planes = images, len(used), classes + 5, height * width
        by_cell = g.move_axis(g.reshape(x, self.planes), 2, 3)
        self.predictions = g.reshape(by_cell, (images, len(used) * height * width, classes + 5))
        self.centres, self.sizes = g.split(g.cast(boxes, x.dtype), 2, [2, 2])
        self.is_real = g.reduce("min", g.elementwise("ge", self.sizes, _LEAST_SIDE), [2], keep=True)
        self.anchors = g.div(g.reshape(g.constant(anchors, x.dtype), (-1, 2)), height * stride)
        origin, count = g.constant(0, x.dtype), len(anchors) // 2
        best = g.apply(ArgReduce("max", 2), _overlap(g, origin, g.unsqueeze(self.sizes, 2), origin, self.anchors))
        numbers = g.constant([used.index(n) if n in used else -1 for n in range(count)], INT64)
        self.anchor = g.where(self.is_real, g.gather(numbers, best, 0), -1)
        self.counts = g.elementwise("ge", self.anchor, 0)

        grid = g.size_tensor([width, height])
        cells = g.where(self.counts, g.cast(g.mul(self.centres, g.cast(grid, x.dtype)), INT64), 0)
        is_inside = g.elementwise("eq", cells, g.clip(cells, 0, g.sub(grid, 1)))
        g.emit(Check("a box's centre is outside the image"), [is_inside])
        column, row = g.split(cells, 2, [1, 1])
        self.places = g.add(g.mul(g.add(g.mul(g.maximum(self.anchor, 0), height), row), width), column)
        picked = g.apply(GatherElements(1), self.predictions, g.broadcast(self.places, (*boxes.shape[:2], classes + 5)))
        self.centre, self.size, _, self.logits = g.split(picked, 2, [2, 2, 1, classes])

        self.true_centre = g.sub(g.mul(self.centres, height), g.cast(cells, x.dtype))  # Paddle's grid is square.
        ratios = g.div(self.sizes, g.gather(self.anchors, g.squeeze(best, [2]), 0))
        self.true_size = g.elementwise("log", g.where(self.counts, ratios, 1))
        smoothing = min(1 / classes, _MOST_SMOOTHING) * is_smoothed
        is_label = g.elementwise("eq", g.reshape(g.cast(labels, INT64), best.shape), g.iota(classes))
        self.true_classes = g.where(is_label, g.constant(1 - smoothing, x.dtype), smoothing)
        self.scores = g.where(self.counts, g.reshape(scores, best.shape) if scores else g.constant(1, x.dtype), 0)
        self.box_weights = g.mul(g.sub(2, g.reduce("prod", self.sizes, [2], keep=True)), self.scores)

    def is_last(self) -> Value:
        """Whether a box counts, and no later one has its place."""
        g, order = self.g, self.g.iota(self.places.shape[1])
        others = g.move_axis(g.where(self.counts, self.places, -1), 1, 2)
        is_later = g.elementwise("lt", g.unsqueeze(order, 1), order)
        is_rival = g.elementwise("and", is_later, g.elementwise("eq", self.places, others))
        return g.where(g.reduce("max", is_rival, [2], keep=True), False, self.counts)

    def placed(self, rows: Value) -> Value:
        """A row for each prediction: that of its last box, or else zeros."""
        g, width = self.g, rows.shape[2]
        zeros = g.full((*self.predictions.shape[:2], width), 0, rows.dtype)
        places = g.broadcast(self.places, rows.shape)
        return g.apply(ScatterElements(1, "add"), zeros, places, g.where(self.is_last(), rows, 0))


def _objectness_targets(g: GraphBuilder, mask: Value) -> tuple[Value, Value]:
    """Each prediction's target and weight. The mask has a box's score, or 0 for background, or -1 for neither."""
    is_object = g.elementwise("gt", mask, _LEAST_SCORE)
    return g.cast(is_object, mask.dtype), g.where(is_object, mask, g.cast(g.elementwise("gt", mask, -0.5), mask.dtype))


@paddle_op("yolov3_loss / yolo_loss", f"{_SLOTS} -> Loss ObjectnessMask GTMatchMask")
def yolo_loss(
    g: GraphBuilder,
    x: Value,
    gt_box: Value,
    gt_label: Value,
    gt_score: Value | None,
    *,
    anchors: list[int],
    anchor_mask: list[int],
    class_num: int = 1,
    ignore_thresh: float = 0.7,
    downsample_ratio: int = 32,
    use_label_smooth: bool = True,
    scale_x_y: float = 1.0,
) -> tuple[Value, Value, Value]:
    """A loss for each image. A prediction that overlaps a box by more than `ignore_thresh` is not background."""
    m = _Matches(g, x, gt_box, gt_label, gt_score, anchors, anchor_mask, class_num, downsample_ratio, use_label_smooth)
    images, _, height, width = x.shape
    shift, growth, objectness, _ = g.split(m.predictions, 2, [2, 2, 1, class_num])
    corners = g.reshape(lattice(g, [g.iota(height, x.dtype), g.iota(width, x.dtype)]), (height * width, 2))
    shift = g.add(g.mul(g.elementwise("sigmoid", shift), scale_x_y), (1 - scale_x_y) / 2)
    centres = g.div(g.add(g.tile(corners, [len(anchor_mask), 1]), shift), height)
    numbers = g.broadcast(g.constant([[n] for n in anchor_mask], INT64), (len(anchor_mask), height * width))
    sizes = g.mul(g.elementwise("exp", growth), g.gather(m.anchors, g.reshape(numbers, [numbers.size]), 0))
    true_boxes = g.unsqueeze(m.centres, 1), g.unsqueeze(m.sizes, 1)
    overlaps = _overlap(g, g.unsqueeze(centres, 2), g.unsqueeze(sizes, 2), *true_boxes)
    is_near = g.elementwise("and", g.elementwise("gt", overlaps, ignore_thresh), g.move_axis(m.is_real, 1, 2))
    scores, has_box = g.split(m.placed(g.concat([m.scores, g.full(m.scores.shape, 1, x.dtype)], 2)), 2, [1, 1])
    unmatched = g.elementwise("neg", g.cast(g.reduce("max", is_near, [2], keep=True), x.dtype))
    mask = g.where(g.elementwise("gt", has_box, 0), scores, unmatched)

    targets, weights = _objectness_targets(g, mask)
    box = g.add(binary_cross_entropy(g, m.centre, m.true_centre), g.elementwise("abs", g.sub(m.size, m.true_size)))
    terms = (
        g.where(m.counts, g.mul(box, m.box_weights), 0),
        g.mul(binary_cross_entropy(g, m.logits, m.true_classes), m.scores),
        g.mul(binary_cross_entropy(g, objectness, targets), weights),
    )
    loss = functools.reduce(g.add, (g.reduce("sum", term, [1, 2]) for term in terms))
    return loss, g.reshape(mask, (images, len(anchor_mask), height, width)), g.cast(g.squeeze(m.anchor, [2]), INT32)


@paddle_op(
    "yolov3_loss_grad / yolo_loss_grad",
    f"x gt_box gt_label gt_score objectness_mask _ loss_grad {_SLOTS} _=GTMatchMask|ignore_thresh|scale_x_y -> X@GRAD",
)
def yolo_loss_grad(
    g: GraphBuilder,
    x: Value,
    gt_box: Value,
    gt_label: Value,
    gt_score: Value | None,
    objectness_mask: Value,
    loss_grad: Value,
    *,
    anchors: list[int],
    anchor_mask: list[int],
    class_num: int = 1,
    downsample_ratio: int = 32,
    use_label_smooth: bool = True,
) -> Value:
    """Where boxes share a prediction, the loss counts them all, but Paddle's gradient only the last."""
    m = _Matches(g, x, gt_box, gt_label, gt_score, anchors, anchor_mask, class_num, downsample_ratio, use_label_smooth)
    by_size = g.where(g.elementwise("gt", m.size, m.true_size), g.constant(1, x.dtype), -1)
    by_box = g.mul(g.concat([binary_cross_entropy_gradient(g, m.centre, m.true_centre), by_size], 2), m.box_weights)
    by_class = g.mul(binary_cross_entropy_gradient(g, m.logits, m.true_classes), m.scores)
    by_box, by_class = g.split(m.placed(g.concat([by_box, by_class], 2)), 2, [_OBJECTNESS, class_num])
    objectness = g.narrow(m.predictions, 2, _OBJECTNESS, 1)
    targets, weights = _objectness_targets(g, g.reshape(objectness_mask, objectness.shape))
    by_objectness = g.mul(binary_cross_entropy_gradient(g, objectness, targets), weights)
    images, count, numbers, cells = m.planes
    rows = g.mul(g.concat([by_box, by_objectness, by_class], 2), g.reshape(loss_grad, (images, 1, 1)))
    return g.reshape(g.move_axis(g.reshape(rows, (images, count, cells, numbers)), 3, 2), x.shape)
