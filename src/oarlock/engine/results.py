"""Memory for results. A large one is on loan: its block is used again once the caller has let go of it."""

from __future__ import annotations

import math
import weakref
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from oarlock.engine.memory import SLACK, Block, aligned_empty

_WORTH_ALIGNING, _WORTH_LENDING = 1 << 16, 1 << 18  # Bytes. The C library reuses smaller blocks well enough.
_LARGEST_EXCESS = 20  # A result may lie in a block this many times its size, as it must if image sizes keep changing.


class ResultSpec:
    def __init__(self, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.shape, self.dtype, self.nbytes = shape, dtype, math.prod(shape) * dtype.itemsize


class _Loan(NamedTuple):
    lease: weakref.ref[np.ndarray]  # Dead once the result and all views of it are gone.
    block: Block


class ResultPool:
    """It looks for ended loans when it needs a block. A finaliser would run Python code, and could swallow a Ctrl-C."""

    def __init__(self) -> None:
        self._loans: deque[_Loan] = deque(maxlen=0)  # The oldest are forgotten, and stay the caller's.

    def allocate(self, specs: Sequence[ResultSpec], run: int, callers: int) -> list[np.ndarray]:
        # Each caller still uses one run's results while those of its next run are made.
        if (room := 2 * callers * sum([spec.nbytes >= _WORTH_LENDING for spec in specs])) > (self._loans.maxlen or 0):
            self._loans = deque(self._loans, room)
        return [self._array(spec, run) for spec in specs]

    def forget_stale(self, run: int) -> None:
        self._loans = deque([loan for loan in self._loans if not loan.block.is_stale(run)], self._loans.maxlen)

    def release(self) -> int:
        """Forgets all but a few small blocks, and says how many bytes that frees at once."""
        loans, freed = sorted(self._loans, key=lambda loan: loan.block.touched), 0
        while sum(loan.block.touched for loan in loans) > SLACK // 2:
            lease, block = loans.pop()
            freed += block.touched if lease() is None else 0
        self._loans = deque(loans, self._loans.maxlen)
        return freed

    def _array(self, spec: ResultSpec, run: int) -> np.ndarray:
        if spec.nbytes < _WORTH_ALIGNING:
            return np.empty(spec.shape, spec.dtype)
        if spec.nbytes < _WORTH_LENDING:
            return aligned_empty(spec.shape, spec.dtype)
        block = self._block(spec.nbytes)
        block.use(spec.nbytes, run)
        lease = np.frombuffer(block.memory.data, np.uint8)  # Every view of the result keeps this alive.
        self._loans.append(_Loan(weakref.ref(lease), block))
        return np.ndarray(spec.shape, spec.dtype, lease)

    def _block(self, nbytes: int) -> Block:
        """The smallest returned block that will do. If none does, a new one takes the place of the smallest."""
        returned = sorted([(block.nbytes, n) for n, (lease, block) in enumerate(self._loans) if lease() is None])
        for size, n in returned:
            if nbytes <= size < _LARGEST_EXCESS * nbytes:
                block = self._loans[n].block
                del self._loans[n]
                return block
        if returned and len(self._loans) == self._loans.maxlen:
            del self._loans[returned[0][1]]
        return Block(nbytes + nbytes // 4)  # With room for a cache that grows from one run to the next.
