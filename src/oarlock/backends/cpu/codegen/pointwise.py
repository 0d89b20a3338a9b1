"""The IR's element-wise functions as generated code."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

from oarlock.backends.cpu.codegen import maths
from oarlock.backends.cpu.codegen.builder import Builder
from oarlock.backends.cpu.codegen.values import Code, Val
from oarlock.ir.ops.elementwise import Cast, Elementwise, Pointwise
from oarlock.ir.ops.fused import Chain
from oarlock.ir.ops.narrow import Dequantize, Quantize
from oarlock.ir.types import BFLOAT16, FLOAT32, FLOAT64, INT32

# After these, a last bit that is rounded otherwise than in the frameworks can become a large difference.
_JUMPS = {"floor", "ceil", "trunc", "rint", "floordiv", "mod", "eq", "ne"}
_JUST_UNDER_HALF = 0.5 - 2.0**-25  # A half itself would carry the float just below a half up to 1.
_ROUNDER = 1.5 * 2**23  # Adding it rounds a float32 to a whole number, and leaves that in the low bits.


def evaluate(k: Code, chain: Chain, operands: Sequence[Val]) -> Val:
    """Steps on scalars stay scalar, so work on a broadcast operand is not repeated in every lane."""
    with k.contracting(not any(_jumps(op) for op, _ in chain.steps)):
        return chain.walk(operands, lambda number: k.constant(number.value, number.dtype), _step)


def _jumps(op: Pointwise) -> bool:
    return op.name in _JUMPS or (isinstance(op, Cast) and op.dtype != BFLOAT16)


def _step(op: Pointwise, *operands: Val) -> Val:
    if isinstance(op, Cast):
        return operands[0].to(op.dtype)
    if isinstance(op, Quantize):
        return _quantize(op, *operands)
    if isinstance(op, Dequantize):
        return (operands[0].to(FLOAT32) - operands[2]) * operands[1]
    assert isinstance(op, Elementwise)
    if operands[0].dtype == FLOAT32 and op.function in _ON_FLOAT32:
        return _ON_FLOAT32[op.function](*operands)
    if op.function in _FUNCTIONS:
        return _FUNCTIONS[op.function](*operands)
    return _from_c_library(op.function, *operands)


def _quantize(op: Quantize, x: Val, factor: Val, zero_point: Val) -> Val:
    k = x.code
    with k.contracting(False):  # Whether a product is a tie depends on its rounding.
        steps = x * factor
        if op.ties == "away":
            steps = k.intrinsic("trunc", steps + k.intrinsic("copysign", _JUST_UNDER_HALF, steps))
        y = steps + (zero_point + _ROUNDER)
    y = k.minimum(k.select(y > _ROUNDER + op.low, y, _ROUNDER + op.low), _ROUNDER + op.high)
    return (y.bits_as(INT32) - 0x4B400000).to(op.dtype)


def _from_c_library(name: str, *operands: Val) -> Val:
    k = operands[0].code
    result, *_ = values = k.unify(*operands)
    if result.lanes == 1:
        symbol = name if result.dtype == FLOAT64 else name + "f"
        return Val(k, k.external(symbol, result.type, *map(str, values)), result.dtype)
    for n in range(result.lanes):
        result = result.with_lane(n, _from_c_library(name, *(x.lane(n) for x in values)))
    return result


def _keeping_nan(pick: Callable[[Code, Val, Val], Val]) -> Callable[[Val, Val], Val]:
    def function(a: Val, b: Val) -> Val:
        picked = pick(a.code, a, b)
        return a.code.select(b.differs(b), b, picked) if b.dtype.kind == "f" else picked  # Folds for a constant b.

    return function


maximum, minimum = _keeping_nan(Code.maximum), _keeping_nan(Code.minimum)


def _truncated(a: Val, b: Val) -> tuple[Val, Val]:
    """The quotient and remainder of integers, without the machine's traps on 0 and on the lowest number over -1."""
    k = a.code
    negates = b.equals(-1) & (a.dtype.kind == "i")
    quotient = k.select(negates, -a, a // k.select(b.equals(0) | negates, 1, b))
    return k.select(b.equals(0), 0, quotient), k.select(b.equals(0), 0, a - quotient * b)


def _floored(a: Val, b: Val) -> tuple[Val, Val]:
    """Python's `divmod`."""
    k = a.code
    if a.dtype.kind == "f":
        remainder = _from_c_library("fmod", a, b)
        quotient = k.select(b.equals(0), a / b, k.intrinsic("rint", (a - remainder) / b))
    else:
        quotient, remainder = _truncated(a, b)
    overshot = (abs(remainder) > 0 if a.dtype.kind == "f" else remainder.differs(0)) & ((remainder < 0) ^ (b < 0))
    return k.select(overshot, quotient - 1, quotient), k.select(overshot, remainder + b, remainder)


def _power(a: Val, b: Val) -> Val:
    if a.dtype.kind == "f":
        return _from_c_library("pow", a, b)
    k, square = a.code, a
    total = k.constant(1, a.dtype)
    for bit in range(a.dtype.itemsize * 8):
        total, square = k.select((b >> bit & 1).differs(0), total * square, total), square * square
    return k.select((b < 0) & abs(a).differs(1), 0, total)


def _exp(x: Val) -> Val:
    """Of a float64. The result is 0 or infinity before these bounds, and Wine's C library is wrong far past them."""
    return _from_c_library("exp", x.code.minimum(x.code.maximum(x, -750), 750))


def _periodic(name: str) -> Callable[[Val], Val]:
    """Our polynomial, and the C library for the rare lanes that are beyond it."""

    def function(x: Val) -> Val:
        k, is_beyond = x.code, ~(abs(x) < maths.LARGEST_ANGLE)
        assert isinstance(k, Builder)
        y = k.variable(getattr(maths, name)(k.select(is_beyond, 0, x)))
        with k.when(is_beyond.fold(operator.or_)):
            y.value = k.select(is_beyond, _from_c_library(name, x), y.value)
        return y.value

    return function


def _rounding(name: str) -> Callable[[Val], Val]:
    return lambda x: x.code.intrinsic(name, x)


_ON_FLOAT32 = {name: getattr(maths, name) for name in ("exp", "expm1", "log", "log1p", "sigmoid", "tanh", "erf")}
_ON_FLOAT32 |= {name: _periodic(name) for name in ("sin", "cos")}

_FUNCTIONS: dict[str, Callable[..., Val]] = {
    **{name: getattr(operator, name) for name in ("neg", "abs", "add", "sub", "mul", "xor", "lt", "le", "gt", "ge")},
    **{name: _rounding(name) for name in ("sqrt", "floor", "ceil", "trunc", "rint")},
    "not": operator.invert,
    "and": operator.and_,
    "or": operator.or_,
    "eq": Val.equals,
    "ne": Val.differs,
    "max": maximum,
    "min": minimum,
    "div": lambda a, b: a / b if a.dtype.kind == "f" else _truncated(a, b)[0],
    "pow": _power,
    "floordiv": lambda a, b: _floored(a, b)[0],
    "mod": lambda a, b: _floored(a, b)[1],
    "sign": lambda x: x.code.select(x > 0, 1, x.code.select(x < 0, -1, x)),
    "sigmoid": lambda x: 1 / (_exp(-x) + 1),
    "exp": _exp,
    "where": lambda condition, a, b: a.code.select(condition, a, b),
}
