"""Short-lived threads for jobs that let go of the interpreter, as NumPy and file reads do."""

from __future__ import annotations

import contextlib
import threading
from collections import deque
from collections.abc import Callable, Iterable


def run_jobs(jobs: Iterable[Callable[[], None]], threads: int) -> None:
    """The caller is one of the threads. After a job fails no more start, and its error is raised."""
    waiting, errors = deque(jobs), list[BaseException]()

    def work() -> None:
        while not errors:
            try:
                job = waiting.popleft()
            except IndexError:
                return
            try:
                job()
            except BaseException as error:
                errors.append(error)

    helpers = []
    with contextlib.suppress(RuntimeError):  # No more threads to be had.
        for _ in range(min(threads, len(waiting)) - 1):
            helper = threading.Thread(target=work)
            helper.start()
            helpers.append(helper)
    work()
    for helper in helpers:
        helper.join()
    if errors:
        raise errors[0]
