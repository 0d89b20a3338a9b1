"""Top k, arg max, running totals and Viterbi decoding."""

import numpy as np
import pytest

from oarlock.ir.ops.decoding import Viterbi
from oarlock.ir.ops.reduction import ArgReduce, Scan, TopK


def awkward(bench, shape, dtype):
    """Many ties, and the dtype's extremes."""
    x = (bench.normal(*shape) * 4).round().astype(dtype)
    extremes = (
        [np.nan, -np.nan, np.inf, -np.inf, -0.0] if x.dtype.kind == "f" else [np.iinfo(dtype).min, np.iinfo(dtype).max]
    )
    x.flat[bench.rng.integers(x.size, size=x.size // 40)] = bench.rng.choice(np.array(extremes, dtype), x.size // 40)
    return x


def rankings(g, x):
    tops = [
        TopK(count, axis, largest)
        for axis, length in enumerate(x.shape)
        for count in {0, 1, (length + 2) // 3, length}
        for largest in (True, False)
    ]
    bests = [ArgReduce(kind, axis) for kind in ("max", "min") for axis in range(x.rank)]
    return [result for op in tops + bests for result in g.apply_all(op, x)]


@pytest.mark.parametrize("shape", [(1,), (5, 16), (3, 17, 70), (2, 1500)])
def test_ranking(bench, shape):
    bench.check(rankings, awkward(bench, shape, "float32"), tolerance=0)


@pytest.mark.parametrize("dtype", ["int32", "int64", "float64"])
def test_ranking_of_other_dtypes(host, dtype):
    host.check(rankings, awkward(host, (19, 45), dtype), tolerance=0)


def test_ranking_of_a_view(host):
    host.check(lambda g, x: rankings(g, g.flip(g.transpose(x, (2, 0, 1)), [1])), host.normal(4, 5, 33), tolerance=0)


@pytest.mark.parametrize("dtype", ["float32", "int64"])
@pytest.mark.parametrize("shape", [(1, 1), (3, 9, 35), (2, 0, 3)])
def test_running_totals(bench, dtype, shape):
    def build(g, x):
        return [g.apply(Scan(kind, axis), x) for kind in ("sum", "prod") for axis in range(x.rank)]

    bench.check(build, (bench.normal(*shape) * 2).astype(dtype))


@pytest.mark.parametrize("steps, tags", [(1, 1), (6, 5), (23, 59)])
def test_viterbi(bench, steps, tags):
    scores, transitions = bench.normal(7, steps, tags).round(), bench.normal(tags, tags).round()  # Rounded, for ties.
    scores[1, 0, -1], scores[2, :, 0] = np.nan, -np.inf
    lengths = np.array([0, steps, steps, 1, steps // 2, steps + 9, -3], np.int64)
    bench.check(lambda g, *operands: g.apply_all(Viterbi(), *operands), scores, transitions, lengths, tolerance=0)
