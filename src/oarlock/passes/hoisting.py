"""Takes out of a loop the arithmetic that is the same on every turn, such as a decoder's projection of its memory."""

from __future__ import annotations

from oarlock.ir.graph import Graph, Node, Value
from oarlock.ir.ops.control import Control, While
from oarlock.ir.ops.elementwise import Pointwise
from oarlock.ir.ops.linear import Conv, MatMul
from oarlock.ir.ops.movement import Reshape, Transpose
from oarlock.ir.ops.narrow import Narrow
from oarlock.passes.log import current_log

# The loop may not run at all, so only ops that cannot fail on their data leave it.
_MOVABLE = (Pointwise, MatMul, Conv, Narrow, Reshape, Transpose)


def hoist(graph: Graph) -> Graph:
    nodes: list[Node] = []
    for node in graph.nodes:
        if isinstance(node.op, Control):
            node.op = node.op.with_regions(hoist)
        if isinstance(node.op, While):
            nodes += _taken_from(node, node.op)
        nodes.append(node)
    return Graph(graph.parameters, nodes, graph.results)


def _taken_from(loop: Node, op: While) -> list[Node]:
    """Changes the loop, which gets those nodes' results as further operands."""
    (body,), state = op.regions, len(op.types)
    outside = dict(zip(body.parameters[state:], loop.inputs[1 + state :]))
    changing = {*op.symbols, *(symbol for node in body.nodes for symbol in node.op.defines)}
    taken, left = [], []
    for node in body.nodes:
        could_move = isinstance(node.op, _MOVABLE) and all(x.is_constant or x in outside for x in node.inputs)
        if not could_move or any(size.symbols & changing for size in node.expressions()):
            left.append(node)
            continue
        (inner,), moved = node.outputs, Node(node.op, tuple(outside.get(x, x) for x in node.inputs), (), node.origins)
        outside[inner], inner.node = Value(inner.type, moved, name=inner.name), None
        moved.outputs = (outside[inner],)
        taken.append(moved)
    if (log := current_log()) is not None:
        log += [("hoist", node.origins) for node in taken]
    body.nodes = left
    uses = body.use_counts()
    operands = {inner: outer for inner, outer in outside.items() if uses[inner]}
    body.parameters[state:] = operands
    loop.inputs = (*loop.inputs[: 1 + state], *operands.values())
    return taken
