"""Gathering and scattering by indices that are tensors."""

from typing import Any

import numpy as np

from oarlock.errors import UnsupportedError
from oarlock.importers.mindir.arguments import Dims, Option, Values, option
from oarlock.importers.mindir.registry import mindir_op
from oarlock.ir.builder import GraphBuilder, Operand, normal_axis
from oarlock.ir.dims import Dim, Symbol, product
from oarlock.ir.graph import Value
from oarlock.ir.ops.indexing import Combine, GatherElements, GatherND, NonZero, ScatterElements, ScatterND
from oarlock.ir.ops.reduction import Accumulate, Scan, TopK
from oarlock.ir.types import BOOL, INT32, INT64, broadcast_shapes

_REDUCTIONS: dict[str, Combine] = {"none": "set", "add": "add", "multiply": "mul", "update": "set"}


def _indices(g: GraphBuilder, x: Value) -> Value:
    return x if x.dtype == INT32 or x.dtype.kind not in "iu" else g.cast(x, INT64)


@mindir_op("Gather GatherV2 SparseGatherV2", ignores="bprop_return_sparse")
def gather(g: GraphBuilder, x: Value, indices: Value, axis: int = 0, batch_dims: int = 0) -> Value:
    """The first `batch_dims` axes of `x` and of `indices` go together."""
    axis, indices = normal_axis(axis, x.rank), _indices(g, indices)
    shared = batch_dims + indices.rank * (batch_dims < 0)
    if not shared:
        return g.gather(x, indices, axis)
    batch, outer, inner = product(x.shape[:shared]), product(x.shape[shared:axis]), product(x.shape[axis + 1 :])
    count = product(indices.shape[shared:])
    places = g.broadcast(g.reshape(indices, (batch, 1, count, 1)), (batch, outer, count, inner))
    picked = g.apply(GatherElements(2), g.reshape(x, (batch, outer, x.shape[axis], inner)), places)
    return g.reshape(picked, (*x.shape[:axis], *indices.shape[shared:], *x.shape[axis + 1 :]))


@mindir_op("IndexSelect")
def index_select(g: GraphBuilder, x: Value, dim: int, index: Value) -> Value:
    return gather(g, x, g.with_rank(index, 1), dim)


@mindir_op("Take")
def take(g: GraphBuilder, x: Value, index: Value) -> Value:
    return gather(g, g.reshape(x, [x.size]), index)


@mindir_op("Embedding")
def embedding(
    g: GraphBuilder,
    indices: Value,
    weight: Value,
    padding_idx: Any = None,
    max_norm: float | None = None,
    norm_type: Any = 2,
    scale_grad_by_freq: Any = False,
) -> Value:
    if max_norm is not None:
        raise UnsupportedError("max_norm rewrites the table as it is read; normalise the table before exporting")
    return g.gather(weight, _indices(g, indices), 0, wraps=False)


@mindir_op("EmbeddingLookup", ignores="bprop_return_sparse")
def embedding_lookup(g: GraphBuilder, table: Value, indices: Value, offset: Dim = 0) -> Value:
    """The table holds the rows from `offset` on. Any other row is zeros."""
    rows = g.sub(_indices(g, indices), offset)
    nearest = g.clip(rows, 0, table.shape[0] - 1)
    held = g.reshape(g.elementwise("eq", rows, nearest), (*rows.shape, *[1] * (table.rank - 1)))
    return g.where(held, g.gather(table, nearest, 0), 0)


@mindir_op("GatherD")
def gather_elements(g: GraphBuilder, x: Value, dim: int, index: Value) -> Value:
    return g.apply(GatherElements(normal_axis(dim, x.rank)), x, _indices(g, index))


@mindir_op("GatherNd GatherNdExt")
def gather_by_coordinates(g: GraphBuilder, x: Value, indices: Value) -> Value:
    return g.apply(GatherND(), x, _indices(g, indices))


@mindir_op("ReverseSequence")
def reverse_sequences(g: GraphBuilder, x: Value, lengths: Value, seq_dim: int, batch_dim: int = 0) -> Value:
    def along(axis: int, vector: Value) -> Value:
        return g.reshape(vector, (vector.size, *[1] * (x.rank - 1 - normal_axis(axis, x.rank))))

    steps, ends = along(seq_dim, g.iota(x.shape[seq_dim])), along(batch_dim, g.cast(lengths, INT64))
    places = g.where(g.elementwise("lt", steps, ends), g.sub(g.sub(ends, 1), steps), steps)
    return gather_elements(g, x, seq_dim, g.broadcast(places, x.shape))


