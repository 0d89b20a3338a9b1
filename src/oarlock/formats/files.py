"""Model files, kept open so that weights can be read when they are needed and need not be held twice."""

from __future__ import annotations

import hashlib
import math
import os
import stat
import sys
import threading
import time
import weakref
import zlib
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from oarlock.errors import FormatError
from oarlock.ir.types import BFLOAT16, FLOAT32, converted, dtype_name, impossible, is_possible, is_rounded
from oarlock.jobs import run_jobs

_CHUNK = 1 << 18  # Bytes under one checksum.
_STRETCH = 1 << 24  # Bytes that one thread takes the checksums of.
_MOST_READERS = 4
_LONGEST_READ = 1 << 30  # macOS refuses a read of more than 2 GiB.
_SETTLING_SECONDS = 0.2


class Blob(Protocol):
    """The bytes of a file, or bytes given in its place."""

    label: str  # What error messages call it.
    size: int
    path: Path | None

    def read_into(self, offset: int, target: memoryview) -> None: ...

    def remember(self) -> None:
        """Notes that the bytes will be read later, and must then be what they are now."""


class FileBlob:
    """Reads with system calls: a mapped file that someone truncates would crash the process.

    While the file's size and times stay as they were, a read is trusted. After that, it must match the checksums that
    `remember` took. So touching the file, or copying the same bytes over it, does no harm.
    """

    def __init__(self, path: Path) -> None:
        self.label = str(path)
        self.path: Path | None = path
        try:
            if not stat.S_ISREG(path.stat().st_mode):
                raise FormatError(f"{path} is not a regular file")
            self._file = _open(path)
        except (OSError, ValueError) as error:
            raise FormatError(f"cannot open {path}: {getattr(error, 'strerror', None) or error}") from None
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        self._opened_as = self._stamp()
        self.size = self._opened_as[0]
        self._checksums: dict[int, int] = {}  # By the offset of each chunk.

    def remember(self) -> None:
        if self._checksums:
            return
        checksums: dict[int, int] = {}

        def check(first: int) -> None:
            chunk, starts = np.empty(_CHUNK, np.uint8), _chunks(first, min(_STRETCH, self.size - first))
            checksums.update({start: self._read_chunk(start, chunk) for start in starts})

        readers = min(_MOST_READERS, os.cpu_count() or 1)
        run_jobs((partial(check, first) for first in range(0, self.size, _STRETCH)), readers)
        if self._stamp()[:2] != self._opened_as[:2]:
            raise FormatError(f"{self.label} changed while it was being loaded; load the model again")
        self._checksums = checksums

    def read_into(self, offset: int, target: memoryview) -> None:
        is_whole, stamp = self._read(offset, target), self._stamp()
        if is_whole and (stamp == self._opened_as or (not self._checksums and stamp[:2] == self._opened_as[:2])):
            return
        while not self._read_checked(offset, target):
            time.sleep(_SETTLING_SECONDS)  # Someone may be halfway through copying the same bytes back.
            before, stamp = stamp, self._stamp()
            if stamp == before:
                raise FormatError(f"{self.label} has changed since it was loaded; load the model again")

    def __reduce__(self) -> tuple[type[MemoryBlob], tuple[bytes, str]]:
        """It pickles by value, so that the receiver needs no file."""
        return MemoryBlob, (read_bytes(self, 0, self.size), self.label)

    def _read_checked(self, offset: int, target: memoryview) -> bool:
        chunk = np.empty(_CHUNK, np.uint8)
        for start in _chunks(offset, len(target)):
            if self._read_chunk(start, chunk) != self._checksums.get(start):
                return False
            first, end = max(start, offset), min(start + _CHUNK, offset + len(target))
            target[first - offset : end - offset] = chunk.data[first - start : end - start]
        return True

    def _read_chunk(self, start: int, chunk: np.ndarray) -> int:
        """Fills `chunk` and gives its checksum, or -1 if the file now ends too soon."""
        count = min(self.size - start, _CHUNK)
        chunk[count:] = 0
        if not self._read(start, chunk.data[:count]):
            return -1
        # The sums of a grid's rows and columns notice a changed or moved word, at five times the speed of a CRC.
        grid = chunk.view(np.uint64).reshape(-1, 512)
        return zlib.crc32(np.concatenate([grid.sum(0), grid.sum(1)]).data)

    def _read(self, offset: int, target: memoryview) -> bool:
        """Whether the file had enough bytes to fill `target`."""
        try:
            while len(target) and (count := self._read_some(offset, target[:_LONGEST_READ])):
                offset, target = offset + count, target[count:]
        except OSError as error:
            raise FormatError(f"cannot read {self.label}: {error.strerror}") from None
        return not len(target)

    def _read_some(self, offset: int, target: memoryview) -> int:
        if hasattr(os, "preadv"):  # No file position, which a forked child would share.
            return os.preadv(self._file.fileno(), [target], offset)
        with self._lock:
            self._file.seek(offset)
            return self._file.readinto(target)

    def _stamp(self) -> tuple[int, int, int]:
        """A copy can restore the time of modification, but not the last time here, which a rename changes too."""
        status = os.fstat(self._file.fileno())
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _open(path: Path) -> Any:
    if sys.platform != "win32":
        return path.open("rb", buffering=0)
    import shutil
    import tempfile

    # Windows lets nobody replace or delete a file that is open, so a private copy is kept open instead.
    copy = tempfile.TemporaryFile()  # noqa: SIM115
    with path.open("rb") as file:
        shutil.copyfileobj(file, copy, _CHUNK // 2)
    copy.flush()
    return copy


def _chunks(offset: int, count: int) -> range:
    return range(offset - offset % _CHUNK, offset + count, _CHUNK) if count else range(0)


class MemoryBlob:
    def __init__(self, data: bytes, label: str) -> None:
        self.label, self.size, self._data = label, len(data), data
        self.path: Path | None = None

    def read_into(self, offset: int, target: memoryview) -> None:
        target[:] = memoryview(self._data)[offset : offset + len(target)]

    def remember(self) -> None:
        pass


def path_beside(model: Blob, location: str) -> Path:
    """Where a model keeps some of its weights. Neither `..` nor a link may lead out of its folder.

    A download cache links each of a model's files to one store, so the folder that the model really lies in counts too.
    """
    keeps = f"{model.label} keeps its weights in {location!r}"
    if model.path is None:
        raise FormatError(f"{keeps}, so it must be loaded by its path")
    try:
        folder, store = model.path.parent.resolve(), model.path.resolve().parent
        path = (folder / location.replace("\\", "/")).resolve()
    except (OSError, RuntimeError, ValueError):
        raise FormatError(f"{keeps}, which is not a usable path") from None
    if not path.is_relative_to(folder) and path.parent != store:
        raise FormatError(f"{keeps}, which leads out of the model's folder")
    return path


def check_range(blob: Blob, offset: int, count: int, what: str) -> None:
    if offset < 0 or count < 0 or offset + count > blob.size:
        raise FormatError(f"{blob.label} is truncated: it has {blob.size} bytes, but {what} ends at {offset + count}")


def read_bytes(blob: Blob, offset: int, count: int, what: str = "a record") -> bytes:
    check_range(blob, offset, count, what)
    data = bytearray(count)
    blob.read_into(offset, memoryview(data))
    return bytes(data)


def digest_of(blob: Blob) -> bytes:
    digest = hashlib.sha256()
    for start in _chunks(0, blob.size):
        digest.update(read_bytes(blob, start, min(_CHUNK, blob.size - start)))
    return digest.digest()


def stored_dtype(dtype: np.dtype) -> np.dtype:
    """How a model's file holds numbers of `dtype`."""
    return BFLOAT16 if is_rounded(dtype) else dtype


def stored_bytes(array: np.ndarray, dtype: np.dtype) -> bytes:
    """What a model's file holds for an array that it declares as `dtype`."""
    return converted(array, stored_dtype(dtype)).tobytes()


@dataclass(frozen=True, eq=False)
class FileTensor:
    """A row-major, little-endian tensor somewhere in a blob. One of bfloat16 is widened as it is read."""

    blob: Blob
    offset: int
    dtype: np.dtype
    shape: tuple[int, ...]

    def __post_init__(self) -> None:
        if not is_possible(self.shape):
            raise FormatError(f"{self.blob.label} holds {impossible(self.shape)}")
        check_range(self.blob, self.offset, self.nbytes, f"a {dtype_name(self.dtype)}{list(self.shape)} tensor")
        self.blob.remember()

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * stored_dtype(self.dtype).itemsize

    def read(self) -> np.ndarray:
        data = np.empty(self.nbytes, np.uint8)
        self.blob.read_into(self.offset, data.data)
        if is_rounded(self.dtype):
            return converted(data.view(BFLOAT16), FLOAT32).reshape(self.shape)
        return (data != 0 if self.dtype.kind == "b" else data.view(self.dtype)).reshape(self.shape)

    def read_rows(self, start: int, stop: int) -> np.ndarray:
        offset = self.offset + start * math.prod(self.shape[1:]) * stored_dtype(self.dtype).itemsize
        return FileTensor(self.blob, offset, self.dtype, (stop - start, *self.shape[1:])).read()
