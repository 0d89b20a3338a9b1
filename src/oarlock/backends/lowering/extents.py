"""The numbers that a lowering computes with.

A lowering runs on plain integers for a model's first shapes. When shapes keep changing, it runs once on `Recorded`
ones, and only their arithmetic is repeated for later shapes (see `ir/recording.py`). So a length, a stride or a count
is an `Extent`, and mypy refuses what a recording could not follow, such as `range(extent)` or `min(extent, 8)`:

    to                                       use
    take the smaller or larger               least, most
    choose with loops, branches or NumPy     a `@replayed` function, or `b.table` for an array
    pick something that suits any size       current(extent)
    get an int, such as a number of taps     fixed(extent); the recording then serves only that value

An `if` on an extent is fine too. The recording serves the shapes that go the same way.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, TypeAlias, overload

from oarlock.ir.dims import Dim
from oarlock.ir.recording import Recorded, current, fixed, least, most, replayed
from oarlock.ir.types import broadcast_shapes

__all__ = ["current", "fixed", "least", "most", "replayed"]

Extent: TypeAlias = int | Recorded
Extents: TypeAlias = tuple[Extent, ...]
Real: TypeAlias = float | Recorded  # Such as an estimate of cycles.


def extent(dim: Dim) -> Extent:
    """An op's attribute or a type's size, which is no longer symbolic once a lowering sees it."""
    known: Any = dim
    return known


def extents(dims: Iterable[Dim]) -> Extents:
    known: Any = tuple(dims)
    return known


def broadcast_extents(*shapes: Extents) -> Extents:
    dims: Any = shapes
    return extents(broadcast_shapes(*dims))


def ceil(number: Real) -> Extent:
    return number.__ceil__()


def fixed_shape(shape: Iterable[Extent]) -> tuple[int, ...]:
    return tuple([fixed(size) for size in shape])


def product(factors: Iterable[Extent]) -> Extent:
    return math.prod(factors)


@overload
def ceil_div(a: int, b: int) -> int: ...
@overload
def ceil_div(a: Extent, b: Extent) -> Extent: ...
def ceil_div(a: Extent, b: Extent) -> Extent:
    return -(-a // b)


@overload
def round_up(a: int, multiple: int) -> int: ...
@overload
def round_up(a: Extent, multiple: Extent) -> Extent: ...
def round_up(a: Extent, multiple: Extent) -> Extent:
    return ceil_div(a, multiple) * multiple
