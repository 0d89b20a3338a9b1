"""Memory for results. A large one comes back when the caller lets go of it, since fresh pages cost a fault each."""

from __future__ import annotations

import math
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from oarlock.backends.cpu.execution.pages import zeroed_pages
from oarlock.backends.lowering.tensor import Ints, Tensor, aligned_empty

_WORTH_ALIGNING, _WORTH_LENDING = 1 << 16, 1 << 18  # Bytes. The C library reuses smaller blocks well enough.
_MOST_SLACK = 16  # A result may lie in a block this many times its size, as it must if image sizes keep changing.


class Results:
    """It looks for dead loans when it needs one. A finaliser would run Python code, and could swallow a Ctrl-C."""

    def __init__(self) -> None:
        self._loans: deque[tuple[weakref.ref[np.ndarray], np.ndarray]] = deque(maxlen=0)  # The oldest are forgotten.

    def allocators(self, outputs: Sequence[Tensor]) -> list[Callable[[], np.ndarray]]:
        """Makes room for the loans of two runs: one's results are still in use while the next's are made."""
        ways = [self._way(x.size * x.dtype.itemsize) for x in outputs]
        if (loans := 2 * ways.count(self._lend)) > (self._loans.maxlen or 0):
            self._loans = deque(self._loans, loans)
        return [partial(way, x.shape, x.dtype) for way, x in zip(ways, outputs)]

    def _way(self, nbytes: int) -> Callable[[Ints, np.dtype], np.ndarray]:
        return self._lend if nbytes >= _WORTH_LENDING else aligned_empty if nbytes >= _WORTH_ALIGNING else np.empty

    def _lend(self, shape: Ints, dtype: np.dtype) -> np.ndarray:
        memory = self._take(math.prod(shape) * dtype.itemsize)
        lease = np.frombuffer(memory.data, np.uint8)  # Every view of the result keeps this alive.
        self._loans.append((weakref.ref(lease), memory))
        return np.ndarray(shape, dtype, lease)

    def _take(self, nbytes: int) -> np.ndarray:
        """The smallest returned block that will do. If none does, a new one takes the place of the smallest."""
        returned = sorted([(len(memory), n) for n, (lease, memory) in enumerate(self._loans) if lease() is None])
        for size, n in returned:
            if nbytes <= size < _MOST_SLACK * nbytes:
                memory = self._loans[n][1]
                del self._loans[n]
                return memory
        if returned and len(self._loans) == self._loans.maxlen:
            del self._loans[returned[0][1]]
        return zeroed_pages(nbytes)
