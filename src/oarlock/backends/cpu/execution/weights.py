"""Constants in the forms that kernels read. Each is made when first needed, and serves every input shape."""

from __future__ import annotations

from collections.abc import Callable, Hashable

import numpy as np

from oarlock.backends.lowering.tensor import LINE, Buffer, Ints, Tensor, aligned_empty
from oarlock.ir.constants import Stored

_WORTH_ALIGNING = 1 << 20  # Bytes. Anything larger that is read as it is, such as an embedding, is not copied.


class Weights:
    def __init__(self) -> None:
        self.nbytes = 0
        self._zeros = Tensor.holding(np.zeros(0, np.float32))
        self._arranged: dict[tuple[Stored, Hashable], Tensor] = {}

    def load(self, buffer: Buffer) -> None:
        """Brings a constant into memory as it is."""
        assert buffer.constant
        array = buffer.constant.read()
        if not array.flags.c_contiguous or (array.nbytes < _WORTH_ALIGNING and array.ctypes.data % LINE):
            array, original = aligned_empty(array.shape, array.dtype), array
            array[...] = original
        self.nbytes += array.nbytes
        buffer.hold(array)

    def arranged(self, constant: Stored, form: Hashable, shape: Ints, fill: Callable[[np.ndarray], None]) -> Tensor:
        """A form of a constant that `fill` writes, once, into zeroed memory of `shape`."""
        if (tensor := self._arranged.get((constant, form))) is None:
            array = aligned_empty(shape, constant.dtype)
            array.fill(0)
            fill(array)
            self.nbytes += array.nbytes
            tensor = self._arranged[constant, form] = Tensor.holding(array)
        return tensor

    def zeros(self, count: int) -> Tensor:
        """At least `count` float32 zeros, for padding to point at."""
        if self._zeros.size < count:
            self._zeros = Tensor.holding(np.zeros(max(count, 1024), np.float32))
        return self._zeros
