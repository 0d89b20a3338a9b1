"""Building a finished graph again, on other operands."""

from __future__ import annotations

import operator
from collections.abc import Collection, Sequence
from dataclasses import fields, replace
from typing import Any

from oarlock.ir import dims
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.dims import Dim, Expr, Symbol
from oarlock.ir.graph import Graph, Value
from oarlock.ir.op import Op
from oarlock.ir.types import ListType, TensorType

_OPERATIONS: dict[str, Any] = {
    "sum": lambda constant, *weighted: sum(map(operator.mul, weighted[::2], weighted[1::2]), constant),
    "product": lambda *factors: dims.product(factors),
    "quotient": lambda a, b: 0 if b == 0 else a // b,
    "min": dims.minimum,
    "max": dims.maximum,
    "if_negative": dims.if_negative,
    "scale": dims.scale_dim,
    "broadcast": lambda *sizes: dims.broadcast_dims(sizes),
}


class Replay:
    """A symbol holds one number at a time, so each that the graph defines gets a new one in the copy."""

    def __init__(self, sizes: dict[Any, Dim] | None = None) -> None:
        self._sizes = dict(sizes or {})
        self._values: dict[Value, Value] = {}

    def __getitem__(self, x: Value) -> Value:
        """The copy of one of the graph's values."""
        return x if x.is_constant else self._values[x]

    def run(self, g: GraphBuilder, graph: Graph, operands: Sequence[Value], free: Collection[Dim] = ()) -> list[Value]:
        """The graph's results. The symbols `free` in its parameters' shapes become the operands' sizes."""
        for parameter, x in zip(graph.parameters, operands, strict=True):
            self._values[parameter] = x
            self._sizes |= {old: new for old, new in zip(parameter.shape, x.shape) if old in free}
        outer = g.origins
        for node in graph.nodes:
            if node.op.has_effect and not node.outputs:  # The original has made that check.
                continue
            self._sizes |= {old: Symbol(nonnegative=old.nonnegative) for old in node.op.defines}
            op, inputs, g.origins = self._op(g, node.op), [self[x] for x in node.inputs], node.origins or outer
            self._values.update(zip(node.outputs, built(g, op, inputs), strict=True))
        g.origins = outer
        return [self[y] for y in graph.results]

    def renamed(self, item: Any) -> Any:
        """A size or a type, or a tuple of them, in the copy's symbols."""
        if isinstance(item, Expr):
            if item not in self._sizes and not isinstance(item, Symbol):
                self._sizes[item] = _OPERATIONS[item.operation](*self.renamed(item.arguments))
            return self._sizes.get(item, item)
        if isinstance(item, TensorType) and not isinstance(item, ListType):
            return item.with_shape(self.renamed(item.shape))
        return tuple(map(self.renamed, item)) if type(item) is tuple else item

    def _op(self, g: GraphBuilder, op: Op) -> Op:
        def attribute(name: str) -> Any:
            item = getattr(op, name)
            if name == "regions":
                return tuple(self._region(g.region(), region) for region in item)
            return self._op(g, item) if isinstance(item, Op) else self.renamed(item)

        return replace(op, **{field.name: attribute(field.name) for field in fields(op)})

    def _region(self, g: GraphBuilder, graph: Graph) -> Graph:
        return g.finish(self.run(g, graph, [g.parameter(self.renamed(x.type)) for x in graph.parameters]))


def built(g: GraphBuilder, op: Op, inputs: Sequence[Value]) -> tuple[Value, ...]:
    """An op that finds sizes is never folded away, since later ops speak of its symbols."""
    return g.emit(op, inputs) if op.defines else g.apply_all(op, *inputs)
