"""A segment's constants, in the forms that its kernels read. Each is made when first needed, and serves every shape.

Segments that use equal constants share their memory, through the GPU's `weights`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable

import numpy as np

from oarlock.backends.cuda.execution.gpu import DeviceWeight, Gpu
from oarlock.backends.lowering.tensor import Buffer, Tensor
from oarlock.ir.constants import Stored
from oarlock.ir.types import BFLOAT16, FLOAT16, converted

_HALF_EXPONENT = 15  # Numbers below 2**15 stay finite when they are rounded to half precision.
_LARGEST_SHIFT = 100  # So that the power of two and its inverse are both ordinary float32 numbers.


class Constants:
    """For use while the GPU is claimed."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._weights: dict[tuple[Stored, np.dtype], DeviceWeight] = {}  # The GPU holds them only while someone does.
        self._unfit_to_narrow: set[Stored] = set()

    @property
    def nbytes(self) -> int:
        return sum(weight.block.nbytes for weight in self._weights.values())

    def load(self, buffers: Iterable[Buffer]) -> None:
        """Gives memory to those of the buffers that hold a constant as it is."""
        for buffer in buffers:
            if buffer.base is None and buffer.constant:
                weight = self._weight(buffer.constant, buffer.constant.dtype, lambda array: (array, 1.0))
                assert weight
                buffer.base = weight.block.address

    def narrowed(self, w: Tensor, dtype: np.dtype | None) -> tuple[Tensor, float]:
        """A float32 constant as float16 or bfloat16, and the power of two to multiply it by.

        With no `dtype`, or if `w` is no constant or does not fit, it comes back as it is.
        """
        if dtype is None or (constant := w.buffer.constant) is None or constant in self._unfit_to_narrow:
            return w, 1.0
        if (weight := self._weight(constant, dtype, _scaled_halves if dtype == FLOAT16 else _bfloat16s)) is None:
            self._unfit_to_narrow.add(constant)
            return w, 1.0
        buffer = Buffer(math.prod(constant.shape) * dtype.itemsize, weight.block.address)
        return Tensor(buffer, dtype, w.shape, w.strides, w.offset), weight.scale

    def _weight(
        self, constant: Stored, dtype: np.dtype, convert: Callable[[np.ndarray], tuple[np.ndarray, float] | None]
    ) -> DeviceWeight | None:
        """The constant as `dtype`. If no one has that yet, `convert` gives its elements and scale, or declines to."""
        key = constant, dtype
        if (weight := self._gpu.weights.get(key)) is None:
            if (form := convert(constant.read())) is None:
                return None
            array, scale = form
            weight = self._gpu.weights[key] = DeviceWeight(self._gpu.upload(array), scale)
        self._weights[key] = weight
        return weight


def _bfloat16s(array: np.ndarray) -> tuple[np.ndarray, float]:
    """They have the exponents of float32, and so need no scale."""
    return converted(array, BFLOAT16), 1.0


def _scaled_halves(array: np.ndarray) -> tuple[np.ndarray, float] | None:
    """Puts the largest element at the top of the range of halves.

    Folding a batch norm can leave weights so small that they would lose most of their bits, or so large that they would
    overflow.
    """
    largest = float(max(array.max(initial=0), -array.min(initial=0)))
    shift = _HALF_EXPONENT - math.frexp(largest)[1]
    if not math.isfinite(largest) or abs(shift) > _LARGEST_SHIFT:
        return None
    with np.errstate(under="ignore"):
        return np.multiply(array, np.float32(2.0**shift), np.empty(array.shape, FLOAT16)), 2.0**-shift
