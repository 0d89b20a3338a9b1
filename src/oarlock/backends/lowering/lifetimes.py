"""Placing temporaries in one block of memory, which they share by lifetime."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Iterable, Sequence
from operator import attrgetter

from oarlock.backends.lowering.extents import Extent, current, fixed, most
from oarlock.backends.lowering.tensor import Buffer, Tensor
from oarlock.engine.memory import LINE, in_lines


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


def lay_out_for_any_size(buffers: Sequence[Buffer], base: int) -> Extent:
    """`lay_out` on recorded sizes. Buffers that are live together keep the order that suits the current sizes."""
    trials = {x: Buffer(current(x.nbytes), first=x.first, last=x.last) for x in buffers}
    for x, trial in trials.items():
        trial.overwrites = trials.get(x.overwrites) if x.overwrites else None
    lay_out(trials.values(), 0)

    owners: dict[Buffer, Buffer] = {}  # The first buffer that had each one's place.
    neighbours: dict[Buffer, set[Buffer]] = defaultdict(set)
    live: list[Buffer] = []
    for x in sorted(buffers, key=attrgetter("first")):
        owners[x] = owners[x.overwrites] if x.overwrites in owners and x.overwrites.last == x.first else x
        live = [*[other for other in live if other.last >= x.first], x]
        for other in live:
            neighbours[owners[x]].add(owners[other])
            neighbours[owners[other]].add(owners[x])

    order = {x: n for n, x in enumerate(sorted(neighbours, key=lambda x: (trials[x].base, trials[x].nbytes)))}
    ends: dict[Buffer, Extent] = {}
    under: dict[Buffer, int] = {}  # A bit for each buffer that is known to end below it.

    def above(others: Iterable[Buffer]) -> tuple[Extent, int]:
        start: Extent = 0
        known = 0
        for other in sorted(others, key=order.__getitem__, reverse=True):
            if not known >> order[other] & 1:
                start, known = (
                    most(start, ends[other]) if known else ends[other],
                    known | under[other] | 1 << order[other],
                )
        return start, known

    for x in order:
        start, under[x] = above(other for other in neighbours[x] if other in ends)
        x.base, ends[x] = start + base, start + (x.nbytes + (LINE - 1) & -LINE)
    for x, owner in owners.items():
        x.base = owner.base
    return above(order)[0]
