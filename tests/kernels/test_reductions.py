"""Reductions, softmax and normalisation."""

import numpy as np
import pytest

from oarlock.ir.ops.reduction import Normalize, Softmax, SoftmaxFactors


@pytest.mark.parametrize("kind", ["sum", "mean", "max"])
@pytest.mark.parametrize(
    "shape, axes",
    [
        ((5, 37), [1]),
        ((3, 20_000), [1]),
        ((2, 700, 19), [1]),
        ((9, 1100), [0]),
        ((3, 4, 5, 6), [0, 2, 3]),
        ((2, 3), [0, 1]),
    ],
)
def test_reduce(bench, kind, shape, axes):
    bench.check(lambda g, x: g.reduce(kind, x, axes), bench.normal(*shape) + 1)


@pytest.mark.parametrize(
    "kind, dtype",
    [("sum", "int32"), ("prod", "int64"), ("min", "int64"), ("max", "bool"), ("min", "bool"), ("prod", "float64")],
)
def test_reduce_other_numbers(host, kind, dtype):
    host.check(lambda g, x: [g.reduce(kind, x, [0]), g.reduce(kind, x, [1])], (host.normal(11, 13) * 9).astype(dtype))


def test_reduce_nothing_and_nan(host):
    host.check(lambda g, x: [g.reduce("sum", x, [1]), g.reduce("mean", x, [1, 2])], host.normal(2, 0, 3))
    x = host.normal(20, 50)
    x[3, 40], x[19, 0] = np.nan, np.inf
    host.check(lambda g, x: [g.reduce(kind, x, [axis]) for kind in ("max", "min", "sum") for axis in (0, 1)], x)


@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize("shape, axis", [((4, 1), 1), ((5, 77), 1), ((3, 10, 9), 1)])
def test_softmax(bench, shape, axis, log):
    x = bench.normal(*shape) * 30
    x[0], x[1, 0], x[2, 0] = -np.inf, np.nan, -np.inf
    bench.check(lambda g, x: g.apply(Softmax(axis, log), x), x)


@pytest.mark.parametrize("is_temporary", [False, True])
@pytest.mark.parametrize("shape", [(4, 1), (5, 77), (3, 2, 5000)])
def test_softmax_factors(bench, shape, is_temporary):
    x = bench.normal(*shape) * 30
    x[0], x[1, ..., 0], x[2, ..., 0] = -np.inf, np.nan, -np.inf

    def build(g, x):
        weights, scale = g.apply_all(SoftmaxFactors(), g.mul(x, 0.5) if is_temporary else x)
        return [g.mul(weights, scale), scale]

    bench.check(build, x)


@pytest.mark.parametrize("axes", [(2,), (1, 2), (1,)])
def test_normalize_keeps_its_precision_far_from_zero(bench, axes):
    bench.check(lambda g, x: g.apply(Normalize(axes, 1e-5), x), bench.normal(3, 50, 45) + 100, tolerance=2e-5)


@pytest.mark.parametrize("kind", ["sum", "mean", "max"])
@pytest.mark.parametrize(
    "other, axes", [((3, 9, 1001), [0, 1, 2]), ((3, 9, 1), [2]), ((1, 9, 1001), [1, 2]), ((), [2])]
)
def test_a_chain_is_worked_out_as_it_is_reduced(bench, kind, other, axes):
    def build(g, x, y):
        return g.reduce(kind, g.mul(g.sub(x, y), x), axes)

    ops = bench.check(build, bench.normal(3, 9, 1001), bench.normal(*other))
    assert [op.name for op in ops] == ["sub+mul | Reduce"]
