"""Ops that pick or place elements by index or mask."""

from typing import Literal

from oarlock.importers.formulas import count_before
from oarlock.importers.paddle.registry import legacy, paddle_op, pir
from oarlock.ir import dims, flow
from oarlock.ir.builder import GraphBuilder, normal_axis
from oarlock.ir.dims import Dim, Symbol
from oarlock.ir.graph import Value
from oarlock.ir.ops.indexing import Combine, GatherElements, GatherND, NonZero, ScatterElements, ScatterND
from oarlock.ir.ops.reduction import Scan
from oarlock.ir.types import BOOL, FLOAT32, FLOAT64, INT64, broadcast_shapes

Reduction = Literal["assign", "add", "mul", "multiply", "mean", "amax", "amin"]
_COMBINES: dict[str, Combine] = {
    "assign": "set", "add": "add", "mul": "mul", "multiply": "mul", "mean": "add", "amax": "max", "amin": "min",
}  # fmt: skip


def _column(g: GraphBuilder, index: Value) -> Value:
    return g.reshape(index, (index.size, 1))


def _with_fixed_depth(g: GraphBuilder, index: Value) -> Value:
    return g.reshape(index, (*index.shape[:-1], g.fixed(index.shape[-1])))


@paddle_op("gather", "axis=Axis _=overwrite")
@paddle_op("index_select", "x index axis=dim")
def gather(g: GraphBuilder, x: Value, index: Value, axis: int = 0) -> Value:
    is_column = index.rank == 2 and not dims.differ(index.shape[1], 1)
    return g.gather(x, g.squeeze(index, [1]) if is_column else index, axis)


@paddle_op("gather_nd")
def gather_nd(g: GraphBuilder, x: Value, index: Value) -> Value:
    if index.shape[-1] == 0:
        return g.broadcast(x, (*index.shape[:-1], *x.shape))
    return g.apply(GatherND(), x, _with_fixed_depth(g, index))


@paddle_op("take_along_axis", "x=Input axis=Axis -> Result")
@paddle_op("index_sample", axis=1)
def take_along_axis(g: GraphBuilder, x: Value, index: Value, *, axis: int) -> Value:
    return g.apply(GatherElements(normal_axis(axis, x.rank)), x, index)


@paddle_op("multiplex")
def multiplex(g: GraphBuilder, x: list[Value], ids: Value) -> Value:
    places = g.concat([_column(g, ids), _column(g, g.iota(ids.size, ids.dtype))], 1)
    return g.apply(GatherND(), g.stack(x, 0), places)


@paddle_op("where_index / nonzero")
def nonzero(g: GraphBuilder, condition: Value) -> Value:
    return g.apply(NonZero(Symbol()), condition)


@paddle_op("masked_select", "-> Y")
def masked_select(g: GraphBuilder, x: Value, mask: Value) -> Value:
    shape = broadcast_shapes(x.shape, mask.shape)
    x, mask = (g.reshape(g.broadcast(operand, shape), [dims.product(shape)]) for operand in (x, mask))
    return g.apply(GatherND(), x, nonzero(g, mask))


@paddle_op("masked_fill")
def masked_fill(g: GraphBuilder, x: Value, mask: Value, value: Value) -> Value:
    return g.where(g.cast(mask, BOOL), g.cast(value, x.dtype), x)


@legacy("repeat_interleave", "repeats=Repeats each=RepeatsTensor axis=dim _=output_size")
@pir("repeat_interleave", "x _=output_size")
@pir("repeat_interleave_with_tensor_index", "x each _=output_size")
def repeat_interleave(g: GraphBuilder, x: Value, each: Value | None, *, repeats: int = 0, axis: int = 0) -> Value:
    axis = normal_axis(axis, x.rank)
    if each is None:
        spread = g.unsqueeze(x, axis + 1)
        repeated = g.broadcast(spread, spread.type.with_dim(axis + 1, repeats).shape)
        return g.reshape(repeated, x.type.with_dim(axis, x.shape[axis] * repeats).shape)
    each = g.broadcast(each, [x.shape[axis]])
    (total,) = g.sizes(g.reduce("sum", each, [0]))
    return g.gather(x, owners(g, each, total), axis)


def owners(g: GraphBuilder, counts: Value, total: Dim) -> Value:
    """For each of `total` things, the number of its group, where groups of `counts` things follow each other."""
    return count_before(g, g.apply(Scan("sum", 0), g.cast(counts, INT64)), g.iota(total), or_equal=True)


@paddle_op("scatter")
def scatter(g: GraphBuilder, x: Value, ids: Value, updates: Value, *, overwrite: bool = True) -> Value:
    """Without `overwrite`, a row becomes the sum of its updates, and its old contents do not count."""
    places = _column(g, ids)
    updates = g.narrow(g.with_rank(updates, x.rank), 0, 0, ids.size)
    if not overwrite:
        x = g.apply(ScatterND(), x, places, g.full(updates.shape, 0, x.dtype))
    return g.apply(ScatterND("set" if overwrite else "add"), x, places, updates)


