"""Finding the best sequence of tags."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from oarlock.errors import ShapeError
from oarlock.immutable import immutable
from oarlock.ir.dims import Dim
from oarlock.ir.op import Op
from oarlock.ir.types import INT64, TensorType, check_float, check_same_dtype, shapes_differ


@immutable
class Viterbi(Op):
    """The best score and path of each sequence, from [batch, time, tag] scores and [from, to] transition scores.

    The int64 lengths are clipped to the time axis. Paths are 0 past their end, and ties go to the lowest tag.
    An empty sequence has the score that its first step would have.
    """

    def infer(self, scores: TensorType, transitions: TensorType, lengths: TensorType) -> tuple[TensorType, TensorType]:
        check_float(scores)
        check_same_dtype(scores, transitions)
        if scores.rank != 3 or 0 in scores.shape[1:] or shapes_differ(transitions.shape, scores.shape[2:] * 2):
            raise ShapeError(f"cannot decode scores {scores} with transitions {transitions}")
        if lengths.dtype != INT64 or shapes_differ(lengths.shape, scores.shape[:1]):
            raise ShapeError(f"lengths {lengths} do not fit scores {scores}")
        return scores.with_shape(scores.shape[:1]), TensorType(INT64, scores.shape[:2])

    def reference(
        self, scores: np.ndarray, transitions: np.ndarray, lengths: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        totals, paths = np.zeros(len(scores), scores.dtype), np.zeros(scores.shape[:2], INT64)
        for n, length in enumerate(lengths.clip(0, scores.shape[1])):
            best, sources = scores[n, 0], []
            for step in range(1, length):
                ways = best[:, None] + transitions
                sources.append(ways.argmax(0))
                best = ways.max(0) + scores[n, step]
            totals[n], tag = best.max(), best.argmax()
            for step in reversed(range(length)):
                paths[n, step] = tag
                tag = sources[step - 1][tag] if step else tag
        return totals, paths

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return 2 * inputs[0].size * inputs[0].shape[2]
