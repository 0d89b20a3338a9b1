"""The two ops that make and read a complex tensor. All arithmetic is on its parts: see `ir/complex_numbers.py`."""

from __future__ import annotations

from typing import ClassVar, Literal

import numpy as np

from oarlock.errors import ShapeError
from oarlock.immutable import immutable
from oarlock.ir.op import Op
from oarlock.ir.types import FLOAT32, FLOAT64, TensorType, check_same_dtype, shapes_differ


def complex_dtype(part: np.dtype) -> np.dtype:
    return np.dtype(f"c{2 * part.itemsize}")


def part_dtype(whole: np.dtype) -> np.dtype:
    return np.dtype(f"f{whole.itemsize // 2}")


def check_parts(real: TensorType, *others: TensorType) -> None:
    check_same_dtype(real, *others)
    if real.dtype not in (FLOAT32, FLOAT64):
        raise ShapeError(f"expected float32 or float64, but got {real}")
    for imag in others:
        if shapes_differ(real.shape, imag.shape):
            raise ShapeError(f"the real part is {real}, but the imaginary part is {imag}")


def interleaved(real: np.ndarray, imag: np.ndarray) -> np.ndarray:
    """Unlike `real + 1j * imag`, it keeps infinities and the signs of zeros."""
    z = np.empty(real.shape, complex_dtype(real.dtype))
    z.real, z.imag = real, imag
    return z


@immutable
class Complex(Op):
    is_foldable: ClassVar[bool] = False  # Its readers take the parts that it was given.

    def infer(self, real: TensorType, imag: TensorType) -> TensorType:
        check_parts(real, imag)
        return real.with_dtype(complex_dtype(real.dtype))

    def reference(self, real: np.ndarray, imag: np.ndarray) -> np.ndarray:
        return interleaved(real, imag)


@immutable
class Part(Op):
    which: Literal["real", "imag"]

    def infer(self, z: TensorType) -> TensorType:
        if z.dtype.kind != "c":
            raise ShapeError(f"expected complex numbers, but got {z}")
        return z.with_dtype(part_dtype(z.dtype))

    def reference(self, z: np.ndarray) -> np.ndarray:
        return getattr(z, self.which)
