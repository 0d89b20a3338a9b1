"""Fewer, larger matrix products."""

from __future__ import annotations

from oarlock.ir.dims import Expr, is_static
from oarlock.ir.graph import Value
from oarlock.ir.ops.elementwise import Elementwise
from oarlock.ir.ops.linear import Conv, MatMul
from oarlock.ir.ops.movement import Concat, Pad
from oarlock.ir.ops.reduction import Reduce
from oarlock.passes.patterns import number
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


@rewrite(Elementwise)
def merge_sum_of_pads(g: Rewriter, op: Elementwise, *terms: Value) -> Value | None:
    """pad(a) + pad(b)  ->  pad([a b]), where b starts as a ends: how the gradients of a tensor's slices are summed."""
    if op.function != "add" or terms[0].type != terms[1].type or not all(map(g.has_one_use, terms)):
        return None
    pads = [x.produced_by(Pad) for x in terms]
    if not all(pad and pad.mode == "constant" and number(x.operands[1]) == 0 for pad, x in zip(pads, terms)):
        return None
    parts = [(pad.pads, x.operands[0]) for pad, x in zip(pads, terms) if pad]
    for (first, a), (second, b) in (parts, parts[::-1]):
        axis, *others = [n for n in range(a.rank) if first[n] != second[n]] or [0]
        if not others and first[axis][0] + a.shape[axis] == second[axis][0]:
            g.absorb(*terms)
            return g.pad(g.concat([a, b], axis), [*first[:axis], (first[axis][0], second[axis][1]), *first[axis + 1 :]])
    return None


@rewrite(Reduce)
def mean_before_product(g: Rewriter, op: Reduce, y: Value) -> Value | None:
    """mean(conv(x))  ->  conv(mean(x)), over the pixels of a pointwise conv that at least doubles the channels."""
    conv = y.produced_by(Conv)
    if conv is None or op != Reduce("mean", tuple(range(1, y.rank - 1))):
        return None
    x, w = y.operands
    is_pointwise = {*w.shape[:-2], *conv.strides} == {1} and set(conv.pads) == {(0, 0)}
    channels, filters = x.shape[-1], w.shape[-1]
    widens = not isinstance(channels, Expr) and not isinstance(filters, Expr) and filters >= 2 * channels
    if not (is_pointwise and widens and is_static(w.shape)):
        return None
    g.uses[x] += 1
    return g.apply(conv, g.apply(op, x), w)


REWRITES = [merge_sum_of_products, flatten_concats, merge_sum_of_pads]
