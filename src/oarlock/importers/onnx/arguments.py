"""What rules take, and how inputs and attributes are converted to it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial
from types import NoneType, UnionType
from typing import Any, Literal, Protocol, TypeAlias, Union, get_args, get_origin

import numpy as np

from oarlock import limits
from oarlock.errors import ShapeError, UnsupportedError
from oarlock.formats.onnx.records import Graph, Node, Opaque
from oarlock.formats.onnx.tensors import dtype_of
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.dims import Dim
from oarlock.ir.graph import Value
from oarlock.ir.ops.control import Check
from oarlock.ir.types import FLOAT32, INT64, ListType

# A tensor, a sequence, or None for an empty optional. A sequence is a list while its length is known, and otherwise a
# value of `ListType`. An optional that holds something is that thing.
Item: TypeAlias = Value | list[Value] | None
Converter: TypeAlias = Callable[[GraphBuilder, Any], Any]


class RandomState(Protocol):
    """The scope's int64 [seed, counter]."""

    @property
    def value(self) -> Value: ...

    def advance_to(self, state: Value) -> None: ...


class Context(Protocol):
    """A node, where it stands."""

    @property
    def node(self) -> Node:
        """Its `opset`, and its `outputs`, where an empty name is one that is not wanted."""

    @property
    def random_state(self) -> RandomState: ...

    def is_bfloat16(self, operand: int) -> bool: ...

    def is_read(self, output: int) -> bool:
        """Whether a later node, or the graph's results, use an output."""

    def run(self, g: GraphBuilder, graph: Graph, arguments: Sequence[Item]) -> list[Item]:
        """Builds one of the node's subgraphs in `g`."""


def is_optional(annotation: Any) -> bool:
    return annotation is Any or NoneType in get_args(annotation)


@cache
def converter(annotation: Any) -> Converter:
    if isinstance(annotation, str):
        raise TypeError(f"a rule's annotation is the text {annotation!r}; its module must not postpone annotations")
    if annotation in _CONVERTERS:
        return _CONVERTERS[annotation]
    members = get_args(annotation)
    if get_origin(annotation) is Literal:
        return partial(_choice, members)
    if get_origin(annotation) in (UnionType, Union) and NoneType in members:
        return converter(Union[tuple(member for member in members if member is not NoneType)])  # noqa: UP007
    if get_origin(annotation) is list:
        return lambda g, item: [converter(members[0])(g, part) for part in _elements(g, item)]
    raise AssertionError(f"no argument converts to {annotation}")


def tensor(g: GraphBuilder, item: Any) -> Value:
    if isinstance(item, list) or (isinstance(item, Value) and isinstance(item.type, ListType)):
        raise ShapeError("expected a tensor, but got a sequence")
    if isinstance(item, Value):
        return item
    if isinstance(item, int | float | tuple):
        array = np.array(item)
        if array.dtype.kind in "if":
            return g.constant(array, INT64 if array.dtype.kind == "i" else FLOAT32)
    if not hasattr(item, "read"):
        raise ShapeError(f"expected a tensor, but got {_described(item)}")
    return g.stored(item)


def _array(g: GraphBuilder, item: Any) -> np.ndarray:
    return g.fixed_array(tensor(g, item))


def _elements(g: GraphBuilder, item: Any) -> Sequence[Any]:
    if isinstance(item, int | float | str | tuple):
        return item if isinstance(item, tuple) else [item]
    return [] if tensor(g, item).size == 0 else _array(g, item).ravel().tolist()


def _only(elements: Sequence[Any]) -> Any:
    if len(elements) != 1:
        raise ShapeError(f"expected one element, but got {len(elements)}")
    return elements[0]


def _number(kind: type, g: GraphBuilder, item: Any) -> Any:
    number = _only(_elements(g, item))
    if not isinstance(number, int | float):
        raise ShapeError(f"expected a number, but got {_described(number)}")
    return kind(number)


def sizes(g: GraphBuilder, item: Any) -> list[Dim]:
    x = tensor(g, item)
    if isinstance(x.size, int) and x.size > limits.MOST_ITEMS:
        raise UnsupportedError(f"it has {x.size} sizes, but the limit is {limits.MOST_ITEMS}")
    return g.sizes(g.cast(x, INT64))


def _instance(kind: type, g: GraphBuilder, item: Any) -> Any:
    if not isinstance(item, kind):
        raise ShapeError(f"expected a {kind.__name__}, but got {_described(item)}")
    return item


def _choice(choices: Sequence[Any], g: GraphBuilder, item: Any) -> Any:
    if item not in choices:
        raise UnsupportedError(f"it is {_described(item)}, and not one of {list(choices)}")
    return item


def _dtype(g: GraphBuilder, item: Any) -> np.dtype | None:
    code = _number(int, g, item)
    if isinstance(dtype := dtype_of(code), np.dtype):
        return dtype
    if code:
        raise unsupported(dtype)
    return None


def require(g: GraphBuilder, holds: Value, problem: str) -> None:
    """Fails the run unless every element of `holds` is true. It costs nothing if they are known to be."""
    if not (holds.is_constant and holds.array.all()):
        g.emit(Check(problem), [holds])


def unsupported(item: Opaque, subject: str = "it") -> UnsupportedError:
    return UnsupportedError(f"{subject} has {item.description}, which is not supported")


def _described(item: Any) -> str:
    return repr(item)[:80] if isinstance(item, int | float | str | tuple) else f"a {type(item).__name__}"


_CONVERTERS: dict[Any, Converter] = {
    Any: lambda _, item: item,
    Item: lambda _, item: item,
    Value: tensor,
    Dim: lambda g, item: _only(sizes(g, item)),
    list[Dim]: sizes,
    np.ndarray: _array,
    np.dtype: _dtype,
    **{kind: partial(_number, kind) for kind in (int, float, bool)},
    **{kind: partial(_instance, kind) for kind in (str, Graph)},
}
