"""Ops on the border between symbolic sizes and tensors."""

from __future__ import annotations

from typing import Any

import numpy as np

from oarlock.errors import ShapeError
from oarlock.immutable import immutable
from oarlock.ir.dims import Dim, Shape, Symbol, is_negative
from oarlock.ir.op import Op
from oarlock.ir.types import INT64, TensorType


@immutable
class SizeTensor(Op):
    """A small integer tensor whose elements are sizes."""

    elements: Shape
    shape: tuple[int, ...]
    dtype: np.dtype

    def infer(self) -> TensorType:
        return TensorType(self.dtype, self.shape)

    def reference(self) -> np.ndarray:
        elements: Any = self.elements  # A program's arithmetic on sizes overflows as it would on tensors.
        return np.array([int(n) % 2**64 for n in elements], np.uint64).astype(self.dtype).reshape(self.shape)


@immutable
class ReadSizes(Op):
    """Gives each element of an integer tensor to a symbol, so that later ops can use it as a size."""

    symbols: tuple[Symbol, ...]

    @property
    def defines(self) -> tuple[Symbol, ...]:
        return self.symbols

    def infer(self, x: TensorType) -> tuple[()]:
        return ()

    def reference(self, x: np.ndarray) -> None:
        """The runtime reads the operand itself."""


@immutable
class Iota(Op):
    """0, 1, ..., length - 1, as int64."""

    length: Dim

    def infer(self) -> TensorType:
        if is_negative(self.length):
            raise ShapeError(f"cannot count up to {self.length}")
        return TensorType(INT64, (self.length,))

    def reference(self) -> np.ndarray:
        return np.arange(self.length)  # type: ignore[arg-type]
