"""Finding the best elements of a row. Numbers are compared as integer keys, so NaN and -0 need no branches."""

from __future__ import annotations

import operator
from collections.abc import Callable

import numpy as np

from oarlock.backends.cpu.codegen.kernel import Kernel, KernelBuilder
from oarlock.backends.cpu.codegen.values import Lanes, Ptr, Val
from oarlock.backends.cpu.execution.binder import Binder
from oarlock.backends.cpu.kernels.indexing import bits_of
from oarlock.backends.cpu.kernels.reduce import fold_row
from oarlock.backends.cpu.kernels.registry import lowers
from oarlock.backends.lowering.axes import cube_shape
from oarlock.backends.lowering.tensor import Tensor
from oarlock.backends.lowering.views import as_rows, dense
from oarlock.immutable import immutable
from oarlock.ir.op import Op
from oarlock.ir.ops.reduction import ArgReduce, TopK
from oarlock.ir.types import BOOL, INT64, TensorType

HEAP_BYTES = 16  # Of scratch, for each element that a `Heap` may hold.


def order_key(x: Val, reverse: bool = False, nan_is_first: bool = False) -> Val:
    """An integer that orders as `x` does, with NaN on top. `nan_is_first` keeps it there when the order is reversed."""
    if x.dtype.kind != "f":
        return ~x if reverse else x
    k, dtype = x.code, bits_of(x.dtype)
    bits, top = x.bits_as(dtype), np.iinfo(dtype).max
    size = bits & top
    key = k.select(bits >= 0 if reverse else bits < 0, -size, size)
    is_nan = size > int(np.array(np.inf, x.dtype).view(dtype))
    return k.select(is_nan, -top if reverse and not nan_is_first else top, key)


@immutable
class _Entry:
    key: Val
    place: Val

    def is_worse_than(self, other: _Entry) -> Val:
        return (self.key < other.key) | (self.key.equals(other.key) & (self.place > other.place))


class Heap:
    """The best `capacity` elements seen so far, with the worst at the root, in scratch memory. Ties go to the first."""

    def __init__(self, k: KernelBuilder, capacity: Val, dtype: np.dtype) -> None:
        self._k, self._capacity = k, capacity
        self.places = k.scratch.of(INT64)
        self._keys = (self.places + capacity).of(bits_of(dtype))

    def rank(self, length: Val, read: Callable[[Val | Lanes], tuple[Val, Val]]) -> Val:
        """Leaves the best elements' indices in `places`, best first, and gives their number.

        `read` gives an element's key, and whether it takes part. The capacity must not be 0.
        """
        k = self._k
        size, bar = k.variable(0), k.variable(k.constant(0, self._keys.dtype))

        def is_admitted(key: Val, takes_part: Val) -> Val:
            return takes_part & ((key > bar.value) | (size.value < self._capacity))

        with k.loop(0, length, k.lanes) as start:
            lanes = k.vector(start, length)
            with (
                k.when(lanes.only(is_admitted(*read(lanes)), 0).fold(operator.or_)),  # Most vectors hold nothing.
                k.loop(start, k.minimum(start + k.lanes, length)) as place,
            ):
                key, takes_part = read(place)
                with k.when(is_admitted(key, takes_part)):
                    for has_room in k.either(size.value < self._capacity):
                        if has_room:
                            self._raise(_Entry(key, place), size.value)
                            size.value += 1
                        else:
                            self._sink(_Entry(key, place), size.value)
                    bar.value = self._keys[0]
        with k.loop(1, size.value) as done:
            last = size.value - done
            moved, worst = self._entry(last), self.places[0]
            self._sink(moved, last)
            self.places[last] = worst
        return size.value

    def _entry(self, slot: Val) -> _Entry:
        return _Entry(self._keys[slot], self.places[slot])

    def _store(self, slot: Val, entry: _Entry) -> None:
        self._keys[slot], self.places[slot] = entry.key, entry.place

    def _raise(self, entry: _Entry, slot: Val) -> None:
        k, hole = self._k, self._k.variable(slot)

        def parent() -> Val:
            return (hole.value - 1) // 2

        with k.while_(lambda: (hole.value > 0) & entry.is_worse_than(self._entry(parent()))):
            self._store(hole.value, self._entry(parent()))
            hole.value = parent()
        self._store(hole.value, entry)

    def _sink(self, entry: _Entry, size: Val) -> None:
        """Replaces the root."""
        k = self._k
        hole, left = k.variable(0), k.variable(1)
        with k.while_(lambda: left.value < size):
            right = k.minimum(left.value + 1, size - 1)
            slot = k.select(self._entry(right).is_worse_than(self._entry(left.value)), right, left.value)
            child, left.value = self._entry(slot), size
            with k.when(child.is_worse_than(entry)):
                self._store(hole.value, child)
                hole.value, left.value = slot, slot * 2 + 1
        self._store(hole.value, entry)


