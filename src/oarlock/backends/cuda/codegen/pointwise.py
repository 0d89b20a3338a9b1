"""The IR's element-wise functions as Triton source. Arithmetic on 16-bit floats is done in float32."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from oarlock.backends.cuda.codegen.builder import KernelBuilder
from oarlock.backends.cuda.codegen.maths import full, minimum, where
from oarlock.backends.cuda.codegen.values import Val, call, widened
from oarlock.ir.ops.elementwise import FUNCTIONS, Cast, Elementwise, Pointwise
from oarlock.ir.ops.fused import Chain, Number
from oarlock.ir.ops.narrow import Dequantize, Quantize
from oarlock.ir.types import BOOL, FLOAT32

_JUST_UNDER_HALF = 0.5 - 2.0**-25  # A half itself would carry the float just below a half up to 1.
_ROUNDER = 1.5 * 2**23  # Adding it rounds a float32 to a whole number, with ties to even.


class Operand(NamedTuple):
    value: Val
    dtype: np.dtype


def can_generate(op: Pointwise, dtype: np.dtype) -> bool:
    """`dtype` is that of the last operand."""
    return not (isinstance(op, Elementwise) and op.function == "pow" and dtype.kind != "f")


def result_dtype(op: Pointwise, dtype: np.dtype) -> np.dtype:
    if isinstance(op, Cast | Quantize):
        return op.dtype
    if isinstance(op, Dequantize):
        return FLOAT32
    assert isinstance(op, Elementwise)
    return BOOL if FUNCTIONS[op.function].is_test else dtype


def evaluate(k: KernelBuilder, chain: Chain, operands: Sequence[Operand]) -> Val:
    """Writes the chain's steps, and gives its result."""

    def number(x: Number) -> Operand:
        return Operand(k.let("number", full((), x.value, widened(x.dtype))), widened(x.dtype))

    def step(op: Pointwise, *inputs: Operand) -> Operand:
        dtype = inputs[-1].dtype
        result = _step(k, op, dtype, *(x.value for x in inputs))
        return Operand(k.let(op.name, result), widened(result_dtype(op, dtype)))

    return chain.walk(operands, number, step).value


def _step(k: KernelBuilder, op: Pointwise, dtype: np.dtype, *operands: Val) -> Val:
    if isinstance(op, Cast):
        return _cast(operands[0], op.dtype)
    if isinstance(op, Quantize):
        return _quantize(k, op, *operands)
    if isinstance(op, Dequantize):
        q, scale, zero_point = operands
        return (q.to(FLOAT32) - zero_point) * scale
    return apply(k, op.name, dtype, *operands)


def _quantize(k: KernelBuilder, op: Quantize, x: Val, factor: Val, zero_point: Val) -> Val:
    """Ties are exact because the compiler is told not to fuse the product with a sum."""
    steps = k.let("steps", x * factor)
    if op.ties == "away":
        steps = k.let("steps", call("libdevice.trunc", steps + where(steps < 0, -_JUST_UNDER_HALF, _JUST_UNDER_HALF)))
    # One sum adds the zero point and rounds. Rounding twice could make a tie out of a number near one.
    whole = k.let("whole", (steps + (zero_point + _ROUNDER)) - _ROUNDER)
    at_least_low = where(whole > float(op.low), whole, float(op.low))  # NaN fails the test.
    return minimum(at_least_low, full((), op.high)).to(op.dtype)


def _cast(x: Val, dtype: np.dtype) -> Val:
    if dtype == BOOL:
        return x.differs(0)
    return x.to(dtype) if widened(dtype) == dtype else x.to(dtype).to(widened(dtype))


def apply(k: KernelBuilder, function: str, dtype: np.dtype, *operands: Val) -> Val:
    """One of the IR's `FUNCTIONS`, on operands of `dtype`."""
    if function in ("floordiv", "mod") or (function == "div" and dtype.kind != "f"):
        return _divided(k, function, dtype, *operands)
    for templates in (_ON_FLOAT32 if dtype == FLOAT32 else {}, _BY_KIND.get(dtype.kind, {}), _ON_ANYTHING):
        if function in templates:
            return Val(templates[function].format(*(x.operand for x in operands)), is_compound=True)
    return call(f"libdevice.{function}", *operands)


def _divided(k: KernelBuilder, function: str, dtype: np.dtype, a: Val, b: Val) -> Val:
    """Triton's division rounds toward zero, and is undefined for 0 and for the lowest number over -1."""
    if dtype.kind == "f":
        remainder = k.let("remainder", call("libdevice.fmod", a, b))
        whole = call("libdevice.rint", apply(k, "div", dtype, a - remainder, b))
        quotient = k.let("quotient", where(b.equals(0), apply(k, "div", dtype, a, b), whole))
    else:
        is_special = k.let("is_special", b.equals(0) | b.equals(-1) if dtype.kind == "i" else b.equals(0))
        quotient = k.let("quotient", where(is_special, a * b, a // where(is_special, full((), 1, dtype), b)))
        remainder = k.let("remainder", where(is_special, full((), 0, dtype), a - quotient * b))
    if function == "div":
        return quotient
    rounded_up = ((remainder < 0) & (b > 0)) | ((remainder > 0) & (b < 0))
    if function == "mod":
        return where(rounded_up, remainder + b, remainder)
    return where(rounded_up, quotient - 1, quotient)


_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "xor": "^", **_COMPARISONS}

_ON_ANYTHING = {
    **{name: f"{{0}} {sign} {{1}}" for name, sign in _OPERATORS.items()},
    "neg": "{0} - {0} - {0}",
    "abs": "tl.abs({0})",
    "not": "~{0}",
    "max": "tl.maximum({0}, {1})",
    "min": "tl.minimum({0}, {1})",
    "sign": "({0} > 0).to({0}.dtype) - ({0} < 0).to({0}.dtype)",
    "where": "tl.where({0}, {1}, {2})",
}

_BY_KIND = {
    "b": {
        **{name: f"{{0}}.to(tl.int8) {sign} {{1}}.to(tl.int8)" for name, sign in _COMPARISONS.items()},
        "not": "{0}.to(tl.int8) == 0",
        "max": "{0} | {1}",
        "min": "{0} & {1}",
    },
    "u": {"abs": "{0}", "not": "{0} - {0} - {0} - 1"},
    "f": {
        "neg": "{0} * -1.0",
        "max": "tl.maximum({0}, {1}, propagate_nan=tl.PropagateNan.ALL)",
        "min": "tl.minimum({0}, {1}, propagate_nan=tl.PropagateNan.ALL)",
        "sign": "tl.where({0} > 0, 1.0, tl.where({0} < 0, -1.0, {0}))",
        "sigmoid": "1.0 / (1.0 + libdevice.exp({0} * -1.0))",
    },
}

# Triton's plain forms of these are approximations.
_ON_FLOAT32 = {"div": "tl.div_rn({0}, {1})", "sqrt": "tl.sqrt_rn({0})"}
