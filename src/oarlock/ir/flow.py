"""Building branches, loops, lists and stacks. `None` stands for a variable that is not set yet, or an empty list."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from oarlock.errors import ShapeError, UnsupportedError
from oarlock.ir.builder import GraphBuilder, normal_axis
from oarlock.ir.dims import Dim, Shape, Symbol, is_negative, symbols_in
from oarlock.ir.graph import Graph, Value
from oarlock.ir.ops.control import EmptyList, If, ListJoin, ListLength, ListRead, ListWrite, While, list_of
from oarlock.ir.ops.sizes import SizeTensor
from oarlock.ir.ops.stacks import HasFrames, Pop, Push, Slot, StackType
from oarlock.ir.types import BOOL, FLOAT32, INT64, VARIES, ListType, TensorType

Values: TypeAlias = "Sequence[Value | None]"
Branch: TypeAlias = "Callable[[GraphBuilder], Values]"
LoopBody: TypeAlias = "Callable[[GraphBuilder, Values], tuple[Value, Values]]"

_MOST_ATTEMPTS = 16
_LARGEST_KNOWN = 64  # Elements. Equal constants up to this size are one value, so a stack's type can settle on it.


def branch(g: GraphBuilder, condition: Value, then: Branch, otherwise: Branch) -> list[Value | None]:
    """The results of one of two branches. Each builds in the region that it is given, and may use outer values."""
    condition = g.cast(condition, BOOL)
    if condition.is_constant and condition.size == 1:
        return list((then if condition.array.item() else otherwise)(g))
    regions = g.region(), g.region()
    return join(g, condition, regions, list(zip(then(regions[0]), otherwise(regions[1]), strict=True)))


def join(
    g: GraphBuilder, condition: Value, regions: Sequence[GraphBuilder], pairs: Sequence[Values]
) -> list[Value | None]:
    """`branch`, for two regions that are built already. Each pair is one result, as the two of them give it."""
    pairs = [_settled(a, b, regions) for a, b in pairs]
    inner = _defined_in(regions[0].graph) | _defined_in(regions[1].graph)
    symbols: list[Symbol] = []
    types = {n: _joined(a, b, regions, inner, symbols) for n, (a, b) in enumerate(pairs) if (a or b) and a is not b}
    for side, region in enumerate(regions):
        region.finish([_conformed(region, pairs[n][side], type_, symbols) for n, type_ in types.items()])
    captured = list({**regions[0].captures, **regions[1].captures})
    for region in regions:
        region.graph.parameters = [region.local(value) for value in captured]
    op = If(tuple(region.graph for region in regions), tuple(types.values()), tuple(symbols))
    results = dict(zip(types, g.emit(op, [condition, *captured])))
    return [results.get(n, a) for n, (a, _) in enumerate(pairs)]


def loop(g: GraphBuilder, condition: Value, state: Values, body: LoopBody) -> list[Value | None]:
    """The state after `while condition: condition, state = body(region, state)`.

    The body is built again until the state's types settle, so it must have no other effect. A size that it changes
    becomes a symbol. A first value of another rank or dtype than the body leaves is a placeholder, and becomes zeros.
    """
    if condition.is_constant and condition.size == 1 and not condition.array.item():
        return list(state)
    types = [value.type if value else None for value in state]
    carried = [False] * len(state)  # State that the body leaves alone stays what it is, constant or not.
    symbols: list[Symbol] = []
    for _ in range(_MOST_ATTEMPTS):
        region = g.region()
        before = [region.parameter(type_) if type_ and moves else x for x, type_, moves in zip(state, types, carried)]
        again, after = body(region, before)
        settled = types.copy(), carried.copy()
        for n, (old, new) in enumerate(zip(before, after, strict=True)):
            if new is not None and new is not old:
                carried[n] = True
                types[n] = _widened(types[n], new.type, symbols)
        if (types, carried) == settled:
            break
    else:
        raise UnsupportedError("the loop's state has a different rank or dtype after each turn")
    kept = {n: type_ for n, type_ in enumerate(types) if type_ and carried[n]}
    again = region.cast(again, BOOL)
    graph = region.finish([again, *(_conformed(region, after[n], type_, symbols) for n, type_ in kept.items())])
    first = [_conformed(g, state[n], type_, symbols) for n, type_ in kept.items()]
    op = While((graph,), tuple(kept.values()), tuple(symbols))
    results = dict(zip(kept, g.emit(op, [g.cast(condition, BOOL), *first, *region.captures])))
    return [results.get(n, value) for n, value in enumerate(state)]


def list_write(g: GraphBuilder, items: Value | None, index: Value, x: Value) -> Value:
    return g.apply(ListWrite(), items or g.apply(EmptyList(list_of(x.type))), index, x)


def list_length(g: GraphBuilder, items: Value | None) -> Value:
    return g.apply(ListLength(), items) if items else g.constant(0, INT64)


def list_read(g: GraphBuilder, items: Value, index: Value) -> Value:
    return g.apply(ListRead(tuple(_element_shape(items))), items, index)


def list_join(g: GraphBuilder, items: Value, axis: int, stack: bool) -> Value:
    shape = _element_shape(items)
    axis = normal_axis(axis, len(shape) + stack)
    shape[axis : axis + (not stack)] = [Symbol()]
    return g.apply(ListJoin(tuple(shape), axis, stack), items)


def push(g: GraphBuilder, stack: Value | None, values: Values) -> Value:
    """A stack is pushed in one place only. What is known of the values while planning is known again after `pop`."""
    varying: dict[Dim, int] = {}
    slots = tuple(_slot(x, varying) for x in values)
    kept = [x for x, slot in zip(values, slots) if x and isinstance(slot, TensorType)]
    type_ = StackType(FLOAT32, (), slots)
    return g.apply(Push(type_), stack or g.apply(EmptyList(type_)), *kept)


def pop(g: GraphBuilder, stack: Value | None) -> tuple[Value, list[Value | None]]:
    """The rest of the stack, and the values that were pushed last."""
    if stack is None or not isinstance(stack.type, StackType):
        raise ShapeError("it needs values that the forward pass does not leave")
    symbols: dict[Dim, Symbol] = {}

    def found(slot: TensorType) -> TensorType:
        if isinstance(slot, ListType):
            return slot
        return slot.with_shape(symbols.setdefault(dim, Symbol()) if is_negative(dim) else dim for dim in slot.shape)

    slots = stack.type.slots
    types = tuple(found(slot) for slot in slots if isinstance(slot, TensorType))
    kept = iter(g.emit(Pop(types, tuple(symbols.values())), [stack]))
    return next(kept), [
        next(kept) if isinstance(slot, TensorType) else g.apply(slot) if isinstance(slot, SizeTensor) else slot
        for slot in slots
    ]


def has_frames(g: GraphBuilder, stack: Value | None) -> Value:
    return g.apply(HasFrames(), stack) if stack else g.constant(False)


def _slot(x: Value | None, varying: dict[Dim, int]) -> Slot:
    if x is None or (x.constant and is_negative(x.size - _LARGEST_KNOWN - 1)):
        return x
    if (sizes := x.produced_by(SizeTensor)) and _lasts(sizes.elements):
        return sizes
    if isinstance(x.type, ListType):
        return x.type
    return x.type.with_shape(dim if _lasts((dim,)) else varying.setdefault(dim, ~len(varying)) for dim in x.shape)


def _lasts(sizes: Shape) -> bool:
    """Whether these sizes are the same throughout a run."""
    return all(symbol.of_input for symbol in symbols_in(sizes))


def _element_shape(items: Value) -> list[Dim]:
    return [Symbol() if dim == VARIES else dim for dim in items.shape]


def _settled(a: Value | None, b: Value | None, regions: Sequence[GraphBuilder]) -> tuple[Value | None, Value | None]:
    """A variable that one branch leaves unset may as well hold what the other gives it, if that is known outside."""
    only = a or b
    if not only or (a and b) or isinstance(only.type, ListType):
        return a, b
    is_known_outside = all(only.owner is not region.graph for region in regions)
    return (only, only) if is_known_outside else (a, b)


def _defined_in(graph: Graph) -> set[Symbol]:
    return {symbol for node in graph.nodes for symbol in node.op.defines}


def _same_kind(a: TensorType, b: TensorType) -> bool:
    return (type(a), a.dtype, a.rank) == (type(b), b.dtype, b.rank)


def _new_symbol(symbols: list[Symbol]) -> Symbol:
    symbols.append(Symbol())
    return symbols[-1]


def _joined(
    a: Value | None, b: Value | None, regions: Sequence[GraphBuilder], inner: set[Symbol], symbols: list[Symbol]
) -> TensorType:
    """A type that covers both branches' results, and uses no size that only a branch knows."""
    if a and b and not _same_kind(a.type, b.type):
        if a.dtype == b.dtype and a.size == b.size == 1:
            return max(a.type, b.type, key=lambda type_: type_.rank)
        if not (a.is_constant or b.is_constant):
            raise UnsupportedError(f"one branch gives {a.type} where the other gives {b.type}")
        a = b = b if a.is_constant else a  # The constant is a placeholder.
    types = [value.type for value in (a, b) if value]
    if isinstance(types[0], StackType):  # The branch that pushes knows the slots.
        return types[0] if a and a.owner is regions[0].graph else types[-1]
    if isinstance(types[0], ListType):
        return list_of(*types)
    axes = zip(*(type_.shape for type_ in types))
    return types[0].with_shape(
        dims[0] if dims[0] == dims[-1] and not symbols_in(dims[0]) & inner else _new_symbol(symbols) for dims in axes
    )


def _widened(old: TensorType | None, new: TensorType, symbols: list[Symbol]) -> TensorType:
    """A type for loop state that comes in as `old` and goes out as `new`."""
    if old is None or not _same_kind(old, new) or isinstance(new, StackType):
        if isinstance(new, ListType):
            return new
        return new.with_shape(dim if isinstance(dim, int) else _new_symbol(symbols) for dim in new.shape)
    if isinstance(old, ListType):
        return list_of(old, new)
    return old.with_shape(a if a == b or a in symbols else _new_symbol(symbols) for a, b in zip(old.shape, new.shape))


def _conformed(g: GraphBuilder, x: Value | None, type_: TensorType, symbols: list[Symbol]) -> Value:
    """`x` if it can have `type_`, and otherwise a stand-in that has."""
    if x is not None and _same_kind(x.type, type_):
        return x
    if isinstance(type_, ListType):
        return g.apply(EmptyList(type_))
    if x is not None and x.size == type_.size == 1:
        return g.reshape(g.cast(x, type_.dtype), type_.shape)
    return g.full((0 if dim in symbols else dim for dim in type_.shape), 0, type_.dtype)
