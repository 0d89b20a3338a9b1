"""Paths that callers give."""

from __future__ import annotations

import os
from pathlib import Path

from oarlock.errors import InputError


def as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"expected a path, but got {type(path).__name__}")
    return Path(os.fsdecode(path))
