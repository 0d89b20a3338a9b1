"""What "fp16" and "bf16" round, and how they keep a network's answers when its numbers are large or small."""

import numpy as np
import pytest

from oarlock.backends.cuda.precision import stored_narrow
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.ops.reduction import Softmax
from oarlock.ir.types import FLOAT32, TensorType
from tests.cuda.harness import Planned, rounded
from tests.cuda.networks import normal, weights
from tests.kernels.harness import assert_close

X = normal(4, 16)


def scaled(g, factor):
    return g.constant(normal(16, 16) * np.float32(factor / 4))


@pytest.mark.parametrize("first, second", [(1e3, 1e-8), (1e-3, 1e7)])
def test_weights_outside_the_range_of_halves(half, first, second):
    ops = half.check(lambda g, x: g.matmul(g.matmul(x, scaled(g, first)), scaled(g, second)), X)
    assert ops[-1].kernel == "matmul_fp16"


@pytest.mark.parametrize(
    "grow",
    [
        lambda g, x: g.matmul(x, scaled(g, 1e6)),
        lambda g, x: g.mul(g.mul(x, x), 1e6),
        lambda g, x: g.narrow(g.concat([g.mul(g.mul(x, x), 1e6), x], 0), 0, 1, 6),
        lambda g, x: g.pad(x, [(1, 0), (0, 0)], "constant", 1e6),
    ],
    ids=["product", "chain", "concat", "pad"],
)
def test_only_a_value_that_overflows_is_widened(half, grow):
    def build(g, x):
        large = grow(g, g.matmul(x, weights(g, 16, 16)))
        return g.matmul(g.matmul(large, scaled(g, 1e-6)), weights(g, 16, 16))

    products = [op.kernel for op in half.check(build, X) if op.name == "MatMul"]
    assert products[-1] == "matmul_fp16"


def test_an_overflow_is_caught_in_a_graph_that_has_run_well_before(half):
    def build(g, x):
        return g.matmul(g.matmul(x, weights(g, 16, 16)), weights(g, 16, 16))

    planned, reference = Planned([half.device()], build, [X]), Planned([], build, [X])
    for factor in (1, 1, 1, 1e9, 1):
        x = X * np.float32(factor)
        np.testing.assert_allclose(planned(x)[0], reference(x)[0], atol=1e-2 * factor)


def test_infinity_and_nan_are_not_overflows(half):
    x = X.copy()
    x[0, 0], x[1, 1] = np.inf, np.nan
    assert half.check(lambda g, x: g.matmul(g.mul(x, x), weights(g, 16, 16)), x)[-1].kernel == "matmul_fp16"


def test_bfloat16_rounds_operands_and_sums_in_float32(bf16):
    x, w = normal(5, 100), normal(100, 24)
    (y,), ops = bf16.run(lambda g, x: g.matmul(g.mul(x, x), g.constant(w)), x)
    assert ops[-1].kernel == "matmul_bf16"
    assert_close(y, rounded(x * x) @ rounded(w), 1e-5)


def test_bfloat16_ties_round_to_even(bf16):
    ties = 1 + np.arange(256, dtype=FLOAT32) / 256  # The last one carries into the exponent.
    x = np.stack([ties, np.nextafter(ties, 0), np.nextafter(ties, 2), ties * 2.0**-130]).reshape(-1, 16)
    (y,), _ = bf16.run(lambda g, x: g.matmul(g.elementwise("neg", x), g.constant(np.eye(16), FLOAT32)), x)
    np.testing.assert_array_equal(y, rounded(-x))


@pytest.mark.parametrize("factor", [1e-20, 1e20])
def test_bfloat16_has_the_range_of_float32(bf16, factor):
    ops = bf16.check(lambda g, x: g.matmul(g.matmul(x, scaled(g, factor)), scaled(g, 1 / factor)), X)
    assert ops[-1].kernel == "matmul_bf16"


@pytest.mark.parametrize("fill", [np.finfo(FLOAT32).min, -np.inf, np.nan])
def test_a_row_that_is_all_masked_stays_finite_or_not_as_it_was(narrow, fill):
    def build(g, x, keep):
        scores = g.where(keep, g.matmul(x, weights(g, 16, 16)), g.constant(fill, FLOAT32))
        return g.matmul(g.apply(Softmax(1), scores), weights(g, 16, 16))

    narrow.check(build, X, np.tri(4, 16, -1, bool))


def test_halves_lie_between_products():
    g = GraphBuilder()
    early = g.mul(g.parameter(TensorType(FLOAT32, (4, 16))), 3)
    operand = g.elementwise("sin", early)
    product = g.matmul(operand, weights(g, 16, 16))
    mean = g.reduce("mean", product, [0], keep=True)
    gated = g.mul(product, mean)
    logits = g.matmul(gated, weights(g, 16, 16))
    assert stored_narrow(g.finish([g.elementwise("exp", logits)])) == {operand, product, gated}
