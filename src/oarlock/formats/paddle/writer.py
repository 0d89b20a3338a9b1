"""Writes Paddle's combined parameter file, the .pdiparams that `parameters` reads."""

from __future__ import annotations

import struct
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from oarlock.formats.atomic import replacing
from oarlock.formats.files import stored_bytes
from oarlock.formats.paddle.program import DTYPE_CODES, Variable
from oarlock.formats.protobuf import Schema
from oarlock.ir.types import ROUNDED_FLOAT32, dtype_name

# Paddle repeats the field for each size, where a repeated field would be written packed.
_SCHEMA = Schema("paddle_writer", TensorDesc="1 dtype int32, 2 size int64")
_CODES = {name: code for code, name in DTYPE_CODES.items()}


def write_combined(path: Path, variables: Mapping[str, Variable], read: Callable[[str], np.ndarray]) -> None:
    """The records have no names: Paddle matches them to a program's persistable variables in sorted order."""
    with replacing(path) as file:
        for name in sorted(variables):
            array = read(name)
            dtype = ROUNDED_FLOAT32 if variables[name].dtype == "bfloat16" else array.dtype
            fields = [{"dtype": _CODES[dtype_name(dtype)]}, *({"size": size} for size in array.shape)]
            desc = b"".join(_SCHEMA.new("TensorDesc", **field).SerializeToString() for field in fields)
            file.write(struct.pack("<IQII", 0, 0, 0, len(desc)) + desc)  # A version, no LoD levels, another version.
            file.write(stored_bytes(array, dtype))
