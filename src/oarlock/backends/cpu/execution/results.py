"""Memory for large results. It comes back when the caller lets go of it, since fresh pages cost a fault each."""

from __future__ import annotations

import math
import weakref
from collections import deque

import numpy as np

from oarlock.backends.cpu.execution.pages import zeroed_pages
from oarlock.backends.lowering.tensor import Ints

LEAST_BYTES = 1 << 18  # The C library reuses smaller blocks well enough.


class Results:
    def __init__(self) -> None:
        self._spare: deque[np.ndarray] = deque(maxlen=0)  # Any thread may add to it. The oldest make way.

    def expect(self, count: int) -> None:
        """Keeps spares for a run that has so many large results."""
        if count > (self._spare.maxlen or 0):
            self._spare = deque(maxlen=count)

    def empty(self, shape: Ints, dtype: np.dtype) -> np.ndarray:
        memory = self._take(math.prod(shape) * dtype.itemsize)
        lease = np.frombuffer(memory.data, np.uint8)  # Every view of the result keeps this alive.
        weakref.finalize(lease, _give_back, weakref.ref(self._spare), memory)
        return np.ndarray(shape, dtype, lease)

    def _take(self, nbytes: int) -> np.ndarray:
        for _ in range(len(self._spare)):
            memory = self._spare.popleft()
            if nbytes <= len(memory) < 1.5 * nbytes:
                return memory
            self._spare.append(memory)
        return zeroed_pages(nbytes)


def _give_back(lender: weakref.ref[deque[np.ndarray]], memory: np.ndarray) -> None:
    if (spare := lender()) is not None:
        spare.append(memory)
