"""Non-maximum suppression: a box gives way to a better one that overlaps it."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from oarlock.errors import ShapeError
from oarlock.immutable import immutable
from oarlock.ir.dims import UNBOUNDED, differ
from oarlock.ir.op import Op
from oarlock.ir.types import BOOL, TensorType, check_float, check_same_dtype, shapes_differ


@immutable
class Contest(Op):
    """Takes [image, class, box, 4] boxes, whose first two axes may be 1, and [image, class, box] scores.

    A box is [left, top, right, bottom]. Within each image and class, the candidates are the `most_tried` best boxes
    that score above `floor`, ties going to the first.
    """

    floor: float = -math.inf
    most_tried: int = UNBOUNDED
    inclusive: bool = False  # A box includes its last pixel, so its sides are longer by 1.

    def check(self, boxes: TensorType, scores: TensorType) -> None:
        check_float(scores)
        check_same_dtype(boxes, scores)
        stretched = (differ(have, 1) and differ(have, want) for have, want in zip(boxes.shape[:2], scores.shape))
        if scores.rank != 3 or shapes_differ(boxes.shape[2:], (scores.shape[2], 4)) or any(stretched):
            raise ShapeError(f"boxes {boxes} do not fit scores {scores}")

    def candidates(self, boxes: np.ndarray, scores: np.ndarray) -> Iterator[tuple[int, int, np.ndarray, np.ndarray]]:
        """Each image and class that has any, with their indices and boxes, best first."""
        boxes, passes = np.broadcast_to(boxes, (*scores.shape, 4)), scores > self.floor
        for image, label in np.argwhere(passes.any(2)):
            (found,) = passes[image, label].nonzero()
            order = found[np.argsort(-scores[image, label, found], kind="stable")][: self.most_tried]
            yield image, label, order, boxes[image, label, order]

    def overlaps(self, box: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Intersection over union, which is NaN for two boxes that touch and have no area."""
        low, high = np.maximum(box[:2], others[:, :2]), np.minimum(box[2:], others[:, 2:])
        shared = (high - low + int(self.inclusive)).prod(-1)
        is_apart = ((others[:, :2] > box[2:]) | (others[:, 2:] < box[:2])).any(-1)
        return np.where(is_apart, 0, shared / (self._areas(box) + self._areas(others) - shared))

    def _areas(self, boxes: np.ndarray) -> np.ndarray:
        sides = boxes[..., 2:] - boxes[..., :2]
        return np.where((sides < 0).any(-1), 0, (sides + int(self.inclusive)).prod(-1))


@immutable
class Suppress(Contest):
    """Which boxes are kept. Each candidate in turn is, unless it overlaps a kept one by more than `overlap`."""

    overlap: float = 0.5
    shrink: float = 1.0  # If below 1, each kept box multiplies the limit by this, while the limit is above a half.
    most_kept: int = UNBOUNDED
    spares_empty: bool = False  # Whether an overlap of NaN is within the limit.
    classes_compete: bool = False  # Whether only the `most_kept` best of a whole image stay, ties going to the first.

    def infer(self, boxes: TensorType, scores: TensorType) -> TensorType:
        self.check(boxes, scores)
        return scores.with_dtype(BOOL)

    def reference(self, boxes: np.ndarray, scores: np.ndarray) -> np.ndarray:
        kept, worse = np.zeros(scores.shape, BOOL), np.fmax if self.spares_empty else np.maximum
        for image, label, order, tried in self.candidates(boxes, scores):
            limit, count = scores.dtype.type(self.overlap), 0
            worst = np.full(len(order), -np.inf, scores.dtype)  # Each one's largest overlap with a kept box.
            for n, box in enumerate(tried):
                if worst[n] <= limit and count < self.most_kept:
                    kept[image, label, order[n]], count = True, count + 1
                    worst[n:] = worse(worst[n:], self.overlaps(box, tried[n:]))
                    limit = limit * self.shrink if self.shrink < 1 and limit > 0.5 else limit
        for own, own_scores in zip(kept, scores) if self.classes_compete else ():
            (found,) = own.ravel().nonzero()
            own.flat[found[np.argsort(-own_scores.flat[found], kind="stable")[self.most_kept :]]] = False
        return kept


@immutable
class Decay(Contest):
    """Matrix NMS: each candidate's score, lowered by its overlaps with better ones. Other boxes get minus infinity.

    A better box counts for less the more that it is overlapped itself. The decay is linear, or Gaussian with `sigma`.
    """

    sigma: float | None = None

    def infer(self, boxes: TensorType, scores: TensorType) -> TensorType:
        self.check(boxes, scores)
        return scores

    def reference(self, boxes: np.ndarray, scores: np.ndarray) -> np.ndarray:
        decayed = np.full(scores.shape, -np.inf, scores.dtype)
        for image, label, order, tried in self.candidates(boxes, scores):
            worst, factors = np.zeros(len(order), scores.dtype), np.ones(len(order), scores.dtype)
            for n in range(len(order) - 1):
                overlaps, own = self.overlaps(tried[n], tried[n + 1 :]), worst[n]
                if self.sigma is None:
                    decay = (1 - overlaps) / (1 - own)
                else:
                    decay = np.exp((own**2 - overlaps**2) * self.sigma)
                worst[n + 1 :], factors[n + 1 :] = np.fmax(worst[n + 1 :], overlaps), np.fmin(factors[n + 1 :], decay)
            decayed[image, label, order] = factors * scores[image, label, order]
        return decayed
