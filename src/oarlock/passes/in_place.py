"""Lets a loop change its state where it lies, rather than copy all of it to change a part.

Such state, as a decoder's cache, goes into a buffer that the loop owns. One that is appended to has spare capacity.
"""

from __future__ import annotations

from dataclasses import replace

from oarlock.ir.dims import Dim, Symbol, symbols_in
from oarlock.ir.graph import Graph, Node, Value
from oarlock.ir.ops.control import Buffered, Control, While
from oarlock.ir.ops.movement import Concat, Overwrite, Slice, UpdateSlice
from oarlock.passes.log import current_log


def update_in_place(graph: Graph) -> Graph:
    """It must be the last pass, since the order of a body's nodes then matters."""
    for node in graph.nodes:
        if isinstance(node.op, Control):
            node.op = node.op.with_regions(update_in_place)
        if isinstance(node.op, While):
            for state in range(len(node.op.types)):
                node.op = _with_buffer(node.op, state)
    return graph


def _with_buffer(loop: While, state: int) -> While:
    (body,) = loop.regions
    old, new = body.parameters[state], body.results[1 + state]
    if not new.node or new.operands[:1] != (old,) or old in new.operands[1:] or body.results.count(new) > 1:
        return loop
    change = new.node
    if isinstance(change.op, UpdateSlice) and body.use_counts()[old] == 1:
        buffer, buffered = Value(old.type), Buffered(state)
        writes = [Overwrite(change.op.starts, change.inputs[1].shape, change.op.steps)]
    elif (
        isinstance(change.op, Concat) and old not in body.results and _grows_foreseeably(loop, old, new, change.op.axis)
    ):
        axis, capacity = change.op.axis, Symbol()
        buffer, buffered = Value(old.type.with_dim(axis, capacity)), Buffered(state, axis, new.shape[axis])
        loop, writes = replace(loop, symbols=(*loop.symbols, capacity)), _appends(change, axis)
    else:
        return loop

    nodes = []
    for node in body.nodes:
        if node is change:
            nodes += [Node(write, (buffer, part), (), node.origins) for write, part in zip(writes, node.inputs[1:])]
            continue
        # Each reader gets a view of its own, so that no view has to be passed from one segment to another.
        views = {x: _view(buffer, x, change) for x in dict.fromkeys(node.inputs) if x in (old, new)}
        node.inputs = tuple([views[x].outputs[0] if x in views else x for x in node.inputs])
        nodes += [*views.values(), node]
    body.nodes, body.parameters[state], body.results[1 + state] = nodes, buffer, buffer
    if (log := current_log()) is not None:
        log.append(("update_in_place", change.origins))
    return replace(loop, buffered=(*loop.buffered, buffered))


def _grows_foreseeably(loop: While, old: Value, new: Value, axis: int) -> bool:
    """Whether only that axis changes, and to a length that is known when the turn starts."""
    found_in_the_turn = {symbol for node in loop.regions[0].nodes for symbol in node.op.defines}
    is_known = found_in_the_turn.isdisjoint(symbols_in(new.shape[axis]))
    return is_known and old.shape[axis] in loop.symbols and old.type.with_dim(axis, 0) == new.type.with_dim(axis, 0)


def _appends(concat: Node, axis: int) -> list[Overwrite]:
    old, *parts = concat.inputs
    starts: list[Dim] = [size if n == axis else 0 for n, size in enumerate(old.shape)]
    writes = []
    for part in parts:
        writes.append(Overwrite(tuple(starts), old.type.with_dim(axis, part.shape[axis]).shape, (1,) * old.rank))
        starts[axis] += part.shape[axis]
    return writes


def _view(buffer: Value, like: Value, change: Node) -> Node:
    node = Node(Slice((0,) * like.rank, like.shape, (1,) * like.rank), (buffer,), (), change.origins)
    node.outputs = (Value(like.type, node),)
    return node
