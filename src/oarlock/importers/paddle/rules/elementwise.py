"""Arithmetic, comparisons and logic, element by element."""

import functools
import math
from typing import Any

import numpy as np

from oarlock.importers.bits import shifted
from oarlock.importers.complex_rules import takes_complex
from oarlock.importers.formulas import as_float, is_close, is_nan
from oarlock.importers.paddle.frame import Context
from oarlock.importers.paddle.registry import legacy, paddle_op, pir
from oarlock.importers.paddle.rules.common import PADDLE_2, scalar
from oarlock.ir import dims
from oarlock.ir.builder import GraphBuilder, Operand
from oarlock.ir.graph import Value
from oarlock.ir.types import BOOL, FLOAT64, broadcast_shapes

_ON_BOOLS = {"add": "or", "sub": "xor", "mul": "and"}
_FIRST_WITH_TRUE_FLOOR = (2, 5)
_FIRST_WITH_EXACT_EQUALITY = (3, 1)
_OLD_TOLERANCE = 1e-8  # Before that, floats this close are equal.


def aligned(g: GraphBuilder, x: Value, y: Value, axis: int = -1) -> tuple[Value, Value]:
    """Both operands, shaped so that NumPy's broadcasting puts the first axis of the smaller one at `axis`."""
    rank = max(x.rank, y.rank)

    def placed(z: Value) -> Value:
        if axis < 0 or z.rank in (0, rank):
            return z
        shape = (1,) * axis + z.shape + (1,) * rank  # Paddle drops trailing axes of size 1 that do not fit.
        return g.reshape(z, shape[:rank])

    return placed(x), placed(y)


def _promoted(g: GraphBuilder, x: Value, y: Value) -> tuple[Value, Value]:
    """Both operands in one dtype. A float beats an integer, and otherwise a tensor beats a 0-D one."""
    if x.dtype == y.dtype:
        return x, y
    if "c" in (x.dtype.kind, y.dtype.kind):
        dtype = np.result_type(*(z.dtype for z in (x, y) if z.dtype.kind == "c" or (z.dtype.kind == "f" and z.rank)))
        return g.cast(x, dtype), g.cast(y, dtype)
    winner = max(x, y, key=lambda z: (z.dtype.kind == "f", z.dtype.kind != "b", z.rank > 0, z.dtype.itemsize))
    return g.cast(x, winner.dtype), g.cast(y, winner.dtype)


@paddle_op("elementwise_add grad_add / add", function="add")
@paddle_op("elementwise_sub / subtract", function="sub")
@paddle_op("elementwise_mul / multiply", function="mul")
@paddle_op("elementwise_max / maximum", function="max")
@paddle_op("elementwise_min / minimum", function="min")
@paddle_op("elementwise_pow", function="pow")
@paddle_op("less_than", function="lt")
@paddle_op("less_equal", function="le")
@paddle_op("greater_than", function="gt")
@paddle_op("greater_equal", function="ge")
@paddle_op("bitwise_and", function="and")
@paddle_op("bitwise_or", function="or")
@paddle_op("bitwise_xor", function="xor")
@takes_complex
def binary(g: GraphBuilder, x: Value, y: Value, *, function: str, axis: int = -1) -> Value:
    x, y = _promoted(g, *aligned(g, x, y, axis))
    return g.elementwise(_ON_BOOLS.get(function, function) if x.dtype == BOOL else function, x, y)


@paddle_op("equal")
@paddle_op("not_equal", negated=True)
@takes_complex
def equal(g: GraphBuilder, op: Context, x: Value, y: Value, *, axis: int = -1, negated: bool = False) -> Value:
    x, y = _promoted(g, *aligned(g, x, y, axis))
    if x.dtype.kind != "f" or op.version >= _FIRST_WITH_EXACT_EQUALITY:
        return g.elementwise("ne" if negated else "eq", x, y)
    is_near = g.elementwise("lt", g.elementwise("abs", g.sub(x, y)), _OLD_TOLERANCE)
    is_equal = g.elementwise("or", is_near, g.elementwise("eq", x, y))  # Infinities are equal, but not near.
    return g.elementwise("not", is_equal) if negated else is_equal


