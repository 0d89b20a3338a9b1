"""Reading a constant matrix piece by piece."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Protocol, runtime_checkable

import numpy as np

from oarlock.ir.constants import Derived, Stored
from oarlock.ir.ops.elementwise import Pointwise
from oarlock.ir.ops.movement import Transpose
from oarlock.ir.types import TensorType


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
    elif isinstance(matrix, Derived) and _maps_elements(matrix):
        others = [other.read() for other in matrix.inputs[1:]]
        for row, column, strip in strips(matrix.inputs[0], thickness, share, shares):
            yield row, column, matrix.op.evaluate([strip, *others], [TensorType(matrix.dtype, strip.shape)])[0]
    elif isinstance(matrix, _ReadsRows):
        rows = range(0, matrix.shape[0], thickness)
        for row in rows[len(rows) * share // shares : len(rows) * (share + 1) // shares]:
            yield row, 0, matrix.read_rows(row, min(row + thickness, matrix.shape[0]))
    elif share == 0:
        yield 0, 0, matrix.read()


def read_whole(constant: Stored) -> np.ndarray:
    """Row-major. What a matrix is derived from, such as the same in float32, is never in memory whole."""
    if not isinstance(constant, Derived) or len(constant.shape) != 2 or not _maps_elements(constant):
        return np.ascontiguousarray(constant.read())
    whole = np.empty(constant.shape, constant.dtype)
    for row, column, strip in strips(constant, thickness_for(constant)):
        whole[row : row + strip.shape[0], column : column + strip.shape[1]] = strip
    return whole


def thickness_for(matrix: Stored) -> int:
    """Of strips that stay in cache."""
    return max((1 << 17) // max(matrix.shape[-1], 1), 1)


def _maps_elements(matrix: Derived) -> bool:
    return isinstance(matrix.op, Pointwise) and not any(other.shape for other in matrix.inputs[1:])
