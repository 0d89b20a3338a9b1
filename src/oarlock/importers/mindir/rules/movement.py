"""Operators that copy, reshape, reorder, join or split."""

from typing import Any

from oarlock.errors import ShapeError
from oarlock.importers.formulas import rolled
from oarlock.importers.mindir.arguments import Dims, Ints, Option, Values, option
from oarlock.importers.mindir.registry import mindir_op
from oarlock.importers.mindir.rules.arithmetic import promoted
from oarlock.ir import dims
from oarlock.ir.builder import GraphBuilder, Operand, normal_axis
from oarlock.ir.dims import Dim
from oarlock.ir.graph import Value
from oarlock.limits import MOST_ITEMS


@mindir_op("Load TensorMove Identity identity StopGradient stop_gradient Clone Copy Contiguous mutable")
def copy(g: GraphBuilder, x: Any) -> Any:
    return x


@mindir_op("", writes="Assign InplaceCopy InplaceFillScalar InplaceFillTensor")
def assign(g: GraphBuilder, variable: Value, value: Operand = 0, non_blocking: Any = False) -> Value:
    return g.value(value, variable.dtype)


@mindir_op("Reshape View")
def reshape(g: GraphBuilder, x: Value, shape: Dims) -> Value:
    return g.reshape(x, shape)


@mindir_op("ViewAs")
def reshape_like(g: GraphBuilder, x: Value, other: Value) -> Value:
    return g.reshape(x, other.shape)


@mindir_op("Flatten")
def flatten(g: GraphBuilder, x: Value) -> Value:
    return g.reshape(x, (dims.product(x.shape[:1]), dims.product(x.shape[1:])))


@mindir_op("FlattenExt")
def flatten_axes(g: GraphBuilder, x: Value, start_dim: int = 0, end_dim: int = -1) -> Value:
    x = g.with_rank(x, 1)
    first, end = normal_axis(start_dim, x.rank), normal_axis(end_dim, x.rank) + 1
    return g.reshape(x, (*x.shape[:first], dims.product(x.shape[first:end]), *x.shape[end:]))


@mindir_op("ExpandDims ExpandDimsView")
def expand_dims(g: GraphBuilder, x: Value, axis: int) -> Value:
    return g.unsqueeze(x, axis)


@mindir_op("Squeeze")
def squeeze(g: GraphBuilder, x: Value, axis: Ints = ()) -> Value:
    """With no axis named, every axis of size 1 goes. One that is named but is longer stays."""
    if not axis:
        return g.reshape(x, (size for size in x.shape if g.fixed(size) != 1))
    return g.squeeze(x, (n for n in axis if x.rank and not dims.differ(x.shape[normal_axis(n, x.rank)], 1)))


@mindir_op("Transpose TransposeView")
def transpose(g: GraphBuilder, x: Value, perm: Ints) -> Value:
    return g.transpose(x, perm)


@mindir_op("TransposeExt TransposeExtView TExt")
def swap_axes(g: GraphBuilder, x: Value, dim0: int = 0, dim1: int = -1) -> Value:
    order = list(range(x.rank))
    if order:
        order[dim0], order[dim1] = order[dim1], order[dim0]
    return g.transpose(x, order)


@mindir_op("BroadcastTo BroadcastToView DynamicBroadcastTo")
def broadcast_to(g: GraphBuilder, x: Value, shape: Dims) -> Value:
    """A size of -1 keeps the axis as it is."""
    x = g.with_rank(x, len(shape))
    return g.broadcast(x, (old if new == -1 else new for old, new in zip(x.shape, shape, strict=True)))


@mindir_op("ExpandAs")
def expand_as(g: GraphBuilder, x: Value, other: Value) -> Value:
    return g.broadcast(x, other.shape)


@mindir_op("Tile Repeat")
def tile(g: GraphBuilder, x: Value, multiples: Dims) -> Value:
    return g.tile(x, multiples)


