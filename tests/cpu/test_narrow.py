"""Products of bytes and of 16-bit floats, on each instruction that this machine can run."""

from dataclasses import replace

import numpy as np
import pytest

from oarlock.backends.cpu.codegen.target import host_target
from oarlock.ir import activations
from oarlock.ir.ops.indexing import Gather
from oarlock.ir.ops.linear import Conv
from oarlock.ir.types import BFLOAT16, FLOAT16, FLOAT32, INT8, UINT8, converted
from oarlock.passes.precision import Precision
from tests.cpu.test_bands import FREE, random_line
from tests.kernels import test_quantised as quantised
from tests.kernels.harness import Bench, assert_close
from tests.kernels.test_products import random_conv


@pytest.fixture(params=["avx2", "plain"])
def other_dots(request, monkeypatch):
    if request.param == "avx2":
        monkeypatch.setenv("OARLOCK_ISA", "avx2")
        return Bench(host_target())
    return Bench(replace(host_target(), bf16_dot="plain", int8_dot="plain"))


def test_integer_products_on_other_instructions(other_dots):
    quantised.test_matmul(other_dots, 13, 100, 3100, UINT8, 31)
    quantised.test_conv(other_dots, "dense", 1)
    quantised.test_sums_of_the_largest_bytes_do_not_saturate(other_dots, UINT8, 255, -128)
    quantised.test_sums_of_the_largest_bytes_do_not_saturate(other_dots, INT8, -128, 127)


def test_activations_stay_bytes_between_layers(other_dots):
    ops = other_dots.check(quantised.residual_blocks, other_dots.normal(1, 20, 20, 3), tolerance=0)
    if other_dots.target.int8_dot:
        assert not any("f32" in op.shapes.partition("->")[2] for op in ops[:-1])


def exact_in(dtype, x):
    """Numbers that narrowing leaves as they are, so that a narrow product must give the float32 result."""
    return converted(converted(x, dtype), FLOAT32)


@pytest.fixture(params=[("bf16", BFLOAT16), ("fp16", FLOAT16)], ids=lambda param: param[0])
def narrow(request, bench):
    bench.precision, bench.dtype = Precision(request.param[0]), request.param[1]
    return bench


@pytest.mark.parametrize("m, n, depth", [(5, 63, 18), (6, 64, 257), (0, 80, 80), (1, 200, 2000), (130, 531, 1100)])
def test_matmul(narrow, m, n, depth):
    x, w = exact_in(narrow.dtype, narrow.normal(m, depth)), exact_in(narrow.dtype, narrow.normal(depth, n))
    narrow.check(lambda g, x: g.matmul(x, g.constant(w)), x, free=[(0, 0)])


@pytest.mark.parametrize("kind", ["dense", "grouped"])
@pytest.mark.parametrize("seed", range(5))
def test_conv(narrow, kind, seed):
    geometry, image, filters = random_conv(np.random.default_rng(seed), kind)
    x, w = exact_in(narrow.dtype, narrow.normal(*image)), exact_in(narrow.dtype, narrow.normal(*filters))
    narrow.check(
        lambda g, x: g.apply(Conv(*geometry), g.move_axis(x, 1, -1), g.constant(w)), np.moveaxis(x, -1, 1).copy()
    )


def test_weights_are_rounded_to_the_nearest(narrow):
    w, x = narrow.normal(100, 90), np.eye(100, dtype=FLOAT32)
    (got,), _ = narrow.run(lambda g, x: g.matmul(x, g.constant(w)), x)
    assert (got != w).any()
    np.testing.assert_allclose(got, w, rtol=2**-8 if narrow.dtype == BFLOAT16 else 2**-11, atol=1e-9)


@pytest.mark.parametrize("scale", [1e-30, 1e-7, 1e6, 1e30])
def test_halves_neither_overflow_nor_vanish(host, scale):
    host.precision, w = Precision("fp16"), host.normal(300, 300) * np.float32(scale)

    def build(g, x, rows):
        return g.matmul(x, g.constant(w)), g.apply(Gather(0), g.constant(w), rows)

    host.check(build, host.normal(3, 300) * 1e5, np.array([0, 299, 7]), tolerance=1e-3)


def test_nan_and_infinity_pass_through_narrow_values(narrow):
    x, w = narrow.normal(4, 80), np.abs(narrow.normal(80, 80))
    x[0, 0], x[1, 1] = np.inf, np.uint32(0x7FFFFFFF).view(FLOAT32)  # Rounding must not carry this NaN into the sign.

    def build(g, x):
        return g.matmul(activations.relu(g, g.matmul(x, g.constant(w))), g.constant(w))

    narrow.check(build, x, tolerance=1e-2)


@pytest.mark.parametrize("seed", range(4))
def test_lines_of_light_convolutions(bench, seed):
    bench.precision, x = Precision("bf16"), bench.normal(2, 40, 44, 16)
    (wanted,), _ = bench.run(lambda g, x: random_line(g, seed, x), x, reference=True)
    (got,), _ = bench.run(lambda g, x: random_line(g, seed, x), x, free=FREE)
    assert_close(got, wanted, 2e-2)
