"""Who is calling a predictor: a thread, or an asyncio task."""

from __future__ import annotations

import sys
import threading
import weakref
from typing import NamedTuple


class Caller(NamedTuple):
    thread: int
    task: weakref.ref[object] | None
    is_on_main_thread: bool

    @property
    def is_main(self) -> bool:
        """The main thread, outside any task. Programs set up and warm up there."""
        return self.is_on_main_thread and self.task is None

    @property
    def is_worker(self) -> bool:
        """It may be a thread of a pool, whose next job can belong to another request."""
        return not self.is_on_main_thread and self.task is None

    @property
    def is_live_task(self) -> bool:
        return self.task is not None and self.task() is not None


def current_caller() -> Caller:
    thread = threading.get_ident()
    return Caller(thread, _current_task(), thread == threading.main_thread().ident)


def _current_task() -> weakref.ref[object] | None:
    """Importing asyncio takes time, and until someone has, there are no tasks."""
    current_task = getattr(sys.modules.get("asyncio"), "current_task", None)
    try:
        task = current_task() if current_task else None
    except RuntimeError:  # This thread runs no event loop.
        return None
    return None if task is None else weakref.ref(task)
