"""Gathers and scatters. Each index is checked as it is read, and updates of one place are applied in order."""

from __future__ import annotations

import math
from typing import Any

from oarlock.backends.cuda.codegen.code import Code, Index, all_of
from oarlock.backends.cuda.codegen.pointwise import apply, widened
from oarlock.backends.cuda.execution.binder import BadIndex, Binder
from oarlock.backends.cuda.kernels.registry import lowers
from oarlock.backends.cuda.kernels.sink import put, tile_over
from oarlock.backends.lowering.axes import check_not_empty, covered, cube_shape
from oarlock.backends.lowering.registry import on_anything
from oarlock.backends.lowering.tensor import Tensor
from oarlock.ir.ops.indexing import Gather, GatherElements, GatherND, ScatterElements, ScatterND
from oarlock.ir.types import BOOL, TensorType


def _checked(b: Binder, k: Code, name: str, size: int, wraps: bool, indices: Tensor, *place: Index) -> Index:
    """Loads indices into an axis. A bad one is never 0, so it can be its own alarm; what it names is masked."""
    index, length = k.let(name, f"{k.load(name, indices, *place)}.to(tl.int64)"), k.integer("length", size)
    lowest, alarm = f"0 - {length}" if wraps else "0", k.pointer("alarm", b.alarm(BadIndex(b.instance.node, size)))
    k(
        f"{name}_ok = ({index} >= {lowest}) & ({index} < {length})",
        f"tl.store({alarm} + {index} * 0, {index}, mask=({index} < {lowest}) | ({index} >= {length}))",
        f"{index} = tl.where({index} < 0, {index} + {length}, {index})",
    )
    return Index(index, " & ".join(filter(None, [f"{name}_ok", all_of(*place)])))


def _coordinates(b: Binder, k: Code, x: Tensor, indices: Tensor, n: Index) -> list[Index]:
    """The `n`th coordinates along the first axes of `x`."""
    rank, axes = len(indices.shape) - 1, range(indices.shape[-1])
    columns = (indices.view(indices.shape[:-1], indices.strides[:-1], axis * indices.strides[-1]) for axis in axes)
    return [
        _checked(b, k, f"index{axis}", x.shape[axis], True, column, n.over(rank)) for axis, column in enumerate(columns)
    ]


@lowers(Gather, GatherND, GatherElements, accepts=on_anything)
def gather(b: Binder, op: Any, x: Tensor, indices: Tensor) -> Tensor:
    axis, depth = (0, indices.shape[-1]) if isinstance(op, GatherND) else (op.axis, 1)
    check_not_empty(b, x.shape[axis : axis + depth])
    x = covered(x, indices, axis) if isinstance(op, GatherElements) else x
    inner_axes, result, k = len(x.shape) - axis - depth, b.result(), b.code("gather")
    outer_size, inner = math.prod(x.shape[:axis]), math.prod(x.shape[axis + depth :])
    out = Tensor.over(result.buffer, result.dtype, (result.size // inner, inner))
    row, column, _ = tile_over(k, out.shape)
    counters = k.unravel("place", row, [k.integer("count", out.shape[0] // outer_size)])
    outer, n, within = Index(counters[0], row.mask, axis), Index(counters[1], row.mask), column.over(inner_axes)
    if isinstance(op, GatherND):
        picked = _coordinates(b, k, x, indices, n)
    else:
        place = [n.over(len(indices.shape))] if isinstance(op, Gather) else [outer, n, within]
        picked = [_checked(b, k, "index", x.shape[axis], op.wraps, indices, *place)]
    put(b, k, out, k.load("x", x, outer, *picked, within), row, column)
    b.launch(k)
    return result


def _can_combine(op: ScatterND | ScatterElements, x: TensorType, *others: TensorType) -> bool:
    return op.combine == "set" or x.dtype != BOOL


@lowers(ScatterND, ScatterElements, accepts=_can_combine)
def scatter(b: Binder, op: Any, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """Programs share out the places that no index chooses, and each goes through the indices in turn."""
    result, k = b.empty(x.shape, b.instance.outputs[0].dtype), b.code("scatter")
    b.copy(x, result)
    if not updates.size:
        return result
    if isinstance(op, ScatterND):
        axis, depth, count_axes, out = 0, indices.shape[-1], len(indices.shape) - 1, result
        outer_size, count, inner = 1, indices.size // depth, math.prod(x.shape[depth:])
    else:
        axis, depth, count_axes, out = op.axis, 1, 1, covered(result, indices, op.axis)
        outer_size, count, inner = cube_shape(indices.shape, axis)
    row, column, _ = tile_over(k, (outer_size, inner))
    outer, within = row.over(axis), column.over(len(out.shape) - axis - depth)
    with k.loop("n", k.integer("count", count)) as n:
        place = outer, Index(n, axes=count_axes), within
        if isinstance(op, ScatterND):
            picked = _coordinates(b, k, x, indices, Index(n))
        else:
            picked = [_checked(b, k, "index", x.shape[axis], True, indices, *place)]
        y = k.load("update", updates, *place)
        if op.combine != "set":
            y = k.let("y", apply(str, op.combine, widened(out.dtype), k.load("old", out, outer, *picked, within), y))
            k("tl.debug_barrier()")  # A place may be read by one thread and written by another.
        k.store("out", out, y, outer, *picked, within)
        k("tl.debug_barrier()")
    b.launch(k)
    return result
