"""Programs that hold `Quantize` and `Dequantize`. Scales are powers of two, so every right answer is exact."""

import numpy as np
import pytest

from oarlock.ir import activations
from oarlock.ir.ops.linear import Conv
from oarlock.ir.ops.narrow import Dequantize, Quantize
from oarlock.ir.ops.pooling import AdaptivePool, Pool
from oarlock.ir.types import FLOAT32, INT8, INT16, INT32, UINT8
from tests.kernels.test_products import random_conv

POINTWISE = Conv((1, 1), (1, 1), ((0, 0), (0, 0)), 1)
PADDED = ((1, 1), (1, 1))


def quantize(g, x, scale=2**-5, zero_point=0, dtype=INT8, ties="even"):
    limits = np.iinfo(dtype)
    op = Quantize(dtype, int(limits.min), int(limits.max), ties)
    return g.apply(op, x, *parameters(g, x, 1 / np.asarray(scale), zero_point))


def dequantize(g, q, scale=2**-5, zero_point=0):
    return g.apply(Dequantize(), q, *parameters(g, q, scale, zero_point))


def parameters(g, x, *numbers):
    return [g.with_rank(g.constant(n, FLOAT32), x.rank if np.ndim(n) else 0) for n in numbers]


def rounded(g, x, scale=2**-5, zero_point=0, dtype=INT8):
    return dequantize(g, quantize(g, x, scale, zero_point, dtype), scale, zero_point)


def weights(g, *shape, largest=128):
    """With a scale for each filter. They are the same each time, since a graph is built more than once."""
    rng = np.random.default_rng(shape)
    w = rng.integers(-largest, largest, shape).astype(INT8)
    return dequantize(g, g.constant(w), 2.0 ** -rng.integers(8, 11, shape[-1]) * (128 // largest))


@pytest.mark.parametrize("ties", ["even", "away"])
@pytest.mark.parametrize("dtype, zero_point", [(INT8, 0), (INT8, -3), (UINT8, 128), (UINT8, 7), (INT16, 0)])
def test_rounding_and_limits(bench, dtype, zero_point, ties):
    halves = np.arange(-600, 600, dtype=FLOAT32) / 2
    odd = np.array([np.nan, np.inf, -np.inf, 1e30, -1e30, -0.0], FLOAT32)
    x = np.concatenate([halves, odd, np.nextafter(halves, 0), np.nextafter(halves, 1000)]) / 32
    bench.check(lambda g, x: quantize(g, x, 2**-5, zero_point, dtype, ties), x)


@pytest.mark.parametrize("dtype", [INT8, UINT8, INT16, INT32])
def test_dequantize_by_channel(bench, dtype):
    q, scales = bench.rng.integers(-128, 256, (9, 21)).astype(dtype), bench.normal(21)
    bench.check(lambda g, q: dequantize(g, q, scales, np.arange(21)), q, tolerance=0)


@pytest.mark.parametrize("dtype, zero_point", [(INT8, 0), (UINT8, 31)])
@pytest.mark.parametrize(
    "m, n, depth", [(1, 1, 1), (5, 63, 17), (6, 64, 256), (0, 8, 8), (1, 200, 2002), (49, 40, 3100), (130, 531, 60)]
)
def test_matmul(bench, m, n, depth, dtype, zero_point):
    def build(g, x):
        return g.matmul(rounded(g, x, 2**-5, zero_point, dtype), weights(g, depth, n))

    bench.check(build, bench.normal(m, depth), tolerance=1e-6, free=[(0, 0)])


@pytest.mark.parametrize("w", [-128, 127])
@pytest.mark.parametrize("dtype, x", [(INT8, -128), (INT8, 127), (UINT8, 255)])
def test_sums_of_the_largest_bytes_do_not_saturate(bench, dtype, x, w):
    def build(g, q):
        return g.matmul(dequantize(g, q, 1), dequantize(g, g.constant(np.full((256, 20), w, INT8)), 1))

    bench.check(build, np.full((7, 256), x, dtype), tolerance=0)


@pytest.mark.parametrize("kind", ["dense", "grouped", "depthwise"])
@pytest.mark.parametrize("seed", range(6))
def test_conv(bench, kind, seed):
    geometry, image, filters = random_conv(np.random.default_rng(seed), kind)
    zero_point = [0, -9, np.arange(image[-1]) - 5][seed % 3]  # Padding stands for zero, whichever byte that is.

    def build(g, x):
        return g.apply(Conv(*geometry), rounded(g, g.move_axis(x, 1, -1), 2**-5, zero_point), weights(g, *filters))

    bench.check(build, bench.normal(image[0], image[-1], *image[1:-1]), tolerance=1e-6)


@pytest.mark.parametrize("zero_point", [0, 5])
@pytest.mark.parametrize(
    "op",
    [
        Pool((2, 2), (1, 1), PADDED, "max", (3, 3), (5, 6)),
        Pool((2, 2), (1, 1), ((0, 0), (0, 0)), "mean", (2, 2), (4, 5)),
        Pool((2, 2), (1, 1), PADDED, "mean", (3, 3), (5, 6), True),
        AdaptivePool("mean", (1, 1)),
        AdaptivePool("max", (2, 3)),
    ],
)
def test_pool(bench, op, zero_point):
    def build(g, q, x):
        largest = [rounded(g, g.apply(op, x), 2**-5, zero_point)] if op.kind == "max" else []
        return [g.apply(op, dequantize(g, q, 2**-5, zero_point)), *largest]

    bench.check(build, bench.rng.integers(-128, 128, (2, 9, 11, 21)).astype(INT8), bench.normal(2, 9, 11, 21))


def residual_blocks(g, x):
    def layer(x, op, *shape):
        bias = g.constant(np.arange(shape[-1]) % 5 / 4, FLOAT32)
        return g.add(g.apply(op, x, weights(g, *shape, largest=16)), bias)

    x = rounded(g, layer(rounded(g, x), Conv((2, 2), (1, 1), PADDED, 1), 3, 3, 3, 24))
    for groups in (1, 24, 3):
        y = rounded(g, activations.relu(g, layer(x, POINTWISE, 1, 1, 24, 24)))
        dilated = Conv((1, 1), (2, 2), ((2, 2), (2, 2)), groups)
        y = rounded(g, layer(y, dilated, 3, 3, 24 // groups, 24))
        x = rounded(g, activations.relu(g, g.add(x, layer(y, POINTWISE, 1, 1, 24, 24))), 2**-4)
    return x


def test_residual_blocks(bench):
    bench.check(residual_blocks, bench.normal(2, 37, 30, 3), tolerance=0, free=[(0, 0), (0, 1), (0, 2)])


@pytest.mark.parametrize("window, dilation", [((3, 3), 1), ((3, 3), 2), ((5, 5), 1), ((1, 7), 1)])
@pytest.mark.parametrize("pooled", [False, True])
def test_sums_are_exact_in_every_window_that_has_a_fast_algorithm(bench, window, dilation, pooled):
    def build(g, x):
        conv = Conv((1, 1), (dilation, dilation), ((0, 0), (0, 0)), 1)
        y = g.apply(conv, rounded(g, x), weights(g, *window, 32, 32, largest=16))
        halved = tuple(size // 2 for size in y.shape[1:3])
        return g.apply(Pool((2, 2), (1, 1), ((0, 0), (0, 0)), "max", (2, 2), halved), y) if pooled else y

    bench.check(build, bench.normal(1, 32, 32, 32), tolerance=0)
