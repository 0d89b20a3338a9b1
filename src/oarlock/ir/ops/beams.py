"""Beam search on packed sequences. A source has some prefixes, and each step gives every prefix some candidates."""

from __future__ import annotations

import numpy as np

from oarlock.errors import InputError, ShapeError
from oarlock.immutable import immutable
from oarlock.ir.dims import Symbol
from oarlock.ir.lists import Items
from oarlock.ir.op import Op
from oarlock.ir.ops.sequences import check_offsets, level_at, offsets_for, require_fit, spans
from oarlock.ir.types import INT64, ListType, TensorType, check_float, check_same_dtype, shapes_differ


@immutable
class BeamStep(Op):
    """Keeps the `width` best candidates of each source, and gives their ids, scores and prefixes, by prefix.

    Operands: each prefix's last id and score, its candidates' [prefix, candidate] ids and scores, and the sources'
    offsets. A prefix that has ended is its own only candidate, and a source is dropped once all that it keeps have.
    """

    width: int
    end: int
    count: Symbol

    @property
    def defines(self) -> tuple[Symbol, ...]:
        return (self.count,)

    def infer(
        self, last_ids: TensorType, last_scores: TensorType, ids: TensorType, scores: TensorType, sources: TensorType
    ) -> tuple[TensorType, ...]:
        check_offsets(sources)
        check_float(scores)
        check_same_dtype(last_scores, scores)
        shapes = (last_ids.shape, last_scores.shape, ids.shape), (scores.shape[:1], scores.shape[:1], scores.shape)
        if self.width < 1 or any(map(shapes_differ, *shapes)):
            raise ShapeError(f"a beam of {self.width} cannot extend {last_ids} and {last_scores} by {ids} and {scores}")
        return tuple(TensorType(dtype, (self.count,)) for dtype in (INT64, scores.dtype, INT64))

    def reference(
        self, last_ids: np.ndarray, last_scores: np.ndarray, ids: np.ndarray, scores: np.ndarray, sources: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        has_ended = (last_ids == self.end)[:, None]
        ids, scores = np.where(has_ended, self.end, ids), np.where(has_ended, last_scores[:, None], scores)
        counts = ~has_ended | (np.arange(scores.shape[1]) == 0)
        kept = [np.zeros((2, 0), INT64)]
        for span in spans(sources):
            prefixes, columns = np.nonzero(counts[span.start : span.stop])
            prefixes += span.start
            best = np.lexsort([-prefixes, -scores[prefixes, columns]])[: self.width]  # A tie goes to the later prefix.
            best = best[np.argsort(prefixes[best], kind="stable")]
            if not has_ended[prefixes[best]].all():
                kept.append(np.stack([prefixes[best], columns[best]]))
        prefixes, columns = np.concatenate(kept, 1)
        return ids[prefixes, columns], scores[prefixes, columns], prefixes


@immutable
class BeamPaths(Op):
    """Every source's finished sequences, best first: their ids, their scores and two levels of offsets.

    Operands: lists of each step's ids and scores, of its sources' offsets, and of its prefixes' offsets.
    """

    end: int
    sizes: tuple[Symbol, Symbol, Symbol]  # The rows, and the elements of each level.

    @property
    def defines(self) -> tuple[Symbol, ...]:
        return self.sizes

    def infer(self, ids: ListType, scores: ListType, sources: ListType, prefixes: ListType) -> tuple[TensorType, ...]:
        rows, *levels = self.sizes
        return TensorType(INT64, (rows,)), TensorType(scores.dtype, (rows,)), *(TensorType(INT64, (n,)) for n in levels)

    def reference(self, ids: Items, scores: Items, sources: Items, prefixes: Items) -> tuple[np.ndarray, ...]:
        steps = _steps(ids, scores, sources, prefixes)
        found = [self._paths(steps, source) for source in range(len(steps[0].sources) - 1)]
        paths = [path for of_source in found for path in of_source]
        tokens = [token for path in paths for token in path]
        levels = offsets_for(list(map(len, found))), offsets_for(list(map(len, paths)))
        return np.array([id_ for id_, _ in tokens]), np.array([score for _, score in tokens]), *levels

    def _paths(self, steps: list[_Step], source: int) -> list[list[tuple[int, float]]]:
        """From each candidate of the last step that has any, back to the start. An end token appears once."""
        last = next((n for n in reversed(range(len(steps))) if steps[n].rows_of(source)), 0)
        paths = []
        for row in steps[last].rows_of(source):
            path: list[tuple[int, float]] = []
            for step in steps[last::-1]:
                if step.ids[row] != self.end or not path:
                    path.append((step.ids[row], step.scores[row]))
                row = step.parents[row]
            paths.append(path[::-1])
        return sorted(paths, key=lambda path: -path[-1][1])


@immutable
class _Step:
    ids: list[int]
    scores: list[float]
    sources: list[int]  # Offsets, in rows.
    parents: list[int]  # Each row's prefix, which is a row of the step before.

    def rows_of(self, source: int) -> range:
        return range(self.sources[source], self.sources[source + 1])


def _steps(ids: Items, scores: Items, sources: Items, prefixes: Items) -> list[_Step]:
    if not ids or len(ids) != len(scores):
        raise InputError(f"a beam search cannot have {len(ids)} steps of ids and {len(scores)} of scores")
    steps: list[_Step] = []
    for n, (chosen, scored) in enumerate(zip(ids, scores)):
        if chosen is None or scored is None or chosen.size != scored.size:
            raise InputError(f"step {n} of the beam search does not have a score for each id")
        outer, inner = level_at(sources, n), level_at(prefixes, n)
        require_fit([outer, inner], chosen.size)
        if steps and (len(outer), len(inner) - 1) != (len(steps[-1].sources), len(steps[-1].ids)):
            raise InputError(f"step {n} of the beam search does not continue the step before it")
        parents = np.repeat(np.arange(len(inner) - 1), np.diff(inner))
        steps.append(_Step(chosen.ravel().tolist(), scored.ravel().tolist(), inner[outer].tolist(), parents.tolist()))
    return steps
