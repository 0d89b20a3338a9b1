"""All that commands print goes through here, so that a name from a file is never markup or a terminal escape."""

import json
import math
import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TextIO

import numpy as np

from oarlock.errors import FormatError
from oarlock.runtime.log import LOGGER

_UNLIMITED = 10_000  # Columns, in a pipe.


class OutputFailed(FormatError):
    """Standard output cannot be written, as when its disk is full or its terminal has closed."""


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def say(line: str = "") -> None:
    _print(printable(line), sys.stdout)


def warn(line: str) -> None:
    with suppress(BrokenPipeError, OutputFailed):  # There is nowhere left to report that.
        _print(printable(line), sys.stderr)


def _print(line: str, stream: TextIO) -> None:
    try:
        print(line, file=stream, flush=True)
    except OSError as error:
        with open(os.devnull, "wb") as nowhere:  # Or Python would flush the line again at exit, and fail again.
            os.dup2(nowhere.fileno(), stream.fileno())
        if isinstance(error, BrokenPipeError):  # The reader has had enough, as `head` does. Typer exits quietly.
            raise
        raise OutputFailed(f"cannot write to {stream.name}: {error.strerror}") from None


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
    _print(json.dumps(_plain(report), allow_nan=False), sys.stdout)


def _plain(item: Any) -> Any:
    """JSON has no NaN or infinity, so they become null. A complex number becomes its two parts."""
    if isinstance(item, complex):
        return _plain([item.real, item.imag])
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
