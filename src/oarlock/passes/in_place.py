"""Lets a loop change its state where it lies, rather than copy all of it to change a part.

Such state, as a decoder's cache, goes into a buffer that the loop owns. One that is appended to has spare capacity.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from oarlock.ir.dims import Dim, Symbol, symbols_in
from oarlock.ir.graph import Graph, Node, Value
from oarlock.ir.op import Op
from oarlock.ir.ops.control import Buffered, Control, While
from oarlock.ir.ops.indexing import Gather, Reorder
from oarlock.ir.ops.movement import Broadcast, Concat, Overwrite, Reshape, Slice, UpdateSlice
from oarlock.ir.ops.sizes import Iota
from oarlock.passes.log import current_log


def update_in_place(graph: Graph) -> Graph:
    """It must be the last pass, since the order of a body's nodes then matters."""
    nodes = []
    for node in graph.nodes:
        if isinstance(node.op, Control):
            node.op = node.op.with_regions(update_in_place)
        if isinstance(node.op, While):
            loop = _Loop(node)
            for state in range(len(node.op.types)):
                if (loop.update(state) or loop.append(state)) and (log := current_log()) is not None:
                    log.append(("update_in_place", node.origins))
            nodes += loop.before
        nodes.append(node)
    return Graph(graph.parameters, nodes, graph.results)


