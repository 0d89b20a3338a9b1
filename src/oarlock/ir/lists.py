"""A tensor array at run time. Like any value it never changes, and yet a write does not copy it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

Item = np.ndarray | None  # None is an element that was skipped over.


class Items:
    """A write hands the elements on to the new version, and leaves the old one only a note of how it differs.

    A loop always writes to the newest version. An older one that is used again first gets elements of its own.
    """

    __slots__ = ("_difference", "_elements", "_length", "_newer", "_replaced")

    def __init__(self, elements: Iterable[Item] = ()) -> None:
        self._elements = list(elements)
        self._length = len(self._elements)
        self._newer: Items | None = None
        self._difference: tuple[int, Item] = 0, None  # Where the newer version was written, and what was there.
        self._replaced = 0  # The elements that older versions' notes may be keeping alive.

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Item]:
        return iter(self._own())

    def __getitem__(self, index: int) -> Item:
        return self._own()[index]

    def written(self, index: int, x: np.ndarray) -> Items:
        """With one element set, and grown if need be."""
        if self._replaced > self._length:
            return Items(self).written(index, x)
        newer, elements = Items(), self._own()
        newer._replaced = self._replaced + (index < self._length)
        elements += [None] * (index + 1 - len(elements))
        self._newer, self._difference, self._elements = newer, (index, elements[index]), []
        elements[index], newer._elements, newer._length = x, elements, len(elements)
        return newer

    def _own(self) -> list[Item]:
        if self._newer is not None:
            differences, newest = [], self
            while newest._newer is not None:
                differences.append(newest._difference)
                newest = newest._newer
            elements = newest._elements.copy()
            for index, item in reversed(differences):
                elements[index] = item
            self._elements, self._newer = elements[: self._length], None
        return self._elements
