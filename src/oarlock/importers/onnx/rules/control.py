"""Branches and loops."""

from collections.abc import Callable, Container, Sequence
from contextlib import suppress

from oarlock.errors import ShapeError, UnsupportedError
from oarlock.formats.onnx.records import Graph
from oarlock.importers.onnx.arguments import Context, Item, require, tensor
from oarlock.importers.onnx.registry import draws, onnx_op
from oarlock.importers.onnx.rules import sequences
from oarlock.importers.onnx.rules.sequences import at_run_time, is_sequence
from oarlock.importers.onnx.wiring import used_in
from oarlock.ir import dims, flow
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.dims import Dim
from oarlock.ir.graph import Value
from oarlock.ir.ops.control import EmptyList, list_of
from oarlock.ir.types import BOOL, INT64, TensorType

# From a region, the turn's number and the state: whether to go on, the next state, and the elements to collect.
Turn = Callable[[GraphBuilder, Value, list[Item]], tuple[Value, Sequence[Item], Sequence[Item]]]


@onnx_op("If")
def branch(
    g: GraphBuilder, op: Context, condition: Value, *, then_branch: Graph, else_branch: Graph
) -> tuple[Item, ...]:
    """Exporters guard ops with tests of shapes, so a branch may make sense only if it is taken. It is then chosen
    while planning."""
    condition, state = g.reshape(condition, ()), _random_state(op)
    if not condition.is_constant:
        try:
            return tuple(_either(g, op, condition, (then_branch, else_branch), state))
        except (ShapeError, UnsupportedError):
            with suppress(UnsupportedError):
                condition = g.constant(g.fixed_array(condition))
            if not condition.is_constant:
                raise
    _restore(op, state)
    return tuple(op.run(g, then_branch if condition.array else else_branch, []))


def _either(g: GraphBuilder, op: Context, condition: Value, graphs: Sequence[Graph], state: list[Value]) -> list[Item]:
    regions, sides = (g.region(), g.region()), []
    for region, graph in zip(regions, graphs):
        _restore(op, state)
        sides.append([*op.run(region, graph, []), *_random_state(op)])
    pairs = [[at_run_time(region, item) for region, item in zip(regions, pair)] for pair in zip(*sides, strict=True)]
    for items, values in zip(zip(*sides), pairs):
        _check_alike(items, values, "one branch gives {} where the other gives {}")
    results = flow.join(g, condition, regions, pairs)
    count = len(results) - len(state)
    _restore(op, results[count:])
    return list(map(_as_item, results[:count], sides[0]))


@onnx_op("Loop")
def loop(
    g: GraphBuilder, op: Context, most: Value | None, condition: Value | None, *initial: Item, body: Graph
) -> tuple[Item, ...]:
    def turn(region: GraphBuilder, n: Value, state: list[Item]) -> tuple[Value, Sequence[Item], Sequence[Item]]:
        holds = region.full(condition.shape if condition else (), True, BOOL)
        again, *results = op.run(region, body, [n, holds, *state])
        return region.reshape(tensor(region, again), ()), results[: len(state)], results[len(state) :]

    count, used = len(body.outputs) - 1 - len(initial), used_in(body)
    first, limit = g.reshape(condition, ()) if condition else g.constant(True), most and g.reshape(most, ())
    # Paddle2ONNX gives any number as the first value of state that the body sets without reading it.
    placeholders = {n for n, (name, _) in enumerate(body.inputs[2:]) if name not in used}
    final, collected = _iterate(g, op, limit, first, initial, count, turn, placeholders)
    for n, (old, new) in enumerate(zip(initial, final)):
        if isinstance(old, Value) and isinstance(new, Value) and _clash(old, new) and op.is_read(n):
            problem = f"it must make a turn, since its state is {old.type} before that, and {new.type} after"
            require(g, _goes_on(g, g.constant(0), limit, first), problem)
    return *final, *(_stacked(g, *pair) for pair in collected)


