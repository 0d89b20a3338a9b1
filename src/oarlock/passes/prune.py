"""Dropping work whose results nothing uses."""

from __future__ import annotations

from oarlock.ir.dims import Symbol, symbols_in
from oarlock.ir.graph import Graph
from oarlock.ir.ops.control import Control


def prune(graph: Graph) -> Graph:
    """Keeps the nodes that lead to a result or an effect, through values or through the sizes that they find."""
    live = set(graph.results)
    symbols: set[Symbol] = set(symbols_in(tuple(value.shape for value in graph.results)))
    track_symbols = any(node.op.defines for node in graph.nodes)
    kept = []
    for node in reversed(graph.nodes):
        if live.isdisjoint(node.outputs) and not node.op.has_effect and symbols.isdisjoint(node.op.defines):
            continue
        if isinstance(node.op, Control):
            node.op = node.op.with_regions(prune)
        kept.append(node)
        live.update(node.inputs)
        if track_symbols:
            symbols.update(*(expr.symbols for expr in node.expressions()))
    return Graph(graph.parameters, kept[::-1], graph.results)