@paddle_op("scatter_nd_add")
def scatter_nd_add(g: GraphBuilder, x: Value, index: Value, updates: Value) -> Value:
    if index.shape[-1] == 0:
        return g.add(x, g.reduce("sum", updates, range(index.rank - 1)))
    return g.apply(ScatterND("add"), x, _with_fixed_depth(g, index), updates)


@paddle_op("index_add")
def index_add(g: GraphBuilder, x: Value, index: Value, add_value: Value, *, axis: int = 0) -> Value:
    added = g.apply(ScatterND("add"), g.move_axis(x, axis, 0), _column(g, index), g.move_axis(add_value, axis, 0))
    return g.move_axis(added, 0, axis)


@paddle_op("index_put", "-> out")
def index_put(g: GraphBuilder, x: Value, indices: list[Value], value: Value, *, accumulate: bool = False) -> Value:
    coordinates: list[Value] = []
    for index in indices:
        if index.dtype == BOOL:
            coordinates += [g.squeeze(part, [1]) for part in g.split(nonzero(g, index), 1, [1] * index.rank)]
        else:
            coordinates.append(g.cast(index, INT64))
    shape = broadcast_shapes(*(coordinate.shape for coordinate in coordinates))
    places = g.stack([g.broadcast(coordinate, shape) for coordinate in coordinates], -1)
    target = (*shape, *x.shape[len(coordinates) :])
    value = g.reshape(value, value.shape[max(value.rank - len(target), 0) :])  # Extra leading axes must be 1.
    return g.apply(ScatterND("add" if accumulate else "set"), x, places, g.broadcast(g.cast(value, x.dtype), target))


def one_for_each_index(g: GraphBuilder, value: Value, index: Value) -> Value:
    """`value`, cut or repeated to the shape of `index`."""
    value = g.with_rank(value, index.rank)
    used = map(dims.minimum, value.shape, index.shape)
    return g.broadcast(g.slice(value, {n: (0, size, 1) for n, size in enumerate(used)}), index.shape)


@paddle_op("put_along_axis", "x=Input axis=Axis reduce=Reduce include_self=Include_self -> Result")
def put_along_axis(
    g: GraphBuilder,
    x: Value,
    index: Value,
    value: Value,
    *,
    axis: int,
    reduce: Reduction = "assign",
    include_self: bool = True,
) -> Value:
    axis, combine = normal_axis(axis, x.rank), _COMBINES[reduce]
    value = one_for_each_index(g, g.cast(value, x.dtype), index)

    def combined(start: Value, updates: Value) -> Value:
        if not include_self and combine != "set":  # Any of a place's updates can start its largest or smallest.
            first = updates if combine in ("max", "min") else g.full(index.shape, combine == "mul", x.dtype)
            start = g.apply(ScatterElements(axis), start, index, first)
        return g.apply(ScatterElements(axis, combine), start, index, updates)

    if reduce != "mean":
        return combined(x, value)
    return g.div(combined(x, value), combined(g.full(x.shape, 1, x.dtype), g.full(index.shape, 1, x.dtype)))


@paddle_op("bincount")
def bincount(g: GraphBuilder, x: Value, weights: Value | None, minlength: Dim = 0) -> Value:
    (largest,) = g.sizes(g.reduce("max", g.pad(x, [(1, 0)], fill=-1), [0]))
    if weights is None:
        weights = g.full(x.shape, 1, INT64)
    elif weights.dtype != FLOAT32:
        weights = g.cast(weights, FLOAT64)
    length = dims.maximum(largest + 1, minlength)
    bins = g.gather(g.iota(length), x, 0, wraps=False)  # Refuses negative ones.
    return g.apply(ScatterElements(0, "add"), g.full([length], 0, weights.dtype), bins, weights)


@paddle_op("shard_index")
def shard_index(
    g: GraphBuilder, x: Value, *, index_num: int, nshards: int, shard_id: int, ignore_value: int = -1
) -> Value:
    size = dims.ceil_div(index_num, nshards)
    is_here = g.elementwise("eq", g.elementwise("floordiv", x, size), shard_id)
    return g.where(is_here, g.elementwise("mod", x, size), ignore_value)


@paddle_op("gather_tree")
def gather_tree(g: GraphBuilder, ids: Value, parents: Value) -> Value:
    """Whole sequences from a beam search's [time, batch, beam] choices, by following parents back from the end."""
    row = (1, *ids.shape[1:])

    def turn(g: GraphBuilder, state: flow.Values) -> tuple[Value, flow.Values]:
        time, beams, paths = state
        assert time and beams and paths
        chosen, beams = (g.apply(GatherElements(2, False), g.gather(x, time, 0), beams) for x in (ids, parents))
        paths = g.apply(ScatterND(), paths, _column(g, time), chosen)
        return g.elementwise("gt", time, 0), [g.sub(time, 1), beams, paths]

    last = g.size_tensor([ids.shape[0] - 1])
    start = [last, g.broadcast(g.iota(row[2], parents.dtype), row), ids]
    paths = flow.loop(g, g.elementwise("ge", last, 0), start, turn)[2]
    assert paths
    return paths
