"""Gathers and scatters. Each index is checked as it is read, and updates of one place are applied in order.

The indexed tensor is seen as [outer, the indexed axes, inner].
"""

from __future__ import annotations

from oarlock.backends.cuda.codegen.builder import KernelBuilder
from oarlock.backends.cuda.codegen.maths import where
from oarlock.backends.cuda.codegen.pointwise import apply
from oarlock.backends.cuda.codegen.values import Index, masks_of, widened
from oarlock.backends.cuda.kernels.common.output import store_checked
from oarlock.backends.cuda.kernels.common.tiling import tile_over
from oarlock.backends.cuda.kernels.registry import lowers
from oarlock.backends.cuda.launching.builder import LaunchBuilder
from oarlock.backends.cuda.launching.launch_list import IndexOutOfRange
from oarlock.backends.lowering.axes import check_not_empty, covered, cube_shape
from oarlock.backends.lowering.extents import Extent, fixed, product
from oarlock.backends.lowering.registry import on_anything
from oarlock.backends.lowering.tensor import Tensor
from oarlock.ir.ops.indexing import Gather, GatherElements, GatherND, ScatterElements, ScatterND
from oarlock.ir.types import BOOL, INT64, TensorType


def _load_index(
    b: LaunchBuilder, k: KernelBuilder, indices: Tensor, *at: Index, size: Extent, wraps: bool = True
) -> Index:
    """Loads `indices[at]`, as positions along an axis of `size`. One that is out of range is masked, and is a fault.

    The fault's word gets the index itself, for the message. That is never 0, which is in range.
    """
    index, length = k.let("index", k.load("given", indices, *at).to(INT64)), k.integer("length", size)
    lowest = 0 - length if wraps else 0
    is_valid = k.let("index_ok", (index >= lowest) & (index < length))
    fault = k.pointer("fault", b.fault_word(IndexOutOfRange(b.instance.node, fixed(size))))
    k.store_at(fault + index * 0, index, (index < lowest) | (index >= length))  # The zeros make a tile of addresses.
    return Index(k.let("wrapped", where(index < 0, index + length, index)), (is_valid, *masks_of(*at)))


def _load_coordinates(b: LaunchBuilder, k: KernelBuilder, x: Tensor, indices: Tensor, n: Index) -> list[Index]:
    """The `n`th row of `indices`, as positions along the first axes of `x`."""
    coordinates, n = [], n.over(len(indices.shape) - 1)
    for axis in range(fixed(indices.shape[-1])):
        column = indices.view(indices.shape[:-1], indices.strides[:-1], axis * indices.strides[-1])
        coordinates.append(_load_index(b, k, column, n, size=x.shape[axis]))
    return coordinates


@lowers(Gather, GatherND, GatherElements, accepts=on_anything)
def gather(b: LaunchBuilder, op: Gather | GatherND | GatherElements, x: Tensor, indices: Tensor) -> Tensor:
    axis, end = (0, fixed(indices.shape[-1])) if isinstance(op, GatherND) else (op.axis, op.axis + 1)
    check_not_empty(b, x.shape[axis:end])
    x = covered(x, indices, axis) if isinstance(op, GatherElements) else x
    result, k = b.result(), b.kernel("gather")
    outer_size, inner_size = product(x.shape[:axis]), product(x.shape[end:])
    out = Tensor.over(result.buffer, result.dtype, (result.size // inner_size, inner_size))
    row, column, _ = tile_over(k, out.shape)
    positions = k.unravel("position", row.value, [k.integer("count", out.shape[0] // outer_size)])
    outer, n = Index(positions[0], row.masks, axis), Index(positions[1], row.masks)
    inner = column.over(len(x.shape) - end)
    if isinstance(op, GatherND):
        picked = _load_coordinates(b, k, x, indices, n)
    else:
        at = [n.over(len(indices.shape))] if isinstance(op, Gather) else [outer, n, inner]
        picked = [_load_index(b, k, indices, *at, size=x.shape[axis], wraps=op.wraps)]
    store_checked(b, k, out, k.load("x", x, outer, *picked, inner), row, column)
    b.launch(k)
    return result


def _can_combine(op: ScatterND | ScatterElements, x: TensorType, *others: TensorType) -> bool:
    return op.combine == "set" or x.dtype != BOOL


@lowers(ScatterND, ScatterElements, accepts=_can_combine)
def scatter(b: LaunchBuilder, op: ScatterND | ScatterElements, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """Each task has a tile of the outer and inner axes, and goes through all the indices in turn."""
    result, k = b.empty(x.shape, b.instance.outputs[0].dtype), b.kernel("scatter")
    b.copy(x, result)
    if not updates.size:
        return result
    if isinstance(op, ScatterND):
        axis, end, count_axes, out = 0, fixed(indices.shape[-1]), len(indices.shape) - 1, result
        outer_size, count, inner_size = product(()), indices.size // end, product(x.shape[end:])
    else:
        axis, end, count_axes, out = op.axis, op.axis + 1, 1, covered(result, indices, op.axis)
        outer_size, count, inner_size = cube_shape(indices.shape, axis)
    row, column, _ = tile_over(k, (outer_size, inner_size))
    outer, inner = row.over(axis), column.over(len(out.shape) - end)
    with k.loop("n", k.integer("count", count)) as n:
        at = outer, Index(n, axes=count_axes), inner
        if isinstance(op, ScatterND):
            picked = _load_coordinates(b, k, x, indices, Index(n))
        else:
            picked = [_load_index(b, k, indices, *at, size=x.shape[axis])]
        y = k.load("update", updates, *at)
        if op.combine != "set":
            y = k.let("y", apply(k, op.combine, widened(out.dtype), k.load("old", out, outer, *picked, inner), y))
            k.barrier()  # A place may be read by one thread and written by another.
        k.store("out", out, y, outer, *picked, inner)
        k.barrier()
    b.launch(k)
    return result
