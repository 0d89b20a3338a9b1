"""Checkpoints: safetensors files whose metadata holds a format version and a checksum."""

from __future__ import annotations

import json
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from oarlock.errors import FormatError, InputError, UnsupportedError
from oarlock.formats.atomic import replacing
from oarlock.formats.files import FileBlob, read_bytes

VERSION = 1

_VERSION_KEY, _CHECKSUM_KEY = "oarlock.checkpoint", "oarlock.crc32"
_COMPLEX_KEY = "oarlock.complex"  # Lists the arrays that are stored as pairs, since safetensors has no complex128.
_METADATA = "__metadata__"
_LENGTH_BYTES = 8  # The JSON header's length comes first, and then the header.


def write_checkpoint(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    if _METADATA in arrays:
        raise InputError(f"cannot save a variable named {_METADATA!r}, a name that safetensors keeps for itself")
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    pairs = {name: np.stack([z.real, z.imag], -1) for name, z in arrays.items() if z.dtype.kind == "c"}
    try:
        metadata = {_VERSION_KEY: str(VERSION), _CHECKSUM_KEY: _checksum(arrays)}
        if pairs:
            metadata[_COMPLEX_KEY] = json.dumps(list(pairs))
        data = safetensors.numpy.save(arrays | pairs, metadata)
    except (SafetensorError, ValueError, TypeError) as error:
        raise InputError(f"cannot save the scope in {path}: {error}") from None
    with replacing(path) as file:
        file.write(data)


def read_checkpoint(path: Path) -> dict[str, np.ndarray]:
    blob = FileBlob(path)
    metadata = _checked_metadata(blob)
    try:
        arrays = safetensors.numpy.load(read_bytes(blob, 0, blob.size))
        for name in json.loads(str(metadata.get(_COMPLEX_KEY, "[]"))):
            arrays[name] = arrays[name].view(f"c{2 * arrays[name].itemsize}").squeeze(-1)
    except (SafetensorError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise FormatError(f"{path} is damaged or truncated: {error}") from None
    except MemoryError:
        raise FormatError(f"{path} has {blob.size} bytes, and there is not enough memory to read it") from None
    if metadata.get(_CHECKSUM_KEY) != _checksum(arrays):
        raise FormatError(f"{path} is damaged: its contents do not match its checksum")
    return arrays


def read_checksum(path: Path) -> str | None:
    """The one in a checkpoint's header, which tells it from others. Any other file has none."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return (file.metadata() or {}).get(_CHECKSUM_KEY)
    except (SafetensorError, OSError, ValueError):
        return None


def _checked_metadata(blob: FileBlob) -> dict[str, object]:
    """Comes before all else, since a later version may differ in anything but this."""
    if read_bytes(blob, 0, min(blob.size, _LENGTH_BYTES + 1))[_LENGTH_BYTES:] != b"{":
        raise FormatError(f"{blob.label} is not a checkpoint: it is no safetensors file")
    length = int.from_bytes(read_bytes(blob, 0, _LENGTH_BYTES), "little")
    try:
        metadata = json.loads(read_bytes(blob, _LENGTH_BYTES, length, "its header")).get(_METADATA)
    except (ValueError, RecursionError):
        raise FormatError(f"{blob.label} is damaged: its header does not parse") from None
    if not isinstance(metadata, dict) or _VERSION_KEY not in metadata:
        raise FormatError(f"{blob.label} is a safetensors file, but not an oarlock checkpoint")
    if metadata[_VERSION_KEY] != str(VERSION):
        raise UnsupportedError(
            f"{blob.label} is a checkpoint of version {metadata[_VERSION_KEY]!r:.20}, "
            f"and this oarlock reads version {VERSION}; upgrade oarlock"
        )
    return metadata


def _checksum(arrays: Mapping[str, np.ndarray]) -> str:
    """Safetensors checks a file's structure, but would not notice a changed name, dtype or number."""
    crc = 0
    for name, array in sorted(arrays.items()):
        crc = zlib.crc32(f"{name} {array.dtype} {list(array.shape)}".encode(), crc)
        crc = zlib.crc32(array.reshape(-1).view(np.uint8).data, crc)
    return f"{crc:08x}"
