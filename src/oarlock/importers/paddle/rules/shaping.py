"""Ops that give the same elements another shape or order, or that join, split and repeat tensors."""

from typing import Any

from oarlock.errors import ShapeError
from oarlock.importers.formulas import rolled
from oarlock.importers.paddle.frame import Context
from oarlock.importers.paddle.registry import legacy, paddle_op, pir
from oarlock.importers.paddle.rules.common import along
from oarlock.ir import dims
from oarlock.ir.builder import GraphBuilder, normal_axis
from oarlock.ir.dims import Dim, Expr, Symbol
from oarlock.ir.graph import Value
from oarlock.ir.types import INT32, INT64, broadcast_shapes


def _is_read(dim: Dim) -> bool:
    """Whether a size comes from a tensor's data, and so may turn out to be a code such as -1."""
    return isinstance(dim, Expr) and not all(symbol.nonnegative for symbol in dim.symbols)


def _or_else(dim: Dim, otherwise: Dim) -> Dim:
    """`dim`, unless it is -1."""
    return dims.if_negative(dim, otherwise, dim) if dim == -1 or _is_read(dim) else dim


@paddle_op("shape", dtype=INT32)
@pir("shape64", dtype=INT64)
def shape_of(g: GraphBuilder, input: Value, *, dtype: Any) -> Value:
    return g.size_tensor(input.shape, dtype)


@paddle_op("size / numel")
def numel(g: GraphBuilder, input: Value) -> Value:
    return g.size_tensor(input.size)


@paddle_op("is_empty")
def is_empty(g: GraphBuilder, x: Value) -> Value:
    return g.elementwise("eq", g.size_tensor(x.size), 0)


@legacy("reshape reshape2", "shape=ShapeTensor|Shape")
@pir("reshape legacy_reshape")
def reshape(g: GraphBuilder, x: Value, shape: list[Dim]) -> Value:
    """A 0 copies the operand's size, except that an empty operand may be given any empty shape."""
    if x.size != 0 or -1 in shape:
        for axis, (have, want) in enumerate(zip(x.shape, shape)):
            if want == 0 or _is_read(want):
                shape[axis] = dims.if_negative(want, want, dims.if_negative(want - 1, have, want))
    elif dims.product(copied := [have if want == 0 else want for have, want in zip(x.shape, shape)]) == 0:
        shape[: len(copied)] = copied
    if -1 not in shape:
        rest = x.size // dims.product(_or_else(dim, 1) for dim in shape) if any(map(_is_read, shape)) else 0
        shape = [_or_else(dim, rest) for dim in shape]
    return g.reshape(x, shape)


@legacy("flatten_contiguous_range")
@pir("flatten")
def flatten(g: GraphBuilder, x: Value, *, start_axis: int = 1, stop_axis: int = 1) -> Value:
    if not x.rank:
        return g.reshape(x, [1])
    start, stop = normal_axis(start_axis, x.rank), normal_axis(stop_axis, x.rank) + 1
    if start >= stop:
        raise ShapeError(f"cannot flatten axes {start_axis} to {stop_axis} of {x.type}")
    return g.reshape(x, (*x.shape[:start], dims.product(x.shape[start:stop]), *x.shape[stop:]))


@legacy("flatten flatten2")
def flatten_to_matrix(g: GraphBuilder, x: Value, *, axis: int = 1) -> Value:
    return g.reshape(x, (dims.product(x.shape[:axis]), dims.product(x.shape[axis:])))


@paddle_op("squeeze squeeze2 / squeeze")
def squeeze(g: GraphBuilder, x: Value, axes: list[int] | None) -> Value:
    """Drops those of the listed axes, or of all, that have size 1. So the result's rank may depend on free sizes.

    That costs a plan for each input shape. Text recognisers pool a free height down to 1 and cannot afford it, so a
    lone free size that is computed is taken to be 1, and checked. One that depends on data goes only if it is listed.
    """
    if not x.rank:
        return x
    sizes = {normal_axis(axis, x.rank): x.shape[axis] for axis in axes or range(x.rank)}
    free = [dim for dim in sizes.values() if isinstance(dim, Expr)]

    def goes(dim: Dim) -> bool:
        if not all(symbol.of_input for symbol in dims.symbols_in(dim)):
            return bool(axes)
        return bool(axes and free == [dim] and not isinstance(dim, Symbol)) or g.fixed(dim) == 1

    return g.squeeze(x, [axis for axis, dim in sizes.items() if goes(dim)])


@paddle_op("unsqueeze unsqueeze2 / unsqueeze", "axes=AxesTensorList|AxesTensor")
def unsqueeze(g: GraphBuilder, x: Value, axes: list[int]) -> Value:
    shape = list(x.shape)
    for axis in axes:  # Each counts the axes added before it.
        shape.insert(normal_axis(axis, len(shape) + 1), 1)
    return g.reshape(x, shape)


