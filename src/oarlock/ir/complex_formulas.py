"""Functions of complex numbers, written in real arithmetic."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from oarlock.ir.constants import SMALL
from oarlock.ir.emitter import Emitter
from oarlock.ir.graph import Value
from oarlock.ir.op import Op
from oarlock.ir.ops.elementwise import Elementwise
from oarlock.ir.ops.movement import Movement
from oarlock.ir.types import FLOAT32


@dataclass(frozen=True, eq=False)
class Real:
    """A real tensor with Python's operators, so that the formulas read as they do on paper."""

    g: Emitter
    value: Value

    def apply(self, op: Op, *others: Term) -> Real:
        dtype = next(x.value.dtype for x in (*others[::-1], self) if isinstance(x, Real))
        values = (x.value if isinstance(x, Real) else self.g.constant(x, dtype) for x in others)
        return Real(self.g, self.g.apply(op, self.value, *values))

    def __call__(self, function: str, *others: Term) -> Real:
        return self.apply(Elementwise(function), *others)

    def __add__(self, other: Term) -> Real:
        return self("add", other)

    def __sub__(self, other: Term) -> Real:
        return self("sub", other)

    def __mul__(self, other: Term) -> Real:
        return self("mul", other)

    def __truediv__(self, other: Term) -> Real:
        return self("div", other)

    def __neg__(self) -> Real:
        return self("neg")

    def number(self, number: float) -> Real:
        return Real(self.g, self.g.constant(number, self.value.dtype))

    @property
    def is_known_zero(self) -> bool:
        """As the imaginary part of a real tensor is. Products with it are left out."""
        x = self.value
        while x.produced_by(Movement) and len(x.operands) == 1:
            x = x.operands[0]
        return x.constant is not None and math.prod(x.constant.shape) <= SMALL and not x.array.any()


Term: TypeAlias = Real | float


class Parts(NamedTuple):
    real: Real
    imag: Real


def where(condition: Real, then: Term, otherwise: Term) -> Real:
    return condition("where", then, otherwise)


def product(op: Op, z: Parts, w: Parts) -> Parts:
    """`op` multiplies elements, or matrices."""
    (a, b), (c, d) = z, w
    if d.is_known_zero:
        return Parts(a.apply(op, c), b.apply(op, c))
    if b.is_known_zero:
        return Parts(a.apply(op, c), a.apply(op, d))
    return Parts(a.apply(op, c) - b.apply(op, d), a.apply(op, d) + b.apply(op, c))


def multiply(z: Parts, w: Parts) -> Parts:
    return product(Elementwise("mul"), z, w)


def divide(z: Parts, w: Parts) -> Parts:
    if w.imag.is_known_zero:
        return Parts(z.real / w.real, z.imag / w.real)
    (a, b), (c, d), scale = z, w, _safe_scale(w)
    c, d = c * scale, d * scale
    squares = c * c + d * d
    c, d = c / squares, d / squares
    return Parts((a * c + b * d) * scale, (b * c - a * d) * scale)


def _safe_scale(z: Parts) -> Real:
    """A power of two that brings both parts to where their squares neither overflow nor vanish."""
    bound = 2.0 ** (50 if z.real.value.dtype == FLOAT32 else 400)
    size = z.real("abs")("max", z.imag("abs"))
    return where(size("gt", bound), bound**-2, where(size("lt", 1 / bound), bound**2, size.number(1)))


def is_zero(z: Parts) -> Real:
    return z.real("eq", 0)("and", z.imag("eq", 0))


def magnitude(z: Parts) -> Real:
    """The root never sees a 0, where its slope is infinite. So the gradient there is 0, as in the frameworks."""
    scale = _safe_scale(z)
    a, b = z.real * scale, z.imag * scale
    squares = a * a + b * b
    at_zero = squares("eq", 0)
    return where(at_zero, 0, where(at_zero, 1, squares)("sqrt") / scale)


def angle(z: Parts) -> Real:
    """At 0 it goes by the signs of the zeros, and has a gradient of 0."""
    at_zero = is_zero(z)
    return where(at_zero, _sign_bit(z.imag) * 0, z.imag)("atan2", where(at_zero, _sign_bit(z.real), z.real))


def _sign_bit(x: Real) -> Real:
    """1 or -1. The reciprocal shows the sign of a zero."""
    return where((x + x.number(1) / x)("lt", 0), -1, x.number(1))


def polar(radius: Real, turn: Real) -> Parts:
    return Parts(radius * turn("cos"), radius * turn("sin"))


def exp(z: Parts) -> Parts:
    return polar(z.real("exp"), z.imag)


def log(z: Parts) -> Parts:
    return Parts(magnitude(z)("log"), angle(z))


def power(z: Parts, w: Parts) -> Parts:
    at_zero = is_zero(z)
    y = exp(multiply(log(Parts(where(at_zero, 1, z.real), z.imag)), w))
    vanishes = at_zero("and", is_zero(w)("not"))
    return Parts(where(vanishes, 0, y.real), where(vanishes, 0, y.imag))


def sign(z: Parts) -> Parts:
    size = where(is_zero(z), 1, magnitude(z))
    return Parts(z.real / size, z.imag / size)


def equal(z: Parts, w: Parts) -> Real:
    return z.real("eq", w.real)("and", z.imag("eq", w.imag))


# By the names of `ops.elementwise.FUNCTIONS`. Each gives `Parts` or a `Real`.
FORMULAS: dict[str, Callable[..., Any]] = {
    "mul": multiply,
    "div": divide,
    "pow": power,
    "abs": magnitude,
    "sign": sign,
    "exp": exp,
    "log": log,
    "sqrt": lambda z: polar(magnitude(z)("sqrt"), angle(z) * 0.5),
    "sin": lambda z: Parts(z.real("sin") * z.imag("cosh"), z.real("cos") * z.imag("sinh")),
    "cos": lambda z: Parts(z.real("cos") * z.imag("cosh"), -z.real("sin") * z.imag("sinh")),
    "eq": equal,
    "ne": lambda z, w: equal(z, w)("not"),
}
