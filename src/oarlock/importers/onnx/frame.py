"""Builds a graph's nodes in the IR, one after another."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from oarlock.errors import ShapeError, UnsupportedError
from oarlock.formats.onnx.records import Graph, Node, Opaque
from oarlock.formats.onnx.tensors import dtype_of
from oarlock.importers.onnx.arguments import Item, unsupported
from oarlock.importers.onnx.registry import full_name, rule_for
from oarlock.importers.source import importing
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Origin, Value
from oarlock.ir.types import FLOAT32, ROUNDED_FLOAT32, ListType, is_rounded

_DTYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")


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
    """The values of one graph. `outer` gives those that it does not set itself.

    The IR holds bfloat16 as float32 that has been rounded, so the frame keeps track of the names that have that type.
    """

    def __init__(
        self, graph: Graph, outer: Callable[[str], Item], random_state: RandomState, bfloat16: ChainMap[str, bool]
    ) -> None:
        self.values: dict[str, Item] = {}
        self.random_state = random_state
        typed = (*graph.inputs, *graph.initializers.items())
        self.bfloat16 = bfloat16.new_child({name: _holds_bfloat16(x) for name, x in typed})
        self._initializers, self._outer = graph.initializers, outer

    def __getitem__(self, name: str) -> Item:
        if name in self.values:
            return self.values[name]
        if isinstance(stored := self._initializers.get(name), Opaque):
            raise unsupported(stored, repr(name))
        return self._outer(name)

    def run(self, g: GraphBuilder, nodes: Iterable[Node]) -> None:
        for node in nodes:
            rule, site = rule_for(node), _Site(node, self)
            assert rule, "a model is checked before it is built"
            inputs = [self[name] if name else None for name in node.inputs]
            with importing(g, origin_of(node)):
                results = rule.apply(g, site, inputs)
                for n, name in enumerate(node.outputs):
                    if name and (n >= len(results) or (n and results[n] is None and not node.graphs)):
                        raise UnsupportedError(f"its output number {n}, {name!r}, is not supported")
                    if name:
                        self._set(g, name, results[n], site.gives_bfloat16(n, inputs))

    def _set(self, g: GraphBuilder, name: str, item: Item, is_bfloat16: bool) -> None:
        if is_bfloat16 and isinstance(item, Value) and not isinstance(item.type, ListType):
            is_bfloat16 = item.dtype == FLOAT32
            item = g.cast(item, ROUNDED_FLOAT32) if is_bfloat16 else item
        self.values[name], self.bfloat16[name] = item, is_bfloat16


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

    def gives_bfloat16(self, output: int, inputs: Sequence[Item]) -> bool:
        """Whether a result is bfloat16, if it is a float. As a rule, it has the type of the first float operand."""
        node = self.node
        if self._inner_bfloat16:
            return self._inner_bfloat16.get(output - len(node.outputs), False)
        for key, item in node.attributes.items():
            if key in _DTYPE_ATTRIBUTES and isinstance(item, int) and item:
                return is_rounded(dtype_of(item))
            if _holds_bfloat16(item):
                return True
        if node.op_type == "CastLike":
            return self.is_bfloat16(1)
        if output and node.op_type == "LayerNormalization":  # Its statistics are float32.
            return False
        floats = (n for n, x in enumerate(inputs) if isinstance(x, list) or (x and x.dtype.kind == "f"))
        return next(map(self.is_bfloat16, floats), False)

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


def _holds_bfloat16(item: object) -> bool:
    return is_rounded(getattr(item, "dtype", None))
