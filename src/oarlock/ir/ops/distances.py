"""How far apart two sequences of tokens are."""

from __future__ import annotations

import numpy as np

from oarlock.errors import ShapeError
from oarlock.immutable import immutable
from oarlock.ir.dims import differ
from oarlock.ir.op import Op
from oarlock.ir.ops.sequences import check_offsets, sequence_count, spans
from oarlock.ir.types import INT64, TensorType


@immutable
class EditDistance(Op):
    """Levenshtein's distance between each pair of packed sequences. Each side is tokens and their offsets."""

    def infer(self, a: TensorType, a_offsets: TensorType, b: TensorType, b_offsets: TensorType) -> TensorType:
        check_offsets(a_offsets)
        check_offsets(b_offsets)
        counts = sequence_count(a_offsets.size), sequence_count(b_offsets.size)
        if differ(*counts):
            raise ShapeError(f"cannot compare {counts[0]} sequences with {counts[1]}")
        return TensorType(INT64, counts[:1])

    def reference(self, a: np.ndarray, a_offsets: np.ndarray, b: np.ndarray, b_offsets: np.ndarray) -> np.ndarray:
        pairs = zip(spans(a_offsets), spans(b_offsets))
        return np.array([_distance(a[x.start : x.stop], b[y.start : y.stop]) for x, y in pairs])


def _distance(a: np.ndarray, b: np.ndarray) -> int:
    costs = steps = np.arange(len(b) + 1)  # Of making each start of `b` from the tokens of `a` so far.
    for token in a:
        arrived = np.concatenate([costs[:1] + 1, np.minimum(costs[1:] + 1, costs[:-1] + (b != token))])
        costs = np.minimum.accumulate(arrived - steps) + steps  # Any run of insertions may follow.
    return int(costs[-1])
