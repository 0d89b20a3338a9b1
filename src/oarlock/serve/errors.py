"""How a request fails."""

from __future__ import annotations

import reprlib


class Refusal(Exception):
    """Becomes a response with this status, and the protocol's `{"error": message}`."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


class _Brief(reprlib.Repr):
    def __init__(self) -> None:
        super().__init__()
        self.maxlevel, self.maxstring, self.maxlist = 2, 120, 8


quoted = _Brief().repr  # For what a client sent, which may be of any size.


def mebibytes(count: int) -> str:
    return f"{count / 2**20:,.4g} MiB" if count < 2**30 else f"{count >> 20:,} MiB"
