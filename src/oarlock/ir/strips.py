"""Reading a constant matrix piece by piece."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Protocol, runtime_checkable

import numpy as np

from oarlock.ir.constants import Derived, Stored
from oarlock.ir.ops.movement import Transpose


@runtime_checkable
class _ReadsRows(Protocol):
    def read_rows(self, start: int, stop: int) -> np.ndarray: ...


def strips(matrix: Stored, thickness: int, share: int = 0, shares: int = 1) -> Iterator[tuple[int, int, np.ndarray]]:
    """A matrix in pieces, each with its first row and column, so that a huge one is never in memory whole.

    Several readers may each take one `share` of the pieces.
    """
    if isinstance(matrix, Derived) and isinstance(matrix.op, Transpose):
        for row, column, strip in strips(matrix.inputs[0], thickness, share, shares):
            yield column, row, strip.T
    elif isinstance(matrix, _ReadsRows):
        rows = range(0, matrix.shape[0], thickness)
        for row in rows[len(rows) * share // shares : len(rows) * (share + 1) // shares]:
            yield row, 0, matrix.read_rows(row, min(row + thickness, matrix.shape[0]))
    elif share == 0:
        yield 0, 0, matrix.read()
