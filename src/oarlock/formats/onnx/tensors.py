"""Tensors: their types, and their data in the model's file or beside it."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from oarlock.errors import FormatError
from oarlock.formats.files import Blob, FileBlob, FileTensor, MemoryBlob, path_beside, stored_dtype
from oarlock.formats.onnx.records import Opaque
from oarlock.formats.onnx.schema import EXTERNAL
from oarlock.ir.constants import Stored
from oarlock.ir.types import INT64, ROUNDED_FLOAT32, dtype_name, impossible, is_possible

_DTYPES: dict[int, Any] = {
    1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64", 9: "bool", 10: "float16",
    11: "float64", 12: "uint32", 13: "uint64", 14: "complex64", 15: "complex128", 16: ROUNDED_FLOAT32,
}  # fmt: skip
_OTHER_DTYPES = {
    0: "undefined", 8: "string", 17: "float8e4m3fn", 18: "float8e4m3fnuz", 19: "float8e5m2", 20: "float8e5m2fnuz",
    21: "uint4", 22: "int4", 23: "float4e2m1", 24: "float8e8m0", 25: "uint2", 26: "int2", 27: "float6e2m3",
    28: "float6e3m2",
}  # fmt: skip
# Where a tensor without `raw_data` has its numbers, and as what. Any other is in `int32_data`, halves as their bits.
_NUMBER_FIELDS = {
    1: ("float_data", "f4"), 7: ("int64_data", "i8"), 11: ("double_data", "f8"), 12: ("uint64_data", "u4"),
    13: ("uint64_data", "u8"), 14: ("float_data", "f4"), 15: ("double_data", "f8"),
}  # fmt: skip


def dtype_of(code: int) -> np.dtype | Opaque:
    if code in _DTYPES:
        return np.dtype(_DTYPES[code])
    return Opaque(f"the dtype {_OTHER_DTYPES.get(code, f'number {code}')}")


@dataclass(frozen=True, eq=False)
class Sparse:
    """Zeros, but for `values` at `places`, which count elements in row-major order."""

    values: Stored
    places: np.ndarray
    shape: tuple[int, ...]

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    def read(self) -> np.ndarray:
        values = self.values.read()
        dense = np.zeros(math.prod(self.shape), values.dtype)
        dense[self.places] = values
        return dense.reshape(self.shape)


class Storage:
    """Finds the data of the tensors that one file describes. `what` is what an error calls a tensor."""

    def __init__(self, blob: Blob) -> None:
        self._blob = blob
        self._neighbours: dict[os.PathLike[str], Blob] = {}

    def tensor(self, tensor: Any, what: str) -> FileTensor | Opaque:
        dtype, shape = dtype_of(tensor.data_type), self._shape(tensor, what)
        if isinstance(dtype, Opaque):
            return dtype
        if tensor.HasField("segment"):
            return Opaque("a tensor that is stored in segments")
        width = stored_dtype(dtype).itemsize
        needed = math.prod(shape) * width
        blob, offset, length = self._place(tensor, width, needed, what)
        if length != needed:
            raise self._damaged(f"{what} is {dtype_name(dtype)}{list(shape)}, but has {length} bytes of data")
        return FileTensor(blob, offset, dtype, shape)

    def sparse(self, tensor: Any, what: str) -> Sparse | Opaque:
        shape = self._shape(tensor, what)
        values, indices = self.tensor(tensor.values, what), self.tensor(tensor.indices, what)
        if isinstance(values, Opaque):
            return values
        fitting = (values.shape, (*values.shape, len(shape))) if len(values.shape) == 1 else ()
        if isinstance(indices, Opaque) or indices.dtype != INT64 or indices.shape not in fitting:
            raise self._damaged(f"the indices of {what} do not match its values")
        places = indices.read()
        if ((places < 0) | (places >= (shape if places.ndim == 2 else math.prod(shape)))).any():
            raise self._damaged(f"{what} has indices outside its shape {list(shape)}")
        if places.ndim == 2:
            places = places @ np.array([math.prod(shape[axis + 1 :]) for axis in range(len(shape))], INT64)
        return Sparse(values, places, shape)

    def _shape(self, tensor: Any, what: str) -> tuple[int, ...]:
        if not is_possible(shape := tuple(tensor.dims)):
            raise self._damaged(f"{what} is {impossible(shape)}")
        return shape

    def _place(self, tensor: Any, width: int, needed: int, what: str) -> tuple[Blob, int, int]:
        if tensor.data_location == EXTERNAL:
            return self._external(tensor, needed, what)
        if tensor.HasField("cut_offset"):
            return self._blob, tensor.cut_offset, tensor.cut_length
        if not (data := tensor.raw_data):
            field, form = _NUMBER_FIELDS.get(tensor.data_type, ("int32_data", f"i{width}"))
            numbers = np.fromiter(getattr(tensor, field), field.removesuffix("_data"))
            with np.errstate(invalid="ignore"):  # A signalling NaN is a number like any other.
                data = numbers.astype(form).tobytes()
        return MemoryBlob(data, self._blob.label), 0, len(data)

    def _external(self, tensor: Any, needed: int, what: str) -> tuple[Blob, int, int]:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        try:
            location = entries[b"location"].decode()
            offset, length = int(entries.get(b"offset", 0)), int(entries.get(b"length", needed))
        except (KeyError, ValueError):
            raise self._damaged(f"it does not say where the external data of {what} is") from None
        path = path_beside(self._blob, location)
        if path not in self._neighbours:
            self._neighbours[path] = FileBlob(path)
        return self._neighbours[path], offset, length

    def _damaged(self, reason: str) -> FormatError:
        return FormatError(f"{self._blob.label} is damaged: {reason}")
