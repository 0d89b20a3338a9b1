"""One block of memory for all temporaries, shared by lifetime."""

from __future__ import annotations

import bisect
from collections.abc import Iterable
from operator import attrgetter

import numpy as np

from oarlock.backends.cpu.codegen.kernel import ARENA, SLOT_SHIFT
from oarlock.backends.cpu.execution.tensor import LINE, Buffer, aligned_empty


def in_lines(nbytes: int) -> int:
    return -(-nbytes // LINE) * LINE


def lay_out(buffers: Iterable[Buffer]) -> int:
    """Gives each buffer the lowest place that is free for its whole life, and returns the bytes needed.

    Low places are reused most, so they are the likeliest to be in cache.
    """
    live: list[tuple[int, int, int]] = []  # Start, end and last launch, by start.
    places: dict[Buffer, tuple[int, int, int]] = {}
    total = 0
    for buffer in sorted(buffers, key=attrgetter("first")):
        size, start = in_lines(buffer.nbytes), 0
        live = [span for span in live if span[2] >= buffer.first]
        if buffer.heir_of in places and buffer.heir_of.last == buffer.first:
            start = places[buffer.heir_of][0]
        else:
            for taken, end, _ in live:
                if taken - start >= size:
                    break
                start = end
        places[buffer] = start, start + size, buffer.last
        bisect.insort(live, places[buffer])
        buffer.base = ARENA << SLOT_SHIFT | start
        total = max(total, start + size)
    return total


class Arena:
    """Serves every shape and segment of one device, which run one at a time. It grows to the largest need."""

    def __init__(self) -> None:
        self._memory = np.empty(0, np.uint8)
        self._address = 0

    def reserve(self, nbytes: int) -> int:
        """The address of at least `nbytes`, good until the next call."""
        if nbytes > len(self._memory):
            self._memory = np.empty(0, np.uint8)  # Let go of the old block first.
            self._memory = aligned_empty((nbytes + nbytes // 4,), self._memory.dtype)  # Unused pages cost nothing.
            self._address = self._memory.ctypes.data
        return self._address
