"""Model files, kept open so that weights can be read when they are needed and need not be held twice."""

from __future__ import annotations

import math
import os
import stat
import threading
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from oarlock.errors import FormatError
from oarlock.ir.types import impossible, is_possible


class Blob(Protocol):
    """The bytes of a file, or bytes given in its place."""

    label: str  # What error messages call it.
    size: int
    path: Path | None

    def read_into(self, offset: int, target: memoryview) -> None: ...


class FileBlob:
    """Reads with system calls: a mapped file that someone truncates would crash the process."""

    def __init__(self, path: Path) -> None:
        self.label = str(path)
        self.path: Path | None = path
        try:
            if not stat.S_ISREG(path.stat().st_mode):
                raise FormatError(f"{path} is not a regular file")
            self._file = path.open("rb", buffering=0)
        except (OSError, ValueError) as error:
            raise FormatError(f"cannot open {path}: {getattr(error, 'strerror', None) or error}") from None
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        self._opened_as = self._stamp()
        self.size = self._opened_as[0]

    def read_into(self, offset: int, target: memoryview) -> None:
        try:
            while len(target) and (count := self._read_some(offset, target)):
                offset, target = offset + count, target[count:]
        except OSError as error:
            raise FormatError(f"cannot read {self.label}: {error.strerror}") from None
        if len(target) or self._stamp() != self._opened_as:
            raise FormatError(f"{self.label} has changed since it was loaded; load the model again")

    def __reduce__(self) -> tuple[type[MemoryBlob], tuple[bytes, str]]:
        """It pickles by value, so that the receiver needs no file."""
        return MemoryBlob, (read_bytes(self, 0, self.size), self.label)

    def _read_some(self, offset: int, target: memoryview) -> int:
        if hasattr(os, "preadv"):  # No file position, which a forked child would share.
            return os.preadv(self._file.fileno(), [target], offset)
        with self._lock:
            self._file.seek(offset)
            return self._file.readinto(target)

    def _stamp(self) -> tuple[int, int]:
        status = os.fstat(self._file.fileno())
        return status.st_size, status.st_mtime_ns


class MemoryBlob:
    def __init__(self, data: bytes, label: str) -> None:
        self.label, self.size, self._data = label, len(data), data
        self.path: Path | None = None

    def read_into(self, offset: int, target: memoryview) -> None:
        target[:] = memoryview(self._data)[offset : offset + len(target)]


def check_range(blob: Blob, offset: int, count: int, what: str) -> None:
    if offset < 0 or count < 0 or offset + count > blob.size:
        raise FormatError(f"{blob.label} is truncated: it has {blob.size} bytes, but {what} ends at {offset + count}")


def read_bytes(blob: Blob, offset: int, count: int, what: str = "a record") -> bytes:
    check_range(blob, offset, count, what)
    data = bytearray(count)
    blob.read_into(offset, memoryview(data))
    return bytes(data)


@dataclass(frozen=True, eq=False)
class FileTensor:
    """A row-major, little-endian tensor somewhere in a blob."""

    blob: Blob
    offset: int
    dtype: np.dtype
    shape: tuple[int, ...]

    def __post_init__(self) -> None:
        if not is_possible(self.shape):
            raise FormatError(f"{self.blob.label} holds {impossible(self.shape)}")
        check_range(self.blob, self.offset, self.nbytes, f"a {self.dtype}{list(self.shape)} tensor")

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def read(self) -> np.ndarray:
        data = np.empty(self.nbytes, np.uint8)
        self.blob.read_into(self.offset, data.data)
        return (data != 0 if self.dtype.kind == "b" else data.view(self.dtype)).reshape(self.shape)

    def read_rows(self, start: int, stop: int) -> np.ndarray:
        offset = self.offset + start * math.prod(self.shape[1:]) * self.dtype.itemsize
        return FileTensor(self.blob, offset, self.dtype, (stop - start, *self.shape[1:])).read()