@onnx_op("Scan", since=9)
def scan(
    g: GraphBuilder,
    op: Context,
    *inputs: Value,
    body: Graph,
    num_scan_inputs: int,
    scan_input_axes: list[int] | None,
    scan_input_directions: list[int] | None,
    scan_output_axes: list[int] | None,
    scan_output_directions: list[int] | None,
) -> tuple[Item, ...]:
    initial, scanned = _divided(inputs, num_scan_inputs)
    count = len(body.outputs) - len(initial)
    ways_in = zip(
        scanned, scan_input_axes or [0] * len(scanned), scan_input_directions or [0] * len(scanned), strict=True
    )
    rows = [g.flip(g.move_axis(x, axis, 0), [0] * is_backward) for x, axis, is_backward in ways_in]
    final, outputs = _scanned(g, op, body, initial, rows)
    ways_out = zip(outputs, scan_output_axes or [0] * count, scan_output_directions or [0] * count, strict=True)
    return *final, *(g.move_axis(g.flip(y, [0] * is_backward), 0, axis) for y, axis, is_backward in ways_out)


@onnx_op("Scan")
def batched_scan(
    g: GraphBuilder,
    op: Context,
    lengths: Value | None,
    *inputs: Value,
    body: Graph,
    num_scan_inputs: int,
    directions: list[int] | None,
) -> tuple[Item, ...]:
    """In opset 8, everything has a batch axis first, and each sequence its own length. Zeros follow its results."""
    batch, longest = _divided(inputs, num_scan_inputs)[1][0].shape[:2]

    def turn(region: GraphBuilder, n: Value, _: list[Item]) -> tuple[Value, Sequence[Item], Sequence[Item]]:
        initial, scanned = _divided([region.gather(x, n, 0) for x in inputs], num_scan_inputs)
        (length,) = region.sizes(region.gather(lengths, n, 0)) if lengths else [longest]
        ways = zip(scanned, directions or [0] * len(scanned), strict=True)
        rows = [region.flip(region.narrow(x, 0, 0, length), [0] * is_backward) for x, is_backward in ways]
        final, outputs = _scanned(region, op, body, initial, rows)
        padded = (region.pad(y, [(0, longest - length), *[(0, 0)] * (y.rank - 1)]) for y in outputs)
        return region.constant(True), [], [*final, *padded]

    _, collected = _iterate(g, op, g.size_tensor(batch), g.constant(True), [], len(body.outputs), turn)
    return tuple(_stacked(g, *pair, batch) for pair in collected)


@onnx_op("SequenceMap")
def sequence_map(g: GraphBuilder, op: Context, first: Item, *others: Item, body: Graph) -> tuple[Item, ...]:
    """A tensor among the inputs is given whole to each turn."""
    inputs, count = (first, *others), sequences.length(g, first)
    for items in filter(is_sequence, others):
        require(g, g.elementwise("eq", sequences.length(g, items), count), "the sequences must have one length")

    def mapped(region: GraphBuilder, n: Value) -> list[Item]:
        return op.run(region, body, [sequences.element(region, x, n) if is_sequence(x) else x for x in inputs])

    if isinstance(first, list):
        rows = [mapped(g, g.constant(n)) for n in range(len(first))]
        return tuple([tensor(g, row[n]) for row in rows] for n in range(len(body.outputs)))
    always = g.constant(True)
    _, collected = _iterate(g, op, count, always, [], len(body.outputs), lambda r, n, _: (always, [], mapped(r, n)))
    return tuple(items or [] for items, _ in collected)


def _divided(inputs: Sequence[Value], scanned: int) -> tuple[Sequence[Value], Sequence[Value]]:
    if not 0 < scanned <= len(inputs):
        raise ShapeError(f"it cannot scan {scanned} of {len(inputs)} inputs")
    return inputs[:-scanned], inputs[-scanned:]


def _scanned(
    g: GraphBuilder, op: Context, body: Graph, initial: Sequence[Value], rows: Sequence[Value]
) -> tuple[list[Item], list[Value]]:
    """A scan along first axes."""
    length = rows[0].shape[0]
    rows = [g.reshape(x, (length, *x.shape[1:])) for x in rows]  # Which checks that they have one length.

    def turn(region: GraphBuilder, n: Value, state: list[Item]) -> tuple[Value, Sequence[Item], Sequence[Item]]:
        results = op.run(region, body, [*state, *(region.gather(x, n, 0) for x in rows)])
        return region.constant(True), results[: len(state)], results[len(state) :]

    count = len(body.outputs) - len(initial)
    final, collected = _iterate(g, op, g.size_tensor(length), g.constant(True), initial, count, turn)
    return final, [_stacked(g, *pair, length) for pair in collected]


