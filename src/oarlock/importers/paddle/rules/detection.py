"""Ops that choose among boxes.

Every size stays independent of the data until the last step, which drops the unused rows. Until then a score of
minus infinity marks a box that is out.
"""

import itertools
import math

import numpy as np

from oarlock.errors import ShapeError
from oarlock.importers.distinct import ranks_of
from oarlock.importers.paddle import carrying, ragged
from oarlock.importers.paddle.frame import Context
from oarlock.importers.paddle.lod import Lod, LodTensor, Sequences
from oarlock.importers.paddle.registry import legacy, paddle_op
from oarlock.importers.paddle.rules.boxes import centres_and_sizes, decoded, halves, last_pixels
from oarlock.importers.paddle.rules.common import PADDLE_2
from oarlock.importers.paddle.rules.indexing import nonzero
from oarlock.importers.paddle.rules.sampling import images_of
from oarlock.importers.paddle.rules.sorting import argsort, topk
from oarlock.ir import dims
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.dims import UNBOUNDED, Dim
from oarlock.ir.graph import Value
from oarlock.ir.ops.indexing import GatherElements, GatherND
from oarlock.ir.ops.suppression import Decay, Suppress
from oarlock.ir.types import INT32, INT64

_OUT = -math.inf
_LARGEST_GROWTH = math.log(1000 / 16)
_FIRST_WITH_ONLY_COUNTS = (2, 6)  # Its newer ops give no offsets beside their counts.
_PROPOSALS = "pre_nms_top_n=pre_nms_topN post_nms_top_n=post_nms_topN -> RpnRois RpnRoiProbs RpnRoisNum"


def _limit(count: int) -> int:
    return UNBOUNDED if count < 0 else count


def _along_rows(g: GraphBuilder, x: Value, order: Value) -> Value:
    """`x[image, order[image, n]]`, for `x` of two axes or more."""
    places = g.reshape(order, (*order.shape, *[1] * (x.rank - 2)))
    return g.apply(GatherElements(1), x, g.broadcast(places, (*order.shape, *x.shape[2:])))


def _compacted(g: GraphBuilder, is_used: Value, *tables: Value) -> tuple[Value, ...]:
    """The used rows of each [image, row, column] table, and then how many each image has."""
    counts = g.reduce("sum", g.cast(is_used, INT32), [1])
    places = nonzero(g, is_used)
    return *(g.apply(GatherND(), table, places) for table in tables), counts


def _by_image(g: GraphBuilder, *tables_and_counts: Value) -> tuple[Sequences | Value, ...]:
    """`_compacted`'s results, with each table packed as a sequence for each image."""
    *tables, counts = tables_and_counts
    return *(Sequences.of(table, ragged.offsets_of(g, counts)) for table in tables), counts


def _without_class(g: GraphBuilder, scores: Value, label: int) -> Value:
    if label < 0:
        return scores
    return g.where(g.unsqueeze(g.elementwise("eq", g.iota(scores.shape[1]), label), 1), _OUT, scores)


def _best(g: GraphBuilder, scores: Value, per_class: int, per_image: int) -> tuple[Value, ...]:
    """Each image's best [class, box] scores, with their indices in that matrix."""
    images, classes, boxes = scores.shape
    count = dims.minimum(classes * dims.minimum(boxes, _limit(per_class)), _limit(per_image))
    return topk(g, g.reshape(scores, (images, classes * boxes)), count)


def _detections(g: GraphBuilder, labels: Value, scores: Value, boxes: Value, indices: Value) -> tuple[Value, ...]:
    rows = g.concat([g.unsqueeze(g.cast(labels, scores.dtype), 2), g.unsqueeze(scores, 2), boxes], 2)
    return _compacted(g, g.elementwise("gt", scores, _OUT), rows, g.unsqueeze(g.cast(indices, INT32), 2))


def _shared_box_detections(g: GraphBuilder, boxes: Value, scores: Value, chosen: Value) -> tuple[Value, ...]:
    """`_detections`, where all classes score the same [image, box, 4] boxes."""
    images, count, _ = boxes.shape
    labels, numbers = g.elementwise("floordiv", chosen, count), g.elementwise("mod", chosen, count)
    indices = g.add(numbers, g.unsqueeze(g.mul(g.iota(images), count), 1))
    return _detections(g, labels, scores, _along_rows(g, boxes, numbers), indices)


