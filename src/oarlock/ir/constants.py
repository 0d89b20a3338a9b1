"""Constant tensors. Large ones are recipes, so that a weight is held only in the form that its kernel reads."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np

from oarlock.ir.op import Op
from oarlock.ir.ops.movement import Transpose
from oarlock.ir.types import TensorType

SMALL = 4096  # Elements. Constants up to this size are worked out at once and kept.


class Stored(Protocol):
    """A tensor that can be had on demand, such as a weight in a file."""

    @property
    def dtype(self) -> np.dtype: ...

    @property
    def shape(self) -> tuple[int, ...]: ...

    def read(self) -> np.ndarray:
        """The whole tensor. Callers must not write to it."""


@dataclass(frozen=True, eq=False)
class Held:
    """A tensor in memory."""

    array: np.ndarray

    @property
    def dtype(self) -> np.dtype:
        return self.array.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    def read(self) -> np.ndarray:
        return self.array


@dataclass(frozen=True, eq=False)
class Derived:
    """The result of an op on other constants, computed each time that it is read."""

    op: Op
    inputs: Sequence[Stored]
    dtype: np.dtype
    shape: tuple[int, ...]
    cost: int  # How many ops one read runs.

    def read(self) -> np.ndarray:
        return self.op.evaluate([source.read() for source in self.inputs], [TensorType(self.dtype, self.shape)])[0]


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
