"""Linear algebra on batches of square matrices."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from oarlock.errors import InputError, ShapeError
from oarlock.immutable import immutable
from oarlock.ir.dims import Dim, differ
from oarlock.ir.op import Op
from oarlock.ir.types import TensorType, check_float, widened


@immutable
class OfSquares(Op):
    def infer(self, x: TensorType) -> TensorType:
        check_float(x)
        if x.rank < 2 or differ(*x.shape[-2:]):
            raise ShapeError(f"{x} does not hold square matrices")
        return x

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return inputs[0].size * inputs[0].shape[-1]


@immutable
class Inverse(OfSquares):
    def reference(self, x: np.ndarray) -> np.ndarray:
        try:
            return np.linalg.inv(x.astype(np.float64))
        except np.linalg.LinAlgError:
            raise InputError("a matrix is singular, so it has no inverse") from None


@immutable
class Determinant(OfSquares):
    def infer(self, x: TensorType) -> TensorType:
        return super().infer(x).with_shape(x.shape[:-2])

    def reference(self, x: np.ndarray) -> np.ndarray:
        return np.linalg.det(widened(x))
