"""Reading shapes, and rearranging elements in ways that do not depend on them."""

from typing import Literal

from oarlock.errors import ShapeError, UnsupportedError
from oarlock.importers.onnx.arguments import Context, Item, require
from oarlock.importers.onnx.registry import onnx_op
from oarlock.ir import dims
from oarlock.ir.builder import GraphBuilder, normal_axis
from oarlock.ir.dims import Dim, Expr, Symbol
from oarlock.ir.graph import Value
from oarlock.ir.types import broadcast_shapes

BlockOrder = Literal["DCR", "CRD"]  # Whether a block's rows and columns count before the channels, or after.


@onnx_op("Identity")
def identity(g: GraphBuilder, x: Item) -> Item:
    return x


@onnx_op("Shape")
def shape_of(g: GraphBuilder, x: Value, *, start: int = 0, end: int | None) -> Value:
    return g.size_tensor(x.shape[start:end])


@onnx_op("Size")
def size_of(g: GraphBuilder, x: Value) -> Value:
    return g.size_tensor(x.size)


@onnx_op("Reshape")
def reshape(g: GraphBuilder, x: Value, shape: list[Dim], *, allowzero: bool = False) -> Value:
    """0 keeps the size that an axis has, and -1 takes what is left. A size that is read from data may be either."""
    data = [axis for axis, size in enumerate(shape) if _is_data(size)]
    target = [dims.maximum(size, 0) if axis in data else size for axis, size in enumerate(shape)]
    for axis, (size, old) in enumerate(zip(target, x.shape)):
        if not allowzero and (size == 0 or axis in data):
            target[axis] = dims.if_negative(size - 1, old, size)
    if data and -1 not in target:
        others = (dims.if_negative(shape[axis], 1, size) if axis in data else size for axis, size in enumerate(target))
        rest = dims.maximum(x.size // dims.product(others), 0)
        target = [dims.if_negative(shape[n], rest, size) if n in data else size for n, size in enumerate(target)]
    return g.reshape(x, target)


def _is_data(size: Dim) -> bool:
    """Whether it is worked out from a number that was read, and that may be negative, rather than from lengths."""
    level = {size}
    while level := {x for x in level if isinstance(x, Expr) and not x.nonnegative}:
        if any(isinstance(x, Symbol) for x in level):
            return True
        level = {argument for x in level if isinstance(x, Expr) for argument in x.arguments}
    return False


@onnx_op("Flatten")
def flatten(g: GraphBuilder, x: Value, *, axis: int = 1) -> Value:
    axis = axis if axis == x.rank else normal_axis(axis, x.rank)
    return g.reshape(x, (dims.product(x.shape[:axis]), dims.product(x.shape[axis:])))


@onnx_op("Squeeze")
def squeeze(g: GraphBuilder, x: Value, axes: list[int] | None) -> Value:
    return g.squeeze(x, axes or [axis for axis, size in enumerate(x.shape) if _is_one(g, size)])


def _is_one(g: GraphBuilder, size: Dim) -> bool:
    """A rank cannot depend on data. A count, such as that of detections, is taken not to be 1, and then must not be."""
    try:
        return g.fixed_array(g.size_tensor(size)) == 1
    except UnsupportedError:
        problem = "without `axes`, it cannot drop an axis whose size depends on data; name the axes in the model"
        require(g, g.elementwise("ne", g.size_tensor(size), 1), problem)
        return False


@onnx_op("Unsqueeze")
def unsqueeze(g: GraphBuilder, x: Value, axes: list[int]) -> Value:
    rank, sizes = x.rank + len(axes), iter(x.shape)
    if len(added := {normal_axis(axis, rank) for axis in axes}) < len(axes):
        raise ShapeError(f"the axes {axes} are not distinct")
    return g.reshape(x, [1 if axis in added else next(sizes) for axis in range(rank)])


@onnx_op("Transpose")
def transpose(g: GraphBuilder, x: Value, *, perm: list[int] | None) -> Value:
    return g.transpose(x, perm or reversed(range(x.rank)))


@onnx_op("Expand")
def expand(g: GraphBuilder, x: Value, shape: list[Dim]) -> Value:
    return g.broadcast(x, broadcast_shapes(x.shape, tuple(shape)))


@onnx_op("Tile")
def tile(g: GraphBuilder, x: Value, repeats: list[Dim]) -> Value:
    if len(repeats) != x.rank:
        raise ShapeError(f"it has {len(repeats)} counts for the axes of {x.type}")
    return g.tile(x, repeats)


@onnx_op("Concat")
def concat(g: GraphBuilder, *parts: Value, axis: int) -> Value:
    """Exporters write an empty part with any shape."""
    return g.concat([part for part in parts if part.shape != (0,)] or parts, axis)


@onnx_op("Split")
def split(
    g: GraphBuilder, op: Context, x: Value, split: list[Dim] | None, *, axis: int = 0, num_outputs: int | None
) -> tuple[Value, ...]:
    """Without sizes, the parts are equal. With `num_outputs`, the last may be smaller."""
    count, length = len(op.node.outputs), x.shape[normal_axis(axis, x.rank)]
    if not split:
        each = dims.ceil_div(length, count) if num_outputs else length // count
        split = [each] * (count - 1) + [length - each * (count - 1) if num_outputs else each]
    if len(split) != count or num_outputs not in (None, count):
        raise ShapeError(f"it has {count} outputs, but makes {num_outputs or len(split)} parts")
    return tuple(split_exactly(g, x, axis, split))


def split_exactly(g: GraphBuilder, x: Value, axis: int, sizes: list[Dim]) -> list[Value]:
    """Also fails if sizes that are known only in the run leave some of the axis over."""
    axis = normal_axis(axis, x.rank)
    if sum(sizes) != x.shape[axis]:
        x = g.reshape(x, x.type.with_dim(axis, sum(sizes)).shape)
    return g.split(x, axis, sizes)


@onnx_op("DepthToSpace")
def depth_to_space(g: GraphBuilder, x: Value, *, blocksize: int, mode: BlockOrder = "DCR") -> Value:
    n, channels, height, width = x.shape
    depth, block = channels // blocksize**2, (blocksize, blocksize)
    parts, order = ((*block, depth), (0, 3, 4, 1, 5, 2)) if mode == "DCR" else ((depth, *block), (0, 1, 4, 2, 5, 3))
    spread = g.transpose(g.reshape(x, (n, *parts, height, width)), order)
    return g.reshape(spread, (n, depth, height * blocksize, width * blocksize))


@onnx_op("SpaceToDepth")
def space_to_depth(g: GraphBuilder, x: Value, *, blocksize: int, mode: BlockOrder = "DCR") -> Value:
    n, channels, height, width = x.shape
    rows, columns = height // blocksize, width // blocksize
    blocks = g.reshape(x, (n, channels, rows, blocksize, columns, blocksize))
    gathered = g.transpose(blocks, (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return g.reshape(gathered, (n, channels * blocksize**2, rows, columns))
