"""Gives every buffer pages of its own between two that cannot be touched, so that a stray access crashes the test."""

import ctypes
import math
import mmap

import numpy as np

from oarlock.backends.cpu.execution import arena, binding, results, weights
from oarlock.backends.lowering.tensor import LINE
from tests.cpu.harness import POISON


class Fences:
    """A buffer lies against the fence on its `side`. The rest of its pages is poison, which must stay as it is."""

    def __init__(self, side):
        self._side, self._margins = side, []

    def empty(self, shape, dtype, alignment=LINE):
        nbytes, page = math.prod(shape) * dtype.itemsize, mmap.PAGESIZE
        size = -(-nbytes // page) * page
        memory = np.frombuffer(mmap.mmap(-1, size + 2 * page), np.uint8)
        for fence in (0, page + size):
            assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + fence), page, 0) == 0
        inside = memory[page : page + size]
        inside[:] = POISON
        start = 0 if self._side == "start" else (size - nbytes) // alignment * alignment
        self._margins += inside[:start], inside[start + nbytes :]
        return np.ndarray(shape, dtype, memory, page + start)

    def copy(self, array):
        copy = self.empty(array.shape, array.dtype, array.itemsize)
        copy[...] = array
        return copy

    def install(self, monkeypatch):
        """For temporaries, scratch space, packed weights and results."""
        monkeypatch.setattr(binding, "lay_out", self._lay_out)
        monkeypatch.setattr(arena.Arena, "reserve", lambda _, nbytes: self._bytes(nbytes).ctypes.data)
        monkeypatch.setattr(weights.Weights, "_allocate", lambda _, shape, dtype: self._zeros(shape, dtype))
        monkeypatch.setattr(results.Results, "_way", lambda *_: self._result)

    def check(self):
        assert all((margin == POISON).all() for margin in self._margins), "a kernel wrote beside its buffer"

    def _result(self, shape, dtype):
        return self.empty(shape, dtype, dtype.itemsize)

    def _zeros(self, shape, dtype):
        array = self.empty(shape, dtype)
        array[...] = 0
        return array

    def _bytes(self, count):
        return self.empty((count,), np.dtype(np.uint8))

    def _lay_out(self, buffers, base):
        for buffer in buffers:
            buffer.hold(self._bytes(buffer.nbytes))
        return 0
