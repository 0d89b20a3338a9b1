"""Which float32 values `precision="fp16"` stores in half precision."""

from __future__ import annotations

from oarlock.ir.graph import Graph, Node, Value
from oarlock.ir.ops.attention import Attention
from oarlock.ir.ops.fused import core_of
from oarlock.ir.ops.linear import Conv, MatMul
from oarlock.ir.ops.reduction import Reduce
from oarlock.ir.types import FLOAT32


def stored_as_halves(graph: Graph) -> set[Value]:
    """The operands of products, and whatever lies between two products.

    That is nearly all of a network's traffic. What comes before the first product (masks, positions) and after the
    last (logits, boxes) often needs more than 11 bits, and so do the results of reductions, which are small.
    """
    operands: set[Value] = set()
    before: set[Value] = set()
    for node in reversed(graph.nodes):
        operands.update(_multiplied(node))
        before.update(_multiplied(node))
        if node.op.moves_data and not operands.isdisjoint(node.outputs):
            operands.update(node.inputs)
        if not before.isdisjoint(node.outputs):
            before.update(x for x in node.inputs if x.dtype == FLOAT32)
    after: set[Value] = set()
    for node in graph.nodes:
        if _multiplied(node) or not after.isdisjoint(node.inputs):
            after.update(node.outputs)
    chosen = (before & (after | operands)).difference(graph.results)
    return {x for x in chosen if x.node and x.dtype == FLOAT32 and not x.produced_by(Reduce)}


def _multiplied(node: Node) -> tuple[Value, ...]:
    core = core_of(node.op)
    return node.inputs[: 3 if isinstance(core, Attention) else 2 if isinstance(core, Conv | MatMul) else 0]
