"""Which float32 values are stored in 16 bits when a whole program runs in "fp16" or "bf16"."""

from __future__ import annotations

from oarlock.ir.graph import Graph, Node, Value
from oarlock.ir.ops.attention import Attention
from oarlock.ir.ops.fused import core_of
from oarlock.ir.ops.linear import Conv, MatMul
from oarlock.ir.ops.reduction import Reduce
from oarlock.ir.types import FLOAT32


def stored_narrow(graph: Graph) -> set[Value]:
    """The operands of products, and whatever lies between two products.

    That is nearly all of a network's traffic. What comes before the first product (masks, positions) and after the
    last (logits, boxes) often needs more bits, and so do the results of reductions, which are small.
    """
    operands: set[Value] = set()  # With what they are views or copies of.
    before_a_product: set[Value] = set()
    for node in reversed(graph.nodes):
        operands.update(_multiplied(node))
        before_a_product.update(_multiplied(node))
        if node.op.moves_data and not operands.isdisjoint(node.outputs):
            operands.update(node.inputs)
        if not before_a_product.isdisjoint(node.outputs):
            before_a_product.update(x for x in node.inputs if x.dtype == FLOAT32)
    after_a_product: set[Value] = set()
    for node in graph.nodes:
        if _multiplied(node) or not after_a_product.isdisjoint(node.inputs):
            after_a_product.update(node.outputs)
    chosen = (before_a_product & (after_a_product | operands)).difference(graph.results)
    return {x for x in chosen if x.node and x.dtype == FLOAT32 and not x.produced_by(Reduce)}


def _multiplied(node: Node) -> tuple[Value, ...]:
    """The node's inputs that are operands of a product."""
    core = core_of(node.op)
    return node.inputs[: 3 if isinstance(core, Attention) else 2 if isinstance(core, Conv | MatMul) else 0]
