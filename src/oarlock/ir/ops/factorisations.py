"""Factorisations of batches of matrices, in float64. Signs and orders are LAPACK's, as in the frameworks."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from oarlock.errors import InputError, ShapeError
from oarlock.immutable import immutable
from oarlock.ir.dims import Dim, differ, minimum
from oarlock.ir.op import Op
from oarlock.ir.types import FLOAT64, INT64, TensorType, check_float


@immutable
class Factorisation(Op):
    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return inputs[0].size * minimum(*inputs[0].shape[-2:])


def _sides(x: TensorType) -> tuple[Dim, Dim, Dim]:
    """Rows, columns and the lesser of them."""
    check_float(x)
    if x.rank < 2:
        raise ShapeError(f"{x} does not hold matrices")
    return x.shape[-2], x.shape[-1], minimum(*x.shape[-2:])


def _side(x: TensorType) -> Dim:
    rows, columns, _ = _sides(x)
    if differ(rows, columns):
        raise ShapeError(f"{x} does not hold square matrices")
    return rows


def _for_each(x: TensorType, *shape: Dim) -> TensorType:
    return x.with_shape((*x.shape[:-2], *shape))


@contextmanager
def _failing_with(problem: str) -> Iterator[None]:
    try:
        yield
    except np.linalg.LinAlgError:
        raise InputError(problem) from None


@immutable
class Cholesky(Factorisation):
    """The lower triangle L with L @ L.T = x. Only the lower triangle of `x` is read."""

    def infer(self, x: TensorType) -> TensorType:
        _side(x)
        return x

    def reference(self, x: np.ndarray) -> np.ndarray:
        with _failing_with("a matrix is not positive definite, so it has no Cholesky factor"):
            return np.linalg.cholesky(x.astype(FLOAT64))


@immutable
class Eigh(Factorisation):
    """The ascending eigenvalues of symmetric matrices, and their eigenvectors as columns. One triangle is read."""

    upper: bool = False

    def infer(self, x: TensorType) -> tuple[TensorType, TensorType]:
        return _for_each(x, _side(x)), x

    def reference(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with _failing_with("a matrix has no eigenvalues; it may hold NaN or infinity"):
            return np.linalg.eigh(x.astype(FLOAT64), "U" if self.upper else "L")


@immutable
class LogDeterminant(Factorisation):
    """The determinant's sign, and the logarithm of its magnitude."""

    def infer(self, x: TensorType) -> tuple[TensorType, TensorType]:
        _side(x)
        return _for_each(x), _for_each(x)

    def reference(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.linalg.slogdet(x.astype(FLOAT64))


@immutable
class QR(Factorisation):
    """Q with orthonormal columns and an upper triangle R, with Q @ R = x. If `full`, Q is square."""

    full: bool = False

    def infer(self, x: TensorType) -> tuple[TensorType, TensorType]:
        rows, columns, least = _sides(x)
        inner = rows if self.full else least
        return _for_each(x, rows, inner), _for_each(x, inner, columns)

    def reference(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.linalg.qr(x.astype(FLOAT64), "complete" if self.full else "reduced")


@immutable
class SVD(Factorisation):
    """U, the descending singular values S and Vh, with U * S @ Vh = x. If `full`, U and Vh are square."""

    full: bool = False

    def infer(self, x: TensorType) -> tuple[TensorType, TensorType, TensorType]:
        rows, columns, least = _sides(x)
        left, right = (rows, columns) if self.full else (least, least)
        return _for_each(x, rows, left), _for_each(x, least), _for_each(x, right, columns)

    def reference(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        if not np.isfinite(x).all():  # On these, some builds of LAPACK never return.
            raise InputError("a matrix holds NaN or infinity, so it has no singular values")
        with _failing_with("the singular values of a matrix do not converge"):
            return np.linalg.svd(x.astype(FLOAT64), self.full)


@immutable
class LU(Factorisation):
    """Elimination with partial pivoting: both triangles in one matrix, and the row that each row was swapped with.

    The lower triangle's diagonal is ones, and is left out.
    """

    def infer(self, x: TensorType) -> tuple[TensorType, TensorType]:
        return x, _for_each(x, _sides(x)[2]).with_dtype(INT64)

    def reference(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        a = x.astype(FLOAT64).reshape(math.prod(x.shape[:-2]), *x.shape[-2:])
        each, swaps = np.arange(len(a)), np.zeros((len(a), min(x.shape[-2:])), INT64)
        for k in range(swaps.shape[1]):
            swaps[:, k] = row = k + np.abs(a[:, k:, k]).argmax(1)
            a[each, k], a[each, row] = a[each, row], a[each, k]
            pivot = a[:, k, k, None]
            a[:, k + 1 :, k] /= np.where(pivot == 0, 1, pivot)
            a[:, k + 1 :, k + 1 :] -= a[:, k + 1 :, k, None] * a[:, None, k, k + 1 :]
        return a.reshape(x.shape), swaps.reshape(*x.shape[:-2], swaps.shape[1])


@immutable
class RowOrder(Op):
    """Where each row comes from, after the swaps that `LU` lists."""

    rows: Dim

    def infer(self, swaps: TensorType) -> TensorType:
        if not swaps.rank or swaps.dtype != INT64:
            raise ShapeError(f"{swaps} does not list swaps of rows")
        return swaps.with_dim(swaps.rank - 1, self.rows)

    def reference(self, swaps: np.ndarray) -> np.ndarray:
        rows: int = self.rows  # type: ignore[assignment]
        if swaps.shape[-1] > rows or not ((swaps >= 0) & (swaps < rows)).all():
            raise InputError(f"the pivots do not fit a matrix of {rows} rows")
        flat = swaps.reshape(math.prod(swaps.shape[:-1]), swaps.shape[-1])
        each, order = np.arange(len(flat)), np.tile(np.arange(rows), (len(flat), 1))
        for k, row in enumerate(flat.T):
            order[each, k], order[each, row] = order[each, row], order[each, k]
        return order.reshape(*swaps.shape[:-1], rows)
