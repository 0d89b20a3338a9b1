"""Keeping the best elements of a row. Numbers are compared as integer keys, so NaN and -0 need no branches."""

from __future__ import annotations

import operator
from collections.abc import Callable

import numpy as np

from oarlock.backends.cpu.codegen.arguments import KernelBuilder
from oarlock.backends.cpu.codegen.values import Lanes, Val
from oarlock.backends.cpu.kernels.tensor.map import bits_of
from oarlock.immutable import immutable
from oarlock.ir.types import INT64

HEAP_BYTES = 16  # Of scratch, for each element that a `Heap` may hold.


def order_key(x: Val, reverse: bool = False, nan_is_first: bool = False) -> Val:
    """An integer that orders as `x` does, with NaN on top. `nan_is_first` keeps it there when the order is reversed."""
    if x.dtype.kind != "f":
        return ~x if reverse else x
    k, dtype = x.code, bits_of(x.dtype)
    bits, top = x.bits_as(dtype), np.iinfo(dtype).max
    size = bits & top
    key = k.select(bits >= 0 if reverse else bits < 0, -size, size)
    is_nan = size > int(np.array(np.inf, x.dtype).view(dtype))
    return k.select(is_nan, -top if reverse and not nan_is_first else top, key)


@immutable
class _Entry:
    key: Val
    place: Val

    def is_worse_than(self, other: _Entry) -> Val:
        return (self.key < other.key) | (self.key.equals(other.key) & (self.place > other.place))


class Heap:
    """The best `capacity` elements seen so far, with the worst at the root, in scratch memory. Ties go to the first."""

    def __init__(self, k: KernelBuilder, capacity: Val, dtype: np.dtype) -> None:
        self._k, self._capacity = k, capacity
        self.places = k.scratch.of(INT64)
        self._keys = (self.places + capacity).of(bits_of(dtype))

    def rank(self, length: Val, read: Callable[[Val | Lanes], tuple[Val, Val]]) -> Val:
        """Leaves the best elements' indices in `places`, best first, and gives their number.

        `read` gives an element's key, and whether it takes part. The capacity must not be 0.
        """
        k = self._k
        size, bar = k.variable(0), k.variable(k.constant(0, self._keys.dtype))

        def is_admitted(key: Val, takes_part: Val) -> Val:
            return takes_part & ((key > bar.value) | (size.value < self._capacity))

        with k.loop(0, length, k.lanes) as start:
            lanes = k.vector(start, length)
            with (
                k.when(lanes.only(is_admitted(*read(lanes)), 0).fold(operator.or_)),  # Most vectors hold nothing.
                k.loop(start, k.minimum(start + k.lanes, length)) as place,
            ):
                key, takes_part = read(place)
                with k.when(is_admitted(key, takes_part)):
                    for has_room in k.either(size.value < self._capacity):
                        if has_room:
                            self._sift_up(_Entry(key, place), size.value)
                            size.value += 1
                        else:
                            self._sift_down(_Entry(key, place), size.value)
                    bar.value = self._keys[0]
        with k.loop(1, size.value) as done:
            last = size.value - done
            moved, worst = self._entry(last), self.places[0]
            self._sift_down(moved, last)
            self.places[last] = worst
        return size.value

    def _entry(self, slot: Val) -> _Entry:
        return _Entry(self._keys[slot], self.places[slot])

    def _store(self, slot: Val, entry: _Entry) -> None:
        self._keys[slot], self.places[slot] = entry.key, entry.place

    def _sift_up(self, entry: _Entry, slot: Val) -> None:
        k, hole = self._k, self._k.variable(slot)

        def parent() -> Val:
            return (hole.value - 1) // 2

        with k.while_(lambda: (hole.value > 0) & entry.is_worse_than(self._entry(parent()))):
            self._store(hole.value, self._entry(parent()))
            hole.value = parent()
        self._store(hole.value, entry)

    def _sift_down(self, entry: _Entry, size: Val) -> None:
        """Replaces the root."""
        k = self._k
        hole, left = k.variable(0), k.variable(1)
        with k.while_(lambda: left.value < size):
            right = k.minimum(left.value + 1, size - 1)
            slot = k.select(self._entry(right).is_worse_than(self._entry(left.value)), right, left.value)
            child, left.value = self._entry(slot), size
            with k.when(child.is_worse_than(entry)):
                self._store(hole.value, child)
                hole.value, left.value = slot, slot * 2 + 1
        self._store(hole.value, entry)
