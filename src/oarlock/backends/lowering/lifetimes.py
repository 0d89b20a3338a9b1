"""Placing temporaries in one block of memory, which they share by lifetime."""

from __future__ import annotations

import bisect
from collections.abc import Iterable
from operator import attrgetter

from oarlock.backends.lowering.tensor import LINE, Buffer


def in_lines(nbytes: int) -> int:
    return -(-nbytes // LINE) * LINE


def start_in(result: Buffer) -> None:
    """Puts the temporaries that a result overwrites in its memory, as a gradient that becomes the new weight."""
    while (old := result.heir_of) and old.base is None and not old.constant and old.last == result.first:
        old.base, result = result.base, old


def lay_out(buffers: Iterable[Buffer], base: int) -> int:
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
        buffer.base = base + start
        total = max(total, start + size)
    return total