def _iterate(
    g: GraphBuilder,
    op: Context,
    most: Value | None,
    first: Value,
    initial: Sequence[Item],
    count: int,
    turn: Turn,
    placeholders: Container[int] = (),
) -> tuple[list[Item], list[tuple[Value | None, TensorType]]]:
    """The last state; and each of the `count` tensor arrays that the turns collect, with its elements' type."""
    if count < 0:
        raise ShapeError("its body has too few outputs")
    random, types = _random_state(op), list[TensorType]()
    edges = 1, 1 + len(initial), 1 + len(initial) + count  # The turn's number, the state, the arrays, the random state.

    def body(region: GraphBuilder, carried: flow.Values) -> tuple[Value, flow.Values]:
        n, before, arrays = tensor(region, carried[0]), carried[edges[0] : edges[1]], carried[edges[1] : edges[2]]
        _restore(op, carried[edges[2] :])
        state = list(map(_as_item, before, initial))
        holds, changed, elements = turn(region, n, state)
        after = [at_run_time(region, item) for item in changed]
        for at, (items, values) in enumerate(zip(zip(state, changed, strict=True), zip(before, after))):
            if at not in placeholders or any(x is None or is_sequence(x) for x in items):
                _check_alike(items, values, "its state is {} before a turn, but {} after it")
        after = [new or (old and region.apply(EmptyList(list_of(old.type)))) for old, new in zip(before, after)]
        tensors = [tensor(region, x) for x in elements]
        types[:] = [x.type for x in tensors]
        grown = [flow.list_write(region, items, n, x) for items, x in zip(arrays, tensors, strict=True)]
        following = region.add(n, 1)
        return _goes_on(region, following, most, holds), [following, *after, *grown, *_random_state(op)]

    start = [g.constant(0, INT64), *(at_run_time(g, item) for item in initial), *[None] * count, *random]
    final = flow.loop(g, _goes_on(g, g.constant(0), most, first), start, body)
    if count and not types:  # It never runs, but its empty results need types.
        body(g.region(), start)
    _restore(op, final[edges[2] :])
    return list(map(_as_item, final[edges[0] : edges[1]], initial)), list(zip(final[edges[1] : edges[2]], types))


def _goes_on(g: GraphBuilder, n: Value, most: Value | None, holds: Value) -> Value:
    return g.elementwise("and", holds, g.elementwise("lt", n, most)) if most else holds


def _stacked(g: GraphBuilder, items: Value | None, element: TensorType, length: Dim | None = None) -> Value:
    """A tensor array forgets its elements' free sizes, so those that are the same in every turn are put back."""
    lasts = [all(symbol.of_input for symbol in dims.symbols_in(size)) for size in element.shape]
    if items is None:
        return g.full((0, *(size if known else 0 for size, known in zip(element.shape, lasts))), 0, element.dtype)
    joined = flow.list_join(g, items, 0, stack=True)
    sizes = (size if known else found for size, known, found in zip(element.shape, lasts, joined.shape[1:]))
    return g.reshape(joined, (joined.shape[0] if length is None else length, *sizes))


def _as_item(value: Value | None, like: Item) -> Item:
    return [] if value is None and is_sequence(like) else value


def _clash(a: Value, b: Value) -> bool:
    """Paddle2ONNX writes a condition now as a scalar and now with the shape [1], so those count as alike."""
    are_conditions = all(x.type in (TensorType(BOOL, ()), TensorType(BOOL, (1,))) for x in (a, b))
    return (a.dtype, a.rank) != (b.dtype, b.rank) and not are_conditions


def _check_alike(items: Sequence[Item], values: flow.Values, problem: str) -> None:
    """Two things that one value of the IR must stand for. Only their sizes may differ."""
    kinds = {(item is None, is_sequence(item)) for item in items}
    a, b = values
    if len(kinds) > 1 or (a and b and _clash(a, b)):
        raise UnsupportedError(problem.format(*map(_described, items, values)))


def _described(item: Item, value: Value | None) -> str:
    if value is None:
        return "an empty optional" if item is None else "an empty sequence"
    return f"a sequence of {value.type}" if is_sequence(item) else str(value.type)


def _random_state(op: Context) -> list[Value]:
    """What must pass through the node's subgraphs for them to draw: the state, or nothing."""
    return [op.random_state.value] if draws(op.node) else []


def _restore(op: Context, state: flow.Values) -> None:
    for value in filter(None, state):
        op.random_state.advance_to(value)
