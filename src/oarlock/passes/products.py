"""Fewer, larger matrix products."""

from __future__ import annotations

from oarlock.ir.graph import Value
from oarlock.ir.ops.elementwise import Elementwise
from oarlock.ir.ops.linear import MatMul
from oarlock.ir.ops.movement import Concat
from oarlock.passes.rewriter import Rewriter, rewrite

_SHORT = 128  # A product of less depth spends too much of its time on storing and adding its result.


@rewrite(Elementwise)
def merge_sum_of_products(g: Rewriter, op: Elementwise, *terms: Value) -> Value | None:
    """a @ b + c @ d  ->  [a c] @ [b; d]: how a weight's gradient is summed over the steps of a recurrent net."""
    if op.function != "add" or terms[0].type != terms[1].type or terms[0] is terms[1]:
        return None
    if not all(x.produced_by(MatMul) and x.rank == 2 and g.has_one_use(x) for x in terms):
        return None
    (a, b), (c, d) = (x.operands for x in terms)
    is_short = any(not isinstance(depth, int) or depth < _SHORT for depth in (b.shape[0], d.shape[0]))
    if not is_short or any(x.is_constant for x in (a, b, c, d)):
        return None
    g.absorb(*terms)
    return g.matmul(g.concat([a, c], 1), g.concat([b, d], 0))


@rewrite(Concat)
def flatten_concats(g: Rewriter, op: Concat, *parts: Value) -> Value | None:
    flat = [
        x
        for part in parts
        for x in (part.operands if part.produced_by(Concat) == op and g.has_one_use(part) else [part])
    ]
    return g.concat(flat, op.axis) if len(flat) > len(parts) else None


RULES = [merge_sum_of_products, flatten_concats]
