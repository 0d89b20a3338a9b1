"""Forms in which a training step leaves a variable, because the next step is quicker from them.

To everyone else they are entries like any other: they never change, and `read` gives an array as the file declares it.
"""

from __future__ import annotations

import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np

from oarlock.ir.constants import Held
from oarlock.locks import ForkSafeLock

Patch = tuple[np.ndarray, np.ndarray]  # Indices, and the rows there.


@dataclass(frozen=True, eq=False)
class Reordered:
    """A tensor that is held transposed by `order`."""

    held: np.ndarray
    order: tuple[int, ...]

    @property
    def dtype(self) -> np.dtype:
        return self.held.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.held.transpose(np.argsort(self.order)).shape

    def read(self) -> np.ndarray:
        return _read_only(self.held.transpose(np.argsort(self.order)).copy())


class _Table:
    """An array that is changed in place, and the rows that each change replaced, while a version needs them."""

    def __init__(self, array: np.ndarray) -> None:
        self.array, self.changes, self.lock = array, 0, ForkSafeLock()
        self.replaced: dict[int, Patch] = {}  # By the number of changes before.
        self.versions = weakref.WeakSet[Patched]()

    def copy_after(self, changes: int) -> np.ndarray:
        array = self.array.copy()
        for change in reversed(range(changes, self.changes)):
            indices, rows = self.replaced[change]
            array[indices] = rows
        return array

    def change(self, indices: np.ndarray, rows: np.ndarray) -> None:
        """In this order, a Ctrl-C between any two lines leaves every version whole."""
        self.replaced[self.changes] = indices, self.array[indices]
        self.changes += 1
        self.array[indices] = rows

    def forget(self) -> bool:
        """Drops what no version needs, and says whether the rest is smaller than the array."""
        oldest = min(version.state[1] for version in self.versions)
        self.replaced = {change: patch for change, patch in self.replaced.items() if change >= oldest}
        return sum(len(indices) for indices, _ in self.replaced.values()) < len(self.array)


class Patched:
    """A version of a table of which each step changes a few rows. All versions share one array."""

    def __init__(self, table: _Table, changes: int = 0, patch: Patch | None = None) -> None:
        self.dtype, self.shape = table.array.dtype, table.array.shape
        self.state = table, changes, patch  # It is the table after so many changes, and then the patch.
        with table.lock.current:
            table.versions.add(self)

    @classmethod
    def of(cls, array: np.ndarray) -> Patched:
        return cls(_Table(array.copy()))

    def __reduce__(self) -> tuple[Any, ...]:
        return Held, (self.read(),)

    def read(self) -> np.ndarray:
        while True:
            with (table := self.state[0]).lock.current:
                if self.state[0] is table:
                    return _read_only(self._copy())

    def borrowed(self) -> np.ndarray:
        """The shared array, brought to this version. It is for the run whose turn it is to write the variable."""
        while True:
            with (table := self.state[0]).lock.current:
                if self.state[0] is table:
                    return self._settled()

    def with_rows(self, indices: np.ndarray, rows: np.ndarray) -> Patched:
        """The next version, once this one has been borrowed. The array changes only when that is borrowed in turn."""
        return Patched(*self.state[:2], (indices, rows))

    def _copy(self) -> np.ndarray:
        table, changes, patch = self.state
        array = table.copy_after(changes)
        if patch:
            array[patch[0]] = patch[1]
        return array

    def _settled(self) -> np.ndarray:
        table, changes, patch = self.state
        if changes != table.changes or not table.forget():  # An old version that is kept gets the old array.
            own = _Table(self._copy())
            own.versions.add(self)
            self.state = own, 0, None
            table.versions.discard(self)
        elif patch:
            table.change(*patch)
            self.state = table, table.changes, None
        return self.state[0].array


def _read_only(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array