@paddle_op("elementwise_mod / remainder")
def remainder(g: GraphBuilder, op: Context, x: Value, y: Value, *, axis: int = -1) -> Value:
    x, y = _promoted(g, *aligned(g, x, y, axis))
    if op.version < PADDLE_2 and x.dtype.kind == "i":  # As in C, it has the sign of `x`.
        return g.sub(x, g.mul(_divided_toward_zero(g, x, y), y))
    return g.elementwise("mod", x, y)


@paddle_op("elementwise_div / divide")
@takes_complex
def divide(g: GraphBuilder, op: Context, x: Value, y: Value, *, axis: int = -1) -> Value:
    x, y = _promoted(g, *aligned(g, x, y, axis))
    if x.dtype.kind not in "fc" and op.declared().dtype.startswith("float"):
        return g.div(as_float(g, x), as_float(g, y))
    return _divided_toward_zero(g, x, y)


@paddle_op("elementwise_floordiv / floor_divide")
def floor_divide(g: GraphBuilder, op: Context, x: Value, y: Value, *, axis: int = -1) -> Value:
    x, y = _promoted(g, *aligned(g, x, y, axis))
    if op.version < _FIRST_WITH_TRUE_FLOOR and x.dtype.kind != "f":  # Despite its name.
        return _divided_toward_zero(g, x, y)
    return g.elementwise("floordiv", x, y)


def _divided_toward_zero(g: GraphBuilder, x: Value, y: Value) -> Value:
    """Integer division as in C. Sizes divided by positive numbers stay sizes."""
    tops, bottoms = g.known_elements(x), g.known_elements(y)
    if tops is None or bottoms is None or not all(dims.is_nonnegative(bottom - 1) for bottom in bottoms.flat):
        return g.div(x, y)
    broadcast_shapes(x.shape, y.shape)
    quotient = np.frompyfunc(dims.div_toward_zero, 2, 1)
    return g.size_tensor(quotient(tops, bottoms), x.dtype)


@paddle_op("elementwise_fmax / fmax", function="max")
@paddle_op("elementwise_fmin / fmin", function="min")
def extreme_of_numbers(g: GraphBuilder, x: Value, y: Value, *, function: str, axis: int = -1) -> Value:
    x, y = _promoted(g, *aligned(g, x, y, axis))
    return g.where(is_nan(g, x), y, g.where(is_nan(g, y), x, g.elementwise(function, x, y)))


@paddle_op("elementwise_heaviside / heaviside")
def heaviside(g: GraphBuilder, x: Value, y: Value, *, axis: int = -1) -> Value:
    x, y = aligned(g, x, y, axis)
    return g.where(g.elementwise("eq", x, 0), y, g.cast(g.elementwise("gt", x, 0), x.dtype))


@paddle_op("atan2", "x=X1 y=X2")
def atan2(g: GraphBuilder, x: Value, y: Value) -> Value:
    return g.elementwise("atan2", *(as_float(g, z, FLOAT64) for z in _promoted(g, x, y)))


@paddle_op("copysign")
def copysign(g: GraphBuilder, x: Value, y: Value) -> Value:
    size, y = g.elementwise("abs", x), as_float(g, y)
    is_negative = g.elementwise("lt", g.add(y, g.div(1, y)), 0)  # The reciprocal shows the sign of a zero.
    return g.where(is_negative, g.elementwise("neg", size), size)


@paddle_op("bitwise_left_shift", "-> out", function="mul")
@paddle_op("bitwise_right_shift", "-> out", function="floordiv")
def shift(g: GraphBuilder, x: Value, y: Value, *, function: str, is_arithmetic: bool = True) -> Value:
    return shifted(g, x, y, function == "floordiv", is_arithmetic)


@paddle_op("logical_and", function="and")
@paddle_op("logical_or", function="or")
@paddle_op("logical_xor", function="xor")
def logical(g: GraphBuilder, x: Value, y: Value, *, function: str) -> Value:
    return g.elementwise(function, g.cast(x, BOOL), g.cast(y, BOOL))