@mindir_op("NonZero")
def nonzero(g: GraphBuilder, x: Value) -> Value:
    return g.apply(NonZero(Symbol()), x)


@mindir_op("NonZeroExt")
def nonzero_by_axis(g: GraphBuilder, x: Value) -> tuple[Value, ...]:
    places = nonzero(g, x)
    return tuple(g.squeeze(g.narrow(places, 1, axis, 1), [1]) for axis in range(x.rank))


@mindir_op("MaskedSelect")
def masked_select(g: GraphBuilder, x: Value, mask: Value) -> Value:
    shape = broadcast_shapes(x.shape, mask.shape)
    x, mask = (g.reshape(g.broadcast(operand, shape), [product(shape)]) for operand in (x, g.cast(mask, BOOL)))
    return g.gather(x, nonzero_by_axis(g, mask)[0], 0)


def _scattered(g: GraphBuilder, combine: str, x: Value, coordinates: Value, updates: Value) -> Value:
    coordinates, updates = _indices(g, coordinates), g.cast(updates, x.dtype)
    if combine == "sub":
        combine, updates = "add", g.elementwise("neg", updates)
    how: Any = combine
    return g.apply(ScatterND(how), x, coordinates, updates)


def _register_scatter(combine: str, suffix: str) -> None:
    @mindir_op(f"TensorScatter{suffix}", ignores="use_locking", writes=f"ScatterNd{suffix}")
    def by_coordinates(g: GraphBuilder, x: Value, indices: Value, updates: Value) -> Value:
        return _scattered(g, combine, x, indices, updates)

    @mindir_op("", ignores="use_locking", writes=f"Scatter{suffix}")
    def by_rows(g: GraphBuilder, x: Value, indices: Value, updates: Value) -> Value:
        return _scattered(g, combine, x, g.unsqueeze(indices, -1), updates)


_register_scatter("set", "Update")
for _combine in ("add", "sub", "mul", "max", "min"):
    _register_scatter(_combine, _combine.title())


@mindir_op("ScatterNd")
def scatter_into_zeros(g: GraphBuilder, indices: Value, updates: Value, shape: Dims) -> Value:
    return _scattered(g, "add", g.full(shape, 0, updates.dtype), indices, updates)


@mindir_op("UnsortedSegmentSum")
def segment_sum(g: GraphBuilder, x: Value, segment_ids: Value, num_segments: Dim) -> Value:
    """A negative id drops its part, which here goes to one more segment at the end."""
    sums = g.full((num_segments + 1, *x.shape[segment_ids.rank :]), 0, x.dtype)
    return g.narrow(_scattered(g, "add", sums, g.unsqueeze(g.maximum(segment_ids, -1), -1), x), 0, 0, num_segments)


def _register_segment_extreme(combine: str) -> None:
    @mindir_op(f"UnsortedSegment{combine.title()}")
    def extreme(g: GraphBuilder, x: Value, segment_ids: Value, num_segments: Dim) -> Value:
        """An empty segment gets the dtype's opposite limit."""
        limits = np.finfo(x.dtype) if x.dtype.kind == "f" else np.iinfo(x.dtype)
        limit: Any = limits.min if combine == "max" else limits.max
        start = g.full((num_segments + 1, *x.shape[segment_ids.rank :]), limit, x.dtype)
        places = g.unsqueeze(g.maximum(segment_ids, -1), -1)
        return g.narrow(_scattered(g, combine, start, places, x), 0, 0, num_segments)


for _combine in ("max", "min"):
    _register_segment_extreme(_combine)


@mindir_op("Unique")
def unique(g: GraphBuilder, x: Value) -> tuple[Value, Value]:
    """The distinct elements in the order in which they first appear, and each element's place among them."""
    x, numbers = g.reshape(x, [x.size]), g.iota(x.size)
    ordered, order = g.apply_all(TopK(x.size, 0, False), x)  # Stable, so each run starts with its first appearance.
    starts_run = g.elementwise("ne", ordered, g.gather(ordered, g.maximum(g.sub(numbers, 1), 0), 0))
    run_starts = g.apply(Accumulate("maximum", 0), g.where(starts_run, numbers, 0))
    firsts = g.apply(ScatterElements(0), order, order, g.gather(order, run_starts, 0))
    is_first = g.elementwise("eq", firsts, numbers)
    places = g.gather(g.sub(g.apply(Scan("sum", 0), g.cast(is_first, INT64)), 1), firsts, 0)
    return masked_select(g, x, is_first), g.cast(places, INT64 if x.dtype == INT64 else INT32)


