"""Picking and placing elements by index."""

from collections.abc import Callable
from typing import Literal

from oarlock.errors import ShapeError
from oarlock.importers.onnx.arguments import require
from oarlock.importers.onnx.registry import onnx_op
from oarlock.ir.builder import GraphBuilder, normal_axis
from oarlock.ir.dims import Symbol
from oarlock.ir.graph import Value
from oarlock.ir.op import Op
from oarlock.ir.ops.indexing import Combine, GatherElements, GatherND, NonZero, ScatterElements, ScatterND
from oarlock.ir.types import BOOL, INT64

Reduction = Literal["none", "add", "mul", "max", "min", "mean"]


@onnx_op("Gather")
def gather(g: GraphBuilder, x: Value, indices: Value, *, axis: int = 0) -> Value:
    return g.gather(x, indices, axis)


@onnx_op("GatherElements")
def gather_elements(g: GraphBuilder, x: Value, indices: Value, *, axis: int = 0) -> Value:
    return g.apply(GatherElements(normal_axis(axis, x.rank)), x, indices)


@onnx_op("GatherND")
def gather_nd(g: GraphBuilder, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    if not 0 <= batch_dims < min(x.rank, indices.rank):
        raise ShapeError(f"{x.type} and {indices.type} cannot share {batch_dims} axes")
    indices = _with_fixed_depth(g, indices)
    batch = [_positions(g, indices, axis) for axis in range(batch_dims)]
    columns = [g.broadcast(g.cast(place, indices.dtype), (*indices.shape[:-1], 1)) for place in batch]
    return g.apply(GatherND(), x, g.concat([*columns, indices], -1))


@onnx_op("Scatter ScatterElements")
def scatter_elements(
    g: GraphBuilder, x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: Reduction = "none"
) -> Value:
    return _scattered(g, lambda how: ScatterElements(normal_axis(axis, x.rank), how), x, indices, updates, reduction)


@onnx_op("ScatterND")
def scatter_nd(g: GraphBuilder, x: Value, indices: Value, updates: Value, *, reduction: Reduction = "none") -> Value:
    indices = _with_fixed_depth(g, indices)
    if indices.shape[-1] != 0:
        return _scattered(g, ScatterND, x, indices, updates, reduction)
    whole = g.full((*indices.shape[:-1], 1), 0, INT64)  # No coordinates stand for the whole tensor.
    return g.squeeze(_scattered(g, ScatterND, g.unsqueeze(x, 0), whole, updates, reduction), [0])


def _scattered(
    g: GraphBuilder, scatter: Callable[[Combine], Op], x: Value, indices: Value, updates: Value, reduction: Reduction
) -> Value:
    if reduction != "mean":
        return g.apply(scatter("set" if reduction == "none" else reduction), x, indices, updates)
    is_float = x.dtype.kind == "f"
    own, added = (z if is_float or z.dtype.itemsize == 8 else g.cast(z, INT64) for z in (x, updates))
    totals = g.apply(scatter("add"), own, indices, added)
    counts = g.apply(scatter("add"), g.full(x.shape, 1, own.dtype), indices, g.full(updates.shape, 1, own.dtype))
    return g.cast(g.elementwise("div" if is_float else "floordiv", totals, counts), x.dtype)


@onnx_op("TensorScatter")
def tensor_scatter(
    g: GraphBuilder,
    cache: Value,
    update: Value,
    starts: Value | None,
    *,
    axis: int = -2,
    mode: Literal["linear", "circular"] = "linear",
) -> Value:
    axis = normal_axis(axis, cache.rank)
    places = _positions(g, update, axis)
    if starts:
        places = g.add(places, g.reshape(starts, (update.shape[0], *[1] * (update.rank - 1))))
    if mode == "circular":
        places = g.elementwise("mod", places, cache.shape[axis])
    return g.apply(ScatterElements(axis), cache, g.broadcast(places, update.shape), update)


@onnx_op("ReverseSequence")
def reverse_sequence(g: GraphBuilder, x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0) -> Value:
    if {batch_axis, time_axis} != {0, 1}:
        raise ShapeError("the batch and the time must be the first two axes")
    require(g, g.elementwise("ge", lengths, 0), "a sequence's length cannot be negative")
    times = _positions(g, x, time_axis)
    ends = g.reshape(lengths, (x.shape[batch_axis], *[1] * (x.rank - 1 - batch_axis)))
    places = g.where(g.elementwise("lt", times, ends), g.sub(g.sub(ends, 1), times), times)
    return g.apply(GatherElements(time_axis), x, g.broadcast(places, x.shape))


@onnx_op("NonZero")
def nonzero(g: GraphBuilder, x: Value) -> Value:
    return g.transpose(g.apply(NonZero(Symbol()), x), (1, 0))


@onnx_op("Compress")
def compress(g: GraphBuilder, x: Value, condition: Value, *, axis: int | None) -> Value:
    places = g.squeeze(g.apply(NonZero(Symbol()), g.cast(condition, BOOL)), [1])
    return g.gather(g.reshape(x, [x.size]) if axis is None else x, places, axis or 0)


def _positions(g: GraphBuilder, x: Value, axis: int) -> Value:
    """Each element's index along `axis`, in a shape that broadcasts to that of `x`."""
    return g.reshape(g.iota(x.shape[axis]), (size if n == axis else 1 for n, size in enumerate(x.shape)))


def _with_fixed_depth(g: GraphBuilder, indices: Value) -> Value:
    return g.reshape(indices, (*indices.shape[:-1], g.fixed(indices.shape[-1])))