@paddle_op("logical_not")
def logical_not(g: GraphBuilder, x: Value) -> Value:
    return g.elementwise("not", g.cast(x, BOOL))


paddle_op("isnan_v2 / isnan")(takes_complex(is_nan))


@paddle_op("isinf_v2 / isinf", function="eq")
@paddle_op("isfinite_v2 / isfinite", function="lt")
def compare_to_infinity(g: GraphBuilder, x: Value, *, function: str) -> Value:
    return g.elementwise(function, g.elementwise("abs", as_float(g, x)), math.inf)


@paddle_op("isclose", "x y rtol atol x=Input y=Other rtol=Rtol atol=Atol")
@paddle_op("allclose", "x y rtol atol x=Input y=Other rtol=Rtol atol=Atol", of_all=True)
def are_close(
    g: GraphBuilder,
    x: Value,
    y: Value,
    *,
    rtol: Any = 1e-5,
    atol: Any = 1e-8,
    equal_nan: bool = False,
    of_all: bool = False,
) -> Value:
    x, y = as_float(g, x), as_float(g, y)
    rtol, atol = (scalar(g, t if isinstance(t, Value) else float(t), x.dtype) for t in (rtol, atol))  # Or text.
    close = is_close(g, x, y, rtol, atol, equal_nan)
    return g.reduce("min", close, range(close.rank)) if of_all else close


@paddle_op("equal_all")
def equal_all(g: GraphBuilder, op: Context, x: Value, y: Value) -> Value:
    if x.shape != y.shape and list(map(g.fixed, x.shape)) != list(map(g.fixed, y.shape)):
        return g.constant(False)
    return g.reduce("min", equal(g, op, x, y), range(x.rank))


@paddle_op("where")
@takes_complex
def where(g: GraphBuilder, condition: Value, x: Value, y: Value) -> Value:
    return g.where(g.cast(condition, BOOL), *_promoted(g, x, y))


@paddle_op("lerp")
def lerp(g: GraphBuilder, x: Value, y: Value, weight: Value) -> Value:
    return g.add(x, g.mul(g.cast(weight, x.dtype), g.sub(y, x)))


@paddle_op("sum / add_n", "inputs=X")
def add_n(g: GraphBuilder, inputs: list[Value]) -> Value:
    return functools.reduce(g.add, inputs)


@paddle_op("clip")
@paddle_op("brelu / hardtanh", "x min=t_min max=t_max", min=0.0, max=24.0)
def clip(g: GraphBuilder, x: Value, min: Operand, max: Operand) -> Value:
    return g.clip(x, _bound(g, min, x.dtype), _bound(g, max, x.dtype))


def _bound(g: GraphBuilder, bound: Operand, dtype: np.dtype) -> Value:
    """Files write a missing bound as a float, which an integer dtype may not hold."""
    if dtype.kind in "iu" and isinstance(bound, int | float):
        bound = min(max(bound, np.iinfo(dtype).min), np.iinfo(dtype).max)
    return scalar(g, bound, dtype)


@paddle_op("increment", "value=step")
def increment(g: GraphBuilder, x: Value, *, value: float = 1.0) -> Value:
    return g.add(x, value)


@legacy("scale", "scale=ScaleTensor bias=BiasTensor")
@pir("scale", "x scale")
@takes_complex
def scale(
    g: GraphBuilder, x: Value, *, scale: Operand = 1.0, bias: Operand = 0.0, bias_after_scale: bool = True
) -> Value:
    def times(y: Value) -> Value:
        return y if scale == 1 else g.mul(y, scalar(g, scale, x.dtype))

    def plus(y: Value) -> Value:
        return y if bias == 0 else g.add(y, scalar(g, bias, x.dtype))

    return plus(times(x)) if bias_after_scale else times(plus(x))


@paddle_op("cast", "dtype=out_dtype _=in_dtype")
def cast(g: GraphBuilder, x: Value, *, dtype: np.dtype) -> Value:
    return g.convert(x, dtype)
