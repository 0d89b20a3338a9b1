"""Finds layer norm and attention where a model spells them out.

Spelled-out activations need no rewrite: they are chains like any other, and fuse as such.
"""

from __future__ import annotations

from oarlock.ir.graph import Value
from oarlock.ir.ops.attention import Attention
from oarlock.ir.ops.elementwise import Elementwise
from oarlock.ir.ops.linear import MatMul
from oarlock.ir.ops.movement import Transpose
from oarlock.ir.ops.reduction import Normalize, Reduce, Softmax
from oarlock.ir.types import FLOAT32
from oarlock.passes.patterns import made_by, number
from oarlock.passes.rewriter import Rewriter, rewrite


def _row_mean_of(x: Value) -> Value | None:
    return x.operands[0] if x.produced_by(Reduce) == Reduce("mean", (x.rank - 1,)) else None


def _uncentred(x: Value) -> Value | None:
    """y, if `x` is y - mean(y)."""
    operands = made_by(x, "sub")
    return operands[0] if operands and _row_mean_of(operands[1]) is operands[0] else None


@rewrite(Elementwise)
def layer_norm(g: Rewriter, op: Elementwise, *operands: Value) -> Value | None:
    """(x - mean(x)) / sqrt(mean((x - mean(x))²) + epsilon), also as a product with the reciprocal."""
    if op.function not in ("div", "mul") or (x := _uncentred(operands[0])) is None:
        return None
    centred, deviation = operands
    if op.function == "mul":
        reciprocal = made_by(deviation, "div")
        if not reciprocal or number(reciprocal[0]) != 1:
            return None
        deviation = reciprocal[1]
    padded = made_by(deviation, "sqrt") and made_by(deviation.operands[0], "add")
    if not padded or (epsilon := number(padded[1])) is None or (squares := _row_mean_of(padded[0])) is None:
        return None
    if made_by(squares, "mul") != (centred, centred):
        return None
    g.absorb(centred, squares, padded[0], deviation)
    return g.apply(Normalize((x.rank - 1,), epsilon), x)


def _unscaled(g: Rewriter, x: Value) -> tuple[Value, float]:
    """`x` as a value times a number."""
    if transpose := x.produced_by(Transpose):
        source, scale = _unscaled(g, x.operands[0])
        return g.apply(transpose, source), scale
    for function in ("mul", "div"):
        if (operands := made_by(x, function)) and (factor := number(operands[1])):
            return operands[0], factor if function == "mul" else 1 / factor
    return x, 1.0


@rewrite(MatMul)
def attention(g: Rewriter, op: MatMul, weights: Value, values: Value) -> Value | None:
    """softmax(queries @ keys * scale + mask) @ values"""
    rank = weights.rank
    if weights.produced_by(Softmax) != Softmax(rank - 1) or weights.dtype != FLOAT32 or not values.rank <= rank <= 4:
        return None
    logits = weights.operands[0]
    terms = made_by(logits, "add")
    for scaled, *mask in [terms, terms[::-1]] if terms else [(logits,)]:
        scores, scale = _unscaled(g, scaled)
        inner = {weights, logits, scaled, scores}
        if not scores.produced_by(MatMul) or not all(map(g.has_one_use, inner)):
            continue
        if scores.shape[-2:] != logits.shape[-2:]:  # The mask may be what sets a size.
            continue
        queries, query_scale = _unscaled(g, scores.operands[0])
        g.absorb(scores, scaled, logits, weights)
        operands = (g.with_rank(x, 4) for x in (queries, scores.operands[1], values, *mask))
        result = g.apply(Attention(scale * query_scale), *operands)
        return g.reshape(result, result.shape[-rank:])
    return None


REWRITES = [layer_norm, attention]
