"""Decodes constants, attributes and recorded types. Release 1.5 describes each in a string, later ones by `type`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from oarlock.formats.mindir.records import Opaque, Recorded, RecordedType, Token
from oarlock.formats.mindir.schema import Kind
from oarlock.formats.mindir.tensors import Storage, dtype_of, has_data, type_of

_SEQUENCES = Kind.TUPLE, Kind.LIST
_LAYOUT = re.compile(r"\[|\]|(?:value|shape)\d+")  # As in "scalar:Tuple[value1,Tuple[value2,value3,],],".
_DEEPEST = 32


def value_of(attribute: Any, storage: Storage) -> Any:
    kind, described = attribute.type, attribute.ref_attr_name
    if kind in _SEQUENCES:
        return tuple(value_of(item, storage) for item in attribute.values)
    if kind in (Kind.UMONAD, Kind.IOMONAD) or described.startswith("Monad:"):
        return Token()
    if kind == Kind.NONE or described == "none":
        return None
    tensors = [attribute.t] if attribute.HasField("t") else attribute.tensors
    items = [_tensor_or_dtype(tensor, storage) for tensor in tensors] or _scalars(attribute)
    if "[" in described:
        return _nested(described, items) or (() if not items else Opaque("a sequence of mixed types"))
    return items[0] if len(items) == 1 else Opaque(f"a value of kind {kind}")


def recorded_type(attribute: Any) -> RecordedType:
    if attribute.type in _SEQUENCES:
        return tuple(map(recorded_type, attribute.values))
    types = [type_of(tensor) for tensor in attribute.tensors]
    if "[" in attribute.ref_attr_name:
        return _nested(attribute.ref_attr_name, types)
    if len(types) != 1:
        return None
    return Recorded(types[0].dtype, ()) if attribute.type == Kind.SCALAR else types[0]


def _tensor_or_dtype(tensor: Any, storage: Storage) -> Any:
    if not has_data(tensor) and 0 not in tensor.dims:
        return dtype_of(tensor)
    return storage.tensor(tensor, "a constant")


def _scalars(attribute: Any) -> list[Any]:
    def stored(single: str, repeated: str) -> list[Any]:
        return [getattr(attribute, single)] if attribute.HasField(single) else list(getattr(attribute, repeated))

    match attribute.type:
        case Kind.FLOAT | Kind.FLOAT16:
            return stored("f", "floats")
        case Kind.DOUBLE:
            return stored("d", "doubles")
        case Kind.STRING:
            return [text.decode(errors="replace") for text in stored("s", "strings")]
        case Kind.BOOL:
            return [bool(number) for number in stored("i", "ints")]
    return stored("i", "ints") if attribute.type <= Kind.UINT64 else []


def _nested(layout: str, items: Sequence[Any]) -> tuple[Any, ...] | None:
    """`items` in the tuples that `layout` spells out, or `None` if they do not fill them."""
    parts = _LAYOUT.findall(layout)
    if len(parts) - 2 * parts.count("[") != len(items) or parts.count("[") != parts.count("]"):
        return None
    remaining = iter(items)
    open_tuples: list[list[Any]] = [[]]
    for part in parts:
        if part == "[":
            open_tuples.append([])
        elif part != "]":
            open_tuples[-1].append(next(remaining))
        elif 1 < len(open_tuples) <= _DEEPEST:
            closed = tuple(open_tuples.pop())
            open_tuples[-1].append(closed)
        else:
            return None
    return open_tuples[0][0] if isinstance(open_tuples[0][0], tuple) else None
