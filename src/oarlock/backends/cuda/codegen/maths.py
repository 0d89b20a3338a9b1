"""The functions of Triton's language that kernels use."""

from __future__ import annotations

from typing import Literal

import numpy as np

from oarlock.backends.cuda.codegen.values import Like, Val, as_val, call, type_name
from oarlock.ir.types import BFLOAT16, FLOAT16, FLOAT32

Combine = Literal["add", "mul", "larger", "smaller"]  # The last two pass over NaN.

# How a product multiplies. "ieee" is true float32, and the others use tensor cores. TF32 has the range of float32 and
# the precision of a half.
Arithmetic = Literal["fp16", "bf16", "tf32", "ieee"]
NARROW_OPERANDS: dict[Arithmetic, np.dtype] = {"fp16": FLOAT16, "bf16": BFLOAT16}


def full(shape: tuple[int, ...], value: float, dtype: np.dtype = FLOAT32) -> Val:
    literal = as_val(float(value) if dtype.kind == "f" else int(value))
    return Val(f"tl.full({shape}, {literal.source}, {type_name(dtype)})")


def arange(length: int) -> Val:
    return call("tl.arange", 0, length)


def where(condition: Val, then: Like, otherwise: Like) -> Val:
    return call("tl.where", condition, then, otherwise)


def is_nan(x: Val) -> Val:
    return x.differs(x)


def maximum(a: Val, b: Val) -> Val:
    """It passes over NaN, unlike the IR's `max`. So does `minimum`."""
    return call("tl.maximum", a, b)


def minimum(a: Val, b: Val) -> Val:
    return call("tl.minimum", a, b)


def exp(x: Val) -> Val:
    return call("libdevice.exp", x)


def fast_exp(x: Val) -> Val:
    """Good to fewer bits."""
    return call("tl.exp", x)


def log(x: Val) -> Val:
    return call("libdevice.log", x)


def sqrt(x: Val) -> Val:
    """Of float32, correctly rounded."""
    return call("tl.sqrt_rn", x)


def divide(a: Val, b: Val) -> Val:
    """Of float32, correctly rounded."""
    return call("tl.div_rn", a, b)


def fold(x: Val, axis: int, combine: Combine) -> Val:
    """Reduces a tile along an axis, which the result lacks."""
    return Val(f"tl.reduce({x.source}, {axis}, {combine})")


def dot(left: Val, right: Val, total: Val, arithmetic: Arithmetic) -> Val:
    """left @ right + total, summed in float32."""
    if arithmetic in NARROW_OPERANDS:
        return call("tl.dot", left.to(NARROW_OPERANDS[arithmetic]), right.to(NARROW_OPERANDS[arithmetic]), total)
    operands = f"{left.to(FLOAT32).source}, {right.to(FLOAT32).source}, {total.source}"
    return Val(f'tl.dot({operands}, input_precision="{arithmetic}")')
