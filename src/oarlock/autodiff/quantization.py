"""The straight-through estimator: rounding counts as the identity, and so the gradient of integers is float32."""

from __future__ import annotations

from oarlock.autodiff.registry import Applied, derivative
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value
from oarlock.ir.ops.narrow import Dequantize, Quantize
from oarlock.ir.types import FLOAT32


@derivative(Quantize)
def _quantize(g: GraphBuilder, op: Quantize, at: Applied, n: int) -> Value:
    """What is clipped has no gradient. A ReLU may be no more than that clip."""
    x, factor, zero_point = at.operands
    steps = g.add(g.mul(x, factor), zero_point)
    is_in_range = g.elementwise("eq", steps, g.clip(steps, op.low - 0.5, op.high + 0.5))
    dy = g.where(is_in_range, at.dy, 0)
    return dy if n == 2 else g.mul(dy, at.operands[1 - n])


@derivative(Dequantize)
def _dequantize(g: GraphBuilder, op: Dequantize, at: Applied, n: int) -> Value:
    steps, scale, zero_point = at.operands
    if n == 1:
        return g.mul(at.dy, g.sub(g.cast(steps, FLOAT32), zero_point))
    return g.mul(at.dy, g.elementwise("neg", scale) if n else scale)