@immutable
class TopRows(Kernel):
    dtype: np.dtype
    largest: bool

    def __str__(self) -> str:
        return "top k"

    def emit(self, k: KernelBuilder) -> None:
        count = k.size("count")
        heap = Heap(k, count, self.dtype)
        with k.loop(*k.share(k.size("rows"))) as row:
            x = k.pointer("x", self.dtype) + row * k.size("stride")
            heap.rank(k.size("length"), lambda at: (order_key(x[at], not self.largest), k.constant(1, BOOL)))
            with k.loop(count) as n:
                k.pointer("indices", INT64)[row * count + n] = place = heap.places[n]
                k.pointer("values", self.dtype)[row * count + n] = x[place]


@immutable
class _Best(Kernel):
    dtype: np.dtype
    kind: str

    def __str__(self) -> str:
        return f"arg{self.kind}"

    def key(self, x: Val) -> Val:
        return order_key(x, self.kind == "min", nan_is_first=True)


@immutable
class BestOfRows(_Best):
    """Finds the best key, and then the first place that has it."""

    def emit(self, k: KernelBuilder) -> None:
        length = k.size("length")
        with k.loop(*k.share(k.size("rows"))) as row:
            x = k.pointer("x", self.dtype) + row * k.size("stride")
            best = fold_row(k, length, k.maximum, self.key(x[0]), lambda lanes: self.key(x[lanes]))
            place = k.variable(0)

            def lacks_best() -> Val:
                lanes = k.vector(place.value, length)
                return ~lanes.only(self.key(x[lanes]).equals(best), 0).fold(operator.or_)

            with k.while_(lambda: (place.value + k.lanes < length) & lacks_best()):
                place.value += k.lanes
            with k.while_(lambda: (place.value + 1 < length) & self.key(x[place.value]).differs(best)):
                place.value += 1
            k.pointer("out", INT64)[row] = place.value


def column_vector(k: KernelBuilder, item: Val, dtype: np.dtype) -> tuple[Val, Ptr, Lanes]:
    """One of the vectors of columns of a dense [outer, length, inner] `x`: its plane, that plane's start, its lanes."""
    length, inner = k.sizes("length inner")
    outer, vector = k.unravel(item, [(inner + (k.lanes - 1)) // k.lanes])
    return outer, k.pointer("x", dtype) + outer * length * inner, k.vector(vector * k.lanes, inner)


def launch_over_columns(b: Binder, kernel: Kernel, x: Tensor, axis: int) -> Tensor:
    """Launches a kernel that finds its work with `column_vector`."""
    (outer, length, inner), out = cube_shape(x.shape, axis), b.result()
    items = outer * -(-inner // b.target.lanes)
    b.launch_over(kernel, items, length * 4 + 20, x=dense(b, x), out=out, items=items, length=length, inner=inner)
    return out


@immutable
class BestOfColumns(_Best):
    def emit(self, k: KernelBuilder) -> None:
        length, inner = k.sizes("length inner")
        with k.loop(*k.share(k.size("items"))) as item:
            outer, x, lanes = column_vector(k, item, self.dtype)
            best, places = k.variable(self.key(x[lanes])), k.variable(k.zeros(INT64))
            with k.loop(1, length) as row:
                key = self.key(x[lanes + row * inner])
                places.value = k.select(key > best.value, row, places.value)
                best.value = k.maximum(best.value, key)
            k.pointer("out", INT64)[lanes + outer * inner] = places.value


def _has_keys(op: Op, x: TensorType) -> bool:
    return x.dtype.kind in "if"


def _axis_last(x: Tensor, axis: int) -> Tensor:
    return x.transposed([*range(axis), *range(axis + 1, len(x.shape)), axis])


@lowers(TopK, accepts=_has_keys)
def top_k(b: Binder, op: TopK, x: Tensor) -> list[Tensor]:
    x, count = _axis_last(x, op.axis), b.result().shape[op.axis]
    values, indices = (b.empty((*x.shape[:-1], count), dtype) for dtype in (x.dtype, INT64))
    last, x = len(x.shape) - 1, as_rows(b, x)
    b.launch_over(
        TopRows(x.dtype, op.largest),
        x.shape[0],
        x.shape[1] + count * 100,
        scratch_bytes=count * HEAP_BYTES,
        x=x,
        values=values,
        indices=indices,
        rows=x.shape[0],
        length=x.shape[1],
        stride=x.strides[0],
        count=count,
    )
    return [out.transposed([*range(op.axis), last, *range(op.axis, last)]) for out in (values, indices)]


@lowers(ArgReduce, accepts=_has_keys)
def arg_reduce(b: Binder, op: ArgReduce, x: Tensor) -> Tensor:
    if x.strides[op.axis] != 1 and cube_shape(x.shape, op.axis)[2] > 1:
        return launch_over_columns(b, BestOfColumns(x.dtype, op.kind), x, op.axis)
    x, out = as_rows(b, _axis_last(x, op.axis)), b.result()
    rows, length = x.shape
    kernel = BestOfRows(x.dtype, op.kind)
    b.launch_over(kernel, rows, length / 2 + 40, x=x, out=out, rows=rows, length=length, stride=x.strides[0])
    return out
