"""Sequences and optionals. A sequence is a Python list until something about it depends on the run."""

from collections.abc import Callable, Sequence

from oarlock import limits
from oarlock.errors import ShapeError, UnsupportedError
from oarlock.importers.onnx.arguments import Item, require, sizes
from oarlock.importers.onnx.registry import onnx_op
from oarlock.importers.onnx.rules.shaping import split_exactly
from oarlock.ir import dims, flow
from oarlock.ir.builder import GraphBuilder, normal_axis
from oarlock.ir.dims import Dim
from oarlock.ir.graph import Value
from oarlock.ir.ops.control import ListRemove
from oarlock.ir.types import INT64, ListType


def is_sequence(item: Item) -> bool:
    return isinstance(item, list) or (item is not None and isinstance(item.type, ListType))


def at_run_time(g: GraphBuilder, item: Item) -> Value | None:
    """As `flow` takes it: a sequence is a tensor array, or None if it is empty."""
    if not isinstance(item, list):
        return item
    if len({x.rank for x in item}) > 1:
        raise UnsupportedError("a sequence whose use depends on data must hold tensors of one rank")
    items = None
    for n, x in enumerate(item):
        items = flow.list_write(g, items, g.constant(n), x)
    return items


def counted(
    g: GraphBuilder, count: Value, state: flow.Values, turn: Callable[[GraphBuilder, Value, flow.Values], flow.Values]
) -> list[Value | None]:
    """The state after `for n in range(count): state = turn(region, n, state)`."""

    def body(region: GraphBuilder, carried: flow.Values) -> tuple[Value, flow.Values]:
        n, *rest = carried
        assert n
        after, following = turn(region, n, rest), region.add(n, 1)
        return region.elementwise("lt", following, count), [following, *after]

    return flow.loop(g, g.elementwise("gt", count, 0), [g.constant(0), *state], body)[1:]


@onnx_op("SequenceEmpty SequenceConstruct", ignores="dtype")
def construct(g: GraphBuilder, *elements: Value) -> Item:
    return _within_limit(list(elements))


@onnx_op("SequenceLength")
def length(g: GraphBuilder, items: Item) -> Value:
    return g.constant(len(items)) if isinstance(items, list) else flow.list_length(g, _array(g, items))


@onnx_op("SequenceAt")
def element(g: GraphBuilder, items: Item, position: Value) -> Value:
    if isinstance(items, list) and position.is_constant:
        return items[_known(position, len(items), len(items) - 1)]
    return flow.list_read(g, _array(g, items), position)


@onnx_op("SequenceInsert")
def insert(g: GraphBuilder, items: Item, x: Value, position: Value | None) -> Item:
    if isinstance(items, list) and (position is None or position.is_constant):
        at = _known(position, len(items), len(items)) if position else len(items)
        return _within_limit([*items[:at], x, *items[at:]])
    array, count = _array(g, items) if items != [] else None, length(g, items)
    grown = flow.list_write(g, array, count, x)
    if position is None:
        return grown
    start = _place(g, position, count, count)
    return flow.list_write(g, _copied(g, grown, start, g.add(start, 1), g.sub(count, start)), start, x)


@onnx_op("SequenceErase")
def erase(g: GraphBuilder, items: Item, position: Value | None) -> Item:
    position = position or g.constant(-1)
    if isinstance(items, list) and position.is_constant:
        at = _known(position, len(items), len(items) - 1)
        return items[:at] + items[at + 1 :]
    if position.is_constant:
        return g.apply(ListRemove(int(position.array.item())), _array(g, items))
    count = length(g, items)
    start = _place(g, position, count, last := g.sub(count, 1))
    return g.apply(ListRemove(-1), _copied(g, _array(g, items), g.add(start, 1), start, g.sub(last, start)))


@onnx_op("SplitToSequence")
def split(g: GraphBuilder, x: Value, split: Value | None, *, axis: int = 0, keepdims: bool = True) -> Item:
    """`split` is each part's size, or one size for all but the last."""
    axis = normal_axis(axis, x.rank)
    total = x.shape[axis]
    if split and split.rank:
        return split_exactly(g, x, axis, sizes(g, split))
    (each,) = g.sizes(split) if split else [1]
    require(g, g.elementwise("gt", g.size_tensor(each), 0), "the size of a part must be positive")

    def part(region: GraphBuilder, n: Dim) -> Value:
        piece = region.narrow(x, axis, n * each, dims.minimum(each, total - n * each) if split else 1)
        return piece if split or keepdims else region.squeeze(piece, [axis])

    def turn(region: GraphBuilder, n: Value, state: flow.Values) -> flow.Values:
        return [flow.list_write(region, state[0], n, part(region, *region.sizes(n)))]

    count = dims.ceil_div(total, each)
    if isinstance(count, int) and count <= limits.MOST_ITEMS:
        return [part(g, n) for n in range(count)]
    return counted(g, g.size_tensor(count), [None], turn)[0]


@onnx_op("ConcatFromSequence")
def join(g: GraphBuilder, items: Item, *, axis: int, new_axis: bool = False) -> Value:
    if isinstance(items, list):
        return g.stack(items, axis) if new_axis else g.concat(items, axis)
    return flow.list_join(g, _array(g, items), axis, stack=new_axis)


@onnx_op("Optional", ignores="type")
def optional(g: GraphBuilder, item: Item) -> Item:
    return item


@onnx_op("OptionalHasElement")
def has_element(g: GraphBuilder, item: Item) -> Value:
    return g.constant(item is not None)


@onnx_op("OptionalGetElement")
def get_element(g: GraphBuilder, item: Item) -> Item:
    if item is None:
        raise ShapeError("the optional is empty")
    return item


def _array(g: GraphBuilder, items: Item) -> Value:
    if not is_sequence(items) or (array := at_run_time(g, items)) is None:
        raise ShapeError("expected a sequence with elements")
    return array


def _within_limit(items: Sequence[Value]) -> list[Value]:
    if len(items) > limits.MOST_ITEMS:
        raise UnsupportedError(f"a sequence has more than {limits.MOST_ITEMS} elements, which is the limit")
    return list(items)


def _known(position: Value, count: int, last: int) -> int:
    if not -count <= (at := int(position.array.item())) <= last:
        raise ShapeError(f"position {at} is out of range for a sequence of {count}")
    return at + count if at < 0 else at


def _place(g: GraphBuilder, position: Value, count: Value, last: Value) -> Value:
    """`_known`, in the run."""
    position = g.full((), position, INT64)
    at = g.where(g.elementwise("lt", position, 0), g.add(position, count), position)
    is_inside = g.elementwise("and", g.elementwise("ge", at, 0), g.elementwise("le", at, last))
    require(g, is_inside, "the position is out of range for the sequence")
    return at


def _copied(g: GraphBuilder, array: Value, source: Value, target: Value, count: Value) -> Value:
    """The array with `count` of its elements, from `source` on, written again from `target` on."""

    def turn(region: GraphBuilder, n: Value, state: flow.Values) -> flow.Values:
        moved = flow.list_read(region, array, region.add(source, n))
        return [flow.list_write(region, state[0], region.add(target, n), moved)]

    return counted(g, count, [array], turn)[0] or array
