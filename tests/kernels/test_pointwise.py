"""Element-wise chains: every function on every kind of number, special values included."""

import itertools

import numpy as np
import pytest

from oarlock.ir.ops.elementwise import FUNCTIONS

SPECIAL = [
    0.0,
    -0.0,
    1.0,
    -1.0,
    0.5,
    -0.5,
    2.5,
    3.0,
    -7.0,
    1e-20,
    88.5,
    -86.0,
    104.0,
    -1e4,
    1e30,
    np.inf,
    -np.inf,
    np.nan,
]
DTYPES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float32", "float64"]


def samples(dtype):
    if dtype.kind == "f":
        return np.array(SPECIAL, dtype)
    limits = [0, 1] if dtype.kind == "b" else [np.iinfo(dtype).min, np.iinfo(dtype).max]
    return np.array([0, 1, -1, 2, -2, 3, 7, -7, *limits]).astype(dtype)


@pytest.mark.parametrize(
    "name, dtype",
    [
        (name, dtype)
        for name, function in FUNCTIONS.items()
        for dtype in map(np.dtype, ["bool", "uint8", "int64", "float32", "float64"])
        if dtype.kind in function.kinds and name != "where"
    ],
)
def test_function(host, name, dtype):
    operands = [np.array(x, dtype) for x in zip(*itertools.product(samples(dtype), repeat=FUNCTIONS[name].arity))]
    (want,), _ = host.run(lambda g, *x: g.elementwise(name, *x), *operands, reference=True)
    (got,), ops = host.run(lambda g, *x: g.elementwise(name, *x), *operands)
    assert [op.device for op in ops] == [host.device_name]
    if dtype.kind == "f":
        np.testing.assert_allclose(got, want, rtol=2e-6, atol=2e-38)
    else:
        np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p", "sigmoid", "tanh", "erf"])
def test_polynomials_are_good_to_a_few_last_places(bench, name):
    magnitudes = np.concatenate([np.geomspace(1e-30, 80, 4000), np.linspace(0, 12, 4000)])
    x = np.concatenate([magnitudes, -magnitudes]).astype(np.float32)
    (want,), _ = bench.run(lambda g, x: g.elementwise(name, x), x.astype(np.float64), reference=True)
    (got,), _ = bench.run(lambda g, x: g.elementwise(name, x), x)
    np.testing.assert_allclose(got, want, rtol=6e-7)


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_waves_are_precise_near_their_zeros_and_far_out(host, name):
    zeros = np.pi / 2 * np.geomspace(1, 1e9, 4000).round()
    magnitudes = np.concatenate([zeros, np.geomspace(1e-30, 1e38, 4000), np.linspace(0, 12, 4000)])
    x = np.random.default_rng(0).permutation(np.concatenate([magnitudes, -magnitudes]).astype(np.float32))
    (got,), _ = host.run(lambda g, x: g.elementwise(name, x), x)
    np.testing.assert_allclose(got, getattr(np, name)(x.astype(np.float64)), rtol=3e-7)
    assert abs(got).max() == 1


@pytest.mark.parametrize("name", ["tanh", "erf"])
def test_saturation_is_exact(bench, name):
    (got,), _ = bench.run(lambda g, x: g.elementwise(name, x), np.array([-1e30, -11, 11, np.inf], np.float32))
    assert got.tolist() == [-1, -1, 1, 1]


@pytest.mark.parametrize("old", DTYPES)
def test_casts(host, old):
    x = np.array([0, 1, 2.75, 100, 127, 0.25] + [-1.5, -100] * (old != "uint8")).astype(old)
    host.check(
        lambda g, x: [g.cast(x, new) for new in DTYPES if new != old and (new != "uint8" or x.dtype.kind != "f")], x
    )


@pytest.mark.parametrize(
    "shapes",
    [
        ((70,), ()),
        ((3, 1, 5), (4, 1)),
        ((2, 3, 4, 5, 2), (3, 1, 5, 1)),
        ((40, 2), (40, 1)),
        ((0, 3), (3,)),
        ((200_000,), (1,)),
    ],
)
def test_broadcasting(bench, shapes):
    def build(g, a, b):
        return g.where(g.elementwise("lt", a, b), g.mul(a, 2), g.add(b, a))

    assert len(bench.check(build, *(bench.normal(*shape) for shape in shapes))) <= 2


def test_overwriting_an_operand_spares_other_views_of_it(host):
    def build(g, x):
        y = g.matmul(x, x)
        return g.matmul(g.add(y, g.transpose(y, (1, 0))), x), g.matmul(g.add(g.matmul(y, x), y), x)

    host.check(build, host.normal(40, 40))
