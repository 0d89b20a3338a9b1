"""A log of the rewrites that are applied, for people who want to know how a plan came about."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from oarlock.ir.graph import Origin

Entry = tuple[str, tuple[Origin, ...]]  # The rewrite's name, and the file's ops that it hit.

# Each thread has its own value, so a log never hears of a plan that another thread is making.
_entries: ContextVar[list[Entry] | None] = ContextVar("rewrites", default=None)


@contextmanager
def logging_rewrites() -> Iterator[list[Entry]]:
    """Gives a list that collects what this thread's passes do inside the block, in order."""
    entries: list[Entry] = []
    token = _entries.set(entries)
    try:
        yield entries
    finally:
        _entries.reset(token)


def current_log() -> list[Entry] | None:
    """The list to add entries to, or None if nobody is listening. A pass asks once, not for each node."""
    return _entries.get()
