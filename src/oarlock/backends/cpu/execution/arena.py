"""One block of memory for all temporaries, shared by lifetime."""

from __future__ import annotations

import numpy as np

from oarlock.backends.cpu.execution.pages import zeroed_pages
from oarlock.backends.cpu.execution.results import Results


class Arena:
    """Serves every shape and segment of one device, which run one at a time. It grows to the largest need."""

    def __init__(self) -> None:
        self._memory = np.empty(0, np.uint8)
        self._address = 0
        self.results = Results()

    def reserve(self, nbytes: int) -> int:
        """The address of at least `nbytes`, good until the next call."""
        if nbytes > len(self._memory):
            self._memory = np.empty(0, np.uint8)  # Let go of the old block first.
            self._memory = zeroed_pages(nbytes + nbytes // 4)
            self._address = self._memory.ctypes.data
        return self._address
