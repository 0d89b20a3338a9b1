"""Sequences of tags: finding the best one, and weighing them all."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from oarlock.errors import ShapeError
from oarlock.immutable import immutable
from oarlock.ir.dims import Dim
from oarlock.ir.op import Op
from oarlock.ir.ops.sequences import check_offsets, sequence_count, spans
from oarlock.ir.types import FLOAT64, INT64, TensorType, check_float, check_same_dtype, shapes_differ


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


@immutable
class PackedViterbi(Op):
    """The best path of each packed sequence, as [row] tags from [row, tag] scores.

    The first two rows of the transitions score a sequence's first and last tag, and the rest is [from, to].
    """

    def infer(self, scores: TensorType, transitions: TensorType, offsets: TensorType) -> TensorType:
        _check_chain(scores, transitions, offsets)
        return TensorType(INT64, scores.shape[:1])

    def reference(self, scores: np.ndarray, transitions: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        paths = np.zeros(len(scores), INT64)
        for rows in filter(None, spans(offsets)):
            best, sources = transitions[0] + scores[rows[0]], {}
            for row in rows[1:]:
                ways = best[:, None] + transitions[2:]
                best, sources[row] = ways.max(0) + scores[row], ways.argmax(0)
            paths[rows[-1]] = (best + transitions[1]).argmax()
            for row in reversed(rows[1:]):
                paths[row - 1] = sources[row][paths[row]]
        return paths

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return 2 * inputs[0].size * inputs[0].shape[1]


@immutable
class LogPartition(Op):
    """For each sequence, the logarithm of the sum of exp(score) over all paths. It takes what `PackedViterbi` does.

    An empty sequence gives 0.
    """

    def infer(self, scores: TensorType, transitions: TensorType, offsets: TensorType) -> TensorType:
        _check_chain(scores, transitions, offsets)
        return scores.with_shape([sequence_count(offsets.size)])

    def reference(self, scores: np.ndarray, transitions: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        totals, transitions = np.zeros(len(offsets[1:])), transitions.astype(FLOAT64)
        for n, rows in enumerate(spans(offsets)):
            if rows:
                sums = transitions[0] + scores[rows[0]]
                for row in rows[1:]:
                    sums = np.logaddexp.reduce(sums[:, None] + transitions[2:]) + scores[row]
                totals[n] = np.logaddexp.reduce(sums + transitions[1])
        return totals


def _check_chain(scores: TensorType, transitions: TensorType, offsets: TensorType) -> None:
    check_float(scores)
    check_same_dtype(scores, transitions)
    check_offsets(offsets)
    tags = scores.shape[1] if scores.rank == 2 else 0
    if tags == 0 or shapes_differ(transitions.shape, (tags + 2, tags)):
        raise ShapeError(f"scores {scores} do not fit transitions {transitions}, which need two more rows than tags")
