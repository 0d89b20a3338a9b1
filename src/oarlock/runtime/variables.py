"""Where persistable variables live between runs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext

import numpy as np

from oarlock.ir.constants import Held, Stored


class Variables:
    """Names and their contents, with a parent to fall back on.

    Contents never change: a writer puts new ones in their place. So an entry's identity is its version, readers
    need no copy, and a run that fails has changed nothing.
    """

    def __init__(self, parent: Variables | None = None) -> None:
        self.parent = parent
        self.own: dict[str, Stored] = {}
        self._dtypes: dict[str, np.dtype] = {}

    def declare(self, dtypes: Mapping[str, np.dtype]) -> None:
        """Notes the dtypes in which a program reads its variables. Where programs differ, the wider one is kept."""
        for name, dtype in dtypes.items():
            self._dtypes[name] = np.promote_types(self._dtypes.get(name, dtype), dtype)

    def declared_dtype(self, name: str) -> np.dtype | None:
        return self._dtypes.get(name, self.parent.declared_dtype(name) if self.parent else None)

    def find(self, name: str) -> Stored | None:
        return self.own.get(name) or (self.parent.find(name) if self.parent else None)

    def visible(self) -> dict[str, Stored]:
        return (self.parent.visible() if self.parent else {}) | self.own

    def update(self, entries: Mapping[str, Stored]) -> None:
        """Replaces each variable where it lives, or makes it here."""
        for name, entry in entries.items():
            home = self
            while name not in home.own and home.parent and home.parent.find(name):
                home = home.parent
            home.own[name] = entry

    @contextmanager
    def provisionally(self) -> Iterator[None]:
        """Undoes whatever is written meanwhile, here or in a parent."""
        before = self.own.copy()
        try:
            with self.parent.provisionally() if self.parent else nullcontext():
                yield
        finally:
            self.own = before


def frozen(array: np.ndarray) -> Held:
    """An entry for an array that nothing else refers to."""
    array.flags.writeable = False
    return Held(array)
