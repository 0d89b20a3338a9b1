"""What a rule may ask for. A file can give one argument as a number, a tuple or a tensor; annotations settle which."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from oarlock.errors import ShapeError, UnsupportedError
from oarlock.formats.mindir.records import Opaque
from oarlock.ir.builder import GraphBuilder, Operand
from oarlock.ir.dims import Dim, Expr
from oarlock.ir.graph import Value
from oarlock.ir.types import BOOL, FLOAT32, INT64, ROUNDED_FLOAT32

Dims: TypeAlias = tuple[Dim, ...]  # Sizes, which may be symbolic.
Ints: TypeAlias = tuple[int, ...]  # Numbers on which the graph's form depends, such as axes.
Floats: TypeAlias = tuple[float, ...]
Values: TypeAlias = tuple[Value, ...]
Items: TypeAlias = tuple[Any, ...]
Option: TypeAlias = str | int  # A name as an attribute, and its number as an input.


_TYPE_IDS: dict[int, Any] = {
    30: "bool", 32: "int8", 33: "int16", 34: "int32", 35: "int64", 37: "uint8", 38: "uint16", 39: "uint32",
    40: "uint64", 42: "float16", 43: "float32", 44: "float64", 45: ROUNDED_FLOAT32, 51: "complex64", 52: "complex128",
}  # fmt: skip


def option(chosen: Option, *names: str) -> str:
    """The name of an option. `names` are in the order of their numbers."""
    name = dict(enumerate(names)).get(chosen) if isinstance(chosen, int) else chosen.lower()
    if not name or name not in names:
        raise UnsupportedError(f"the option {chosen!r} is not one of {', '.join(filter(None, names))}")
    return name


def is_channels_last(format: Option) -> bool:
    layout = {0: "NCHW", 1: "NHWC", 14: "NCDHW"}.get(format) if isinstance(format, int) else format
    if layout not in ("NCHW", "NCDHW", "DefaultFormat", "NHWC", "NDHWC"):
        raise UnsupportedError(f"the data format {format!r} is neither channels-first nor channels-last")
    return layout.endswith("C")


def number_dtype(number: Any) -> np.dtype:
    """The dtype that MindSpore gives a Python number."""
    return BOOL if isinstance(number, bool) else FLOAT32 if isinstance(number, float) else INT64


def flattened(item: Any) -> list[Any]:
    """Depth first, and without `None`."""
    if isinstance(item, tuple):
        return [leaf for part in item for leaf in flattened(part)]
    return [] if item is None else [item]


def as_tensor(g: GraphBuilder, item: Any) -> Value:
    if not isinstance(item, tuple):
        return g.value(as_operand(g, item), number_dtype(item))
    parts = [as_tensor(g, part) for part in item]
    return g.stack([g.cast(part, parts[0].dtype) for part in parts], 0) if parts else g.constant([], INT64)


def as_operand(g: GraphBuilder, item: Any) -> Any:
    return as_tensor(g, item) if isinstance(item, tuple) else _expect(item, Value | Expr | int | float, "a tensor")


def as_dims(g: GraphBuilder, item: Any) -> Dims:
    """Sizes from a number, a tensor or nested tuples of them."""
    if isinstance(item, tuple):
        return tuple(size for part in item for size in as_dims(g, part))
    if isinstance(item, Value):
        return tuple(g.sizes(item if item.dtype.kind == "i" else g.cast(item, INT64)))
    return (int(item) if isinstance(item, int) else _expect(item, Expr, "a whole number"),)


def _as_ints(g: GraphBuilder, item: Any) -> Ints:
    return tuple(map(g.fixed, as_dims(g, item)))


def _as_floats(g: GraphBuilder, item: Any) -> Floats:
    if isinstance(item, tuple):
        return tuple(number for part in item for number in _as_floats(g, part))
    if not isinstance(item, Value):
        return (float(g.fixed(_expect(item, Expr | int | float, "a number"))),)
    if not item.is_constant:
        raise UnsupportedError("it must be a constant, but is computed")
    return tuple(map(float, item.array.flat))


def _as_dtype(g: GraphBuilder, item: Any) -> np.dtype:
    if not isinstance(item, int):
        return _expect(item, np.dtype, "a dtype")
    if item not in _TYPE_IDS:
        raise UnsupportedError(f"the dtype number {item} is not supported")
    return np.dtype(_TYPE_IDS[item])


def _as_items(g: GraphBuilder, item: Any) -> Items:
    return _expect(item, tuple, "a sequence")


def _only(items: tuple[Any, ...]) -> Any:
    if len(items) != 1:
        raise ShapeError(f"expected one number, but got {len(items)}")
    return items[0]


def _expect(item: Any, kind: Any, wanted: str) -> Any:
    if isinstance(item, Opaque):
        raise UnsupportedError(f"{item.description} is not supported")
    if not isinstance(item, kind):
        raise ShapeError(f"expected {wanted}, but got {item!r:.80}")
    return item


# By the annotation of a rule's parameter.
CONVERTERS: dict[Any, Callable[[GraphBuilder, Any], Any]] = {
    Any: lambda g, item: item,
    Value: as_tensor,
    Values: lambda g, item: tuple(as_tensor(g, part) for part in _as_items(g, item)),
    Operand: as_operand,
    Items: _as_items,
    Dims: as_dims,
    Dim: lambda g, item: _only(as_dims(g, item)),
    Ints: _as_ints,
    int: lambda g, item: _only(_as_ints(g, item)),
    bool: lambda g, item: bool(_only(_as_ints(g, item))),
    Floats: _as_floats,
    float: lambda g, item: _only(_as_floats(g, item)),
    str: lambda g, item: _expect(item, str, "text"),
    Option: lambda g, item: _expect(item, str | int, "an option"),
    np.dtype: _as_dtype,
}
OPTIONAL = {kind | None: converter for kind, converter in CONVERTERS.items()}
