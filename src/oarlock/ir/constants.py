"""Constant tensors. Large ones are recipes, so that a weight is held only in the form that its kernel reads."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from oarlock.ir.op import Op
from oarlock.ir.types import TensorType

SMALL = 4096  # Elements. Constants up to this size are worked out at once and kept.


class Stored(Hashable, Protocol):
    """A tensor that can be had on demand, such as a weight in a file. Equal ones hold the same elements."""

    @property
    def dtype(self) -> np.dtype: ...

    @property
    def shape(self) -> tuple[int, ...]: ...

    def read(self) -> np.ndarray:
        """The whole tensor. Callers must not write to it."""


@dataclass(frozen=True, eq=False)
class Held:
    """A tensor in memory. It equals only itself, which makes it a version of a variable."""

    array: np.ndarray

    @property
    def dtype(self) -> np.dtype:
        return self.array.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    def read(self) -> np.ndarray:
        return self.array


class Literal(Held):
    """A tensor that was worked out while planning. It goes by its contents, since each plan works out its own."""

    @cached_property
    def _digest(self) -> tuple[np.dtype, tuple[int, ...], bytes]:
        return self.dtype, self.shape, hashlib.sha256(self.array.tobytes()).digest()

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Literal) and self._digest == other._digest)

    def __hash__(self) -> int:
        return hash(self._digest)


@dataclass(frozen=True)
class Filled:
    """One number in every place."""

    number: float
    dtype: np.dtype
    shape: tuple[int, ...]

    def read(self) -> np.ndarray:
        return np.full(self.shape, self.number, self.dtype)


@dataclass(frozen=True)
class Derived:
    """The result of an op on other constants, computed each time that it is read."""

    op: Op
    inputs: tuple[Stored, ...]
    dtype: np.dtype
    shape: tuple[int, ...]
    cost: int  # How many ops one read runs.

    def read(self) -> np.ndarray:
        return self.op.evaluate([source.read() for source in self.inputs], [TensorType(self.dtype, self.shape)])[0]