@legacy("multiclass_nms multiclass_nms2", "boxes=BBoxes -> Out Index", packs=True)
@paddle_op("multiclass_nms3", "boxes=BBoxes -> Out Index NmsRoisNum")
def multiclass_nms(
    g: GraphBuilder,
    op: Context,
    boxes: Value,
    scores: Value,
    rois_num: Value | None,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = 0,
    packs: bool = False,
) -> tuple[LodTensor | Value | None, ...]:
    """Scores are [image, class, box], or [box, class] for the boxes of all images, each class having its own."""
    is_shared = scores.rank == 3
    if is_shared:
        grouped = g.unsqueeze(boxes, 1)
    else:
        grouped = g.unsqueeze(g.move_axis(boxes, 1, 0), 0)
        is_own = _membership(g, rois_num, scores.shape[0])
        scores = g.where(g.unsqueeze(is_own, 1), g.transpose(scores, (1, 0)), _OUT)
    _, classes, count = scores.shape
    scores = _without_class(g, scores, background_label)
    suppress = Suppress(
        floor=score_threshold,
        most_tried=_limit(nms_top_k),
        inclusive=not normalized,
        overlap=nms_threshold,
        shrink=nms_eta,
        most_kept=_limit(keep_top_k),
        classes_compete=keep_top_k >= 0,
    )
    scores, chosen = _best(g, g.where(g.apply(suppress, grouped, scores), scores, _OUT), nms_top_k, keep_top_k)
    _, order = argsort(g, g.elementwise("floordiv", chosen, count) if is_shared else chosen)  # By class.
    scores, chosen = _along_rows(g, scores, order), _along_rows(g, chosen, order)
    if is_shared:
        rows, indices, counts = _shared_box_detections(g, boxes, scores, chosen)
    else:
        labels = g.elementwise("floordiv", chosen, count)
        places = g.add(g.mul(g.elementwise("mod", chosen, count), classes), labels)
        picked = g.gather(g.reshape(boxes, (count * classes, 4)), places, 0)
        rows, indices, counts = _detections(g, labels, scores, picked, places)
    if op.wants(1):
        return _by_image(g, rows, indices, counts) if packs else (rows, indices, counts)
    is_empty = g.elementwise("eq", g.size_tensor(rows.shape[0]), 0)  # The form without indices then gives [[-1]].
    nothing = g.constant([[-1]], rows.dtype), Lod((g.constant([0, 1], INT64),) if packs else ())
    found = rows, Lod((ragged.offsets_of(g, counts),) if packs else ())
    ((chosen_rows, lod),) = carrying.branch(g, is_empty, lambda _: [nothing], lambda _: [found])
    assert chosen_rows
    return LodTensor(chosen_rows, lod), None, counts


def _membership(g: GraphBuilder, counts: Value | None, boxes: Dim) -> Value:
    """[image, box]: whether the box is one of the image's."""
    images = g.unsqueeze(g.iota(counts.size if counts else 1), 1)
    return g.elementwise("eq", images, images_of(g, counts, boxes))


@paddle_op("matrix_nms", "boxes=BBoxes -> Out Index RoisNum")
def matrix_nms(
    g: GraphBuilder,
    op: Context,
    boxes: Value,
    scores: Value,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    post_threshold: float = 0,
    use_gaussian: bool = False,
    gaussian_sigma: float = 2.0,
    background_label: int = 0,
    normalized: bool = True,
) -> tuple[Sequences | Value, ...]:
    decay = Decay(score_threshold, _limit(nms_top_k), not normalized, gaussian_sigma if use_gaussian else None)
    scores = g.apply(decay, g.unsqueeze(boxes, 1), _without_class(g, scores, background_label))
    scores = g.where(g.elementwise("gt", scores, post_threshold), scores, _OUT)
    found = _shared_box_detections(g, boxes, *_best(g, scores, nms_top_k, keep_top_k))
    return _by_image(g, *found) if op.version < _FIRST_WITH_ONLY_COUNTS and not op.wants(2) else found


