"""Symbolic sizes behave as the integers that they stand for."""

import math
import operator
import random

import pytest

from oarlock.errors import ShapeError
from oarlock.ir import dims
from oarlock.ir.dims import Sizes, Symbol

EXACT = [operator.add, operator.sub, operator.mul]
PAIRS = [*zip(EXACT, EXACT), (dims.minimum, min), (dims.maximum, max)]


def expression(rng, values, depth):
    """A random size, and the number that it should come to."""
    if not depth or rng.random() < 0.15:
        return rng.choice([*values.items(), (n := rng.randint(-4, 9), n)])
    a, x = expression(rng, values, depth - 1)
    if rng.random() < 0.35:
        b, y = rng.choice([*values.items(), (n := rng.randint(1, 8), n)])
        function = rng.choice([operator.floordiv, operator.mod])
        return function(a, b), function(x, y)
    (b, y), (symbolic, plain) = expression(rng, values, depth - 1), rng.choice(PAIRS)
    return symbolic(a, b), plain(x, y)


@pytest.mark.parametrize("seed", range(10))
def test_simplifying_keeps_the_value_and_the_sign(seed):
    rng = random.Random(seed)
    for _ in range(200):
        values = {Symbol(): rng.randint(1, 12) for _ in range(3)}
        dim, number = expression(rng, values, 4)
        assert Sizes(values)[dim] == number
        assert number >= 0 or not dims.is_nonnegative(dim)


def test_equal_sizes_are_one_object():
    n, h, w = Symbol(), Symbol(), Symbol()
    assert (h + w) - w is h
    assert n * (h + 1) * w * 6 // (w * 2 * n) is 3 * h + 3
    assert (2 * h + 2 - 3) // 2 + 1 is h


def test_a_free_size_is_never_taken_for_true_or_different():
    n = Symbol()
    assert not dims.differ(n, 3) and not dims.is_negative(n - 1)
    with pytest.raises(TypeError):
        bool(n)


@pytest.mark.parametrize("factor", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("size", [3, Symbol()], ids=["fixed", "free"])
def test_a_size_is_scaled_only_by_a_finite_number(size, factor):
    with pytest.raises(ShapeError, match="cannot be scaled"):
        dims.scale_dim(size, factor)


@pytest.mark.parametrize("size, factor", [(4, -1.5), (-4, 1.5)])
def test_a_scaled_size_may_be_negative(size, factor):
    n = Symbol(nonnegative=size >= 0)
    assert Sizes({n: size})[dims.maximum(dims.scale_dim(n, factor), 0)] == 0


@pytest.mark.parametrize("divisor", [-3, -1, 1, 2, 3])
def test_division_rounds_as_its_name_says(divisor):
    size = Symbol(nonnegative=False)
    for number in range(-7, 8):
        sizes, exact = Sizes({size: number}), number / divisor
        assert sizes[dims.signed_ceil_div(size, divisor)] == dims.signed_ceil_div(number, divisor) == math.ceil(exact)
        if divisor > 0:
            assert sizes[dims.ceil_div(size, divisor)] == math.ceil(exact)
            assert sizes[dims.div_toward_zero(size, divisor)] == math.trunc(exact)
