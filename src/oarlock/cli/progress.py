"""Signs of life during long steps: on a terminal, and never in a pipe. They go to standard error, and vanish."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from oarlock.cli.terminal import printable
from oarlock.runtime import log


@contextmanager
def working(text: str, total: int | None = None) -> Iterator[Callable[[], None]]:
    """A spinner, or with `total` a bar and a function that moves it on. Print nothing to standard output meanwhile."""
    if not sys.stderr.isatty() or log.is_on():
        yield lambda: None
        return
    from rich import console, progress

    label = progress.TextColumn("{task.description}", markup=False)
    spinner = progress.SpinnerColumn("line"), label, progress.TimeElapsedColumn()
    bar = label, progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn()
    with progress.Progress(
        *(spinner if total is None else bar),
        console=console.Console(stderr=True),
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,
    ) as display:
        task = display.add_task(printable(text), total=total)
        yield lambda: display.advance(task)
