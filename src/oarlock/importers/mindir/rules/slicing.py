"""Reading and replacing slices."""

import numpy as np

from oarlock.errors import ShapeError
from oarlock.importers.formulas import take_diagonal
from oarlock.importers.mindir.arguments import Dims, Ints
from oarlock.importers.mindir.registry import mindir_op
from oarlock.ir import dims
from oarlock.ir.builder import GraphBuilder, Span, normal_axis, python_span
from oarlock.ir.dims import Dim
from oarlock.ir.graph import Value
from oarlock.ir.ops.movement import UpdateSlice


def _from_start(index: Dim, length: Dim) -> Dim:
    return dims.if_negative(index, index + length, index)


@mindir_op("StridedSlice StridedSliceV2")
def strided_slice(
    g: GraphBuilder,
    x: Value,
    begin: Dims,
    end: Dims,
    strides: Ints,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Value:
    """Python's subscripts. Bit n of a mask is about entry n, and axes past the last entry stay whole."""
    named = sum(not (ellipsis_mask | new_axis_mask) >> n & 1 for n in range(len(begin)))
    if named > x.rank or ellipsis_mask.bit_count() > 1:
        raise ShapeError(f"a subscript of {len(begin)} entries does not fit {x.type}")
    spans: dict[int, Span] = {}
    shape: list[Dim] = []
    axis = 0
    for n, (start, stop, step) in enumerate(zip(begin, end, strides, strict=True)):
        if ellipsis_mask >> n & 1:
            shape += x.shape[axis : axis + x.rank - named]
            axis += x.rank - named
        elif new_axis_mask >> n & 1:
            shape.append(1)
        elif shrink_axis_mask >> n & 1:
            spans[axis] = 0 if begin_mask >> n & 1 else _from_start(start, x.shape[axis]), 1, 1
            axis += 1
        else:
            bounds = None if begin_mask >> n & 1 else start, None if end_mask >> n & 1 else stop
            spans[axis] = python_span(x.shape[axis], *bounds, step)
            shape.append(spans[axis][1])
            axis += 1
    return g.reshape(g.slice(x, spans), (*shape, *x.shape[axis:]))


@mindir_op("Slice")
def slice_by_size(g: GraphBuilder, x: Value, begin: Dims, size: Dims) -> Value:
    """A size of -1 runs to the end."""
    spans = zip(x.shape, begin, size, strict=True)
    return g.slice(
        x, {n: (at, dims.if_negative(count, length - at, count), 1) for n, (length, at, count) in enumerate(spans)}
    )


@mindir_op("SliceExt SliceExtView")
def slice_axis(g: GraphBuilder, x: Value, dim: int, start: Dim | None, end: Dim | None, step: int = 1) -> Value:
    return g.slice(x, {dim: python_span(x.shape[normal_axis(dim, x.rank)], start, end, step)})


@mindir_op("Narrow NarrowView")
def narrow(g: GraphBuilder, x: Value, dim: int, start: Dim, length: Dim) -> Value:
    return g.narrow(x, dim, _from_start(start, x.shape[normal_axis(dim, x.rank)]), length)


@mindir_op("SelectExt SelectExtView")
def select_index(g: GraphBuilder, x: Value, dim: int, index: Dim) -> Value:
    return g.squeeze(narrow(g, x, dim, index, 1), [dim])


@mindir_op("TensorCopySlices")
def replace_slice(g: GraphBuilder, x: Value, value: Value, begin: Dims, end: Dims, strides: Ints) -> Value:
    spans = [*map(python_span, x.shape, begin, end, strides), *((0, length, 1) for length in x.shape[len(begin) :])]
    starts, sizes, steps = zip(*spans)
    value = g.broadcast(value, sizes) if dims.differ(value.size, dims.product(sizes)) else g.reshape(value, sizes)
    return g.apply(UpdateSlice(starts, steps), x, g.cast(value, x.dtype))


@mindir_op("Diagonal DiagonalView")
def diagonal(g: GraphBuilder, x: Value, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Value:
    return take_diagonal(g, x, offset, dim1, dim2)


@mindir_op("DiagPart")
def diagonal_of_halves(g: GraphBuilder, x: Value) -> Value:
    """The inverse of `Diag`."""
    half = x.shape[: x.rank // 2]
    return g.reshape(diagonal(g, g.reshape(x, (dims.product(half),) * 2)), half)


@mindir_op("Trace TraceExt TraceV2")
def trace(
    g: GraphBuilder, x: Value, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: np.dtype | None = None
) -> Value:
    return g.reduce("sum", g.cast(diagonal(g, x, offset, axis1, axis2), dtype or x.dtype), [-1])
