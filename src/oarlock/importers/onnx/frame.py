"""Builds a graph's nodes in the IR, one after another."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from oarlock.errors import ShapeError, UnsupportedError
from oarlock.formats.onnx.records import Graph, Node, Opaque
from oarlock.importers.onnx.arguments import Item, unsupported
from oarlock.importers.onnx.registry import full_name, rule_for
from oarlock.importers.source import importing
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Origin, Value


def origin_of(node: Node) -> Origin:
    result = next(filter(None, node.outputs), "")
    place = f"node {node.name!r}, which" if node.name else "the node that"
    return Origin(full_name(node), f"{place} writes {result!r}", result)


class RandomState:
    def __init__(self, initial: Callable[[], Value]) -> None:
        self._initial = initial
        self.latest: Value | None = None  # None until something is drawn.

    @property
    def value(self) -> Value:
        return self.latest or self._initial()

    def advance_to(self, state: Value) -> None:
        self.latest = state


class Frame:
    """The values of one graph. `outer` gives those that it does not set itself."""

    def __init__(self, outer: Callable[[str], Item], random_state: RandomState) -> None:
        self.values: dict[str, Item] = {}
        self.random_state = random_state
        self._outer = outer

    def __getitem__(self, name: str) -> Item:
        return self.values[name] if name in self.values else self._outer(name)

    def run(self, g: GraphBuilder, nodes: Iterable[Node]) -> None:
        for node in nodes:
            rule = rule_for(node)
            assert rule, "a model is checked before it is built"
            inputs = [self[name] if name else None for name in node.inputs]
            with importing(g, origin_of(node)):
                results = rule.apply(g, _Site(node, self), inputs)
                for n, name in enumerate(node.outputs):
                    if name and (n >= len(results) or (results[n] is None and n)):
                        raise UnsupportedError(f"its output number {n}, {name!r}, is not supported")
                self.values.update(zip(node.outputs, results))


@dataclass
class _Site:
    """The `Context` of a rule."""

    node: Node
    frame: Frame

    @property
    def random_state(self) -> RandomState:
        return self.frame.random_state

    def run(self, g: GraphBuilder, graph: Graph, arguments: Sequence[Item]) -> list[Item]:
        def outer(name: str) -> Item:
            if (stored := graph.initializers.get(name)) is None:
                return self.frame[name]
            if isinstance(stored, Opaque):
                raise unsupported(stored, repr(name))
            return g.stored(stored)

        names = [name for name, _ in graph.inputs]
        if len(arguments) > len(names) or any(name not in graph.initializers for name in names[len(arguments) :]):
            raise ShapeError(f"its graph {graph.name!r} takes {len(names)} inputs, but is given {len(arguments)}")
        inner = Frame(outer, self.random_state)
        inner.values.update(zip(names, arguments))
        inner.run(g, graph.nodes)
        return [inner[name] for name, _ in graph.outputs]
