"""Work is cut finer for many threads, and the results stay the same bit for bit."""

import numpy as np
import pytest

from oarlock.ir import activations
from oarlock.ir.ops.linear import Conv
from oarlock.ir.ops.pooling import Pool

NONE = ((0, 0), (0, 0))


def check_many(bench, build, *arrays):
    (alone,), _ = bench.run(build, *arrays, threads=1)
    for threads in (5, 16, 64):
        (shared,), _ = bench.run(build, *arrays, threads=threads)
        np.testing.assert_array_equal(shared, alone)


@pytest.mark.parametrize("rows, depth, columns", [(49, 1100, 130), (128, 300, 200), (1, 600, 1000), (7, 64, 64)])
def test_matmul(host, rows, depth, columns):
    w = host.normal(depth, columns)
    check_many(host, lambda g, x: g.matmul(x, g.constant(w)), host.normal(rows, depth))


@pytest.mark.parametrize("pools", [False, True])
@pytest.mark.parametrize("size, channels, stride", [(14, 200, 1), (28, 136, 1), (28, 70, 2), (50, 20, 1)])
def test_conv(host, size, channels, stride, pools):
    x, w = host.normal(1, size, size, channels), host.normal(3, 3, channels, channels)
    x[0, 5, 6, 7], x[0, -1, -1, 0] = np.nan, 1e6  # Winograd's convolution does these tiles directly.

    def build(g, x):
        y = g.apply(Conv((stride,) * 2, (1, 1), ((1, 1), (1, 1)), 1), x, g.constant(w))
        y = activations.relu(g, g.add(y, x) if stride == 1 and not pools else y)
        return g.apply(Pool((2, 2), (1, 1), NONE, "max", (2, 2), (size // stride // 2,) * 2), y) if pools else y

    check_many(host, build, x)
