"""Gives each argument the form that its rule's annotation asks for, from an attribute or from tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Any, TypeAlias

import numpy as np

from oarlock.errors import ShapeError, UnsupportedError
from oarlock.formats.paddle.program import dtype_name, numpy_dtype
from oarlock.importers.paddle.lod import LodTensor, Sequences
from oarlock.importers.paddle.registry import Form
from oarlock.ir import dims
from oarlock.ir.builder import GraphBuilder, Operand
from oarlock.ir.dims import Dim
from oarlock.ir.graph import Value

# Whatever a variable holds. None is an unset variable, or an empty array. The note sets it apart from `Value | None`.
Contents: TypeAlias = Annotated[Value | None, "a tensor or a tensor array"]

_AS_THEY_ARE = (Value, Any, Contents, LodTensor, Sequences)
_MOST_NUMBERS = 2**16
_PLAIN: dict[Any, type] = {int: int, Dim: int, float: float, bool: bool, str: str}


def from_tensors(g: GraphBuilder, form: Form, tensors: Sequence[Any]) -> Any:
    items = tensors if form.element in _AS_THEY_ARE else _numbers(g, form.element, tensors)
    if form.is_list:
        return list(items)
    if len(items) != 1:
        raise ShapeError(f"it must be one value, but is {len(items)}")
    return items[0]


def from_attribute(form: Form, attribute: Any) -> Any:
    """None if the attribute says that it is not set."""
    if form.element is Any:
        return attribute
    items = attribute if isinstance(attribute, list) else [attribute]
    if form.is_list:
        return [_element(form, item) for item in items]
    if len(items) > 1:
        raise ShapeError(f"it must be one value, but is {attribute}")
    return _element(form, items[0]) if items else None


def _numbers(g: GraphBuilder, element: Any, tensors: Sequence[Value]) -> Sequence[Any]:
    if any(dims.is_negative(_MOST_NUMBERS - x.size) for x in tensors):
        raise ShapeError(f"it must be a few numbers, but is {', '.join(str(x.type) for x in tensors)}")
    if element == Dim:
        return _sizes(g, tensors)
    if element is int:
        return [g.fixed(size) for size in _sizes(g, tensors)]
    if element == Operand:
        return [item for x in tensors for item in _operands(g, x)]
    if element in (float, bool) and all(x.is_constant for x in tensors):
        return [element(item) for x in tensors for item in x.array.flat]
    raise UnsupportedError("it must be a constant")


def _sizes(g: GraphBuilder, tensors: Sequence[Value]) -> list[Dim]:
    return [size for x in tensors for size in g.sizes(x)]


def _operands(g: GraphBuilder, x: Value) -> list[Operand]:
    if x.is_constant:
        return x.array.ravel().tolist()
    flat = g.with_fixed_length(x)
    return [g.reshape(g.narrow(flat, 0, n, 1), ()) for n in range(g.fixed(flat.size))]


def _element(form: Form, item: Any) -> Any:
    if form.choices:
        if item not in form.choices:
            raise UnsupportedError(f"it is {item!r:.60}, and oarlock knows only {', '.join(map(repr, form.choices))}")
        return item
    element = form.element
    if element is np.dtype:
        if item == -1 or str(item).startswith("Undefined"):
            return None
        return numpy_dtype(item if isinstance(item, str) else dtype_name(item))
    if element in _PLAIN and isinstance(item, str if element is str else int | float):
        return _PLAIN[element](item)
    if element == Operand and isinstance(item, int | float):
        return item
    raise ShapeError(f"it cannot be {item!r:.60}")
