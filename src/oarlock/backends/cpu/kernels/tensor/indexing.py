"""Gathers and scatters. Each index is checked as it is read, and updates of one place are applied in order."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from oarlock.backends.cpu.codegen.arguments import Arguments, Int, Ints, KernelBuilder, Pointer
from oarlock.backends.cpu.codegen.builder import Index
from oarlock.backends.cpu.codegen.kernel import Args, Kernel, Task
from oarlock.backends.cpu.codegen.values import Lanes, Ptr, Val
from oarlock.backends.cpu.kernels.common.folding import COMBINE
from oarlock.backends.cpu.kernels.common.matrix import Strided
from oarlock.backends.cpu.kernels.registry import lowers
from oarlock.backends.cpu.kernels.tensor.copy import copy
from oarlock.backends.cpu.kernels.tensor.map import bits_of
from oarlock.backends.cpu.launching.builder import LaunchBuilder, items_per_task
from oarlock.backends.lowering.axes import check_not_empty, covered, cube_shape
from oarlock.backends.lowering.extents import fixed, product, round_up
from oarlock.backends.lowering.registry import on_anything
from oarlock.backends.lowering.tensor import Tensor
from oarlock.backends.lowering.views import dense, reshape, with_dense_rows
from oarlock.immutable import immutable
from oarlock.ir.ops.indexing import Gather, GatherElements, GatherND, ScatterElements, ScatterND
from oarlock.ir.types import FLOAT16, TensorType

_COLUMN_BLOCK = 256  # Scattering threads share out columns, since any two updates may be of one row.


@contextmanager
def _by_rows(k: KernelBuilder, task: Task, length: Val) -> Iterator[tuple[Val, Val, Val]]:
    """A task's items as places in rows of `length`: each row, with a range of its columns. That spares divisions."""
    with k.loop(task.first // length, (task.end - 1) // length + 1) as row:
        yield row, k.maximum(task.first - row * length, 0), k.minimum(task.end - row * length, length)


@immutable
class _Indexed(Kernel[Args]):
    dtype: np.dtype
    index_dtype: np.dtype
    wraps: bool  # Whether a negative index counts from the end.
    combine: str  # How a scatter's update meets the old element.

    def put(self, out: Ptr, at: Index | Lanes, update: Val) -> None:
        out[at] = update if self.combine == "set" else COMBINE[self.combine](out[at], update)


class Coordinates(Arguments):
    """A list of coordinates, each of which names a row of a tensor."""

    indices: Pointer
    count: Int
    sizes: Ints  # Of the axes that they index.


@immutable
class _ByCoordinates(_Indexed[Args]):
    depth: int  # Indices in one coordinate.
    is_scalar: bool  # Rows have one element.

    def row(self, k: KernelBuilder, coordinates: Coordinates, n: Val) -> Val:
        """The row that the `n`th coordinates name."""
        indices, sizes = coordinates.indices.of(self.index_dtype) + n * self.depth, coordinates.sizes
        row = k.checked_index(indices[0], sizes[0], self.wraps)
        for axis in range(1, self.depth):
            row = row * sizes[axis] + k.checked_index(indices[axis], sizes[axis], self.wraps)
        return row

    def columns(self, k: KernelBuilder, start: Index, stop: Val) -> Iterable[int | Lanes]:
        return [0] if self.is_scalar else k.across(start, stop)


class GatherArguments(Arguments):
    x: Strided
    coordinates: Coordinates
    out: Pointer
    columns: Int


@immutable
class GatherRows(_ByCoordinates[GatherArguments]):
    """out[outer, n, :] = x[outer, row(n), :]"""

    def __str__(self) -> str:
        return "gather"

    def emit(self, k: KernelBuilder, args: GatherArguments, task: Task) -> None:
        count = args.coordinates.count
        with _by_rows(k, task, count) as (outer, start, stop), k.loop(start, stop) as n:
            x = args.x.at(k, outer, self.row(k, args.coordinates, n), dtype=self.dtype)
            out = args.out.of(self.dtype) + (outer * count + n) * args.columns
            for at in self.columns(k, 0, args.columns):
                out[at] = x[at]


class ScatterArguments(Arguments):
    updates: Pointer
    coordinates: Coordinates
    out: Pointer
    columns: Int


@immutable
class ScatterRows(_ByCoordinates[ScatterArguments]):
    """out[row(n), :] takes updates[n, :]. An item is a column."""

    def __str__(self) -> str:
        return "scatter"

    def emit(self, k: KernelBuilder, args: ScatterArguments, task: Task) -> None:
        with k.loop(args.coordinates.count) as n:
            out = args.out.of(self.dtype) + self.row(k, args.coordinates, n) * args.columns
            updates = args.updates.of(self.dtype) + n * args.columns
            for at in self.columns(k, task.first, task.end):
                self.put(out, at, updates[at])


class AlongAxisArguments(Arguments):
    """Three cubes, [outer, the axis, columns]. Each index names the element of `indexed` that goes with a value."""

    indexed: Strided
    indices: Strided
    values: Strided
    length: Int  # Of the axis in `indexed`.
    count: Int  # Of the axis in the others.
    columns: Int


@immutable
class _AlongAxis(_Indexed[AlongAxisArguments]):
    def elements(self, k: KernelBuilder, args: AlongAxisArguments, outer: Val, n: Val, column: Val) -> tuple[Ptr, Ptr]:
        """The element that an index names, and the value that goes with it."""
        index = args.indices.at(k, outer, n, column, dtype=self.index_dtype)[0]
        named = args.indexed.at(k, outer, k.checked_index(index, args.length, self.wraps), column, dtype=self.dtype)
        return named, args.values.at(k, outer, n, column, dtype=self.dtype)


@immutable
class GatherAlong(_AlongAxis):
    def __str__(self) -> str:
        return "gather elements"

    def emit(self, k: KernelBuilder, args: AlongAxisArguments, task: Task) -> None:
        with _by_rows(k, task, args.count) as (outer, start, stop), k.loop(start, stop) as n:  # noqa: SIM117
            with k.loop(args.columns) as column:
                named, value = self.elements(k, args, outer, n, column)
                value[0] = named[0]


@immutable
class ScatterAlong(_AlongAxis):
    def __str__(self) -> str:
        return "scatter elements"

    def emit(self, k: KernelBuilder, args: AlongAxisArguments, task: Task) -> None:
        with _by_rows(k, task, args.columns) as (outer, start, stop), k.loop(args.count) as n:  # noqa: SIM117
            with k.loop(start, stop) as column:
                named, value = self.elements(k, args, outer, n, column)
                self.put(named, 0, value[0])


def _along_axis(b: LaunchBuilder, axis: int, indexed: Tensor, indices: Tensor, values: Tensor) -> AlongAxisArguments:
    cubes = [Strided.of(reshape(b, x, cube_shape(x.shape, axis))) for x in (indexed, indices, values)]
    _, count, columns = cube_shape(indices.shape, axis)
    return AlongAxisArguments(
        indexed=cubes[0], indices=cubes[1], values=cubes[2], length=indexed.shape[axis], count=count, columns=columns
    )


@lowers(Gather, GatherND, accepts=on_anything)
def gather(b: LaunchBuilder, op: Gather | GatherND, x: Tensor, indices: Tensor) -> Tensor:
    axis, depth, wraps = (op.axis, 1, op.wraps) if isinstance(op, Gather) else (0, fixed(indices.shape[-1]), True)
    sizes, count, out = x.shape[axis : axis + depth], indices.size // depth, b.result()
    check_not_empty(b, sizes)
    outer, _, columns = shape = product(x.shape[:axis]), product(sizes), product(x.shape[axis + depth :])
    x = reshape(b, x, shape)
    x = x if columns == 1 else with_dense_rows(b, x)
    coordinates = Coordinates(indices=dense(b, indices), count=count, sizes=sizes)
    args = GatherArguments(x=Strided.of(x), coordinates=coordinates, out=out, columns=columns)
    kernel = GatherRows(bits_of(x.dtype), indices.dtype, wraps, "set", depth, bool(columns == 1))
    b.launch(kernel, args, outer * count, cycles=columns / 4 + 4)
    return out


@lowers(GatherElements, accepts=on_anything)
def gather_elements(b: LaunchBuilder, op: GatherElements, x: Tensor, indices: Tensor) -> Tensor:
    (outer, count, columns), out = cube_shape(indices.shape, op.axis), b.result()
    check_not_empty(b, (x.shape[op.axis],))
    args = _along_axis(b, op.axis, covered(x, indices, op.axis), indices, out)
    b.launch(GatherAlong(bits_of(x.dtype), indices.dtype, op.wraps, "set"), args, outer * count, cycles=columns * 3)
    return out


def _can_combine(op: ScatterND | ScatterElements, x: TensorType, *others: TensorType) -> bool:
    return op.combine == "set" or (x.dtype != FLOAT16 and x.dtype.kind != "b")


def _updated_dtype(op: ScatterND | ScatterElements, x: Tensor) -> np.dtype:
    return bits_of(x.dtype) if op.combine == "set" else x.dtype


@lowers(ScatterND, accepts=_can_combine)
def scatter(b: LaunchBuilder, op: ScatterND, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    depth, out = fixed(indices.shape[-1]), b.result()
    count, columns = indices.size // depth, product(x.shape[depth:])
    copy(b, x, out)
    if count:
        coordinates = Coordinates(indices=dense(b, indices), count=count, sizes=x.shape[:depth])
        args = ScatterArguments(updates=dense(b, updates), coordinates=coordinates, out=out, columns=columns)
        kernel = ScatterRows(_updated_dtype(op, x), indices.dtype, True, op.combine, depth, bool(columns == 1))
        per_task = round_up(items_per_task(b.threads, columns, count / 4), _COLUMN_BLOCK)
        b.launch(kernel, args, columns, count / 4, per_task)
    return out


@lowers(ScatterElements, accepts=_can_combine)
def scatter_elements(b: LaunchBuilder, op: ScatterElements, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    (outer, count, columns), out = cube_shape(indices.shape, op.axis), b.result()
    copy(b, x, out)
    if indices.size:
        reached = work = covered(out, indices, op.axis)
        if not reached.is_dense:
            copy(b, reached, work := b.empty(reached.shape, x.dtype))
        kernel = ScatterAlong(_updated_dtype(op, x), indices.dtype, True, op.combine)
        b.launch(kernel, _along_axis(b, op.axis, work, indices, updates), outer * columns, cycles=count * 4)
        if work is not reached:
            copy(b, work, reached)
    return out
