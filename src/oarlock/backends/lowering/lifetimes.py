"""Placing temporaries in one block of memory, which they share by lifetime."""

from __future__ import annotations

import bisect
from collections.abc import Iterable, Sequence
from operator import attrgetter

from oarlock.backends.lowering.extents import fixed
from oarlock.backends.lowering.tensor import Buffer, Tensor
from oarlock.engine.memory import in_lines


def overwrite_if_dead(out: Tensor, operands: Sequence[Tensor], also_read: Sequence[Tensor] = ()) -> None:
    """Lets `out` take the place of an operand that is read element for element, if nothing reads that later."""
    for x in operands:
        if x.shape == out.shape and x.buffer.nbytes == out.buffer.nbytes and x.fills_buffer and out.fills_buffer:
            others = [other for other in operands if other is not x] + list(also_read)
            if x.buffer.base is None and not any(other.buffer is x.buffer for other in others):
                out.buffer.overwrites = x.buffer
                return


def start_in(result: Buffer) -> None:
    """Puts the temporaries that a result overwrites in its memory, such as a gradient that becomes the new weight."""
    while (old := result.overwrites) and old.base is None and not old.constant and old.last == result.first:
        old.base, result = result.base, old


def lay_out(buffers: Iterable[Buffer], base: int) -> int:
    """Gives each buffer the lowest place that is free for its whole life, and returns the bytes needed.

    Low places are reused most, so they are the likeliest to be in cache.
    """
    live: list[tuple[int, int, int]] = []  # Start, end and last launch, by start.
    places: dict[Buffer, tuple[int, int, int]] = {}
    total = 0
    for buffer in sorted(buffers, key=attrgetter("first")):
        size, start = in_lines(fixed(buffer.nbytes)), 0
        live = [span for span in live if span[2] >= buffer.first]
        if buffer.overwrites in places and buffer.overwrites.last == buffer.first:
            start = places[buffer.overwrites][0]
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