@mindir_op("RepeatInterleaveInt")
def repeat_elements(g: GraphBuilder, x: Value, repeats: Dim, dim: int | None = None, output_size: Any = None) -> Value:
    x, axis = (g.reshape(x, [x.size]), 0) if dim is None else (x, normal_axis(dim, x.rank))
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    spread = g.broadcast(g.unsqueeze(x, axis + 1), (*before, length, repeats, *after))
    return g.reshape(spread, (*before, length * repeats, *after))


@mindir_op("Meshgrid", ignores="n")
def meshgrid(g: GraphBuilder, vectors: Values, indexing: Option = "xy") -> Values:
    axes = list(range(len(vectors)))
    if option(indexing, "ij", "xy") == "xy":
        axes[:2] = axes[1::-1]
    shape = [vectors[axis].size for axis in axes]
    lines = (g.reshape(x, [x.size if n == axis else 1 for n in range(len(axes))]) for x, axis in zip(vectors, axes))
    return tuple(g.broadcast(line, shape) for line in lines)


@mindir_op("ReverseV2")
def reverse(g: GraphBuilder, x: Value, axis: Ints) -> Value:
    return g.flip(x, axis)


@mindir_op("Roll")
def roll(g: GraphBuilder, x: Value, shift: Dims, axis: Ints = ()) -> Value:
    return rolled(g, x, shift, axis)


@mindir_op("Concat SequenceConcat", ignores="N inputNums")
def concat(g: GraphBuilder, parts: Values, axis: int = 0) -> Value:
    return g.concat(promoted(g, *parts), axis)


@mindir_op("Stack Pack StackExt", ignores="N num")
def stack(g: GraphBuilder, parts: Values, axis: int = 0) -> Value:
    return g.stack(promoted(g, *parts), axis)


def _pieces(g: GraphBuilder, x: Value, axis: int, count: int, size: Dim) -> Values:
    """The last piece takes what is left."""
    if not 0 < count <= MOST_ITEMS:
        raise ShapeError(f"cannot split {x.type} into {count} pieces")
    starts = [n * size for n in range(count)]
    return tuple(g.narrow(x, axis, start, end - start) for start, end in zip(starts, [*starts[1:], x.shape[axis]]))


@mindir_op("Unstack Unpack UnstackExtView")
def unstack(g: GraphBuilder, x: Value, axis: int = 0, num: int | None = None) -> Values:
    return tuple(g.squeeze(piece, [axis]) for piece in _pieces(g, x, axis, num or g.fixed(x.shape[axis]), 1))


@mindir_op("Split", ignores="size_splits num_split")
def split(g: GraphBuilder, x: Value, axis: int = 0, output_num: int = 1) -> Values:
    size = x.shape[axis] // output_num
    even = g.reshape(x, x.type.with_dim(normal_axis(axis, x.rank), size * output_num).shape)  # Fails unless it is.
    return _pieces(g, even, axis, output_num, size)


@mindir_op("SplitTensor SplitTensorView")
def split_every(g: GraphBuilder, x: Value, split_size: Dim, dim: int = 0) -> Values:
    return _pieces(g, x, dim, max(g.fixed(dims.ceil_div(x.shape[dim], split_size)), 1), split_size)


@mindir_op("Chunk ChunkView")
def chunk(g: GraphBuilder, x: Value, chunks: int, dim: int = 0) -> Values:
    return split_every(g, x, dims.ceil_div(x.shape[dim], chunks), dim)


@mindir_op("SplitV SplitWithSize SplitWithSizeView", ignores="num_split")
def split_by_sizes(g: GraphBuilder, x: Value, size_splits: Dims, split_dim: int = 0) -> Values:
    """One size may be -1, for whatever is left."""
    rest = x.shape[split_dim] - sum(size_splits) - 1
    return tuple(g.split(x, split_dim, [rest if size == -1 else size for size in size_splits]))
