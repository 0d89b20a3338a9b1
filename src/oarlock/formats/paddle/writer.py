"""Writes Paddle's combined parameter file, the .pdiparams that `parameters` reads."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from oarlock.formats.atomic import replacing
from oarlock.formats.paddle.program import DTYPE_CODES
from oarlock.formats.protobuf import Schema

# Paddle repeats the field for each size, where a repeated field would be written packed.
_SCHEMA = Schema("paddle_writer", TensorDesc="1 dtype int32, 2 size int64")
_CODES = {name: code for code, name in DTYPE_CODES.items()}


def write_combined(path: Path, names: Iterable[str], read: Callable[[str], np.ndarray]) -> None:
    """The records have no names: Paddle matches them to a program's persistable variables in sorted order."""
    with replacing(path) as file:
        for array in map(read, sorted(names)):
            fields = [{"dtype": _CODES[array.dtype.name]}, *({"size": size} for size in array.shape)]
            desc = b"".join(_SCHEMA.new("TensorDesc", **field).SerializeToString() for field in fields)
            file.write(struct.pack("<IQII", 0, 0, 0, len(desc)) + desc)  # A version, no LoD levels, another version.
            file.write(array.tobytes())
