"""The ops that gradients of lists and stacks need. There, an element that is unset or past the end is 0."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from oarlock.errors import InputError
from oarlock.immutable import immutable
from oarlock.ir.dims import Shape
from oarlock.ir.lists import Items
from oarlock.ir.op import Op
from oarlock.ir.ops.control import ListRemove, ListSlice, check_list, list_of, writable_position
from oarlock.ir.ops.stacks import StackType
from oarlock.ir.types import ListType, TensorType


@immutable
class ListGet(Op):
    """An element of a gradient. If it is itself a list, it has `list_type`."""

    dtype: np.dtype
    shape: Shape
    list_type: ListType | None = None

    def infer(self, items: ListType, index: TensorType) -> TensorType:
        check_list(items)
        return self.list_type or TensorType(self.dtype, self.shape)

    def reference(self, items: Items, index: np.ndarray) -> Any:
        at = writable_position(items, index)
        if at < len(items) and items[at] is not None:
            return items[at]
        shape: Any = self.shape
        return Items() if self.list_type else np.zeros(shape, self.dtype)


@immutable
class ListPut(Op):
    """A gradient with one element set or, if there is no third operand, unset."""

    def infer(self, items: ListType, index: TensorType, *x: TensorType) -> ListType:
        check_list(items)
        return items if isinstance(items, StackType) else list_of(items, *x)

    def reference(self, items: Items, index: np.ndarray, x: Any = None) -> Items:
        return items.written(writable_position(items, index), x)


@immutable
class ListAdd(Op):
    def infer(self, a: ListType, b: ListType) -> ListType:
        check_list(a)
        check_list(b)
        return a if isinstance(a, StackType) else list_of(a, b)

    def reference(self, a: Items, b: Items) -> Items:
        return _sum(a, b)


def _sum(a: Any, b: Any) -> Any:
    """A stack nests as deep as its loop was long, so first elements are followed without recursion."""
    levels = []
    while isinstance(a, Items) and isinstance(b, Items):
        (a, b), *rest = [*itertools.zip_longest(list(a), list(b))] or [(None, None)]
        levels.append(rest)
    if a is not None and b is not None and a.shape != b.shape:
        raise InputError(f"cannot add tensor arrays with elements of shapes {a.shape} and {b.shape}")
    total = b if a is None else a if b is None else np.asarray(a + b)
    for rest in reversed(levels):
        total = Items([total, *itertools.starmap(_sum, rest)] if rest or total is not None else [])
    return total


@immutable
class ListFull(Op):
    """A list like the operand, whose every number is `fill`."""

    fill: float = 0

    def infer(self, items: ListType) -> ListType:
        check_list(items)
        return items

    def reference(self, items: Items) -> Items:
        return Items(None if x is None else np.full_like(x, self.fill) for x in items)


@immutable
class ListSplit(Op):
    """Cuts up a tensor that has the shape of a `ListJoin` of the second operand."""

    axis: int
    stack: bool

    def infer(self, x: TensorType, like: ListType) -> ListType:
        check_list(like)
        return ListType(x.dtype, like.shape)

    def reference(self, x: np.ndarray, like: Items) -> Items:
        shapes = [() if item is None else item.shape for item in like]
        if not shapes:
            return Items()
        try:
            ends = np.cumsum([1 if self.stack else shape[self.axis] for shape in shapes])
            parts = np.split(x, ends[:-1], self.axis)
            return Items(np.array(part, order="C").reshape(shape) for part, shape in zip(parts, shapes))
        except (IndexError, ValueError):
            raise InputError(f"cannot cut {x.shape} into tensors of shapes {sorted(set(shapes))}") from None


@immutable
class ListPlace(Op):
    """Puts elements back where `forward` took them from. Its own operands follow them."""

    forward: ListSlice | ListRemove

    def infer(self, items: ListType, *operands: TensorType) -> ListType:
        check_list(items)
        return self.forward.infer(*operands)  # type: ignore[arg-type]

    def reference(self, items: Items, like: Items, *bounds: np.ndarray) -> Items:
        places: Any = self.forward.reference(Items(np.arange(len(like))), *bounds)
        return Items(map(dict(zip(places, items)).get, range(len(like))))
