"""Builds a graph's nodes in the IR, one after another."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeGuard

import numpy as np

from oarlock.errors import ShapeError, UnsupportedError
from oarlock.formats.onnx.records import Graph, Node, Opaque
from oarlock.importers.onnx.arguments import Item, unsupported
from oarlock.importers.onnx.halves import asks_for_bfloat16, holds_bfloat16, is_widened, leading_operand
from oarlock.importers.onnx.registry import full_name, rule_for
from oarlock.importers.onnx.wiring import used_in
from oarlock.importers.source import importing
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Origin, Value
from oarlock.ir.types import FLOAT16, FLOAT32, ROUNDED_FLOAT32, ListType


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
    """The values of one graph. `outer` gives those that it does not set itself. `halves` explains the rest."""

    def __init__(
        self, graph: Graph, outer: Callable[[str], Item], random_state: RandomState, bfloat16: ChainMap[str, bool]
    ) -> None:
        self.values: dict[str, Item] = {}
        self.random_state = random_state
        typed = (*graph.inputs, *graph.initializers.items())
        self.bfloat16 = bfloat16.new_child({name: holds_bfloat16(x) for name, x in typed})
        self._unrounded: dict[str, Value] = {}  # The float32 that each float16 result was made from.
        self._graph, self._outer = graph, outer

    @cached_property
    def used(self) -> Container[str]:
        return used_in(self._graph)

    def __getitem__(self, name: str) -> Item:
        if name in self.values:
            return self.values[name]
        if isinstance(stored := self._graph.initializers.get(name), Opaque):
            raise unsupported(stored, repr(name))
        return self._outer(name)

    def run(self, g: GraphBuilder, nodes: Iterable[Node]) -> None:
        for node in nodes:
            inputs = [self[name] if name else None for name in node.inputs]
            with importing(g, origin_of(node)):
                self._build(g, _Site(node, self), inputs)

    def _build(self, g: GraphBuilder, site: _Site, inputs: list[Item]) -> None:
        node, operands = site.node, inputs
        if any(_is_tensor(x, FLOAT16) for x in inputs) and is_widened(node, node.inputs[0] in self._unrounded):
            operands = [
                self._unrounded.get(name) or g.cast(x, FLOAT32) if _is_tensor(x, FLOAT16) else x
                for name, x in zip(node.inputs, inputs)
            ]
        rule = rule_for(node)
        assert rule, "a model is checked before it is built"
        results = rule.apply(g, site, operands)
        for n, name in ((n, name) for n, name in enumerate(node.outputs) if name):
            if n >= len(results) or (n and results[n] is None and not node.graphs):
                raise UnsupportedError(f"its output number {n}, {name!r}, is not supported")
            item, leader = results[n], leading_operand(node, n, inputs)
            self.bfloat16[name] = site.gives_bfloat16(n, leader)
            if _is_tensor(item, FLOAT32) and self.bfloat16[name]:
                item = g.cast(item, ROUNDED_FLOAT32)
            elif _is_tensor(item, FLOAT32) and leader is not None and operands[leader] is not inputs[leader]:
                self._unrounded[name], item = item, g.cast(item, FLOAT16)
            elif inputs and item is inputs[0] and node.inputs[0] in self._unrounded:  # A cast that changes nothing.
                self._unrounded[name] = self._unrounded[node.inputs[0]]
            self.values[name] = item


@dataclass
class _Site:
    """The `Context` of a rule. A subgraph's last inputs and outputs stand for the last ones of its node."""

    node: Node
    frame: Frame
    _inner_bfloat16: Mapping[int, bool] = field(default_factory=dict)  # By the output's place, from the end.

    @property
    def random_state(self) -> RandomState:
        return self.frame.random_state

    def is_bfloat16(self, operand: int) -> bool:
        return self.frame.bfloat16.get(self.node.inputs[operand], False)

    def is_read(self, output: int) -> bool:
        return any(name in self.frame.used for name in self.node.outputs[output : output + 1])

    def gives_bfloat16(self, output: int, leader: int | None) -> bool:
        """Whether a result is bfloat16, if it holds floats."""
        if self._inner_bfloat16:
            return self._inner_bfloat16.get(output - len(self.node.outputs), False)
        return asks_for_bfloat16(self.node) if leader is None else self.is_bfloat16(leader)

    def run(self, g: GraphBuilder, graph: Graph, arguments: Sequence[Item]) -> list[Item]:
        def outer(name: str) -> Item:
            stored = graph.initializers.get(name)
            return self.frame[name] if stored is None or isinstance(stored, Opaque) else g.stored(stored)

        names = [name for name, _ in graph.inputs]
        if len(arguments) > len(names) or any(name not in graph.initializers for name in names[len(arguments) :]):
            raise ShapeError(f"its graph {graph.name!r} takes {len(names)} inputs, but is given {len(arguments)}")
        inner = Frame(graph, outer, self.random_state, self.frame.bfloat16)
        inner.values.update(zip(names, arguments))
        for name, given in zip(reversed(names[: len(arguments)]), reversed(self.node.inputs)):
            inner.bfloat16[name] |= self.frame.bfloat16.get(given, False)
        inner.run(g, graph.nodes)
        results = [name for name, _ in graph.outputs]
        self._inner_bfloat16 = {n - len(results): inner.bfloat16.get(x, False) for n, x in enumerate(results)}
        return [inner[name] for name in results]


def _is_tensor(item: Item, dtype: np.dtype) -> TypeGuard[Value]:
    return isinstance(item, Value) and item.dtype == dtype and not isinstance(item.type, ListType)
