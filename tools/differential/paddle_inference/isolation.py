"""Runs Paddle in child processes, because it crashes or hangs on some of what it is given."""

from __future__ import annotations

import os
import signal
from collections.abc import Callable, Sequence
from typing import NoReturn, TextIO, TypeVar

Item = TypeVar("Item")

SECONDS = 60


def failures(function: Callable[[Item], None], items: Sequence[Item]) -> list[str]:
    """Calls `function` on each item, and says why each call failed: "" if it did not."""
    reasons: list[str] = []
    while len(reasons) < len(items):
        reading, writing = os.pipe()
        child = os.fork()
        if not child:
            _report(function, items[len(reasons) :], os.fdopen(writing, "w"))
        os.close(writing)
        with os.fdopen(reading) as pipe:
            reasons += pipe.read().splitlines()
        os.waitpid(child, 0)
        if len(reasons) < len(items):
            reasons.append("Paddle crashed")
    return reasons


def _report(function: Callable[[Item], None], items: Sequence[Item], pipe: TextIO) -> NoReturn:
    try:
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        for item in items:
            signal.alarm(SECONDS)
            print(_failure(function, item), file=pipe, flush=True)
    finally:  # Even on Ctrl-C, a child must not go on with its parent's code.
        os._exit(0)


def _failure(function: Callable[[Item], None], item: Item) -> str:
    try:
        function(item)
    except Exception as error:
        return f"{type(error).__name__} {' '.join(str(error).split())[-300:]}"
    return ""
