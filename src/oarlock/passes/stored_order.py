"""Keeps trained filters, from one step to the next, with their axes in the order in which kernels read them.

A file's order would cost a transpose of every filter, and another of its gradient, on every step.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from oarlock.ir.graph import Graph, Node, Value
from oarlock.ir.ops.linear import Conv, ConvTranspose
from oarlock.ir.ops.movement import Transpose
from oarlock.passes.layout import Perm, inverse, keeps_order


def filter_orders(graph: Graph, variables: Mapping[str, Value]) -> dict[str, Perm]:
    """The best order for those of the `variables` that are filters. An optimizer's state is known by its shape."""
    orders, parameters = {}, set(variables.values())
    for node in graph.nodes:
        if isinstance(node.op, Conv | ConvTranspose) and (transpose := node.inputs[1].produced_by(Transpose)):
            (w,) = node.inputs[1].operands
            if w in parameters and not keeps_order(w.shape, transpose.perm):
                orders[w.shape] = transpose.perm
    return {name: orders[x.shape] for name, x in variables.items() if x.shape in orders}


def reorder_edges(graph: Graph, parameters: Mapping[str, Perm], results: Sequence[Perm | None]) -> Graph:
    """The graph that takes those named parameters, and gives those results, transposed. Rewrites then cancel that."""
    before, after, taken, given = list[Node](), list[Node](), list(graph.parameters), list(graph.results)
    for n, x in enumerate(taken):
        if order := parameters.get(x.name):
            taken[n] = Value(Transpose(order).infer(x.type), name=x.name)
            x.node = Node(Transpose(inverse(order)), (taken[n],), (x,))
            before.append(x.node)
    for n, (x, order) in enumerate(zip(graph.results, results)):
        if order:
            after.append(node := Node(Transpose(order), (x,)))
            node.outputs = (Value(node.op.infer(x.type), node),)
            given[n] = node.outputs[0]
    return Graph(taken, [*before, *graph.nodes, *after], given)
