"""Writing a file so that a crash or a full disk leaves either the old one or the new one, whole."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from oarlock.errors import FormatError


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file, which takes the place of `path` once it is complete and on the disk."""
    with _draft_beside(path) as (draft, target):
        with draft.open("wb") as file:
            with contextlib.suppress(OSError):  # There may be no old file, or no such thing as a mode.
                draft.chmod(stat.S_IMODE(target.stat().st_mode))  # First, so that a private file's draft is too.
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    _sync_folder(target.parent)


def check_writable(path: Path) -> None:
    with _draft_beside(path):
        pass


@contextlib.contextmanager
def _draft_beside(path: Path) -> Iterator[tuple[Path, Path]]:
    """An empty file that is removed afterwards, and the file that `path` leads to."""
    try:
        target = Path(os.path.realpath(path))
        if target.exists() and not target.is_file():
            raise FormatError(f"cannot write {path}: it is not a regular file")
        draft = target.with_name(f".{target.name[:40]}.{os.urandom(6).hex()}.tmp")
        draft.touch(exist_ok=False)
    except (OSError, ValueError) as error:
        raise _unwritable(path, error) from None
    try:
        yield draft, target
    except OSError as error:
        raise _unwritable(path, error) from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def _unwritable(path: Path, error: Exception) -> FormatError:
    return FormatError(f"cannot write {path}: {getattr(error, 'strerror', None) or error}")


def _sync_folder(folder: Path) -> None:
    """Makes a rename outlast a power cut, on the systems that can."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
