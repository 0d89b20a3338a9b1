"""Gathers and scatters."""

import numpy as np
import pytest

from oarlock.errors import InputError
from oarlock.ir.ops.indexing import Gather, GatherElements, GatherND, ScatterElements, ScatterND

COMBINES = ["set", "add", "mul", "max", "min"]


def coordinates(bench, sizes, *shape):
    return np.stack([bench.rng.integers(-size, size, shape) for size in sizes], -1)


@pytest.mark.parametrize("shape", [(), (0,), (5,), (40, 30)])
def test_gather_along_each_axis(bench, shape):
    def build(g, x, indices):
        return [g.gather(y, indices, axis) for y in (x, g.transpose(x, (2, 0, 1))) for axis in range(3)]

    bench.check(build, bench.normal(3, 4, 19), bench.rng.integers(-3, 3, shape))


@pytest.mark.parametrize("dtype", ["bool", "int16", "float16", "float64"])
def test_gather_moves_any_dtype(host, dtype):
    x, indices = (host.normal(6, 37) * 2).round().astype(dtype), host.rng.integers(0, 6, (6, 9), np.int32)
    host.check(lambda g, x, i: [g.gather(x, i, 0), g.gather(x, i, 1), g.apply(GatherElements(1), x, i)], x, indices)


@pytest.mark.parametrize("depth", [1, 2, 3])
@pytest.mark.parametrize("count", [0, 50])
def test_coordinates(bench, depth, count):
    def build(g, x, indices, updates):
        return [g.apply(GatherND(), x, indices), *(g.apply(ScatterND(how), x, indices, updates) for how in COMBINES)]

    x = bench.normal(4, 3, 211)
    bench.check(build, x, coordinates(bench, x.shape[:depth], 2, count), bench.normal(2, count, *x.shape[depth:]))


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("covered", [(30, 9, 41), (7, 2, 5), (1, 1, 1), (0, 2, 2)])
@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_elements(host, axis, covered, dtype):
    def build(g, x, indices, updates):
        scattered = [g.apply(ScatterElements(axis, how), x, indices, updates) for how in COMBINES]
        repeated = g.broadcast(g.narrow(indices, 2, 0, 1), indices.shape)
        return [*scattered, *(g.apply(GatherElements(axis), x, i) for i in (indices, repeated))]

    x, updates = ((host.normal(*shape) * 2).astype(dtype) for shape in ((30, 9, 41), covered))
    host.check(build, x, host.rng.integers(-x.shape[axis], x.shape[axis], covered), updates)


@pytest.mark.parametrize(
    "op", [Gather(0), GatherElements(0), GatherND(), ScatterElements(0), ScatterND("add")], ids=str
)
@pytest.mark.parametrize("index", [4, -5, 2**40, -(2**63)])
def test_an_index_out_of_range_is_an_error(host, op, index):
    updates = [host.normal(2, 1)] if hasattr(op, "combine") else []
    with pytest.raises(InputError, match=f"index {index} is out of range for an axis of size 4"):
        host.run(lambda g, *operands: g.apply(op, *operands), host.normal(4, 1), np.array([[1], [index]]), *updates)


@pytest.mark.parametrize("op", [Gather(0, wraps=False), GatherElements(0, wraps=False)], ids=str)
@pytest.mark.parametrize("rows, index", [(4, -1), (0, 0)])
def test_no_wrapping_and_nothing_to_pick(host, op, rows, index):
    with pytest.raises(InputError, match=f"out of range for an axis of size {rows}"):
        host.run(lambda g, x, indices: g.apply(op, x, indices), host.normal(rows, 1), np.array([[index]]))
