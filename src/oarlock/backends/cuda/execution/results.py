"""Arrays that stay on the GPU, for a later segment, turn or training step to read."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from typing import Any, Protocol

import numpy as np

from oarlock.backends.cuda.execution.gpu import Gpu
from oarlock.backends.cuda.execution.memory import ALIGNMENT, BlockPool, Loan
from oarlock.backends.device import Resident
from oarlock.backends.lowering.extents import round_up
from oarlock.ir.constants import Held

_MOST_SHARED_BLOCKS = 3  # On loan at once: two that take turns, and one with a loop's first state.


class GpuArray(Resident):
    """It lies at `address` in the block of a loan, which it may share with the other results of its run."""

    def __init__(self, gpu: Gpu, loan: Loan, address: int, dtype: np.dtype, shape: tuple[int, ...]) -> None:
        self.gpu, self.loan, self.address, self.dtype, self.shape = gpu, loan, address, dtype, shape
        self._on_host: np.ndarray | None = None

    def read(self) -> np.ndarray:
        if self._on_host is None:
            with self.gpu.claimed():
                if self._on_host is None:  # Another thread may have been first.
                    self._on_host = self._download()
        return self._on_host

    def _download(self) -> np.ndarray:
        array = np.empty(self.shape, self.dtype)
        if array.size:
            self.gpu.to_host(array.ctypes.data, self.address, array.nbytes)
            self.gpu.wait()
        array.flags.writeable = False
        return array

    def __reduce__(self) -> tuple[Any, ...]:
        return Held, (self.read(),)


class Shaped(Protocol):
    @property
    def dtype(self) -> np.dtype: ...

    @property
    def shape(self) -> tuple[int, ...]: ...


def padded_bytes(x: Shaped) -> int:
    return round_up(math.prod(x.shape) * x.dtype.itemsize, ALIGNMENT)


class ArrayPool:
    """Memory for the same numbered arrays, run after run. It is for use while the GPU is claimed.

    One run's arrays share a block, as they nearly always die together. Where blocks stay on loan, some array is
    outliving the others, as an element of a tensor array does. Each then gets its own, so that it keeps no other alive.
    """

    def __init__(self, gpu: Gpu) -> None:
        self._gpu, self._shared = gpu, BlockPool(gpu.allocate)
        self._own: defaultdict[int, BlockPool] = defaultdict(partial(BlockPool, gpu.allocate))

    def empty(self, like: Mapping[int, Shaped]) -> dict[int, GpuArray]:
        if self._shared.count_loans() < _MOST_SHARED_BLOCKS:
            return self._in_one_block(self._shared, like) if like else {}
        return {n: self._in_one_block(self._own[n], {n: x})[n] for n, x in like.items()}

    def upload(self, arrays: Mapping[int, np.ndarray]) -> dict[int, GpuArray]:
        copies = self.empty(arrays)
        self._gpu.write([(copies[n].address, array) for n, array in arrays.items()])
        return copies

    def _in_one_block(self, pool: BlockPool, like: Mapping[int, Shaped]) -> dict[int, GpuArray]:
        *starts, end = itertools.accumulate(map(padded_bytes, like.values()), initial=0)
        loan = self._gpu.memory.borrow(pool, end)
        return {
            n: GpuArray(self._gpu, loan, loan.block.address + start, x.dtype, x.shape)
            for (n, x), start in zip(like.items(), starts)
        }
