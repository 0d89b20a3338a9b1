"""A lock that survives a fork."""

from __future__ import annotations

import os
import threading
import weakref


class ForkSafeLock:
    """Re-entrant, and free in a forked child, where the thread that held it does not exist."""

    def __init__(self) -> None:
        self.current = threading.RLock()  # Used as `with lock.current:`, so that Ctrl-C cannot leave it held.
        _locks.add(self)

    def __reduce__(self) -> tuple[type[ForkSafeLock], tuple[()]]:
        return ForkSafeLock, ()


_locks: weakref.WeakSet[ForkSafeLock] = weakref.WeakSet()


def _free_all() -> None:
    for lock in _locks:
        lock.current = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_free_all)
