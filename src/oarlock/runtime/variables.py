"""Where persistable variables live between runs."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext

import numpy as np

from oarlock.ir.constants import Held, Stored
from oarlock.locks import ForkSafeLock

ATOMIC = ForkSafeLock()  # Held for a moment to read or replace several variables, so that none sees half an update.

_forms: weakref.WeakValueDictionary[tuple[Stored, np.dtype, tuple[int, ...]], Held] = weakref.WeakValueDictionary()


class Variables:
    """Names and their contents, with a parent to fall back on.

    Contents never change: a writer puts new ones in their place. So an entry's identity is its version, readers
    need no copy, and a run that fails has changed nothing.
    """

    def __init__(self, parent: Variables | None = None) -> None:
        self.parent = parent
        self.own: dict[str, Stored] = {}
        self._dtypes: dict[str, np.dtype] = {}
        self._turn = ForkSafeLock()

    def declare(self, dtypes: Mapping[str, np.dtype]) -> None:
        """Notes the dtypes in which a program reads its variables. Where programs differ, the wider one is kept."""
        for name, dtype in dtypes.items():
            self._dtypes[name] = np.promote_types(self._dtypes.get(name, dtype), dtype)

    def declared_dtype(self, name: str) -> np.dtype | None:
        return self._dtypes.get(name, self.parent.declared_dtype(name) if self.parent else None)

    def find(self, name: str) -> Stored | None:
        return self.own.get(name) or (self.parent.find(name) if self.parent else None)

    def visible(self) -> dict[str, Stored]:
        with ATOMIC.current:
            return (self.parent.visible() if self.parent else {}) | self.own

    def update(self, entries: Mapping[str, Stored]) -> None:
        """Replaces each variable where it lives, or makes it here."""
        with ATOMIC.current:
            for name, entry in entries.items():
                self._home(name).own[name] = entry

    def exchange(self, name: str, old: Stored, new: Stored) -> None:
        """Puts the same contents in another form in a variable, unless it has been written meanwhile."""
        with ATOMIC.current:
            if self.find(name) is old:
                self.update({name: new})

    @contextmanager
    def turn(self, names: Iterable[str]) -> Iterator[None]:
        """Waits for other runs that write to the scopes where these variables live, and keeps them out meanwhile."""
        homes, scope = set(map(self._home, names)) if self.parent else {self}, self
        with ExitStack() as turns:
            while homes:  # Always from child to parent, so that two runs cannot wait for each other.
                if scope in homes:
                    turns.enter_context(scope._turn.current)
                    homes.remove(scope)
                scope = scope.parent or scope
            yield

    def _home(self, name: str) -> Variables:
        has_it_above = name not in self.own and self.parent and self.parent.find(name)
        return self.parent._home(name) if self.parent and has_it_above else self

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


def shared_form(entry: Stored, array: np.ndarray) -> Held:
    """The constant for `array`, which is `entry` on the host, perhaps converted.

    Plans get the same one while any of them holds it, and so share what devices make of it.
    """
    with ATOMIC.current:
        return _forms.setdefault((entry, array.dtype, array.shape), Held(array))
