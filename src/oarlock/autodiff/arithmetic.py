"""Derivatives of element-wise ops."""

from __future__ import annotations

import math

import numpy as np

from oarlock.autodiff.registry import Applied, derivative
from oarlock.autodiff.tape import gradient_dtype
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value
from oarlock.ir.ops.elementwise import Cast, Elementwise
from oarlock.ir.ops.special import InverseErf, LogGamma, Polygamma


def gradient_from_result(g: GraphBuilder, function: str, y: Value, dy: Value) -> Value | None:
    """For the functions of one operand whose slope follows from their result."""
    match function:
        case "exp":
            return g.mul(dy, y)
        case "expm1":
            return g.mul(dy, g.add(y, 1))
        case "sqrt":
            return g.div(g.mul(dy, 0.5), y)
        case "rsqrt":
            return g.mul(g.mul(dy, -0.5), g.mul(g.mul(y, y), y))
        case "reciprocal":
            return g.mul(g.elementwise("neg", dy), g.mul(y, y))
        case "sigmoid":
            return g.mul(dy, g.mul(y, g.sub(1, y)))
        case "tanh":
            return g.mul(dy, g.sub(1, g.mul(y, y)))
        case "tan":
            return g.mul(dy, g.add(g.mul(y, y), 1))
    return None


def elu_gradient(g: GraphBuilder, y: Value, dy: Value, scale: float = 1.0, alpha: float = 1.0) -> Value:
    """From the result of an ELU, or with a scale of a SELU."""
    return g.mul(dy, g.where(g.elementwise("gt", y, 0), scale, g.add(y, scale * alpha)))


def _unary_gradient(g: GraphBuilder, function: str, x: Value, y: Value, dy: Value) -> Value | None:
    match function:
        case "neg":
            return g.elementwise("neg", dy)
        case "abs" | "sin" | "sinh" | "cosh":
            slope = {"abs": "sign", "sin": "cos", "sinh": "cosh", "cosh": "sinh"}[function]
            return g.mul(dy, g.elementwise(slope, x))
        case "cos":
            return g.mul(dy, g.elementwise("neg", g.elementwise("sin", x)))
        case "log":
            return g.div(dy, x)
        case "log1p":
            return g.div(dy, g.add(x, 1))
        case "erf" | "erfc":
            bell = g.elementwise("exp", g.elementwise("neg", g.mul(x, x)))
            return g.mul(dy, g.mul(bell, (2 if function == "erf" else -2) / math.sqrt(math.pi)))
        case "atan":
            return g.div(dy, g.add(g.mul(x, x), 1))
        case "atanh":
            return g.div(dy, g.sub(1, g.mul(x, x)))
        case "asin" | "acos":
            return g.div(g.mul(dy, 1 if function == "asin" else -1), g.elementwise("sqrt", g.sub(1, g.mul(x, x))))
        case "asinh" | "acosh":
            return g.div(dy, g.elementwise("sqrt", g.add(g.mul(x, x), 1 if function == "asinh" else -1)))
        # A slope stays finite, so that where the result is not used, as in ELU or a norm of zeros, the gradient is 0.
        case "exp" | "expm1":
            y = g.minimum(y, float(np.finfo(y.dtype).max))
        case "sqrt":
            y = g.maximum(y, math.sqrt(np.finfo(y.dtype).smallest_subnormal))
    return gradient_from_result(g, function, y, dy)  # None for step functions, which are flat.


def _binary_gradient(g: GraphBuilder, function: str, at: Applied, n: int) -> Value | None:
    (a, b), dy = at.operands, at.dy
    match function, n:
        case ("add", _) | ("sub" | "mod", 0):
            return dy
        case "sub", 1:
            return g.elementwise("neg", dy)
        case "mul", _:
            return g.mul(dy, at.operands[1 - n])
        case "div", 0:
            return g.div(dy, b)
        case "div", 1:
            return g.mul(g.elementwise("neg", dy), g.div(at.y, b))
        case "mod", 1:
            return g.mul(g.elementwise("neg", dy), g.elementwise("floordiv", a, b))
        case "pow", 0:
            slope = g.mul(g.elementwise("pow", a, g.sub(b, 1)), b)
            return g.where(g.elementwise("eq", b, 0), 0, g.mul(dy, slope))
        case "pow", 1:
            return g.where(g.elementwise("eq", at.y, 0), 0, g.mul(dy, g.mul(at.y, g.elementwise("log", a))))
        case "atan2", _:
            return g.div(g.mul(dy, g.elementwise("neg", a) if n else b), g.add(g.mul(a, a), g.mul(b, b)))
        case "max" | "min", _:  # A tie goes to the second, so a ReLU or a clip is flat at its bounds.
            return _if_chosen(g, g.elementwise("gt" if function == "max" else "lt", a, b), dy, is_first=n == 0)
    return None


def _if_chosen(g: GraphBuilder, condition: Value, dy: Value, is_first: bool) -> Value:
    return g.where(condition, dy, 0) if is_first else g.where(condition, 0, dy)


@derivative(Elementwise)
def _elementwise(g: GraphBuilder, op: Elementwise, at: Applied, n: int) -> Value | None:
    if op.function == "where":
        return _if_chosen(g, at.x, at.dy, is_first=n == 1)
    if len(at.operands) == 2:
        return _binary_gradient(g, op.function, at, n)
    return _unary_gradient(g, op.function, at.x, at.y, at.dy)


@derivative(Cast)
def _cast(g: GraphBuilder, op: Cast, at: Applied, n: int) -> Value:
    return g.cast(at.dy, gradient_dtype(at.x))


def inverse_erf_gradient(g: GraphBuilder, y: Value, dy: Value) -> Value:
    return g.mul(dy, g.mul(g.elementwise("exp", g.mul(y, y)), math.sqrt(math.pi) / 2))


@derivative(InverseErf)
def _inverse_erf(g: GraphBuilder, op: InverseErf, at: Applied, n: int) -> Value:
    return inverse_erf_gradient(g, at.y, at.dy)


@derivative(LogGamma, Polygamma)
def _gamma(g: GraphBuilder, op: LogGamma | Polygamma, at: Applied, n: int) -> Value:
    return g.mul(at.dy, g.apply(Polygamma(op.order + 1 if isinstance(op, Polygamma) else 0), at.x))
