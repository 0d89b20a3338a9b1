"""The proof that a model treats each row of a batch by itself, so that requests can share a run.

The graph is built with one symbol for the first size of all inputs. Each value must then either have the rows along
one axis, or be the same whatever the rows and their number are. An op that `parallel/lines.py` does not list, or that
uses the number of rows for anything but a shape, ends the proof.
"""

from __future__ import annotations

from functools import cache

from oarlock.errors import InputError, OarlockError
from oarlock.importers.source import RANDOM_STATE, Source
from oarlock.ir.builder import GraphBuilder, NeedsFixedSizes
from oarlock.ir.dims import Symbol, symbols_in
from oarlock.ir.graph import Graph, Node, Value
from oarlock.ir.ops.movement import Broadcast, Reshape, Slice
from oarlock.ir.types import INT64, TensorType
from oarlock.parallel.cuts import Cut, cuts_through
from oarlock.passes.prune import prune


class RowsMayMix(Exception):
    """It says what stands in the way of the proof."""


def row_axes(source: Source) -> list[int | None]:
    """The axis along which each output has the rows, in order, or None for one that does not depend on them."""
    if not source.inputs or any(not x.shape or x.shape[0] is not None for x in source.inputs):
        raise RowsMayMix("its inputs do not all have a free first size")
    if any(x.lod_level for x in source.inputs):
        raise RowsMayMix("it takes packed sequences")
    rows = Symbol(of_input=True)
    return row_axes_of(_graph(source, rows), rows)


def _graph(source: Source, rows: Symbol) -> Graph:
    g, inputs = GraphBuilder(), {x.name: x for x in source.inputs}

    @cache
    def value_of(name: str) -> Value:
        if x := inputs.get(name):
            sizes = (Symbol(of_input=True) if size is None else size for size in (x.shape or ())[1:])
            return g.parameter(TensorType(x.dtype, (rows, *sizes)), name)
        if name == RANDOM_STATE:  # An importer reads it whether or not anything is drawn.
            return g.parameter(TensorType(INT64, (2,)), name)
        if name not in source.weights:
            raise InputError(f"{name!r} is not fed")
        return g.stored(source.weights[name], name)

    try:
        lowered = source.lower(g, lambda name: value_of(getattr(source.variables.get(name), "name", name)), None)
    except (NeedsFixedSizes, OarlockError):
        raise RowsMayMix("its graph depends on the inputs' sizes or offsets") from None
    if any(value is not value_of(name) for name, value in lowered.written.items()):
        raise RowsMayMix("it keeps state, or draws random numbers")
    if lowered.offsets:
        raise RowsMayMix("it gives packed sequences")
    return prune(g.finish(lowered.fetched))


def row_axes_of(graph: Graph, rows: Symbol) -> list[int | None]:
    """`row_axes`, for a graph whose inputs all have `rows` as their first size."""
    cuts = {x: Cut() for x in graph.parameters if x.shape[:1] == (rows,)}
    for node in graph.nodes:
        found = _result_cuts(node, [cuts.get(x) for x in node.inputs], rows)
        if found is None:
            raise RowsMayMix(f"{node} may mix rows")
        cuts.update(zip(node.outputs, found))
    if any(x in cuts and cuts[x].outer != 1 for x in graph.results):
        raise RowsMayMix("an output interleaves the rows")
    return [cuts[x].axis if x in cuts else None for x in graph.results]


def _result_cuts(node: Node, held: list[Cut | None], rows: Symbol) -> list[Cut] | None:
    """Where the results have the rows: an empty list if they have none, and None if there is no telling."""
    op = node.op
    if not any(held) and rows not in symbols_in(tuple(node.expressions())):
        return []
    # A result's shape is checked below. Any other attribute that counts rows would differ between batch and request.
    attributes = (op.starts, op.steps) if isinstance(op, Slice) else tuple(op.expressions())
    if not isinstance(op, Reshape | Broadcast) and rows in symbols_in(attributes):
        return None
    if any(held):
        ways = (way for n, cut in enumerate(held) if cut for way in cuts_through(node, n, cut, rows))
        choices = [way.results for way in ways if list(way.operands) == held]
    elif isinstance(op, Broadcast):  # The same for every row, as a recurrent layer's first state is.
        choices = [
            [Cut(axis, 1, size // rows)] for axis, size in enumerate(op.shape) if node.inputs[0].shape[axis] == 1
        ]
    else:
        return None
    for results in choices:
        proved = [cut for x, cut in zip(node.outputs, results) if cut and _has_rows_only_at(x, cut, rows)]
        if len(proved) == len(node.outputs):
            return proved
    return None


def _has_rows_only_at(x: Value, cut: Cut, rows: Symbol) -> bool:
    return x.shape == cut.with_rows(x.shape, rows) and rows not in symbols_in(cut.with_rows(x.shape, 1))
