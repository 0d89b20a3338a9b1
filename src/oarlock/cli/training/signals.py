"""Turning the signals that would end the process into a request to stop, so that a run can be saved first."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

# Windows has no SIGHUP, and only Windows has SIGBREAK.
_ENDING = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")]


class StopRequest:
    """The first signal is only noted. Another one interrupts a step, which may never end, but never a save."""

    def __init__(self) -> None:
        self.signal: int | None = None
        self._is_interruptible = False

    @contextmanager
    def listening(self) -> Iterator[None]:
        # Under nohup SIGHUP is ignored, and must stay so.
        heeded = [n for n in _ENDING if n == signal.SIGINT or signal.getsignal(n) != signal.SIG_IGN]
        previous = {number: signal.signal(number, self._receive) for number in heeded}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        self._is_interruptible = True
        try:
            yield
        finally:
            self._is_interruptible = False

    def _receive(self, number: int, frame: object) -> None:
        if self.signal is None:
            self.signal = number
        elif self._is_interruptible:
            self._is_interruptible = False
            raise KeyboardInterrupt
