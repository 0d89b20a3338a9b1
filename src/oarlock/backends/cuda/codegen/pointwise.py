"""The IR's element-wise functions as Triton source. Halves are only stored: arithmetic on them is float32."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from oarlock.ir.ops.elementwise import FUNCTIONS, Cast, Elementwise, Pointwise
from oarlock.ir.ops.fused import Chain, Number
from oarlock.ir.types import BOOL, FLOAT16, FLOAT32

Let = Callable[[str], str]  # Assigns an expression to a new variable, and gives its name.


class Term(NamedTuple):
    name: str
    dtype: np.dtype


def widened(dtype: np.dtype) -> np.dtype:
    return FLOAT32 if dtype == FLOAT16 else dtype


def type_name(dtype: np.dtype) -> str:
    return "tl.int1" if dtype == BOOL else f"tl.{dtype.name}"


def filled(shape: tuple[int, ...], value: float, dtype: np.dtype = FLOAT32) -> str:
    literal = str(int(value)) if dtype.kind != "f" else repr(float(value))
    return f"tl.full({shape}, {literal if math.isfinite(value) else f'float({literal!r})'}, {type_name(dtype)})"


def can_generate(op: Pointwise, dtype: np.dtype) -> bool:
    """`dtype` is that of the last operand."""
    return not (isinstance(op, Elementwise) and op.function == "pow" and dtype.kind != "f")


def result_dtype(op: Pointwise, dtype: np.dtype) -> np.dtype:
    if isinstance(op, Cast):
        return op.dtype
    assert isinstance(op, Elementwise)
    return BOOL if FUNCTIONS[op.function].is_test else dtype


def evaluate(write: Callable[[str, str], str], chain: Chain, operands: Sequence[Term]) -> str:
    """Writes the chain's steps with `write(name, expression)`, and gives the name of its result."""
    count = 0

    def let(expression: str) -> str:
        nonlocal count
        count += 1
        return write(f"t{count}", expression)

    def number(x: Number) -> Term:
        return Term(let(filled((), x.value, widened(x.dtype))), widened(x.dtype))

    def step(op: Pointwise, *terms: Term) -> Term:
        dtype, names = terms[-1].dtype, [term.name for term in terms]
        expression = _cast(names[0], op.dtype) if isinstance(op, Cast) else apply(let, op.name, dtype, *names)
        return Term(let(expression), widened(result_dtype(op, dtype)))

    return chain.walk(operands, number, step).name


def _cast(x: str, dtype: np.dtype) -> str:
    if dtype == BOOL:
        return f"{x} != 0"
    return f"{x}.to({type_name(dtype)})" + (".to(tl.float32)" if dtype == FLOAT16 else "")


def apply(let: Let, function: str, dtype: np.dtype, *x: str) -> str:
    """An expression for one of the IR's `FUNCTIONS`, on variables of `dtype`."""
    if function in ("floordiv", "mod") or (function == "div" and dtype.kind != "f"):
        return _divided(let, function, dtype, *x)
    tables = [_ON_FLOAT32] * (dtype == FLOAT32) + [_BY_KIND.get(dtype.kind, {}), _ON_ANYTHING]
    template = next((table[function] for table in tables if function in table), None)
    return template.format(*x) if template else f"libdevice.{function}({', '.join(x)})"


def _divided(let: Let, function: str, dtype: np.dtype, a: str, b: str) -> str:
    """Triton's division rounds toward zero, and is undefined for 0 and for the lowest number over -1."""
    if dtype.kind == "f":
        remainder = let(f"libdevice.fmod({a}, {b})")
        exact = apply(let, "div", dtype, f"({a} - {remainder})", b)
        quotient = let(f"tl.where({b} == 0, {apply(let, 'div', dtype, a, b)}, libdevice.rint({exact}))")
    else:
        is_special = let(f"({b} == 0) | ({b} == -1)" if dtype.kind == "i" else f"{b} == 0")
        quotient = let(f"tl.where({is_special}, {a} * {b}, {a} // tl.where({is_special}, {filled((), 1, dtype)}, {b}))")
        remainder = let(f"tl.where({is_special}, {filled((), 0, dtype)}, {a} - {quotient} * {b})")
    if function == "div":
        return quotient
    overshot = f"(({remainder} < 0) & ({b} > 0)) | (({remainder} > 0) & ({b} < 0))"
    if function == "mod":
        return f"tl.where({overshot}, {remainder} + {b}, {remainder})"
    return f"tl.where({overshot}, {quotient} - 1, {quotient})"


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
