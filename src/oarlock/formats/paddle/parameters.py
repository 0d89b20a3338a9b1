"""Finds the tensors in Paddle's parameter files, and checks them against the program. Their data stay on disk."""

from __future__ import annotations

import struct
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath

from oarlock.errors import FormatError
from oarlock.formats.files import Blob, FileBlob, FileTensor, MemoryBlob, read_bytes
from oarlock.formats.paddle.program import Variable, dtype_name, numpy_dtype
from oarlock.formats.paddle.program_desc import SCHEMA

_MOST_LOD_LEVELS = 16
_LONGEST_DESCRIPTION = 1024  # Bytes.
_WORTH_A_DESCRIPTOR = 2**16  # Bytes. A model may have more small files than a process may keep open.
_NARROWED = ("int8", "int16", "float16", "bfloat16")  # Tools store weights so, and leave them declared as float32.


def read_combined(blob: Blob, variables: Mapping[str, Variable]) -> dict[str, FileTensor]:
    """The records of one file, which have no names but are in the order of them."""
    tensors: dict[str, FileTensor] = {}
    offset = 0
    for name in sorted(variables):
        if offset == blob.size:
            raise _mismatch(blob, f"it ends after {len(tensors)} of {len(variables)} tensors, before {name!r}")
        tensor = tensors[name] = _record(blob, offset, name, variables[name])
        offset = tensor.offset + tensor.nbytes
    if offset != blob.size:
        raise _mismatch(blob, f"{blob.size - offset} bytes are left after the {len(tensors)} tensors that it needs")
    return tensors


def read_separate(folder: Path, variables: Mapping[str, Variable]) -> dict[str, FileTensor]:
    """Each variable from the file of its name."""
    tensors: dict[str, FileTensor] = {}
    for name, variable in variables.items():
        strictest = PureWindowsPath(name)  # Knows both separators, and drives.
        if strictest.anchor or ".." in strictest.parts:
            raise FormatError(f"the model's variable {name!r} names a file outside its folder, {folder}")
        blob: Blob = FileBlob(folder / name)
        if blob.size < _WORTH_A_DESCRIPTOR:
            blob = MemoryBlob(read_bytes(blob, 0, blob.size), blob.label)
        tensors |= read_combined(blob, {name: variable})
    return tensors


def _mismatch(blob: Blob, detail: str) -> FormatError:
    return FormatError(f"{blob.label} does not hold this program's weights: {detail}")


def _record(blob: Blob, offset: int, name: str, variable: Variable) -> FileTensor:
    what = f"the header of {name!r}"
    version, levels = struct.unpack("<IQ", read_bytes(blob, offset, 12, what))
    offset += 12
    if version or levels > _MOST_LOD_LEVELS:
        raise _mismatch(blob, f"there is no tensor where {name!r} should be")
    for _ in range(levels):
        offset += 8 + int.from_bytes(read_bytes(blob, offset, 8, what), "little")
    version, length = struct.unpack("<II", read_bytes(blob, offset, 8, what))
    if version or length > _LONGEST_DESCRIPTION:
        raise _mismatch(blob, f"there is no tensor where {name!r} should be")
    desc = SCHEMA.parse("TensorDesc", read_bytes(blob, offset + 8, length, what), blob.label)
    dtype, shape, declared = dtype_name(desc.dtype), tuple(desc.dims), variable.shape or ()
    if len(declared) == 1 and shape == (1, *declared):  # Post-training quantisation stores its scales as a row.
        shape = shape[1:]
    fits = len(shape) == len(declared) and all(want in (None, have) for want, have in zip(declared, shape))
    is_narrowed = variable.dtype == "float32" and dtype in _NARROWED
    if not (dtype == variable.dtype or is_narrowed) or not (fits or {shape, declared} == {(), (1,)}):
        raise _mismatch(blob, f"{name!r} should be {variable.dtype}{list(declared)}, but is {dtype}{list(shape)}")
    return FileTensor(blob, offset + 8 + length, numpy_dtype(dtype, f"{name!r} in {blob.label}"), shape)