class _Loop:
    """A `While` node as it is being changed, and the nodes that it newly needs `before` it."""

    def __init__(self, node: Node) -> None:
        assert isinstance(node.op, While)
        self._body = node.op.regions[0]
        self._node: Any = node
        self.before: list[Node] = []

    def update(self, state: int) -> bool:
        """For state = update_slice(state, part)."""
        (old, new), uses = self._ends(state), self._body.use_counts()
        op = new.produced_by(UpdateSlice)
        if not op or not new.node or new.operands[0] is not old or uses[old] > 1 or self._body.results.count(new) > 1:
            return False
        buffer, part = self._take_buffer(state, Buffered(state)), new.operands[1]
        write = _node(Overwrite(op.starts, part.shape, op.steps), buffer, part, like=new.node)
        self._replace({new.node: [write]}, buffer, {new})
        return True

    def append(self, state: int) -> bool:
        """For state = concat(state, parts), with or without a beam search's reordering before or after that."""
        (old, new), uses = self._ends(state), self._body.use_counts()
        grown = new.operands[0] if _reorders(new) and uses[new] == 1 else new
        op, concat = grown.produced_by(Concat), grown.node
        if not op or not concat or self._body.results.count(new) > 1 or not self._grows(old, grown, op.axis):
            return False
        first, *parts = concat.inputs
        if grown is not new:
            gather, fits = new.node, first is old and not self._is_passed_on({old, grown})
        elif first is not old:
            gather, fits = first.node, _reorders(first) and first.operands[0] is old and uses[first] == uses[old] == 1
        else:
            gather, fits = None, old not in self._body.results
        if not fits or old in parts or (gather and (op.axis == 0 or not self._is_fixed(old.shape[0]))):
            return False

        buffer = self._take_buffer(state, Buffered(state, op.axis, grown.shape[op.axis]))
        changes = {concat: _appends(buffer, old, parts, op.axis, concat)}
        if gather:
            (writers, marks), is_first = self._writers(state, old, grown, op.axis, gather), grown is new
            length, wraps = (old if is_first else grown).shape[op.axis], gather.op == Gather(0)
            reorder = _node(Reorder(op.axis, length, wraps), buffer, gather.inputs[1], writers, like=gather)
            changes = {gather: [], concat: [reorder][:is_first] + changes[concat] + marks}
            self._body.nodes += [reorder][is_first:]  # After every reader.
        self._replace(changes, buffer, {old, grown})
        return True

    def _ends(self, state: int) -> tuple[Value, Value]:
        return self._body.parameters[state], self._body.results[1 + state]

    def _found_in_a_turn(self) -> set[Symbol]:
        return {symbol for node in self._body.nodes for symbol in node.op.defines}

    def _is_fixed(self, size: Dim) -> bool:
        return symbols_in(size).isdisjoint(self._node.op.symbols)

    def _grows(self, old: Value, new: Value, axis: int) -> bool:
        """Whether only that axis changes, and to a length that is known when the turn starts."""
        keeps_others = old.rank == new.rank and old.type.with_dim(axis, 0) == new.type.with_dim(axis, 0)
        is_known = self._found_in_a_turn().isdisjoint(symbols_in(new.shape[axis]))
        return keeps_others and is_known and old.shape[axis] in self._node.op.symbols

    def _is_passed_on(self, values: set[Value]) -> bool:
        """Whether a result may be a view of one of them, which would be copied only when the turn is over."""
        for node in self._body.nodes:
            if node.op.moves_data and not isinstance(node.op, Gather | Concat) and not values.isdisjoint(node.inputs):
                values = values | set(node.outputs)
        return not values.isdisjoint(self._body.results)

    def _take_buffer(self, state: int, buffered: Buffered) -> Value:
        op, type_ = self._node.op, self._body.parameters[state].type
        if buffered.axis is not None:
            type_ = type_.with_dim(buffered.axis, capacity := Symbol())
            op = replace(op, symbols=(*op.symbols, capacity))
        self._node.op = replace(op, buffered=(*op.buffered, buffered))
        self._body.parameters[state] = self._body.results[1 + state] = buffer = Value(type_)
        return buffer

    def _writers(self, state: int, old: Value, grown: Value, axis: int, like: Node) -> tuple[Value, list[Node]]:
        """Further state, which says for each token which beam wrote it, and the nodes that note this turn's."""
        loop, rows, length = self._node, old.shape[0], old.shape[axis]

        def numbered(count: Dim, nodes: list[Node]) -> Value:
            nodes.append(_node(Iota(rows), like=like))
            for op in (Reshape((rows, 1)), Broadcast((rows, count))):
                nodes.append(_node(op, *nodes[-1].outputs, like=like))
            return nodes[-1].outputs[0]

        at, first = len(loop.op.types), numbered(loop.inputs[1 + state].shape[axis], self.before)
        table, marks = Value(first.type.with_dim(1, length)), list[Node]()
        loop.op, loop.outputs = (
            replace(loop.op, types=(*loop.op.types, table.type)),
            (*loop.outputs, Value(table.type, loop)),
        )
        loop.inputs = (*loop.inputs[: 1 + at], first, *loop.inputs[1 + at :])
        self._body.parameters.insert(at, table)
        self._body.results.append(table)
        buffer, added = (
            self._take_buffer(at, Buffered(at, 1, grown.shape[axis])),
            numbered(grown.shape[axis] - length, marks),
        )
        return buffer, marks + _appends(buffer, table, [added], 1, like)

    def _replace(self, changes: dict[Node, list[Node]], buffer: Value, viewed: set[Value]) -> None:
        """Each reader of the `viewed` gets a view of its own, so that none is passed from one segment to another."""
        nodes = []
        for node in (new for old in self._body.nodes for new in changes.get(old, [old])):
            read = [x for x in dict.fromkeys(node.inputs) if x in viewed]
            views = {x: _node(Slice((0,) * x.rank, x.shape, (1,) * x.rank), buffer, like=node) for x in read}
            node.inputs = tuple([views[x].outputs[0] if x in views else x for x in node.inputs])
            nodes += [*views.values(), node]
        self._body.nodes = nodes


def _reorders(x: Value) -> bool:
    op = x.produced_by(Gather)
    return bool(op and op.axis == 0 and x.operands[1].shape == x.operands[0].shape[:1])


def _appends(buffer: Value, old: Value, parts: list[Value], axis: int, like: Node) -> list[Node]:
    starts: list[Dim] = [size if n == axis else 0 for n, size in enumerate(old.shape)]
    writes = []
    for part in parts:
        op = Overwrite(tuple(starts), old.type.with_dim(axis, part.shape[axis]).shape, (1,) * old.rank)
        writes.append(_node(op, buffer, part, like=like))
        starts[axis] += part.shape[axis]
    return writes


def _node(op: Op, *inputs: Value, like: Node) -> Node:
    node = Node(op, inputs, (), like.origins)
    node.outputs = tuple([Value(type_, node) for type_ in op.result_types([x.type for x in inputs])])
    return node
