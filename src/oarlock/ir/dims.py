"""Sizes that are not known until a run: integer expressions over symbols.

A `Dim` is an int or an `Expr`, and both take `+ - * // %`. Expressions are interned in a normal form, so `a == b`
means "provably equal" and `a != b` only "not provably equal". They have no order: use `minimum`, `maximum` and
`if_negative`, which decide once the sizes are known.
"""

from __future__ import annotations

import itertools
import math
import operator
import os
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from oarlock.errors import ShapeError
from oarlock.ir.recording import cached, least, most, replayed

UNBOUNDED = 2**31 - 1  # No size reaches this; files write it, or more, for "to the end".

_serials = itertools.count()
_interned: weakref.WeakValueDictionary[tuple[Any, ...], Expr] = weakref.WeakValueDictionary()
_interning = threading.Lock()
if hasattr(os, "register_at_fork"):  # A child would wait for ever for a thread that it does not have.
    os.register_at_fork(
        before=_interning.acquire, after_in_parent=_interning.release, after_in_child=_interning.release
    )


class Expr:
    """`function(*arguments)`, to be evaluated when its symbols have values."""

    __slots__ = ("__weakref__", "arguments", "function", "nonnegative", "serial", "symbols")
    __array_ufunc__ = None  # NumPy integers defer to the reflected operators below.

    def __init__(self, function: Callable[..., int], arguments: tuple[Any, ...], nonnegative: bool) -> None:
        self.function, self.arguments, self.nonnegative = function, arguments, nonnegative
        self.serial = next(_serials)
        self.symbols: frozenset[Symbol] = symbols_in(arguments)

    @property
    def operation(self) -> str:
        """The name of `function`. A sum's arguments are a constant, and then a weight and a term in turn."""
        return _OPERATIONS[self.function]

    def __add__(self, other: Dim) -> Dim:
        return _combine((1, self), (1, other)) if _is_dim(other) else NotImplemented

    def __sub__(self, other: Dim) -> Dim:
        return _combine((1, self), (-1, other)) if _is_dim(other) else NotImplemented

    def __rsub__(self, other: Dim) -> Dim:
        return _combine((-1, self), (1, other))

    def __neg__(self) -> Dim:
        return _combine((-1, self))

    def __mul__(self, other: Dim) -> Dim:
        if not isinstance(other, Expr):
            return _combine((operator.index(other), self)) if _is_dim(other) else NotImplemented
        (a, left), (b, right) = _factors(self), _factors(other)
        return _multiply(a * b, left + right)

    def __floordiv__(self, other: Dim) -> Dim:
        return _divide(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _divide(operator.index(other), self)  # type: ignore[arg-type]

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - other // self * self

    __radd__ = __add__
    __rmul__ = __mul__

    def __bool__(self) -> bool:
        raise TypeError("a symbolic size has no truth value")

    def __repr__(self) -> str:
        return "?"


Dim: TypeAlias = int | Expr
Shape: TypeAlias = tuple[Dim, ...]


class Symbol(Expr):
    """A number learnt at run time: a free size of an input, or one that depends on data."""

    __slots__ = ("of_input",)

    def __init__(self, *, of_input: bool = False, nonnegative: bool = True) -> None:
        super().__init__(int, (), nonnegative)
        self.of_input = of_input
        self.symbols = frozenset([self])


class Sizes(dict[Any, int]):
    """The value of each symbol. Indexing it with any `Dim` evaluates that, once."""

    def __missing__(self, dim: Any) -> int:
        if not isinstance(dim, Expr):
            return dim
        if isinstance(dim, Symbol):
            raise KeyError("a size was used before the op that finds it had run")
        value = self[dim] = dim.function(*[self[argument] for argument in dim.arguments])
        return value

    def substitute(self, item: Any) -> Any:
        """`item` with every expression in it, or in its nested tuples, evaluated."""
        if type(item) is tuple:
            return tuple([self.substitute(part) for part in item])
        return self[item] if isinstance(item, Expr) else item


def expressions_in(item: Any) -> list[Expr]:
    """The expressions in `item`, or in its nested tuples."""
    if type(item) is not tuple:
        return [item] if isinstance(item, Expr) else []
    found: list[Expr] = []
    for part in item:
        if type(part) is not int:
            found += [part] if isinstance(part, Expr) else expressions_in(part)
    return found


def symbols_in(item: Any) -> frozenset[Symbol]:
    return frozenset().union(*(found.symbols for found in expressions_in(item)))


def is_static(dims: Iterable[Dim]) -> bool:
    return not any(isinstance(dim, Expr) for dim in dims)


def differ(a: Dim, b: Dim) -> bool:
    """Whether two sizes are known to be different. Type rules run again on real sizes, and catch the rest then."""
    return not isinstance(a, Expr) and not isinstance(b, Expr) and a != b


def is_negative(dim: Dim) -> bool:
    """Whether a size is known to be below zero."""
    return not isinstance(dim, Expr) and dim < 0


def is_nonnegative(dim: Dim) -> bool:
    return dim.nonnegative if isinstance(dim, Expr) else dim >= 0


def product(dims: Iterable[Dim]) -> Dim:
    return math.prod(dims)


def ceil_div(a: Dim, b: Dim) -> Dim:
    """`a / b` rounded up, for a positive `b`."""
    return (a + b - 1) // b


def signed_ceil_div(a: Dim, b: Dim) -> Dim:
    """`ceil_div` for a `b` of either sign. Prefer that one, whose result can be proved not to be negative."""
    opposite = -a // b  # Rounding the opposite down rounds the quotient up.
    return -opposite


def div_toward_zero(a: Dim, b: Dim) -> Dim:
    """`a / b` as C divides integers, for a positive `b`."""
    return if_negative(a, signed_ceil_div(a, b), a // b)


def minimum(a: Dim, b: Dim) -> Dim:
    if is_nonnegative(b - a) or (isinstance(b, int) and b >= UNBOUNDED and isinstance(a, Expr)):
        return a
    if is_nonnegative(a - b) or (isinstance(a, int) and a >= UNBOUNDED):
        return b
    return _intern(least, (a, b), is_nonnegative(a) and is_nonnegative(b))


def maximum(a: Dim, b: Dim) -> Dim:
    if is_nonnegative(a - b):
        return a
    if is_nonnegative(b - a):
        return b
    return _intern(most, (a, b), is_nonnegative(a) or is_nonnegative(b))


def if_negative(test: Dim, then: Dim, otherwise: Dim) -> Dim:
    if is_nonnegative(test) or then == otherwise:
        return otherwise
    if is_negative(test):
        return then
    return _intern(_if_negative, (test, then, otherwise), is_nonnegative(then) and is_nonnegative(otherwise))


def scale_dim(dim: Dim, factor: float) -> Dim:
    """`int(dim * factor)` in float32, as the frameworks work out a resize's size."""
    if not math.isfinite(factor):
        raise ShapeError(f"a size cannot be scaled by {factor}")
    if float(factor).is_integer():
        return dim * int(factor)
    if isinstance(dim, Expr):
        return _intern(_scale, (dim, float(factor)), dim.nonnegative and factor > 0)
    return _scale(dim, factor)


@cached
def broadcast_dims(dims: Shape) -> Dim:
    """The size that these sizes of one axis broadcast to."""
    fixed = [dim for dim in dims if not isinstance(dim, Expr) and dim != 1]
    if fixed[1:] != fixed[:-1]:
        raise ShapeError(f"sizes {fixed} do not broadcast")
    if fixed:
        return fixed[0]
    free: set[Expr] = set()
    for dim in dims:
        if isinstance(dim, Expr):
            free.update(dim.arguments if dim.function is _broadcast else [dim])
    if len(free) > 1:
        return _intern(_broadcast, tuple(sorted(free, key=_age)), True)
    return free.pop() if free else 1


def _is_dim(item: object) -> bool:
    return isinstance(item, int | np.integer | Expr)


def _age(expr: Expr) -> int:
    return expr.serial


def _intern(function: Callable[..., int], arguments: tuple[Any, ...], nonnegative: bool) -> Expr:
    with _interning:
        found = _interned.get((function, arguments))
        if found is None:
            found = _interned[function, arguments] = Expr(function, arguments, nonnegative)
        return found


def _terms(dim: Dim) -> tuple[int, dict[Expr, int]]:
    """A size as a constant plus a weighted sum."""
    if not isinstance(dim, Expr):
        return operator.index(dim), {}
    if dim.function is _linear:
        return dim.arguments[0], dict(zip(dim.arguments[2::2], dim.arguments[1::2]))
    return 0, {dim: 1}


@lru_cache(512)
def _combine(*parts: tuple[int, Dim]) -> Dim:
    """The weighted sum of sizes, in normal form."""
    constant, weights = 0, Counter[Expr]()
    for weight, dim in parts:
        offset, terms = _terms(dim)
        constant += weight * offset
        for term, inner in terms.items():
            weights[term] += weight * inner
    kept = sorted((term for term in weights if weights[term]), key=_age)
    if not kept:
        return constant
    if not constant and len(kept) == 1 and weights[kept[0]] == 1:
        return kept[0]
    nonnegative = constant >= 0 and all(weights[term] > 0 and term.nonnegative for term in kept)
    return _intern(_linear, (constant, *(part for term in kept for part in (weights[term], term))), nonnegative)


def _factors(dim: Dim) -> tuple[int, Counter[Expr]]:
    """A size as a whole number times a product. Sums stay unexpanded, so that a reshape can cancel them again."""
    constant, terms = _terms(dim)
    if not terms:
        return constant, Counter()
    common = math.gcd(constant, *terms.values())
    rest = _combine((1, constant // common), *((weight // common, term) for term, weight in terms.items()))
    assert isinstance(rest, Expr)
    return common, Counter(rest.arguments if rest.function is _product else [rest])


def _multiply(coefficient: int, factors: Counter[Expr]) -> Dim:
    ordered = tuple(sorted(factors.elements(), key=_age))
    if len(ordered) > 1:
        return coefficient * _intern(_product, ordered, all(factor.nonnegative for factor in ordered))
    return coefficient * ordered[0] if ordered else coefficient


@lru_cache(1024)
def _divide(a: Dim, b: Dim) -> Dim:
    if isinstance(b, Expr):
        (top, above), (bottom, below) = _factors(a), _factors(b)
        common = math.gcd(top, bottom)
        a, b = _multiply(top // common, above - below), _multiply(bottom // common, below - above)
    if isinstance(b, Expr) or b <= 0:
        return _intern(_quotient, (a, b), is_nonnegative(a) and is_nonnegative(b))
    b = operator.index(b)
    constant, terms = _terms(a)
    whole = _combine((1, constant // b), *((weight // b, term) for term, weight in terms.items() if weight % b == 0))
    rest = a - whole * b
    return whole + _intern(_quotient, (rest, b), rest.nonnegative) if isinstance(rest, Expr) else whole


def _linear(constant: int, *weighted: int) -> int:
    return sum(map(operator.mul, weighted[::2], weighted[1::2]), constant)


def _product(*factors: int) -> int:
    return math.prod(factors)


def _quotient(a: int, b: int) -> int:
    return a // b if b else 0  # The op that wanted this size reports the mismatch, with its shapes.


def _if_negative(test: int, then: int, otherwise: int) -> int:
    return then if test < 0 else otherwise


@replayed
def _scale(dim: int, factor: float) -> int:
    return int(np.float32(dim) * np.float32(factor))


def _broadcast(*dims: int) -> int:
    return next((dim for dim in dims if dim != 1), 1)


_OPERATIONS: dict[Callable[..., int], str] = {
    int: "symbol",
    _linear: "sum",
    _product: "product",
    _quotient: "quotient",
    least: "min",
    most: "max",
    _if_negative: "if_negative",
    _scale: "scale",
    _broadcast: "broadcast",
}