@legacy("retinanet_detection_output", "deltas=BBoxes")
def retinanet_detection_output(
    g: GraphBuilder,
    deltas: list[Value],
    scores: list[Value],
    anchors: list[Value],
    im_info: Value,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float,
    nms_eta: float = 1.0,
) -> Sequences | Value:
    """Each level offers its best [anchor, class] scores, and the last has no threshold. Labels count from 1."""
    images, _, classes = scores[0].shape
    offers = []
    for n, (shifts, table, priors) in enumerate(zip(deltas, scores, anchors, strict=True)):
        size = table.shape[1] * classes
        best, places = topk(g, g.reshape(table, (images, size)), dims.minimum(size, _limit(nms_top_k)))
        passes = g.elementwise("gt", best, score_threshold if n + 1 < len(scores) else 0)
        numbers = g.elementwise("floordiv", places, classes)
        chosen = g.gather(g.reshape(priors, (-1, 4)), numbers, 0), _along_rows(g, shifts, numbers)
        offers.append((g.where(passes, best, _OUT), g.elementwise("mod", places, classes), *chosen))
    best, labels, priors, shifts = (g.concat(parts, 1) for parts in zip(*offers))
    scale, last = g.unsqueeze(g.narrow(im_info, 1, 2, 1), 1), g.unsqueeze(last_pixels(g, im_info), 1)
    boxes = g.concat([g.maximum(g.minimum(g.div(x, scale), last), 0) for x in decoded(g, priors, shifts, 1)], -1)

    is_of_class = g.elementwise("eq", g.unsqueeze(labels, 1), g.unsqueeze(g.iota(classes), 1))
    suppress = Suppress(inclusive=True, overlap=nms_threshold, shrink=nms_eta, most_kept=_limit(keep_top_k))
    kept = g.apply(suppress, g.unsqueeze(boxes, 1), g.where(is_of_class, g.unsqueeze(best, 1), _OUT))
    best, order = _best(g, g.where(kept, g.unsqueeze(best, 1), _OUT), -1, keep_top_k)
    labels, order = (g.elementwise(function, order, boxes.shape[1]) for function in ("floordiv", "mod"))
    return _by_image(g, *_detections(g, g.add(labels, 1), best, _along_rows(g, boxes, order), order))[0]


@paddle_op("nms", "threshold=iou_threshold -> KeepBoxesIdxs")
def nms(g: GraphBuilder, boxes: Value, *, threshold: float = 1.0) -> Value:
    """The boxes come best first."""
    scores = g.full((1, 1, boxes.shape[0]), 0, boxes.dtype)
    kept = g.apply(Suppress(overlap=threshold, spares_empty=True), g.with_rank(boxes, 4), scores)
    return g.squeeze(nonzero(g, g.squeeze(kept, [0, 1])), [1])


@paddle_op("generate_proposals_v2 / generate_proposals", _PROPOSALS)
@legacy("generate_proposals", f"im_shape=ImInfo {_PROPOSALS} RpnRoisLod", has_scale=True)
def generate_proposals(
    g: GraphBuilder,
    op: Context,
    scores: Value,
    bbox_deltas: Value,
    im_shape: Value,
    anchors: Value,
    variances: Value,
    *,
    pre_nms_top_n: int,
    post_nms_top_n: int,
    nms_thresh: float,
    min_size: float,
    eta: float = 1.0,
    pixel_offset: bool = True,
    has_scale: bool = False,
) -> tuple[Sequences | Value | None, ...]:
    """In the first version each image's height and width are followed by its scale, which `min_size` is before."""
    images, total, extra = scores.shape[0], dims.product(scores.shape[1:]), int(pixel_offset)
    scores = g.reshape(g.move_axis(scores, 1, -1), (images, total))
    scores, order = topk(g, scores, dims.minimum(total, pre_nms_top_n if pre_nms_top_n > 0 else UNBOUNDED))
    deltas = _along_rows(g, g.reshape(g.move_axis(bbox_deltas, 1, -1), (images, total, 4)), order)
    anchors, variances = (g.gather(g.reshape(x, (total, 4)), order, 0) for x in (anchors, variances))
    extent = g.unsqueeze(g.flip(g.narrow(im_shape, 1, 0, 2), [1]), 1)
    low, high = (
        g.maximum(g.minimum(corner, g.sub(extent, extra)), 0)
        for corner in decoded(g, anchors, g.mul(variances, deltas), extra, _LARGEST_GROWTH)
    )
    boxes = g.concat([low, high], -1)
    centres, sizes = centres_and_sizes(g, boxes, extra)
    if has_scale:
        sizes = g.add(g.div(g.sub(high, low), g.unsqueeze(g.narrow(im_shape, 1, 2, 1), 1)), 1)
    fits = g.elementwise("and", g.elementwise("ge", sizes, max(min_size, 1)), g.elementwise("le", centres, extent))
    is_used = g.reduce("min", fits, [2])
    if nms_thresh > 0:
        most = post_nms_top_n if post_nms_top_n > 0 else UNBOUNDED
        suppress = Suppress(inclusive=pixel_offset, overlap=nms_thresh, shrink=eta, most_kept=most)
        kept = g.apply(suppress, g.unsqueeze(boxes, 1), g.unsqueeze(g.where(is_used, scores, _OUT), 1))
        is_used = g.squeeze(kept, [1])
    if op.version < PADDLE_2:
        *tables, counts = _compacted(g, is_used, boxes, g.unsqueeze(scores, 2))
        return *_by_image(g, *tables, counts), ragged.ends_of(g, ragged.offsets_of(g, counts))
    # An image with no proposal gets one of zeros.
    is_used = g.concat([is_used, g.elementwise("not", g.reduce("max", is_used, [1], keep=True))], 1)
    found = _compacted(g, is_used, *(g.pad(x, [(0, 0), (0, 1), (0, 0)]) for x in (boxes, g.unsqueeze(scores, 2))))
    return _by_image(g, *found) if has_scale or op.version < _FIRST_WITH_ONLY_COUNTS else found


