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
    """It looks for dead loans when it needs one. A finaliser would run Python code, and could swallow a Ctrl-C."""

    def __init__(self) -> None:
        self._loans: deque[tuple[weakref.ref[np.ndarray], np.ndarray]] = deque(maxlen=0)  # The oldest are forgotten.

    def expect(self, count: int) -> None:
        """Remembers two runs that have so many large results: one's are still in use while the next's are made."""
        if 2 * count > (self._loans.maxlen or 0):
            self._loans = deque(self._loans, 2 * count)

    def empty(self, shape: Ints, dtype: np.dtype) -> np.ndarray:
        memory = self._take(math.prod(shape) * dtype.itemsize)
        lease = np.frombuffer(memory.data, np.uint8)  # Every view of the result keeps this alive.
        self._loans.append((weakref.ref(lease), memory))
        return np.ndarray(shape, dtype, lease)

    def _take(self, nbytes: int) -> np.ndarray:
        for n, (lease, memory) in enumerate(self._loans):
            if nbytes <= len(memory) < 1.5 * nbytes and lease() is None:
                del self._loans[n]
                return memory
        return zeroed_pages(nbytes)
