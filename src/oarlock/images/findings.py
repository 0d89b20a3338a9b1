"""What a model found in one image: the best classes, boxes, or a line of text."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from oarlock.images.labels import Notes, as_texts, post_process
from oarlock.images.resampling import Size

_TOP, _THRESHOLD = 5, 0.5


class Finding(NamedTuple):
    score: float
    number: int | None  # The class's. Text has none.
    name: str | None
    box: tuple[float, ...] | None = None  # Left, top, right and bottom, in the upright image's pixels.


class Findings(NamedTuple):
    kind: str  # "classes", "boxes" or "text".
    items: list[Finding]  # Best first.


@dataclass(frozen=True)
class Reader:
    notes: Notes
    is_detector: bool  # Whether the model is told the image's zoom, and so gives boxes in the image's own pixels.
    top: int | None
    threshold: float | None
    warn: Callable[[str], None]

    def read(self, outputs: Sequence[np.ndarray], size: Size) -> Findings | None:
        """None if nothing shows what the outputs mean."""
        floats = [x for x in outputs if x.dtype.kind == "f"]
        if self.is_detector:
            tables = [x for x in floats if x.ndim == 2 and x.shape[1] == 6]
            is_empty = [x.shape for x in floats] == [(1, 1)] and floats[0].item() == -1  # From an older NMS.
            if len(tables) == 1 or is_empty:
                return Findings("boxes", [] if is_empty else self._boxes(tables[0], size))
        elif floats and post_process(self.notes.settings, "name") == "CTCLabelDecode":
            return self._text(floats[0])
        elif floats and self._holds_class_scores(floats[0]):
            return Findings("classes", self._classes(floats[0].ravel()))
        return None

    def _holds_class_scores(self, x: np.ndarray) -> bool:
        """An embedding has the same shape, so it takes names, `top` or a softmax to tell."""
        if x.size < 2 or x.size not in x.shape[:2] or np.isnan(x).any():
            return False
        return bool(self.notes.labels or self.top or (x.min() >= 0 and abs(x.sum(dtype=np.float64) - 1) < 0.01))

    def _classes(self, scores: np.ndarray) -> list[Finding]:
        labels = self.notes.labels
        if labels and not labels.fit(len(scores)):
            self.warn(
                f"{labels.file} names {len(labels.names)} classes, but the model has {len(scores)}; showing numbers"
            )
            labels = None
        names = dict(enumerate(labels.names if labels else ()))
        best = np.argsort(-scores, kind="stable")[: self.top or _TOP].tolist()
        found = [Finding(float(scores[n]), n, names.get(n)) for n in best]
        return [x for x in found if self.threshold is None or x.score > self.threshold]

    def _boxes(self, rows: np.ndarray, size: Size) -> list[Finding]:
        """A row is a class, a score and a box. Those with the class -1 are padding."""
        threshold = _first_number(self.threshold, self.notes.settings.get("draw_threshold"), _THRESHOLD)
        rows = rows[(rows[:, 0] >= 0) & (rows[:, 1] > threshold) & np.isfinite(rows).all(1)]
        rows = rows[np.argsort(-rows[:, 1], kind="stable")][: self.top]
        names = dict(enumerate(self.notes.labels.names if self.notes.labels else ()))
        boxes = rows[:, 2:].clip(0, size[::-1] * 2).tolist()
        return [
            Finding(score, int(n), names.get(int(n)), tuple(box))
            for (n, score), box in zip(rows[:, :2].tolist(), boxes)
        ]

    def _text(self, scores: np.ndarray) -> Findings | None:
        """Greedy CTC decoding. Class 0 is the blank, and a class after the dictionary's is the space."""
        characters = ["", *as_texts(post_process(self.notes.settings, "character_dict")), " "]
        if scores.ndim != 3 or len(scores) != 1 or scores.shape[2] not in (len(characters) - 1, len(characters)):
            return None
        best = scores[0].argmax(1)
        is_kept = (best != 0) & (np.diff(best, prepend=0) != 0)
        score = float(scores[0].max(1)[is_kept].mean()) if is_kept.any() else 0.0
        return Findings("text", [Finding(score, None, "".join(characters[n] for n in best[is_kept]))])


def _first_number(*candidates: Any) -> float:
    return next(x for x in candidates if isinstance(x, int | float))
