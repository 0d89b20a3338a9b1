"""Puts a model's graph in the form that is built: its functions inlined, and each node after those that it reads."""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import Any

from oarlock import limits
from oarlock.errors import FormatError, UnsupportedError
from oarlock.formats.bounds import check_nesting, check_op_count
from oarlock.formats.onnx.records import Function, Graph, Model, Node, Reference

Renaming = Callable[[str], str]

_LOOPS = ("Loop", "Scan", "SequenceMap")


def wired(model: Model) -> Graph:
    graph = _Inliner(model).graph(model.graph, str, {}, 0) if model.functions else model.graph
    return _ordered(graph, ChainMap(), model.label, 0)


def reads(node: Node) -> list[str]:
    """Its inputs, and what its subgraphs take from outside."""
    names = [name for name in node.inputs if name]
    for graph in node.graphs:
        own = {*_given(graph), *(name for inner in graph.nodes for name in inner.outputs)}
        names += [name for name in used_in(graph) if name not in own]
    return names


def used_in(graph: Graph) -> dict[str, None]:
    """The names that its nodes read or that it gives, in order."""
    return dict.fromkeys(
        [*(name for node in graph.nodes for name in reads(node)), *(name for name, _ in graph.outputs)]
    )


def _given(graph: Graph) -> list[str]:
    return [*(name for name, _ in graph.inputs), *graph.initializers]


def _ordered(graph: Graph, outer: ChainMap[str, int], label: str, loops: int) -> Graph:
    """Also checks that each name is defined once. Editing tools leave files out of order, and runtimes accept that."""
    if loops > limits.DEEPEST_LOOPS:
        raise UnsupportedError(f"{label} nests loops more than {limits.DEEPEST_LOOPS} deep")
    if len(dict(graph.inputs)) < len(graph.inputs):
        raise FormatError(f"{label} is damaged: the graph {graph.name!r} has several inputs of one name")
    makers = dict.fromkeys(_given(graph), -1)
    for n, node in enumerate(graph.nodes):
        for name in filter(None, node.outputs):
            if name in makers:
                raise FormatError(f"{label} is damaged: it defines {name!r} twice")
            makers[name] = n
    visible, needs = outer.new_child(makers), list(map(reads, graph.nodes))
    for name in itertools.chain(*needs, (name for name, _ in graph.outputs)):
        if not name or name not in visible:
            raise FormatError(f"{label} is damaged: it uses {name!r}, but does not define it")

    def with_ordered_graphs(node: Node) -> Node:
        inner = {key: x for key, x in node.attributes.items() if isinstance(x, Graph)}
        inner = {key: _ordered(x, visible, label, loops + (node.op_type in _LOOPS)) for key, x in inner.items()}
        return replace(node, attributes={**node.attributes, **inner}) if inner else node

    before = {n: [makers.get(name, -1) for name in names] for n, names in enumerate(needs)}
    is_sorted = all(maker < n for n in before for maker in before[n])
    try:
        order = list(before if is_sorted else TopologicalSorter(before).static_order())
    except CycleError as error:
        raise FormatError(f"{label} is damaged: {graph.nodes[error.args[1][0]].outputs} depend on themselves") from None
    return replace(graph, nodes=tuple(with_ordered_graphs(graph.nodes[n]) for n in order if n >= 0))


class _Inliner:
    """Each call's own values get a prefix. `bound` has the attributes of the call whose body is being copied."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._count = self._calls = 0

    def graph(self, graph: Graph, renamed: Renaming, bound: Mapping[str, Any], depth: int) -> Graph:
        check_nesting(depth, self._model.label)
        self._tally()
        inputs, outputs = (tuple((renamed(x), type_) for x, type_ in pairs) for pairs in (graph.inputs, graph.outputs))
        initializers = {renamed(name): stored for name, stored in graph.initializers.items()}
        return Graph(graph.name, inputs, outputs, initializers, tuple(self._nodes(graph, renamed, bound, depth)))

    def _nodes(self, graph: Graph, renamed: Renaming, bound: Mapping[str, Any], depth: int) -> Iterator[Node]:
        for node in graph.nodes:
            self._tally()
            attributes = {key: self._attribute(x, renamed, bound, depth) for key, x in node.attributes.items()}
            copy = replace(
                node,
                inputs=tuple(map(renamed, node.inputs)),
                outputs=tuple(map(renamed, node.outputs)),
                attributes={key: item for key, item in attributes.items() if item is not None},
            )
            function = self._model.functions.get((node.domain, node.op_type, node.overload))
            yield from self._call(copy, function, depth) if function else [copy]

    def _attribute(self, item: Any, renamed: Renaming, bound: Mapping[str, Any], depth: int) -> Any:
        if isinstance(item, Reference):
            item, renamed, bound = bound.get(item.name), str, {}  # A graph from the caller has the caller's names.
        return self.graph(item, renamed, bound, depth + 1) if isinstance(item, Graph) else item

    def _call(self, call: Node, function: Function, depth: int) -> list[Node]:
        body, label, prefix = function.body, self._model.label, f"{call.name or call.op_type}#{self._count}/"
        if len(call.inputs) > len(body.inputs) or len(call.outputs) > len(body.outputs):
            raise FormatError(f"{label} is damaged: it calls {call.op_type!r} with too many inputs or outputs")
        if self._calls >= limits.DEEPEST_CALLS:
            raise UnsupportedError(f"{label} nests calls of {call.op_type!r} more than {limits.DEEPEST_CALLS} deep")
        names = {"": "", **dict(itertools.zip_longest((name for name, _ in body.inputs), call.inputs, fillvalue=""))}
        copies = []
        for (formal, _), actual in zip(body.outputs, call.outputs):
            if actual and names.setdefault(formal, actual) != actual:  # It is an input, or another output too.
                copies.append(Node("Identity", "", self._model.opset, call.name, (names[formal],), (actual,), {}))
        self._calls += 1
        bound = {**function.defaults, **call.attributes}
        nodes = list(self._nodes(body, lambda name: names.get(name, prefix + name), bound, depth))
        self._calls -= 1
        return nodes + copies

    def _tally(self) -> None:
        self._count += 1
        check_op_count(self._count, self._model.label)
