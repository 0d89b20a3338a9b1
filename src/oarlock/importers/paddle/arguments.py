"""Gives each argument the form that its rule's annotation asks for, from an attribute or from tensors."""

from __future__ import annotations

import typing
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from oarlock.errors import ShapeError, UnsupportedError
from oarlock.formats.paddle.program import dtype_name, numpy_dtype
from oarlock.ir import dims
from oarlock.ir.builder import GraphBuilder, Operand
from oarlock.ir.dims import Dim
from oarlock.ir.graph import Value

_MOST_NUMBERS = 2**16
_TENSORS = ("Value", "Contents", "Any")
_PLAIN: dict[str, type] = {"int": int, "Dim": int, "float": float, "bool": bool, "str": str}


def from_tensors(g: GraphBuilder, annotation: str, tensors: Sequence[Any]) -> Any:
    is_list, element = _parsed(annotation)
    items: Sequence[Any]
    if element not in _TENSORS and any(dims.is_negative(_MOST_NUMBERS - x.size) for x in tensors):
        raise ShapeError(f"it must be a few numbers, but is {', '.join(str(x.type) for x in tensors)}")
    match element:
        case _ if element in _TENSORS:
            items = tensors
        case "Dim":
            items = _sizes(g, tensors)
        case "int":
            items = [g.fixed(size) for size in _sizes(g, tensors)]
        case "Operand":
            items = [item for x in tensors for item in _operands(g, x)]
        case "float" | "bool" if all(x.is_constant for x in tensors):
            items = [_PLAIN[element](item) for x in tensors for item in x.array.flat]
        case _:
            raise UnsupportedError("it must be a constant")
    if is_list:
        return list(items)
    if len(items) != 1:
        raise ShapeError(f"it must be one value, but is {len(items)}")
    return items[0]


def from_attribute(rule: Callable[..., Any], annotation: str, attribute: Any) -> Any:
    """None if the attribute says that it is not set."""
    is_list, element = _parsed(annotation)
    if element == "Any":
        return attribute
    items = attribute if isinstance(attribute, list) else [attribute]
    if is_list:
        return [_element(rule, element, item) for item in items]
    if len(items) > 1:
        raise ShapeError(f"it must be one value, but is {attribute}")
    return _element(rule, element, items[0]) if items else None


@cache
def _parsed(annotation: str) -> tuple[bool, str]:
    """Whether it is a list, and of what."""
    text = annotation.replace(" | None", "")
    outer, _, inner = text.partition("[")
    return (True, inner[:-1]) if outer in ("list", "Sequence") else (False, text)


def _sizes(g: GraphBuilder, tensors: Sequence[Value]) -> list[Dim]:
    return [size for x in tensors for size in g.sizes(x)]


def _operands(g: GraphBuilder, x: Value) -> list[Operand]:
    if x.is_constant:
        return x.array.ravel().tolist()
    flat = g.with_fixed_length(x)
    return [g.reshape(g.narrow(flat, 0, n, 1), ()) for n in range(g.fixed(flat.size))]


def _element(rule: Callable[..., Any], element: str, item: Any) -> Any:
    if element == "np.dtype":
        if item == -1 or str(item).startswith("Undefined"):
            return None
        return numpy_dtype(item if isinstance(item, str) else dtype_name(item))
    if element == "Operand" and isinstance(item, int | float):
        return item
    if element in _PLAIN and isinstance(item, str if element == "str" else int | float):
        return _PLAIN[element](item)
    if element in _PLAIN or element in ("Operand", "Value", "Contents"):
        raise ShapeError(f"it cannot be {item!r:.60}")
    if item not in (choices := _choices(rule, element)):
        raise UnsupportedError(f"it is {item!r:.60}, and oarlock knows only {', '.join(map(repr, choices))}")
    return item


@cache
def _choices(rule: Callable[..., Any], literal: str) -> tuple[Any, ...]:
    return typing.get_args(eval(literal, rule.__globals__))  # The rule's own annotation, not text from a file.
