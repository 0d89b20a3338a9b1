"""Arrays on the host that a device will read many times, as it does a loop's operands."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from oarlock.backends.device import Resident


class Mirrored(Resident):
    """A device that is given one uploads it the first time, and leaves that copy in `copies` for the next.

    The array may be the caller's own, so this must not outlive the run that made it.
    """

    def __init__(self, array: np.ndarray) -> None:
        self._array, self.dtype, self.shape = array, array.dtype, array.shape
        self.copies: dict[Hashable, Resident] = {}

    def read(self) -> np.ndarray:
        return self._array
