"""Linear algebra on batches of square matrices."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from oarlock.errors import InputError, ShapeError
from oarlock.ir.dims import Dim, differ
from oarlock.ir.op import Op
from oarlock.ir.types import TensorType, check_float, widened


@dataclass(frozen=True)
class OfSquares(Op):
    def infer(self, x: TensorType) -> TensorType:
        check_float(x)
        if x.rank < 2 or differ(*x.shape[-2:]):
            raise ShapeError(f"{x} does not hold square matrices")
        return x

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return inputs[0].size * inputs[0].shape[-1]


@dataclass(frozen=True)
class Inverse(OfSquares):
    def reference(self, x: np.ndarray) -> np.ndarray:
        try:
            return np.linalg.inv(x.astype(np.float64))
        except np.linalg.LinAlgError:
            raise InputError("a matrix is singular, so it has no inverse") from None


@dataclass(frozen=True)
class Determinant(OfSquares):
    def infer(self, x: TensorType) -> TensorType:
        return super().infer(x).with_shape(x.shape[:-2])

    def reference(self, x: np.ndarray) -> np.ndarray:
        return np.linalg.det(widened(x))
