"""Signs of life during long steps: on a terminal, and never in a pipe. They go to standard error, and vanish."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from oarlock.cli.terminal import printable
from oarlock.runtime import log


@contextmanager
def working(text: str) -> Iterator[None]:
    """For a step of unknown length. Print nothing to standard output meanwhile."""
    with _shown(text, None, lambda p: (p.SpinnerColumn("line"), _label(p), p.TimeElapsedColumn())):
        yield


@contextmanager
def counting(text: str, total: int) -> Iterator[Callable[[], None]]:
    """Gives a function to call after each item."""
    with _shown(
        text, total, lambda p: (_label(p), p.BarColumn(), p.MofNCompleteColumn(), p.TimeRemainingColumn())
    ) as f:
        yield f


def _label(progress: Any) -> Any:
    return progress.TextColumn("{task.description}", markup=False)


@contextmanager
def _shown(text: str, total: int | None, columns: Callable[[Any], tuple[Any, ...]]) -> Iterator[Callable[[], None]]:
    if not sys.stderr.isatty() or log.is_on():
        yield lambda: None
        return
    from rich import console, progress

    options: dict[str, Any] = {"transient": True, "refresh_per_second": 4, "redirect_stdout": False}
    with progress.Progress(*columns(progress), console=console.Console(stderr=True), **options) as display:
        task = display.add_task(printable(text), total=total)
        yield lambda: display.advance(task)
