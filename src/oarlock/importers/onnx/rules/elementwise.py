"""Arithmetic, comparisons and casts."""

import math
from functools import reduce

import numpy as np

from oarlock.importers import formulas
from oarlock.importers.onnx.registry import onnx_op
from oarlock.importers.onnx.sizes import folded
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value
from oarlock.ir.ops.elementwise import Elementwise
from oarlock.ir.ops.reduction import Reduce, Softmax
from oarlock.ir.types import FLOAT64

_NAMESAKES = """Abs Neg Sign Sqrt Exp Expm1 Log1p Floor Ceil Sigmoid
    Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh Not"""
_EXP, _SUB = Elementwise("exp"), Elementwise("sub")


@onnx_op("Round", function="rint")
@onnx_op("BitwiseNot", function="not")
def unary(g: GraphBuilder, x: Value, *, function: str) -> Value:
    return g.elementwise(function, x)


for _name in _NAMESAKES.split():
    onnx_op(_name, function=_name.lower())(unary)


@onnx_op("Log")
def log(g: GraphBuilder, x: Value) -> Value:
    """The sum in a spelled-out log-softmax is 1 plus small terms, whose digits only the op itself keeps."""
    total = x.produced_by(Reduce)
    if total and total.kind == "sum" and len(total.axes) == 1 and x.operands[0].produced_by(Elementwise) == _EXP:
        (shifted,) = x.operands[0].operands
        scores, largest = shifted.operands if shifted.produced_by(Elementwise) == _SUB else (x, x)
        if largest.produced_by(Reduce) == Reduce("max", total.axes) and largest.operands == (scores,):
            logs = g.apply(Softmax(total.axes[0], log=True), shifted)
            return g.elementwise("neg", g.reduce("max", logs, total.axes, keep=True))
    return g.elementwise("log", x)


@onnx_op("Erf")
def erf(g: GraphBuilder, x: Value) -> Value:
    return g.cast(g.elementwise("erf", formulas.as_float(g, x)), x.dtype)


@onnx_op("Reciprocal")
def reciprocal(g: GraphBuilder, x: Value) -> Value:
    return g.div(1, x)


@onnx_op("IsNaN")
def is_nan(g: GraphBuilder, x: Value) -> Value:
    return formulas.is_nan(g, x)


@onnx_op("IsInf")
def is_inf(g: GraphBuilder, x: Value, *, detect_negative: bool = True, detect_positive: bool = True) -> Value:
    wanted = (math.inf if detect_positive else math.nan), (-math.inf if detect_negative else math.nan)
    return g.elementwise("or", *(g.elementwise("eq", x, infinity) for infinity in wanted))


@onnx_op("Add", function="add")
@onnx_op("Sub", function="sub")
@onnx_op("Mul", function="mul")
@onnx_op("Div", function="div")
@onnx_op("And BitwiseAnd", function="and")
@onnx_op("Or BitwiseOr", function="or")
@onnx_op("Xor BitwiseXor", function="xor")
@onnx_op("Equal", function="eq")
@onnx_op("Less", function="lt")
@onnx_op("LessOrEqual", function="le")
@onnx_op("Greater", function="gt")
@onnx_op("GreaterOrEqual", function="ge")
def binary(g: GraphBuilder, a: Value, b: Value, *, function: str) -> Value:
    return folded(g, function, a, b) or g.elementwise(function, a, b)


@onnx_op("Sum", function="add")
@onnx_op("Max", function="max")
@onnx_op("Min", function="min")
def variadic(g: GraphBuilder, first: Value, *others: Value, function: str) -> Value:
    return reduce(lambda a, b: g.elementwise(function, a, b), others, first)


@onnx_op("Mean")
def mean(g: GraphBuilder, first: Value, *others: Value) -> Value:
    return g.div(reduce(g.add, others, first), 1 + len(others))


@onnx_op("Pow")
def power(g: GraphBuilder, x: Value, y: Value) -> Value:
    """The exponent may have any dtype. The result has the base's."""
    common = x.dtype if y.dtype.kind != "f" else np.promote_types(x.dtype, y.dtype) if x.dtype.kind == "f" else FLOAT64
    return g.cast(g.elementwise("pow", g.cast(x, common), g.cast(y, common)), x.dtype)


@onnx_op("Mod")
def remainder(g: GraphBuilder, a: Value, b: Value, *, fmod: bool = False) -> Value:
    """It has the divisor's sign, or with `fmod` the dividend's."""
    if not fmod:
        return g.elementwise("mod", a, b)
    if a.dtype.kind != "f":
        return g.sub(a, g.mul(g.div(a, b), b))
    return g.mul(g.elementwise("mod", g.elementwise("abs", a), g.elementwise("abs", b)), g.elementwise("sign", a))


@onnx_op("Where")
def where(g: GraphBuilder, condition: Value, x: Value, y: Value) -> Value:
    return folded(g, "where", condition, x, y) or g.where(condition, x, y)


@onnx_op("Clip")
def clip(g: GraphBuilder, x: Value, min: Value | None, max: Value | None) -> Value:
    for function, bound in (("max", min), ("min", max)):
        x = g.elementwise(function, x, g.full((), bound, x.dtype)) if bound else x
    return x


@onnx_op("Cast", ignores="saturate round_mode")  # Those are for 8-bit floats.
def cast(g: GraphBuilder, x: Value, *, to: np.dtype) -> Value:
    return g.convert(x, to)


@onnx_op("CastLike", ignores="saturate round_mode")
def cast_like(g: GraphBuilder, x: Value, like: Value) -> Value:
    return g.convert(x, like.dtype)
