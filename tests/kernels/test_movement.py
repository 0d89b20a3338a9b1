"""Views, copies, padding and concatenation."""

import itertools

import numpy as np
import pytest

from oarlock.ir.builder import python_span
from oarlock.ir.ops.movement import UpdateSlice


@pytest.mark.parametrize("shape", [(9, 70, 17), (3, 2, 130), (8, 8, 1)])
def test_every_transpose(bench, shape):
    bench.check(lambda g, x: [g.transpose(x, perm) for perm in itertools.permutations(range(3))], bench.normal(*shape))


@pytest.mark.parametrize("dtype", ["bool", "int16", "float32", "int64"])
@pytest.mark.parametrize("seed", range(10))
def test_random_chains_of_views(host, dtype, seed):
    def build(g, x):
        rng = np.random.default_rng(seed)
        for _ in range(6):
            x = g.transpose(x, rng.permutation(x.rank).tolist())
            axis, start, step = int(rng.integers(x.rank)), int(rng.integers(2)), int(rng.choice([1, 1, 2, -1]))
            x = g.slice(x, {axis: python_span(x.shape[axis], start if step > 0 else None, None, step)})
            x = g.reshape(x, [x.shape[0], 1, -1] if rng.integers(2) and x.size else x.shape[::-1])
            x = g.tile(x, [int(rng.integers(1, 3)), 1])
        return x

    host.check(build, (host.normal(6, 4, 10, 3) * 2).astype(dtype))


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric", "wrap"])
def test_pad(host, mode):
    host.check(lambda g, x: g.pad(x, [(0, 1), (2, 9), (3, 0)], mode, 1.5), host.normal(2, 4, 11))


def test_update_slice(host):
    host.check(lambda g, x, y: g.apply(UpdateSlice((4, 1), (-2, 3)), x, y), host.normal(5, 9), host.normal(3, 2))


@pytest.mark.parametrize("axis", range(3))
def test_parts_are_made_inside_their_concatenation(bench, axis):
    def build(g, x, w):
        product, chain = g.matmul(x, w), g.mul(x, x)
        return g.concat([product, x, chain, product], axis), g.matmul(chain, w), product

    bench.check(build, bench.normal(2, 7, 11), bench.normal(11, 11))


@pytest.mark.parametrize("outer_axis", [0, 1])
def test_a_concatenation_is_made_inside_another_where_that_leaves_no_gaps(host, outer_axis):
    def build(g, x, w):
        inner = [g.concat([g.matmul(x, w), g.mul(x, n)], 1) for n in (2, 3)]
        return g.concat(inner, outer_axis), *inner

    host.check(build, host.normal(7, 11), host.normal(11, 11))


@pytest.mark.parametrize("run", [2, 3, 4])
@pytest.mark.parametrize("dtype", ["float32", "int64", "bool"])
def test_copies_of_short_runs(bench, run, dtype):
    x = (bench.normal(5, 40, 2, run) * 9).astype(np.int64).astype(dtype)
    bench.check(lambda g, x: g.transpose(x, (0, 2, 1, 3)), x)


@pytest.mark.parametrize("starts, adds", [((0, 2, 4), 0), ((4, 2, 0), 0), ((1, 3, 4), 1), ((0, 4, 2), 1)])
def test_a_sum_of_padded_neighbours_is_a_concatenation(host, starts, adds):
    def build(g, *parts):
        first, second, third = (g.pad(x, [(0, 0), (at, 4 - at), (1, 0)]) for x, at in zip(parts, starts))
        return g.add(g.add(first, second), third)

    ops = host.check(build, *(host.normal(3, 2, 5) for _ in starts))
    assert sum("add" in op.name for op in ops) == adds
