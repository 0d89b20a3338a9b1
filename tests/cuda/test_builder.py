"""Kernels reach their values through handles, so helpers that know nothing of each other cannot collide."""

import numpy as np
import pytest

from oarlock.backends.cuda.codegen.builder import KernelBuilder
from oarlock.backends.cuda.codegen.values import Val, as_val


def test_equal_labels_are_different_values():
    k = KernelBuilder("example", lambda _: True)
    (coordinate,) = k.grid(n=2)
    argument = k.integer("n", 5)
    handles = [coordinate, argument, k.let("n", argument + 1), k.variable("n", argument).value]
    with k.loop("n", argument) as counter:
        assert len({*handles, counter}) == 5


@pytest.mark.parametrize(
    "expression",
    [
        lambda a, b: a - (b - a),
        lambda a, b: (a + b) * (a - b),
        lambda a, b: a // (b * 2) % 5,
        lambda a, b: 1 - a * -3,
        lambda a, b: (a > b) & (b < 0) | (a >= 2),
        lambda a, b: (a ^ b) >> 2,
    ],
)
def test_an_expression_keeps_its_brackets(expression):
    assert eval(expression(Val("a"), Val("b")).source, {"a": 100, "b": 7}) == expression(100, 7)


@pytest.mark.parametrize("number", [-0.0, 1e-45, -np.inf, np.nan, 2**64 - 1])
def test_a_literal_is_exact(number):
    assert repr(eval(as_val(number).source)) == repr(number)


def test_python_cannot_branch_on_a_kernels_value():
    with pytest.raises(TypeError, match="only when the kernel runs"):
        bool(Val("x") > 0)
