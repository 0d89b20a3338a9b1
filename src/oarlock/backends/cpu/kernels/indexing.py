"""Gathers and scatters. Each index is checked as it is read, and updates of one place are applied in order."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from oarlock.backends.cpu.codegen import pointwise
from oarlock.backends.cpu.codegen.builder import Index
from oarlock.backends.cpu.codegen.kernel import Kernel, KernelBuilder
from oarlock.backends.cpu.codegen.values import Lanes, Ptr, Val
from oarlock.backends.cpu.execution.binder import Binder
from oarlock.backends.cpu.kernels.copy import copy
from oarlock.backends.cpu.kernels.registry import lowers
from oarlock.backends.lowering.axes import check_not_empty, covered, cube_shape
from oarlock.backends.lowering.registry import on_anything
from oarlock.backends.lowering.tensor import Tensor
from oarlock.backends.lowering.views import dense, reshape
from oarlock.immutable import immutable
from oarlock.ir.ops.indexing import Gather, GatherElements, GatherND, ScatterElements, ScatterND
from oarlock.ir.types import FLOAT16, TensorType

_COMBINE: dict[str, Callable[[Val, Val], Val]] = {
    "add": operator.add,
    "mul": operator.mul,
    "max": pointwise.maximum,
    "min": pointwise.minimum,
}
_COLUMN_BLOCK = 256  # Scattering threads share out columns, since any two updates may be of one row.


def bits_of(dtype: np.dtype) -> np.dtype:
    """Kernels that only move elements are shared by all dtypes of one size."""
    return np.dtype(f"i{dtype.itemsize}")


@contextmanager
def _share_by_rows(k: KernelBuilder, rows: Val, length: Val) -> Iterator[tuple[Val, Val, Val]]:
    """This task's part of a matrix, as each row with a range of its columns. No element needs a division."""
    first, end = k.share(rows * length)
    with k.loop(first // length, (end - 1) // length + 1) as row:
        yield row, k.maximum(first - row * length, 0), k.minimum(end - row * length, length)


@immutable
class _Indexed(Kernel):
    dtype: np.dtype
    index_dtype: np.dtype
    wraps: bool
    combine: str  # How a scatter's update meets the old element.

    def put(self, out: Ptr, at: Index | Lanes, update: Val) -> None:
        out[at] = update if self.combine == "set" else _COMBINE[self.combine](out[at], update)


@immutable
class _ByCoordinates(_Indexed):
    depth: int
    is_scalar: bool  # Rows have one element.

    def row(self, k: KernelBuilder, n: Val) -> Val:
        """The row that the `n`th coordinates name."""
        indices, sizes = k.pointer("indices", self.index_dtype) + n * self.depth, k.table("sizes")
        row = k.checked_index(indices[0], sizes[0], self.wraps)
        for axis in range(1, self.depth):
            row = row * sizes[axis] + k.checked_index(indices[axis], sizes[axis], self.wraps)
        return row

    def columns(self, k: KernelBuilder, start: Index, stop: Val) -> Iterable[int | Lanes]:
        return [0] if self.is_scalar else k.across(start, stop)


@immutable
class GatherRows(_ByCoordinates):
    """out[outer, n, :] = x[outer, row(n), :]"""

    def __str__(self) -> str:
        return "gather"

    def emit(self, k: KernelBuilder) -> None:
        count, inner = k.sizes("count inner")
        with _share_by_rows(k, k.size("outer"), count) as (outer, start, stop), k.loop(start, stop) as n:
            x = k.pointer("x", self.dtype) + outer * k.size("outer_stride") + self.row(k, n) * k.size("stride")
            out = k.pointer("out", self.dtype) + (outer * count + n) * inner
            for at in self.columns(k, 0, inner):
                out[at] = x[at]


@immutable
class ScatterRows(_ByCoordinates):
    """out[row(n), :] takes updates[n, :]"""

    def __str__(self) -> str:
        return "scatter"

    def emit(self, k: KernelBuilder) -> None:
        inner = k.size("inner")
        first, end = k.share(inner)
        with k.loop(k.size("count")) as n:
            out = k.pointer("out", self.dtype) + self.row(k, n) * inner
            updates = k.pointer("updates", self.dtype) + n * inner
            for at in self.columns(k, first, end):
                self.put(out, at, updates[at])


def _element(k: KernelBuilder, name: str, dtype: np.dtype, *place: Val) -> Ptr:
    """An element of a cube with any strides, which `_cubes` gives."""
    return k.pointer(name, dtype) + sum(at * k.size(f"{name}{axis}") for axis, at in enumerate(place))


@immutable
class _AlongAxis(_Indexed):
    def target(self, k: KernelBuilder, outer: Val, n: Val, column: Val) -> Ptr:
        index = _element(k, "indices", self.index_dtype, outer, n, column)[0]
        return _element(k, "x", self.dtype, outer, k.checked_index(index, k.size("length"), self.wraps), column)


@immutable
class GatherAlong(_AlongAxis):
    def __str__(self) -> str:
        return "gather elements"

    def emit(self, k: KernelBuilder) -> None:
        count, inner = k.sizes("count inner")
        with (
            _share_by_rows(k, k.size("outer"), count) as (outer, start, stop),
            k.loop(start, stop) as n,
            k.loop(inner) as column,
        ):
            k.pointer("out", self.dtype)[(outer * count + n) * inner + column] = self.target(k, outer, n, column)[0]


@immutable
class ScatterAlong(_AlongAxis):
    def __str__(self) -> str:
        return "scatter elements"

    def emit(self, k: KernelBuilder) -> None:
        with (
            _share_by_rows(k, *k.sizes("outer inner")) as (outer, start, stop),
            k.loop(k.size("count")) as n,
            k.loop(start, stop) as column,
        ):
            self.put(self.target(k, outer, n, column), 0, _element(k, "updates", self.dtype, outer, n, column)[0])


def _cubes(b: Binder, axis: int, **tensors: Tensor) -> dict[str, Tensor | int]:
    arguments: dict[str, Tensor | int] = {}
    for name, x in tensors.items():
        arguments[name] = cube = reshape(b, x, cube_shape(x.shape, axis))
        arguments |= {f"{name}{n}": stride for n, stride in enumerate(cube.strides)}
    return arguments


@lowers(Gather, GatherND, accepts=on_anything)
def gather(b: Binder, op: Gather | GatherND, x: Tensor, indices: Tensor) -> Tensor:
    axis, depth, wraps = (op.axis, 1, op.wraps) if isinstance(op, Gather) else (0, indices.shape[-1], True)
    sizes, count, out = x.shape[axis : axis + depth], indices.size // depth, b.result()
    check_not_empty(b, sizes)
    outer, _, inner = shape = math.prod(x.shape[:axis]), math.prod(sizes), math.prod(x.shape[axis + depth :])
    x = reshape(b, x, shape)
    x = x if inner == 1 or x.strides[2] == 1 else dense(b, x)
    b.launch_over(
        GatherRows(bits_of(x.dtype), indices.dtype, wraps, "set", depth, inner == 1),
        outer * count,
        inner / 4 + 4,
        x=x,
        indices=dense(b, indices),
        out=out,
        sizes=list(sizes),
        outer=outer,
        count=count,
        inner=inner,
        outer_stride=x.strides[0],
        stride=x.strides[1],
    )
    return out


@lowers(GatherElements, accepts=on_anything)
def gather_elements(b: Binder, op: GatherElements, x: Tensor, indices: Tensor) -> Tensor:
    (outer, count, inner), length, out = cube_shape(indices.shape, op.axis), x.shape[op.axis], b.result()
    check_not_empty(b, (length,))
    cubes = _cubes(b, op.axis, x=covered(x, indices, op.axis), indices=indices)
    kernel = GatherAlong(bits_of(x.dtype), indices.dtype, op.wraps, "set")
    b.launch_over(
        kernel, outer * count, inner * 3, out=out, outer=outer, count=count, inner=inner, length=length, **cubes
    )
    return out


def _can_combine(op: ScatterND | ScatterElements, x: TensorType, *others: TensorType) -> bool:
    return op.combine == "set" or (x.dtype != FLOAT16 and x.dtype.kind != "b")


def _updated_dtype(op: ScatterND | ScatterElements, x: Tensor) -> np.dtype:
    return bits_of(x.dtype) if op.combine == "set" else x.dtype


@lowers(ScatterND, accepts=_can_combine)
def scatter(b: Binder, op: ScatterND, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    depth, out = indices.shape[-1], b.result()
    count, inner = indices.size // depth, math.prod(x.shape[depth:])
    copy(b, x, out)
    if count:
        step = b.step(inner, count / 4, _COLUMN_BLOCK)
        b.launch(
            ScatterRows(_updated_dtype(op, x), indices.dtype, True, op.combine, depth, inner == 1),
            -(-inner // step),
            step=step,
            out=out,
            indices=dense(b, indices),
            updates=dense(b, updates),
            sizes=list(x.shape[:depth]),
            count=count,
            inner=inner,
        )
    return out


@lowers(ScatterElements, accepts=_can_combine)
def scatter_elements(b: Binder, op: ScatterElements, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    (outer, count, inner), out = cube_shape(indices.shape, op.axis), b.result()
    copy(b, x, out)
    if indices.size:
        reached = work = covered(out, indices, op.axis)
        if not reached.is_dense:
            copy(b, reached, work := b.empty(reached.shape, x.dtype))
        cubes = _cubes(b, op.axis, x=work, indices=indices, updates=updates)
        kernel = ScatterAlong(_updated_dtype(op, x), indices.dtype, True, op.combine)
        b.launch_over(
            kernel, outer * inner, count * 4, outer=outer, count=count, inner=inner, length=x.shape[op.axis], **cubes
        )
        if work is not reached:
            copy(b, work, reached)
    return out