@paddle_op("distribute_fpn_proposals", "-> MultiFpnRois MultiLevelRoIsNum RestoreIndex")
def distribute_fpn_proposals(
    g: GraphBuilder,
    fpn_rois: Value,
    rois_num: Value | None,
    *,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool = True,
) -> tuple[list[Sequences | Value], list[Value], Value]:
    if not 0 <= max_level - min_level < 64:
        raise ShapeError(f"there cannot be levels {min_level} to {max_level}")
    low, high = halves(g, fpn_rois)
    sides = g.where(g.elementwise("lt", high, low), 0, g.add(g.sub(high, low), int(pixel_offset)))
    scales = g.add(g.div(g.elementwise("sqrt", g.reduce("prod", sides, [1])), refer_scale), 1e-6)
    # Comparing with each level's least scale is exact, where the floor of a logarithm would not be.
    least = g.constant(2.0 ** (np.arange(min_level, max_level) + 1 - refer_level), scales.dtype)
    levels = g.reduce("sum", g.cast(g.elementwise("ge", g.unsqueeze(scales, 1), least), INT64), [1])
    is_own = _membership(g, rois_num, fpn_rois.shape[0])
    masks = [g.elementwise("eq", levels, level) for level in range(max_level - min_level + 1)]
    counts = [g.reduce("sum", g.cast(g.elementwise("and", is_own, mask), INT32), [1]) for mask in masks]
    restore = g.unsqueeze(g.cast(ranks_of(g, argsort(g, levels)[1]), INT32), 1)
    by_level = [g.apply(GatherND(), fpn_rois, nonzero(g, mask)) for mask in masks]
    return [_by_image(g, *pair)[0] for pair in zip(by_level, counts)], counts, restore


@paddle_op(
    "collect_fpn_proposals",
    "rois scores counts rois=MultiLevelRois scores=MultiLevelScores counts=MultiLevelRoIsNum"
    " post_nms_topn=post_nms_topN -> FpnRois RoisNum",
)
def collect_fpn_proposals(
    g: GraphBuilder, rois: list[Value], scores: list[Value], counts: list[Value], *, post_nms_topn: int
) -> tuple[Sequences | Value, ...]:
    """The best boxes of the whole batch, by image and then by score."""
    levels = itertools.zip_longest(rois, counts)
    images = g.concat([images_of(g, count, boxes.shape[0]) for boxes, count in levels], 0)
    _, best = topk(g, g.reshape(g.concat(scores, 0), images.shape), dims.minimum(images.size, post_nms_topn))
    images, order = argsort(g, g.gather(images, best, 0))
    is_own = g.elementwise("eq", g.unsqueeze(g.iota(counts[0].size if counts else 1), 1), images)
    kept = g.gather(g.concat(rois, 0), g.gather(best, order, 0), 0)
    return _by_image(g, kept, g.reduce("sum", g.cast(is_own, INT32), [1]))
