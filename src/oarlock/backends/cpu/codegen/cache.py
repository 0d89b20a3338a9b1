"""The disk cache of compiled kernels. Whatever goes wrong with it costs only time."""

from __future__ import annotations

import contextlib
import hashlib
import os
from functools import cache
from pathlib import Path

_MOST_ENTRIES = 8000  # At a few kilobytes each.
_CHECKSUM_BYTES = 32


def read(key: str) -> bytes | None:
    if (folder := _folder()) is None:
        return None
    try:
        entry = (folder / key).read_bytes()
    except OSError:
        return None
    checksum, payload = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
    return payload if checksum == _checksum(key, payload) else None


def write(key: str, payload: bytes) -> None:
    if (folder := _folder()) is None:
        return
    draft = folder / f"{key}.{os.getpid()}"
    with contextlib.suppress(OSError):
        _trim(folder)
        try:
            draft.write_bytes(_checksum(key, payload) + payload)
            draft.replace(folder / key)
        finally:
            draft.unlink(missing_ok=True)


def _checksum(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(key.encode() + payload).digest()


def _folder() -> Path | None:
    root = os.environ.get("OARLOCK_CACHE_DIR")
    if not root:
        import platformdirs

        root = platformdirs.user_cache_dir("oarlock")
    folder = Path(root, "kernels")
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except OSError:
        return None
    # Entries are executable code, so a folder that others can write to is not used.
    is_private = not hasattr(os, "getuid") or (status.st_uid == os.getuid() and not status.st_mode & 0o022)
    return folder if is_private else None


@cache
def _trim(folder: Path) -> None:
    """Once in a process, drops the older half of a full cache."""
    entries = list(os.scandir(folder))
    if len(entries) > _MOST_ENTRIES:
        for entry in sorted(entries, key=lambda entry: entry.stat().st_mtime)[: len(entries) // 2]:
            os.unlink(entry.path)