@mindir_op("TensorScatterElements")
def scatter_elements(
    g: GraphBuilder, x: Value, indices: Value, updates: Operand, axis: int = 0, reduction: Option = "none"
) -> Value:
    source = g.cast(g.value(updates, x.dtype), x.dtype)
    if source.rank:
        source = g.slice(source, {n: (0, size, 1) for n, size in enumerate(indices.shape)})
    op = ScatterElements(normal_axis(axis, x.rank), _REDUCTIONS[option(reduction, *_REDUCTIONS)])
    return g.apply(op, x, _indices(g, indices), g.broadcast(source, indices.shape))


@mindir_op(
    "Scatter ScatterValue",
    writes="InplaceScatterSrc InplaceScatterValue InplaceScatterSrcReduce InplaceScatterValueReduce",
)
def scatter(g: GraphBuilder, x: Value, dim: int, index: Value, src: Operand, reduce: Option = "none") -> Value:
    return scatter_elements(g, x, index, src, dim, reduce)


@mindir_op("ScatterAddExt", writes="InplaceScatterAdd")
def scatter_add(g: GraphBuilder, x: Value, dim: int, index: Value, src: Value) -> Value:
    return scatter_elements(g, x, index, src, dim, "add")


@mindir_op("IndexAddExt", writes="InplaceIndexAddExt")
def add_slices(g: GraphBuilder, x: Value, dim: int, index: Value, source: Value, alpha: Operand = 1) -> Value:
    updates = g.move_axis(g.mul(source, alpha), dim, 0)
    return g.move_axis(_scattered(g, "add", g.move_axis(x, dim, 0), g.unsqueeze(index, 1), updates), 0, dim)


@mindir_op("", ignores="use_lock check_index_bound", writes="IndexAdd")
def add_slices_to_variable(g: GraphBuilder, x: Value, indices: Value, y: Value, axis: int) -> Value:
    return add_slices(g, x, axis, indices, y)


@mindir_op("IndexFill IndexFillScalar IndexFillTensor", writes="InplaceIndexFillScalar InplaceIndexFillTensor")
def fill_slices(g: GraphBuilder, x: Value, dim: int, index: Value, value: Operand) -> Value:
    front = g.move_axis(x, dim, 0)
    updates = g.full((index.size, *front.shape[1:]), value, x.dtype)
    return g.move_axis(_scattered(g, "set", front, g.reshape(index, (index.size, 1)), updates), 0, dim)


@mindir_op("MaskedScatter", writes="InplaceMaskedScatter")
def masked_scatter(g: GraphBuilder, x: Value, mask: Value, source: Value) -> Value:
    places = nonzero(g, g.broadcast(mask, x.shape))
    return _scattered(g, "set", x, places, g.gather(g.reshape(source, [source.size]), g.iota(places.shape[0]), 0))


def _coordinates(g: GraphBuilder, indices: Values) -> Value:
    """What tensors in a subscript select along the leading axes. A mask stands for the places where it holds."""
    if any(index.shape == (0,) for index in indices):
        raise UnsupportedError("a subscript has a slice before a tensor; use ops.gather")
    columns = [y for x in indices for y in (nonzero_by_axis(g, x) if x.dtype == BOOL else [g.cast(x, INT64)])]
    shape = broadcast_shapes(*(column.shape for column in columns))
    return g.stack([g.broadcast(column, shape) for column in columns], -1)


@mindir_op("Index")
def subscript(g: GraphBuilder, x: Value, indices: Values) -> Value:
    return g.apply(GatherND(), x, _coordinates(g, indices))


@mindir_op("", writes="InplaceIndexPut")
def assign_to_subscript(g: GraphBuilder, x: Value, indices: Values, values: Value, accumulate: bool = False) -> Value:
    places = _coordinates(g, indices)
    updates = g.broadcast(values, (*places.shape[:-1], *x.shape[g.fixed(places.shape[-1]) :]))
    return _scattered(g, "add" if accumulate else "set", x, places, updates)
