"""Results that stay on the GPU, for a later segment or the next training step to read."""

from __future__ import annotations

from typing import Any

import numpy as np

from oarlock.backends.cuda.execution.gpu import Gpu
from oarlock.backends.cuda.execution.memory import Loan
from oarlock.backends.device import Resident
from oarlock.ir.constants import Held


class GpuArray(Resident):
    """It lies at `address` in the block of a loan, which it shares with the other results of its run."""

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
