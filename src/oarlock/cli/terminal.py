"""All that commands print goes through here, so that a name from a file is never markup or a terminal escape."""

import json
import math
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from oarlock.runtime.log import LOGGER

_UNLIMITED = 10_000  # Columns, in a pipe.


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def say(line: str = "") -> None:
    print(printable(line), flush=True)


def warn(line: str) -> None:
    print(printable(line), file=sys.stderr, flush=True)


@contextmanager
def debug_log() -> Iterator[None]:
    """Sends oarlock's log to standard error."""
    import logging

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            warn(record.getMessage())

    logger, handler = logging.getLogger(LOGGER), Handler()
    level = logger.level
    logger.setLevel(logging.DEBUG)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def say_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """A heading that starts with ">" aligns its column to the right. A terminal cuts the last column to fit."""
    from rich.cells import cell_len, set_cell_size

    cells = [[heading.removeprefix(">") for heading in headings], *([printable(cell) for cell in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells)]
    room = shutil.get_terminal_size().columns if sys.stdout.isatty() else _UNLIMITED
    for row in cells:
        gaps = (" " * (width - cell_len(cell)) for cell, width in zip(row, widths))
        padded = (gap + cell if heading[0] == ">" else cell + gap for heading, cell, gap in zip(headings, row, gaps))
        line = "  ".join(padded).rstrip()
        say(line if cell_len(line) <= room else set_cell_size(line, room - 3) + "...")


def say_json(report: dict[str, Any]) -> None:
    print(json.dumps(_plain(report), allow_nan=False), flush=True)


def _plain(item: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    if isinstance(item, np.ndarray | np.generic):
        return _plain(item.tolist())
    if isinstance(item, dict):
        return {key: _plain(value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return [_plain(value) for value in item]
    return None if isinstance(item, float) and not math.isfinite(item) else item


def typed(array: np.ndarray) -> str:
    return f"{array.dtype}{list(array.shape)}"


def duration(seconds: float) -> str:
    return f"{seconds * 1e3:.3f} ms" if seconds < 1 else f"{seconds:.2f} s"


def megabytes(count: int) -> str:
    return f"{count / 1e6:.1f} MB" if count >= 1e5 else f"{count / 1e3:.1f} kB"
