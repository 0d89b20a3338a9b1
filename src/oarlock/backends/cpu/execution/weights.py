"""Constants in the forms that kernels read. Each is made when first needed, and serves every input shape."""

from __future__ import annotations

import contextlib
import math
import threading
from collections import deque
from collections.abc import Callable, Hashable

import numpy as np

from oarlock.backends.cpu.execution.pages import zeroed_pages
from oarlock.backends.lowering.lifetimes import in_lines
from oarlock.backends.lowering.tensor import LINE, Buffer, Ints, Tensor
from oarlock.ir.constants import Stored

Fill = Callable[[np.ndarray], None]

_WORTH_ALIGNING = 1 << 20  # Bytes. Anything larger that is read as it is, such as an embedding, is not copied.
_WORTH_A_THREAD = 1 << 22  # Bytes.
_MOST_FILLERS = 4  # Each holds a weight or two in passing.
_SMALL_SLAB, _LARGE_SLAB = 1 << 19, 1 << 26


class Weights:
    def __init__(self) -> None:
        self.nbytes = 0
        self._zeros = Tensor.holding(np.zeros(0, np.float32))
        self._free = np.empty(0, np.uint8)
        self._unfilled: deque[tuple[Fill, np.ndarray]] = deque()
        self._arranged: dict[tuple[Stored, Hashable], Tensor] = {}

    def load(self, buffer: Buffer) -> None:
        """Brings a constant into memory as it is."""
        assert buffer.constant
        array = buffer.constant.read()
        if not array.flags.c_contiguous or (array.nbytes < _WORTH_ALIGNING and array.ctypes.data % LINE):
            array, original = self._allocate(array.shape, array.dtype), array
            array[...] = original
        else:
            self.nbytes += array.nbytes
        buffer.hold(array)

    def arranged(self, constant: Stored, form: Hashable, shape: Ints, *fills: Fill) -> Tensor:
        """A form of a constant that `fills` will write, once and side by side, into zeroed memory of `shape`."""
        if (tensor := self._arranged.get((constant, form))) is None:
            array = self._allocate(shape, constant.dtype)
            self._unfilled += [(fill, array) for fill in fills]
            tensor = self._arranged[constant, form] = Tensor.holding(array)
        return tensor

    def fill(self, threads: int) -> None:
        """Writes the forms that were asked for, side by side: NumPy and file reads let go of the interpreter."""
        nbytes = sum([array.nbytes for _, array in self._unfilled])
        fillers = []
        try:
            with contextlib.suppress(RuntimeError):  # No more threads to be had.
                for _ in range(min(threads, _MOST_FILLERS, nbytes // _WORTH_A_THREAD) - 1):
                    filler = threading.Thread(target=self._help_to_fill)
                    filler.start()
                    fillers.append(filler)
            self._fill_all()
        finally:
            for filler in fillers:
                filler.join()
        self._fill_all()

    def _fill_all(self) -> None:
        while True:
            try:
                fill, array = job = self._unfilled.popleft()
            except IndexError:
                return
            try:
                fill(array)
            except BaseException:
                self._unfilled.append(job)  # So that no binding ever takes it for whole.
                raise

    def _help_to_fill(self) -> None:
        with contextlib.suppress(Exception):  # The caller's thread will meet the same error, and raise it.
            self._fill_all()

    def zeros(self, count: int) -> Tensor:
        """At least `count` float32 zeros, for padding to point at."""
        if self._zeros.size < count:
            self._zeros = Tensor.holding(np.zeros(max(count, 1024), np.float32))
        return self._zeros

    def _allocate(self, shape: Ints, dtype: np.dtype) -> np.ndarray:
        """Zeros. Weights lie side by side, in the order of their use, in slabs that grow with the model."""
        nbytes = math.prod(shape) * dtype.itemsize
        if nbytes > len(self._free):
            self._free = zeroed_pages(max(nbytes, _SMALL_SLAB if self.nbytes < _SMALL_SLAB else _LARGE_SLAB))
        memory, self._free = self._free[:nbytes], self._free[in_lines(nbytes) :]
        self.nbytes += nbytes
        return np.ndarray(shape, dtype, memory)
