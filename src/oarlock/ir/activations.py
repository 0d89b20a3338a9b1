"""Activations as chains of element-wise ops. Fusion makes each chain one loop, or part of its producer's.

Some serve directly as importers' rules, so their annotations are not postponed.
"""

import math

from oarlock.ir.builder import GraphBuilder, Operand
from oarlock.ir.graph import Value


def relu(g: GraphBuilder, x: Value) -> Value:
    return g.maximum(x, 0)


def leaky_relu(g: GraphBuilder, x: Value, slope: Operand) -> Value:
    return g.where(g.elementwise("gt", x, 0), x, g.mul(x, slope))


def hard_sigmoid(g: GraphBuilder, x: Value, slope: float = 1 / 6, offset: float = 0.5) -> Value:
    return g.clip(g.add(g.mul(x, slope), offset), 0, 1)


def hard_swish(g: GraphBuilder, x: Value) -> Value:
    return g.mul(x, hard_sigmoid(g, x))


def silu(g: GraphBuilder, x: Value) -> Value:
    return g.mul(x, g.elementwise("sigmoid", x))


def elu(g: GraphBuilder, x: Value, alpha: float = 1.0) -> Value:
    return g.where(g.elementwise("gt", x, 0), x, g.mul(g.elementwise("expm1", x), alpha))


def softplus(g: GraphBuilder, x: Value) -> Value:
    """log(1 + exp(x)), in a form that cannot overflow. At 0 both kinks take the same side, so their slopes add up."""
    decay = g.elementwise("exp", g.minimum(g.elementwise("neg", x), x))
    return g.add(relu(g, x), g.elementwise("log1p", decay))


def mish(g: GraphBuilder, x: Value) -> Value:
    return g.mul(x, g.elementwise("tanh", softplus(g, x)))


def gelu(g: GraphBuilder, x: Value, approximate: bool = False) -> Value:
    if approximate:
        root = math.sqrt(2 / math.pi)
        curve = g.elementwise("tanh", g.mul(x, g.add(g.mul(g.mul(x, x), 0.044715 * root), root)))
    else:
        curve = g.elementwise("erf", g.mul(x, math.sqrt(0.5)))
    return g.mul(x, g.add(g.mul(curve, 0.5), 0.5))
