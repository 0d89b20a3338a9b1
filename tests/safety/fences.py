"""Gives every buffer pages of its own between two that cannot be touched, so that a stray access crashes the test."""

import ctypes
import math
import mmap

import numpy as np

from oarlock.backends.cpu.launching import launch_list
from oarlock.engine import contexts, results, weights
from oarlock.engine.memory import LINE
from tests.kernels.harness import POISON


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
        monkeypatch.setattr(launch_list, "lay_out", self._lay_out)
        monkeypatch.setattr(contexts.ContextPool, "_best_fit", lambda _, nbytes: self._context(nbytes))
        monkeypatch.setattr(contexts.ContextPool, "give_back", lambda *_: None)
        monkeypatch.setattr(weights, "_side_by_side", lambda forms: [self._zeros(x.shape, x.dtype) for x in forms])
        monkeypatch.setattr(results.ResultPool, "_array", lambda _, spec, run: self._result(spec.shape, spec.dtype))

    def check(self):
        assert all((margin == POISON).all() for margin in self._margins), "a kernel wrote beside its buffer"

    def _context(self, nbytes):
        context = contexts.RunContext(0)
        context.arena.address = self._bytes(nbytes).ctypes.data
        return context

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
            buffer.base = self._bytes(buffer.nbytes).ctypes.data
        return 0
