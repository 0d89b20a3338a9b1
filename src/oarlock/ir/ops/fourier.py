"""Discrete Fourier transforms, on real and imaginary parts. Axes are never negative.

Each is scaled by one over the root of its length. That makes its inverse its transpose. It also keeps NumPy 2 in
float32: a transform with no scale takes a far slower path through float64. NumPy 1 computes in float64 in any case.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.errors import ShapeError
from oarlock.immutable import immutable
from oarlock.ir.dims import Dim, differ, is_negative, product
from oarlock.ir.op import Op
from oarlock.ir.ops.complex import check_parts, interleaved
from oarlock.ir.types import TensorType, check_axis


@immutable
class Transform(Op):
    axes: tuple[int, ...]

    def check_signal(self, x: TensorType) -> None:
        if not self.axes or len(set(self.axes)) < len(self.axes):
            raise ShapeError(f"a Fourier transform needs one or more different axes, but has {list(self.axes)}")
        for axis in self.axes:
            check_axis(axis, x)
            if is_negative(x.shape[axis] - 1):
                raise ShapeError(f"a Fourier transform needs at least one point along axis {axis} of {x}")

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        """The customary 5 n log2(n). A real signal costs half, and has half as many complex numbers."""
        spectrum, signal = (outputs[0], inputs[0]) if len(outputs) == 2 else (inputs[0], outputs[0])
        length = product(signal.shape[axis] for axis in self.axes)
        return 5 * spectrum.size * ((length - 1).bit_length() if isinstance(length, int) else 1)


@immutable
class Fft(Transform):
    inverse: bool = False

    def infer(self, real: TensorType, imag: TensorType) -> tuple[TensorType, TensorType]:
        check_parts(real, imag)
        self.check_signal(real)
        return real, real

    def reference(self, real: np.ndarray, imag: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        z = (np.fft.ifftn if self.inverse else np.fft.fftn)(interleaved(real, imag), axes=self.axes, norm="ortho")
        return z.real, z.imag


@immutable
class RealFft(Transform):
    """Gives only the frequencies from 0 to n // 2 along the last of its axes."""

    def infer(self, x: TensorType) -> tuple[TensorType, TensorType]:
        check_parts(x)
        self.check_signal(x)
        half = x.with_dim(self.axes[-1], x.shape[self.axes[-1]] // 2 + 1)
        return half, half

    def reference(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        z = np.fft.rfftn(x, axes=self.axes, norm="ortho")
        return z.real, z.imag


@immutable
class InverseRealFft(Transform):
    """Undoes `RealFft`. What no real signal could have, such as an imaginary mean, is ignored."""

    length: Dim  # Of the signal, along the last of the axes.

    def infer(self, real: TensorType, imag: TensorType) -> TensorType:
        check_parts(real, imag)
        self.check_signal(real)
        x = real.with_dim(self.axes[-1], self.length)
        self.check_signal(x)
        if differ(real.shape[self.axes[-1]], self.length // 2 + 1):
            raise ShapeError(f"{real} is not half of the spectrum of {x}")
        return x

    def reference(self, real: np.ndarray, imag: np.ndarray) -> np.ndarray:
        lengths: Any = [*(real.shape[axis] for axis in self.axes[:-1]), self.length]
        return np.fft.irfftn(interleaved(real, imag), lengths, self.axes, norm="ortho")
