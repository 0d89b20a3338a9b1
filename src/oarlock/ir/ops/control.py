"""Control flow, lists and checks. The runtime runs the regions of `If` and `While`, so they have no reference."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import ClassVar, Self

import numpy as np

from oarlock.errors import InputError, ShapeError
from oarlock.immutable import immutable
from oarlock.ir.dims import Dim, Expr, Shape, Symbol, differ, expressions_in
from oarlock.ir.graph import Graph, Node
from oarlock.ir.lists import Items
from oarlock.ir.op import Op
from oarlock.ir.ops.indexing import index_error
from oarlock.ir.types import BOOL, INT64, VARIES, ListType, TensorType, check_axis, check_same_dtype

_LONGEST_SKIP = 2**20  # Elements that a write past the end of a list may leave unset.


@immutable
class Control(Op):
    """An op with regions. Its first operand is a one-element condition; the rest are each region's parameters."""

    regions: tuple[Graph, ...]
    types: tuple[TensorType, ...]
    symbols: tuple[Symbol, ...]  # Stand for the sizes in `types` that depend on the path taken.

    @property
    def defines(self) -> tuple[Symbol, ...]:
        return self.symbols

    @property
    def has_effect(self) -> bool:  # type: ignore[override]
        return any(node.op.has_effect for region in self.regions for node in region.nodes)

    def infer(self, condition: TensorType, *operands: TensorType) -> tuple[TensorType, ...]:
        if condition.dtype != BOOL or differ(condition.size, 1):
            raise ShapeError(f"a condition must be one bool, but is {condition}")
        return self.types

    def expressions(self) -> list[Expr]:
        nodes = [node for region in self.regions for node in region.nodes]
        inner = {*self.symbols, *(symbol for node in nodes for symbol in node.op.defines)}
        used = (symbol for node in nodes for expr in node.expressions() for symbol in expr.symbols)
        return [symbol for symbol in dict.fromkeys(used) if symbol not in inner]

    def with_regions(self, change: Callable[[Graph], Graph]) -> Self:
        return replace(self, regions=tuple(map(change, self.regions)))


@immutable
class If(Control):
    """Runs the first region if the condition holds, and the second if not."""


@immutable
class Buffered:
    """State that a loop's region gets as a buffer of the loop's own, which it changes in place and passes on."""

    state: int
    axis: int | None = None  # Along which the state grows. The buffer has spare capacity there.
    length: Dim = 0  # Along that axis, after a turn.


@immutable
class While(Control):
    """Runs its region while the condition holds.

    The first `len(types)` parameters are the state, and the rest stay as they are. The region's results are the
    next condition, then the next state.
    """

    buffered: tuple[Buffered, ...] = ()


@immutable
class Check(Op):
    """Fails the run unless every element of a bool tensor is true."""

    message: str
    has_effect: ClassVar[bool] = True

    def infer(self, holds: TensorType) -> tuple[()]:
        return ()

    def reference(self, holds: np.ndarray) -> None:
        if not holds.all():
            raise InputError(self.message)


def list_of(*elements: TensorType) -> ListType:
    """The type of a list that can hold each of `elements`."""
    check_same_dtype(*elements)
    if any(element.rank != elements[0].rank for element in elements):
        raise ShapeError(f"a list cannot hold tensors of different ranks: {', '.join(map(str, elements))}")
    axes = zip(*(element.shape for element in elements))
    shape = tuple(dims[0] if len(set(dims)) == 1 and isinstance(dims[0], int) else VARIES for dims in axes)
    return ListType(elements[0].dtype, shape)


def check_list(items: TensorType) -> None:
    if not isinstance(items, ListType):
        raise ShapeError(f"expected a tensor array, but got {items}")


def _element(items: Items, index: int) -> np.ndarray:
    if not -len(items) <= index < len(items):
        raise index_error(index, len(items))
    if (item := items[index]) is None:
        raise InputError(f"element {index} of a tensor array was never written")
    return item


def _position(index: np.ndarray) -> int:
    if index.size != 1 or not np.isfinite(index).all():
        raise InputError(f"the index of a tensor array must be one whole number, not {index}")
    return int(index.item())


def writable_position(items: Items, index: np.ndarray) -> int:
    at = _position(index)
    if not 0 <= at <= len(items) + _LONGEST_SKIP:
        raise index_error(at, len(items))
    return at


@immutable
class EmptyList(Op):
    type: ListType

    def infer(self) -> ListType:
        return self.type

    def reference(self) -> Items:
        return Items()


@immutable
class ListWrite(Op):
    """The list with one element set, grown if need be."""

    def infer(self, items: ListType, index: TensorType, x: TensorType) -> ListType:
        check_list(items)
        return list_of(items, x)

    def reference(self, items: Items, index: np.ndarray, x: np.ndarray) -> Items:
        return items.written(writable_position(items, index), x)


@immutable
class ListRemove(Op):
    """The list without one element."""

    index: int

    def infer(self, items: ListType) -> ListType:
        check_list(items)
        return items

    def reference(self, items: Items) -> Items:
        _element(items, self.index)
        return Items(item for n, item in enumerate(items) if n != self.index % len(items))


@immutable
class ListSlice(Op):
    """Python's `items[start:stop:step]`. The bounds are tensors of one element."""

    def infer(self, items: ListType, start: TensorType, stop: TensorType, step: TensorType) -> ListType:
        check_list(items)
        return items

    def reference(self, items: Items, start: np.ndarray, stop: np.ndarray, step: np.ndarray) -> Items:
        if not _position(step):
            raise InputError("a slice's step cannot be 0")
        return Items(items[n] for n in range(len(items))[_position(start) : _position(stop) : _position(step)])


@immutable
class ListLength(Op):
    def infer(self, items: ListType) -> TensorType:
        check_list(items)
        return TensorType(INT64, ())

    def reference(self, items: Items) -> int:
        return len(items)


@immutable
class FromList(Op):
    shape: Shape  # The result's: whole numbers, and new symbols where the elements vary.

    @property
    def defines(self) -> tuple[Symbol, ...]:
        return tuple(expressions_in(self.shape))  # type: ignore[arg-type]

    def infer(self, items: ListType, *others: TensorType) -> TensorType:
        check_list(items)
        return TensorType(items.dtype, self.shape)


@immutable
class ListRead(FromList):
    def reference(self, items: Items, index: np.ndarray) -> np.ndarray:
        return _element(items, _position(index))


@immutable
class ListJoin(FromList):
    """Stacks or concatenates a list's elements."""

    axis: int
    stack: bool

    def infer(self, items: ListType, *others: TensorType) -> TensorType:
        result = super().infer(items)
        check_axis(self.axis, result)
        return result

    def reference(self, items: Items) -> np.ndarray:
        if not items:
            return np.zeros([dim if isinstance(dim, int) else 0 for dim in self.shape])
        elements = [_element(items, index) for index in range(len(items))]
        try:
            return np.stack(elements, self.axis) if self.stack else np.concatenate(elements, self.axis)
        except ValueError:
            raise InputError(f"cannot join tensors of shapes {sorted({x.shape for x in elements})}") from None


def all_nodes(graph: Graph) -> Iterator[Node]:
    """With those of its regions, each after the node that holds it."""
    for node in graph.nodes:
        yield node
        for region in node.op.regions if isinstance(node.op, Control) else ():
            yield from all_nodes(region)
