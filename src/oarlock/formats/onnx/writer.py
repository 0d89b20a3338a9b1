"""Writes a copy of an ONNX file that has other weights."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from oarlock.errors import UnsupportedError
from oarlock.formats.atomic import replacing
from oarlock.formats.files import Blob, FileTensor, read_bytes, stored_bytes
from oarlock.formats.onnx.records import Opaque
from oarlock.formats.onnx.schema import EXTERNAL, SCHEMA
from oarlock.formats.onnx.tensors import Storage
from oarlock.ir.constants import Stored

_DATA_FIELDS = (
    "float_data",
    "int32_data",
    "int64_data",
    "double_data",
    "uint64_data",
    "external_data",
    "data_location",
)
_LARGEST = 2 * 10**9  # Bytes. A protocol buffer ends at 2 GiB.


def write_copy(path: Path, original: Blob, weights: Mapping[str, Stored], read: Callable[[str], np.ndarray]) -> None:
    """The copy is one file, even where the original keeps its weights in others. Unknown fields are kept."""
    model, external = parse_for_copying(original)
    graph = model.graph
    for tensor, stored in external:
        _set_data(tensor, read_bytes(stored.blob, stored.offset, stored.nbytes))
    for sparse in [x for x in graph.sparse_initializer if x.values.name in weights]:
        graph.initializer.add(name=sparse.values.name, data_type=sparse.values.data_type, dims=sparse.dims)
        graph.sparse_initializer.remove(sparse)
    constants = (
        (node.output[0], attribute.t)
        for node in graph.node
        for attribute in node.attribute
        if node.op_type == "Constant" and node.output and attribute.name == "value"
    )
    for name, tensor in (*((tensor.name, tensor) for tensor in graph.initializer), *constants):
        if name in weights:
            _set_data(tensor, stored_bytes(read(name), weights[name].dtype))
    with replacing(path) as file:
        file.write(model.SerializeToString())


def parse_for_copying(original: Blob) -> tuple[Any, list[tuple[Any, FileTensor]]]:
    """The model, and each tensor whose data is in another file. Refuses a file that cannot be copied."""
    too_large = UnsupportedError(f"{original.label} is too large for one .onnx file; keep its weights in a checkpoint")
    if original.size > _LARGEST:
        raise too_large
    model = SCHEMA.parse("Model", read_bytes(original, 0, original.size), original.label)
    storage, external = Storage(original), []
    for tensor in _tensors([model]):
        if tensor.data_location == EXTERNAL:
            if isinstance(stored := storage.tensor(tensor, repr(tensor.name)), Opaque):
                raise UnsupportedError(f"{original.label} cannot be copied: {tensor.name!r} has {stored.description}")
            external.append((tensor, stored))
    if original.size + sum(stored.nbytes for _, stored in external) > _LARGEST:
        raise too_large
    return model, external


def _tensors(messages: Iterable[Any]) -> Iterator[Any]:
    """Those in `messages`, at any depth."""
    for message in messages:
        if message.DESCRIPTOR.name == "Tensor":
            yield message
            continue
        for field, value in message.ListFields():
            if field.message_type:
                yield from _tensors([value] if hasattr(value, "ListFields") else value)


def _set_data(tensor: Any, data: bytes) -> None:
    for field in _DATA_FIELDS:
        tensor.ClearField(field)
    tensor.raw_data = data
