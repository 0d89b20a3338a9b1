"""The forms of Winograd's convolution: how many results a tile has along each axis, and from how many taps."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import cache
from typing import Any

from oarlock.backends.lowering.extents import Extent, ceil_div, least
from oarlock.immutable import immutable

_MOST_TAPS = 16  # Along a line.


@immutable
class Side:
    """F(results, taps) along one axis. A longer filter is cut in groups of taps, which count as further channels."""

    results: int
    taps: int
    length: int  # Of the filter.

    @property
    def groups(self) -> int:
        return ceil_div(self.length, self.taps)

    @property
    def span(self) -> int:
        """The pixels that a group reads, and the positions that they become."""
        return self.results + self.taps - 1

    @property
    def reach(self) -> int:
        """The pixels that all groups read."""
        return self.results + self.groups * self.taps - 1

    def tiles(self, size: Extent, dilation: int) -> Extent:
        """A tile's results are a dilation apart, so that many tiles interleave."""
        block = self.results * dilation
        return size // block * dilation + least(size % block, dilation)


@immutable
class Form:
    down: Side
    across: Side

    @property
    def positions(self) -> int:
        return self.down.span * self.across.span

    def tiles(self, size: Sequence[Extent], dilations: Sequence[int]) -> Extent:
        """In one image of the result."""
        return self.down.tiles(size[0], dilations[0]) * self.across.tiles(size[1], dilations[1])

    def __str__(self) -> str:
        down, across = self.down.results, self.across.results
        return f"winograd{across}" if down == across else f"winograd{down}x{across}"


def as_plane(along_axes: Sequence[Any], neutral: Any = 1) -> Any:
    """What is given for one or two spatial axes, for two."""
    return (neutral, *along_axes)[-2:]


@cache
def forms_for(window: tuple[int, int]) -> Sequence[Form]:
    """Spans are 4 or 6, since longer ones lose too many bits."""
    height, width = window
    if window == (3, 3):
        return [Form(Side(results, 3, 3), Side(results, 3, 3)) for results in (2, 4)]
    if window == (1, 1) or height > 5 or width > _MOST_TAPS:
        return []
    return [Form(*sides) for sides in itertools.product(_sides(height), _sides(width))]


def _sides(length: int) -> list[Side]:
    if length > 5:
        return [Side(7 - taps, taps, length) for taps in (3, 4)]
    return [Side({1: 1, 2: 3}.get(length, 7 - length), length, length)]