@paddle_op("transpose transpose2 / transpose", "perm=axis _=data_format")
def transpose(g: GraphBuilder, x: Value, *, perm: list[int]) -> Value:
    return g.transpose(x, perm)


@paddle_op("flip reverse / flip", "axis=dims")
@pir("reverse", "x axis")
def flip(g: GraphBuilder, x: Value, *, axis: list[int]) -> Value:
    return g.flip(x, axis) if x.rank else x


@paddle_op("roll", "shifts=ShiftsTensor axis=dims")
def roll(g: GraphBuilder, x: Value, shifts: list[Dim], *, axis: list[int] | None) -> Value:
    return rolled(g, x, shifts, axis or ())


@paddle_op("concat", "axis=AxisTensor _=num|sections")  # As the gradient of a split, it has its attributes.
def concat(g: GraphBuilder, x: list[Value], axis: int = 0) -> Value:
    """Empty operands need not fit the others."""
    return g.concat([g.with_rank(part, max(part.rank, 1)) for part in x if part.size != 0] or x, axis)


@paddle_op("stack", "-> Y")
def stack(g: GraphBuilder, x: list[Value], *, axis: int = 0) -> Value:
    if any(part.rank for part in x) and all(part.size == 1 for part in x):  # Old programs mix [1] and scalars.
        x = [g.with_rank(part, max(other.rank for other in x)) for part in x]
    return g.stack(x, axis)


@legacy("split", "sections=SectionsTensorList axis=AxisTensor")
@pir("split")
@pir("split_with_num", "x axis")
def split(
    g: GraphBuilder, op: Context, x: Value, sections: list[Dim] | None, axis: int = 0, *, num: int = 0
) -> list[Value]:
    length = x.shape[normal_axis(axis, x.rank)]
    if sections:
        rest = length - sum(_or_else(size, 0) for size in sections)
        sections = [_or_else(size, rest) for size in sections]
    elif num == op.count():
        sections = [length // num] * num
    else:
        raise ShapeError(f"it makes {num} tensors, but the file expects {op.count()}")
    return g.split(_with_length(g, x, axis, sum(sections)), axis, sections)


@paddle_op("unbind")
@paddle_op("unstack", "_=num -> Y")
def unstack(g: GraphBuilder, op: Context, x: Value, *, axis: int = 0) -> list[Value]:
    x = _with_length(g, x, axis, op.count())
    return [g.squeeze(part, [axis]) for part in g.split(x, axis, [1] * op.count())]


def _with_length(g: GraphBuilder, x: Value, axis: int, length: Dim) -> Value:
    """`x`, checked to have `length` elements along an axis, now or once its size is known."""
    axis = normal_axis(axis, x.rank)
    if dims.differ(x.shape[axis], length):
        raise ShapeError(f"the parts have {length} elements along axis {axis}, which does not fit {x.type}")
    return g.reshape(x, x.type.with_dim(axis, length).shape)


@legacy("expand_v2", "shape=Shape|expand_shapes_tensor")
@pir("expand")
def expand(g: GraphBuilder, x: Value, shape: list[Dim]) -> Value:
    x = g.with_rank(x, len(shape))
    return g.broadcast(x, (_or_else(want, have) for have, want in zip(x.shape, shape, strict=True)))


@paddle_op("expand_as_v2 / expand_as", "y=target_tensor")
def expand_as(g: GraphBuilder, x: Value, y: Value | None, *, target_shape: list[Dim] | None) -> Value:
    return g.broadcast(x, y.shape) if y else expand(g, x, target_shape or [])


@paddle_op("broadcast_tensors")
def broadcast_tensors(g: GraphBuilder, x: list[Value]) -> list[Value]:
    shape = broadcast_shapes(*(part.shape for part in x))
    return [g.broadcast(part, shape) for part in x]


@paddle_op("meshgrid")
def meshgrid(g: GraphBuilder, x: list[Value]) -> list[Value]:
    return [g.broadcast(along(g, part, axis, len(x)), (other.size for other in x)) for axis, part in enumerate(x)]


@legacy("tile", "repeats=RepeatTimes|repeat_times_tensor|repeat_times")
@legacy("expand", "repeats=ExpandTimes|expand_times_tensor|expand_times")
@pir("tile legacy_expand")
def tile(g: GraphBuilder, x: Value, repeats: list[Dim]) -> Value:
    return g.tile(x, repeats)


@legacy("expand_as")
def tile_as(g: GraphBuilder, x: Value, target_tensor: Value) -> Value:
    repeats = [want // have for have, want in zip(x.shape, target_tensor.shape, strict=True)]
    return g.reshape(g.tile(x, repeats), target_tensor.shape)
