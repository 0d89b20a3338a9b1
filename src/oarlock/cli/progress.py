"""Signs of life during long steps: on a terminal, and never in a pipe. They go to standard error, and vanish."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from oarlock.cli.terminal import printable
from oarlock.runtime import log

if TYPE_CHECKING:
    from rich.progress import Progress


@contextmanager
def working(text: str, total: int | None = None) -> Iterator[Callable[[], None]]:
    """A spinner, or with `total` a bar and a function that moves it on. Print nothing to standard output meanwhile."""
    if not _is_watched():
        yield lambda: None
        return
    with _display(has_bar=total is not None) as display:
        task = display.add_task(printable(text), total=total)
        yield lambda: display.advance(task)


@contextmanager
def in_stages() -> Iterator[Callable[[str, int, int], None]]:
    """A bar for one stage after another, and a function that takes the stage, the count done and the total."""
    if not _is_watched():
        yield lambda stage, done, total: None
        return
    with _display(has_bar=True) as display:

        def show(stage: str, done: int, total: int) -> None:
            if [task.description for task in display.tasks] != [stage]:
                for old in display.task_ids:
                    display.remove_task(old)
                display.add_task(stage, total=total)  # A new task is drawn at once, and estimates its own time.
            display.update(display.task_ids[0], completed=done)

        yield show


def _is_watched() -> bool:
    return sys.stderr.isatty() and not log.is_on()


def _display(has_bar: bool) -> "Progress":
    from rich import console, progress

    label = progress.TextColumn("{task.description}", markup=False)
    spinner = progress.SpinnerColumn("line"), label, progress.TimeElapsedColumn()
    bar = label, progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn()
    return progress.Progress(
        *(bar if has_bar else spinner),
        console=console.Console(stderr=True),
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,
    )
