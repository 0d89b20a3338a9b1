"""Finds layer norm, attention and gated activations where a model spells them out.

An activation would fuse as it is. Its usual form is shorter, has no division, and shares its kernels with other models.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import permutations

from oarlock.ir import activations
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


def _is_near(found: float | None, wanted: float) -> bool:
    return found is not None and math.isclose(found, wanted, rel_tol=1e-6)


def _applied(x: Value | None, function: str, constant: float) -> Value | None:
    """y, if `x` is function(y, constant)."""
    operands = made_by(x, function) if x else ()
    return operands[0] if operands and _is_near(number(operands[1]), constant) else None


def _times(x: Value, constant: float) -> Value | None:
    """y, if `x` is y * constant."""
    return _applied(x, "mul", constant) or _applied(x, "div", 1 / constant)


def _gated(op: Elementwise, operands: Sequence[Value], constant: float) -> Iterator[tuple[Value, Value]]:
    """Each way to read the op as x * gate * constant, wherever the constant stands."""
    if op.function not in ("mul", "div") or operands[0].dtype != FLOAT32:
        return
    a, b = operands
    if _is_near(number(b), constant if op.function == "mul" else 1 / constant):
        yield from permutations(made_by(a, "mul"), 2)
    elif op.function == "mul":
        for scaled, other in ((a, b), (b, a)):
            if plain := _times(scaled, constant):
                yield from ((plain, other), (other, plain))


def _is_tanh_argument(z: Value, x: Value) -> bool:
    """Whether `z` is sqrt(2 / pi) * (x + 0.044715 * x³)."""
    inner = _times(z, math.sqrt(2 / math.pi))
    for linear, cubic in permutations(made_by(inner, "add") if inner else (), 2):
        cube = _times(cubic, 0.044715)
        for square, single in permutations(made_by(cube, "mul") if cube else (), 2):
            if linear is single is x and made_by(square, "mul") == (x, x):
                return True
    return False


@rewrite(Elementwise)
def gelu(g: Rewriter, op: Elementwise, *operands: Value) -> Value | None:
    """x * (erf(x / sqrt(2)) + 1) / 2, or its approximation with tanh."""
    for x, gate in _gated(op, operands, 0.5):
        if (curve := _applied(gate, "add", 1)) is None or not g.has_one_use(gate):
            continue
        is_exact = any(_times(z, math.sqrt(0.5)) is x for z in made_by(curve, "erf"))
        if is_exact or any(_is_tanh_argument(z, x) for z in made_by(curve, "tanh")):
            g.absorb(*curve.operands, curve, gate)
            return activations.gelu(g, x, approximate=not is_exact)
    return None


@rewrite(Elementwise)
def hard_swish(g: Rewriter, op: Elementwise, *operands: Value) -> Value | None:
    """x * clip(x + 3, 0, 6) / 6"""
    for x, gate in _gated(op, operands, 1 / 6):
        shifted = _applied(_applied(gate, "min", 6), "max", 0)
        if shifted and _applied(shifted, "add", 3) is x and g.has_one_use(gate):
            g.absorb(shifted, gate)
            return activations.hard_swish(g, x)
    return None


def _unscaled(g: Rewriter, x: Value) -> tuple[Value, float]:
    """`x` as a value times a number."""
    if transpose := x.produced_by(Transpose):
        source, scale = _unscaled(g, x.operands[0])
        return g.apply(transpose, source), scale
    for function in ("mul", "div"):
        if (operands := made_by(x, function)) and (factor := number(operands[1])):
            return operands[0], factor if function == "mul" else 1 / factor
    return x, 1.0


def _before_clearing_nan(g: Rewriter, x: Value) -> Value | None:
    """y, if `x` is where(isnan(y), 0, y) and nothing else reads y. PyTorch does that for a query that sees no key."""
    if not (choice := made_by(x, "where")):
        return None
    is_nan, zero, y = choice
    fits = made_by(is_nan, "ne") == (y, y) and number(zero) == 0 and g.has_one_use(x) and g.has_one_use(is_nan)
    return y if fits and g.uses[y] <= 3 else None


def _with_masks(g: Rewriter, logits: Value, depth: int = 2) -> Iterator[tuple[list[Value], list[Value]]]:
    """Each way to read `logits` as a term plus some masks: the sums down to that term, and the masks."""
    if g.has_one_use(logits):
        yield [logits], []
        for term, mask in permutations(made_by(logits, "add") if depth else (), 2):
            yield from (([logits, *sums], [*masks, mask]) for sums, masks in _with_masks(g, term, depth - 1))


@rewrite(MatMul)
def attention(g: Rewriter, op: MatMul, weights: Value, values: Value) -> Value | None:
    """softmax(queries @ keys * scale + masks) @ values"""
    rank, softmax = weights.rank, _before_clearing_nan(g, weights) or weights
    if softmax.produced_by(Softmax) != Softmax(rank - 1) or weights.dtype != FLOAT32 or not values.rank <= rank <= 4:
        return None
    for sums, masks in _with_masks(g, logits := softmax.operands[0]):
        scores, scale = _unscaled(g, sums[-1])
        if not (scores.produced_by(MatMul) and g.has_one_use(scores) and g.has_one_use(weights)):
            continue
        if scores.shape[-2:] != logits.shape[-2:]:  # A mask may be what sets a size.
            continue
        queries, query_scale = _unscaled(g, scores.operands[0])
        keys, key_scale = _unscaled(g, scores.operands[1])  # PyTorch scales each by the root.
        g.absorb(scores, *sums[::-1], softmax, weights)
        masks = [reduce(g.add, masks)] if masks else []
        operands = (g.with_rank(x, 4) for x in (queries, keys, values, *masks))
        result = g.apply(Attention(scale * query_scale * key_scale, softmax is not weights), *operands)
        return g.reshape(result, result.shape[-rank:])
    return None


REWRITES = [layer_norm, gelu, hard_swish, attention]
