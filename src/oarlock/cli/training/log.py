"""What a training run shows while it goes on."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from oarlock.cli.arrays import Feed
from oarlock.cli.terminal import printable


def mean(array: np.ndarray) -> float:
    return float(array.mean(dtype=np.float64)) if array.size else np.nan


def summary(values: Feed) -> str:
    return "  ".join(f"{name} {'' if x.size == 1 else 'mean '}{mean(x):.6g}" for name, x in values.items())


@contextmanager
def progress_bar(done: int, total: int, visible: bool) -> Iterator[Callable[[int, Feed], None]]:
    if not (visible and sys.stdout.isatty()):
        yield lambda done, values: None
        return
    from rich import progress

    columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn()
    text = progress.TextColumn("{task.description}", markup=False)
    with progress.Progress(*columns, text, transient=True, refresh_per_second=4) as bar:
        task = bar.add_task("", total=total, completed=done)
        yield lambda done, values: bar.update(task, completed=done, description=printable(summary(values)))
