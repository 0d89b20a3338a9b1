"""Dropping the state of loops, and the results of branches, that nothing reads. Exporters make much of both."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from oarlock.ir.dims import symbols_in
from oarlock.ir.graph import Graph, Node
from oarlock.ir.ops.control import Control, While
from oarlock.passes.prune import prune


def drop_dead_state(graph: Graph) -> Graph:
    live, sizes = set(graph.results), set(symbols_in(tuple(value.shape for value in graph.results)))
    for node in reversed(graph.nodes):
        if live.isdisjoint(node.outputs) and not node.op.has_effect and sizes.isdisjoint(node.op.defines):
            continue
        if isinstance(node.op, Control):
            own = sizes.intersection(node.op.symbols)
            _keep(node, node.op, {n for n, x in enumerate(node.outputs) if x in live or own & symbols_in(x.shape)})
        live.update(node.inputs)
        sizes.update(*(size.symbols for size in node.expressions()))
    return prune(graph)


def _keep(node: Node, op: Control, wanted: set[int]) -> None:
    """Leaves the node those results, and the state and the operands that they need."""
    count, conditions = len(op.types), int(isinstance(op, While))

    def giving(region: Graph, places: Collection[int]) -> Graph:
        results = region.results[:conditions] + [region.results[conditions + n] for n in sorted(places)]
        return Graph(region.parameters, region.nodes, results)

    while conditions and (more := _state_read_by(prune(giving(op.regions[0], wanted)), op) - wanted):
        wanted |= more
    regions = [drop_dead_state(giving(region, wanted)) for region in op.regions]
    read = {x for region in regions for x in region.use_counts()}
    operands = [
        n
        for n, parameters in enumerate(zip(*(region.parameters for region in regions)))
        if (n in wanted if conditions and n < count else not read.isdisjoint(parameters))
    ]
    for region in regions:
        region.parameters = [region.parameters[n] for n in operands]
    node.inputs = (node.inputs[0], *[node.inputs[1 + n] for n in operands])
    node.outputs = tuple([node.outputs[n] for n in sorted(wanted)])
    types = tuple([op.types[n] for n in sorted(wanted)])
    symbols = tuple([x for x in op.symbols if x in symbols_in(tuple(type_.shape for type_ in types))])
    node.op = replace(op, regions=tuple(regions), types=types, symbols=symbols)


def _state_read_by(body: Graph, op: Control) -> set[int]:
    """As values, or for their sizes."""
    values = body.use_counts()
    sizes = symbols_in((*(x.shape for x in values), *(size for node in body.nodes for size in node.expressions())))
    own, state = sizes.intersection(op.symbols), body.parameters[: len(op.types)]
    return {n for n, x in enumerate(state) if x in values or own & symbols_in(x.shape)}
