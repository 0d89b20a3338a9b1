"""Running a program for other values than its outputs: its layers' inputs, and those that errors are measured on."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from oarlock.errors import InputError
from oarlock.importers.source import Lowered, Source, Tapped
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.dims import Symbol
from oarlock.ir.graph import Graph, Node, Value
from oarlock.ir.ops.control import Control
from oarlock.ir.ops.decoding import Viterbi
from oarlock.ir.ops.reduction import ArgReduce, TopK
from oarlock.ir.ops.suppression import Decay, Suppress
from oarlock.ir.types import ListType
from oarlock.passes.pipeline import is_quantised
from oarlock.passes.prune import prune
from oarlock.passes.recipes import find_layers

_DECIDES = (Control, Suppress, Decay, TopK, ArgReduce, Viterbi)  # After these, a small error can change everything.


@dataclass
class Survey:
    layers: dict[str, Node]
    measurable: dict[str, Node]  # The layers that come before every decision. Only these may become narrow.
    measured: list[Value]  # The float outputs and, where a decision comes between, the floats that it is made from.


class Probe(Tapped):
    """A program that gives the values which `pick` chooses, and writes no variable."""

    def __init__(self, source: Source, pick: Callable[[Survey], list[Value]]) -> None:
        super().__init__(source)
        self._pick = pick

    def lower(self, g: GraphBuilder, read: Callable[[str], Value], fetch: Sequence[str] | None) -> Lowered:
        outputs = self.tapped.lower(g, read, None).fetched
        graph = prune(Graph(g.graph.parameters, g.graph.nodes, outputs))
        if is_quantised(graph):
            raise InputError(f"{self.label} is quantised already, and runs on integers as it is")
        self.survey = survey(graph)
        return Lowered(self._pick(self.survey))


def survey(graph: Graph) -> Survey:
    layers = find_layers(graph)
    products = set(layers.values())
    inexact: set[Value] = set()  # What a narrow layer changes a little.
    decided: set[Value | Symbol] = set()  # What it may change altogether.
    boundary: list[Value] = []
    for node in graph.nodes:
        sizes = {symbol for size in node.expressions() for symbol in size.symbols}
        is_reached = not inexact.isdisjoint(node.inputs)
        decides = is_reached and (isinstance(node.op, _DECIDES) or bool(node.op.defines))
        if decides or not decided.isdisjoint([*node.inputs, *sizes]):
            decided.update(node.outputs, node.op.defines)
            boundary += node.inputs
        elif is_reached or node in products:
            inexact.update(node.outputs)
    measurable = {name: node for name, node in layers.items() if node.outputs[0] in inexact}
    return Survey(layers, measurable, _nearest_floats([*graph.results, *boundary], inexact))


def _nearest_floats(values: list[Value], inexact: set[Value]) -> list[Value]:
    """Those of `values` that are floats, and for the others, such as a thresholded mask, the floats behind them."""
    seen, found = set[Value](), []
    for value in values:  # The list grows meanwhile.
        if value in inexact and value not in seen:
            seen.add(value)
            if value.dtype.kind == "f" and not isinstance(value.type, ListType):
                found.append(value)
            else:
                values += value.operands
    return found
