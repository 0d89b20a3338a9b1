"""Tensors: their types, and their data in the model's file or beside it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from oarlock.errors import FormatError, UnsupportedError
from oarlock.formats.files import Blob, FileBlob, FileTensor, MemoryBlob, path_beside, stored_dtype
from oarlock.formats.mindir.records import Opaque, Recorded
from oarlock.formats.mindir.signature import check_not_encrypted
from oarlock.ir.types import ROUNDED_FLOAT32, dtype_name, is_possible
from oarlock.limits import HIGHEST_RANK

_DTYPES: dict[int, Any] = {
    1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64", 9: "bool", 10: "float16",
    11: "float64", 12: "uint32", 13: "uint64", 14: "complex64", 15: "complex128", 16: ROUNDED_FLOAT32, 17: "float64",
}  # fmt: skip
_OTHER_DTYPES = {8: "string", 18: "int4"}
_UNKNOWN_RANK = -2


def dtype_of(tensor: Any) -> np.dtype | Opaque:
    if tensor.data_type in _DTYPES:
        return np.dtype(_DTYPES[tensor.data_type])
    return Opaque(f"the dtype {_OTHER_DTYPES.get(tensor.data_type, f'number {tensor.data_type}')}")


def type_of(tensor: Any) -> Recorded:
    dims = tuple(tensor.dims)
    return Recorded(dtype_of(tensor), None if _UNKNOWN_RANK in dims else tuple(d if d >= 0 else None for d in dims))


def has_data(tensor: Any) -> bool:
    return any(tensor.HasField(field) for field in ("raw_data", "cut_offset", "external_data"))


class Storage:
    """Finds the data of the tensors that one file describes."""

    def __init__(self, blob: Blob) -> None:
        self.blob = blob
        self._neighbours: dict[str, Blob] = {}

    def tensor(self, tensor: Any, what: str) -> FileTensor:
        where = f"{self.blob.label}: {what}"
        if tensor.compression_type or tensor.quant_params:
            raise UnsupportedError(
                f"{where} is {'quantised' if tensor.quant_params else 'compressed'} by MindSpore Lite. "
                "Use the file that mindspore.export wrote, from before the converter."
            )
        dtype, shape = dtype_of(tensor), tuple(tensor.dims)
        if isinstance(dtype, Opaque):
            raise UnsupportedError(f"{where} has {dtype.description}, which is not supported")
        blob, offset, length = self._place(tensor)
        if not is_possible(shape) or length != math.prod(shape) * stored_dtype(dtype).itemsize:
            declared = f"{dtype_name(dtype)}{list(shape[:HIGHEST_RANK])}"
            raise FormatError(f"{where} is {declared}, but has {length} bytes of data")
        return FileTensor(blob, offset, dtype, shape)

    def neighbour(self, location: str) -> Blob:
        """A file of weights, at a path relative to the model's folder."""
        if location not in self._neighbours:
            blob = FileBlob(path_beside(self.blob, location))
            check_not_encrypted(blob)
            self._neighbours[location] = blob
        return self._neighbours[location]

    def _place(self, tensor: Any) -> tuple[Blob, int, int]:
        if tensor.HasField("external_data"):
            external = tensor.external_data
            return self.neighbour(external.location), external.offset, external.length
        if tensor.HasField("cut_offset"):
            return self.blob, tensor.cut_offset, tensor.cut_length
        data = MemoryBlob(tensor.raw_data, self.blob.label)
        return data, 0, data.size
