"""Mathematical functions of one tensor."""

import math

from oarlock.importers.complex_rules import as_inexact, takes_complex
from oarlock.importers.formulas import as_float
from oarlock.importers.paddle.frame import Context
from oarlock.importers.paddle.registry import paddle_op, pir
from oarlock.importers.paddle.rules.common import scalar
from oarlock.ir.builder import GraphBuilder, Operand
from oarlock.ir.graph import Value

_ON_FLOATS = "sqrt expm1 log log1p erf sigmoid sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"


@takes_complex
def on_floats(g: GraphBuilder, x: Value, *, function: str) -> Value:
    return g.elementwise(function, as_inexact(g, x))


for _name in _ON_FLOATS.split():
    paddle_op(_name, function=_name)(on_floats)


@paddle_op("exp")
def exp(g: GraphBuilder, op: Context, x: Value) -> Value:
    """Before Paddle 2.6, integers stay integers."""
    y = on_floats(g, x, function="exp")
    return g.cast(y, x.dtype) if op.version < (2, 6) else y


@paddle_op("abs", function="abs")
@paddle_op("sign", function="sign")
@paddle_op("bitwise_not", function="not")
@takes_complex
def on_numbers(g: GraphBuilder, x: Value, *, function: str) -> Value:
    return g.elementwise(function, x)


@paddle_op("floor", function="floor")
@paddle_op("ceil", function="ceil")
@paddle_op("trunc", function="trunc")
@pir("rint", function="rint")
def to_whole(g: GraphBuilder, x: Value, *, function: str) -> Value:
    return g.elementwise(function, x) if x.dtype.kind in "fc" else x


@paddle_op("round")
def round_(g: GraphBuilder, op: Context, x: Value, *, decimals: int = 0) -> Value:
    """Halves go to the even neighbour from Paddle 3 on, and away from zero before."""
    if x.dtype.kind not in "fc":
        return x
    if decimals:
        shift, back = (g.mul, g.div) if decimals > 0 else (g.div, g.mul)
        return back(round_(g, op, shift(x, 10.0 ** abs(decimals))), 10.0 ** abs(decimals))
    if op.version >= (3,):
        return g.elementwise("rint", x)
    whole = g.elementwise("trunc", x)
    is_far = g.elementwise("ge", g.elementwise("abs", g.sub(x, whole)), 0.5)
    return g.where(is_far, g.add(whole, g.elementwise("sign", x)), whole)


@paddle_op("log2", base=2)
@paddle_op("log10", base=10)
@takes_complex
def logarithm(g: GraphBuilder, x: Value, *, base: int) -> Value:
    return g.div(g.elementwise("log", as_inexact(g, x)), math.log(base))


@paddle_op("square")
@takes_complex
def square(g: GraphBuilder, x: Value) -> Value:
    return g.mul(x, x)


@paddle_op("reciprocal")
@takes_complex
def reciprocal(g: GraphBuilder, x: Value) -> Value:
    return g.div(1, as_inexact(g, x))


@paddle_op("rsqrt")
def rsqrt(g: GraphBuilder, x: Value) -> Value:
    return g.div(1, g.elementwise("sqrt", as_float(g, x)))


@paddle_op("pow", "y=FactorTensor|factor")
@takes_complex
def power(g: GraphBuilder, x: Value, *, y: Operand = 1.0) -> Value:
    if y in (1, 2, 3):
        return x if y == 1 else g.mul(power(g, x, y=y - 1), x)
    return g.elementwise("pow", x, scalar(g, y, x.dtype))


@paddle_op("logit")
def logit(g: GraphBuilder, x: Value, *, eps: float = 1e-6) -> Value:
    x = g.clip(x, eps, 1 - eps) if eps else x
    return g.elementwise("log", g.div(x, g.sub(1, x)))
