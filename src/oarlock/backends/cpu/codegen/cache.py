"""The disk cache of compiled kernels. Whatever goes wrong with it costs only time."""

from __future__ import annotations

import hashlib
import itertools
import os
from contextlib import suppress
from pathlib import Path

_MOST_ENTRIES = 8000  # At a few kilobytes each.
_WRITES_BETWEEN_TRIMS = 256
_CHECKSUM_BYTES = 32

_writes = itertools.count()


def read(key: str) -> bytes | None:
    if (folder := _folder()) is None:
        return None
    try:
        with open(folder / key, "rb") as file:
            entry = file.read() if _is_private(os.fstat(file.fileno())) else b""
    except OSError:
        return None
    checksum, payload = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
    return payload if checksum == _checksum(key, payload) else None


def write(key: str, payload: bytes) -> None:
    if (folder := _folder()) is None:
        return
    draft = folder / f"{key}.{os.urandom(8).hex()}"  # Containers that share a volume may share process ids too.
    with suppress(OSError):
        if next(_writes) % _WRITES_BETWEEN_TRIMS == 0:
            _trim(folder)
        try:
            draft.touch(0o600, exist_ok=False)
            draft.write_bytes(_checksum(key, payload) + payload)
            draft.replace(folder / key)
        finally:
            draft.unlink(missing_ok=True)


def _checksum(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(key.encode() + payload).digest()


def _folder() -> Path | None:
    try:
        folder = Path(os.environ.get("OARLOCK_CACHE_DIR") or _default_root(), "kernels")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return folder if _is_private(folder.stat()) else None
    except (OSError, RuntimeError):
        return None


def _default_root() -> str:
    import platformdirs

    if not os.path.isabs(root := platformdirs.user_cache_dir("oarlock")):
        raise RuntimeError("this user has no home")
    return root


def _is_private(status: os.stat_result) -> bool:
    """Entries are executable code, so nothing is used that others can write to."""
    return not hasattr(os, "geteuid") or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)


def _trim(folder: Path) -> None:
    """Halves a full cache, oldest first. Other processes may be doing the same."""
    if len(names := os.listdir(folder)) <= _MOST_ENTRIES:
        return
    times = {}
    for name in names:
        with suppress(OSError):
            times[name] = (folder / name).stat().st_mtime
    for name in sorted(times, key=times.__getitem__)[: -_MOST_ENTRIES // 2]:
        with suppress(OSError):
            (folder / name).unlink()
