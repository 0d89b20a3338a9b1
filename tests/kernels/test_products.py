"""Matrix products and convolutions. Sizes straddle the edges of tiles, panels and blocks."""

import numpy as np
import pytest

from oarlock.ir import activations
from oarlock.ir.ops.linear import Conv, ConvTranspose


@pytest.mark.parametrize("constant", [True, False])
@pytest.mark.parametrize(
    "m, n, depth",
    [
        (1, 1, 1),
        (5, 63, 17),
        (6, 64, 256),
        (7, 65, 300),
        (0, 8, 8),
        (3, 8, 0),
        (1, 200, 2000),
        (49, 40, 1700),
        (700, 24, 9),
        (300, 531, 600),
        (50, 8, 0),
    ],
)
def test_matmul(bench, m, n, depth, constant):
    a, w = bench.normal(m, depth), bench.normal(depth, n)
    bench.check(lambda g, a, b: g.matmul(a, g.constant(w) if constant else b), a, w)


@pytest.mark.parametrize("rows, packs", [(47, True), (48, False), (2049, True)])
def test_a_changing_matrix_is_packed_where_it_is_used_if_that_pays(bench, rows, packs):
    def build(g, a, w):
        return g.matmul(a, g.flip(g.slice(w, {1: (3, 77, 1)}), [0]))

    (op,) = bench.check(build, bench.normal(rows, 30), bench.normal(30, 80))
    assert ("pack" in op.kernel) == packs


@pytest.mark.parametrize("transpose_a", [False, True])
@pytest.mark.parametrize("transpose_b", [False, True])
@pytest.mark.parametrize("left, right", [((), ()), ((3,), (3,)), ((2, 1), (3,)), ((2, 3), ()), ((2, 1, 2), (1, 3, 1))])
def test_batched_and_transposed_matmul(bench, left, right, transpose_a, transpose_b):
    a = bench.normal(*left, *((21, 13) if transpose_a else (13, 21)))
    b = bench.normal(*right, *((37, 21) if transpose_b else (21, 37)))
    bench.check(lambda g, a, b: g.matmul(a, b, transpose_a, transpose_b), a, b)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("batch", [(), (2, 3)])
@pytest.mark.parametrize("rows, depth, columns", [(1, 1, 1), (1, 70, 3), (3, 5, 600), (2, 0, 9)])
def test_a_few_rows_read_a_changing_matrix_where_it_lies(bench, rows, depth, columns, batch, transposed):
    w = bench.normal(*batch[1:], *((columns, depth) if transposed else (depth, columns)))
    arrays = bench.normal(*batch, rows, depth), w, bench.normal(*batch, rows, columns)
    (op,) = bench.check(lambda g, a, b, c: g.add(g.matmul(a, b, False, transposed), c), *arrays)
    assert op.kernel == "gemv"


@pytest.mark.parametrize("shape", [(), (35,), (2, 9, 1), (2, 9, 35), (2, 1, 35), (9, 35)])
def test_epilogue_operands_of_every_shape(bench, shape):
    def build(g, a, b, c):
        return activations.relu(g, g.add(g.matmul(a, b), c))

    ops = bench.check(build, bench.normal(2, 9, 8), bench.normal(8, 35), bench.normal(*shape))
    assert [op.name for op in ops] == ["MatMul+add+max"]


def test_epilogue_operand_that_turns_out_larger_than_the_product(host):
    arrays = host.normal(1, 8), host.normal(8, 5), host.normal(4, 5)
    host.check(lambda g, a, b, c: g.add(g.matmul(a, b), c), *arrays, free=[(0, 0), (2, 0)])


def random_conv(rng, kind):
    rank = 2 if kind == "depthwise" else int(rng.choice([1, 2, 2, 2, 3]))
    window, strides = (tuple(rng.choice(choices, rank).tolist()) for choices in ([1, 2, 3, 5], [1, 1, 2, 3]))
    dilations = tuple(rng.choice([1, 1, 2], rank).tolist())
    pads = tuple(map(tuple, rng.integers(0, 4, (rank, 2)).tolist()))
    groups = int(rng.choice({"dense": [1], "grouped": [2, 3], "depthwise": [3, 16, 21]}[kind]))
    channels, filters = (
        (1, int(rng.choice([1, 1, 2]))) if kind == "depthwise" else rng.choice([1, 3, 8, 19], 2).tolist()
    )
    size = [(k - 1) * d + int(rng.integers(1, 30 // rank)) for k, d in zip(window, dilations)]
    return (strides, dilations, pads, groups), (2, *size, groups * channels), (*window, channels, groups * filters)


@pytest.mark.parametrize("kind", ["dense", "grouped", "depthwise"])
@pytest.mark.parametrize("seed", range(8))
def test_conv(bench, kind, seed):
    geometry, image, filters = random_conv(np.random.default_rng(seed), kind)
    x, w = bench.normal(*image), bench.normal(*filters)
    bench.check(lambda g, x, _: g.apply(Conv(*geometry), x, g.constant(w)), x, w)
    # Channels first, as a network's input is, and with filters that are being trained.
    bench.check(lambda g, x, w: g.apply(Conv(*geometry), g.move_axis(x, 1, -1), w), np.moveaxis(x, -1, 1).copy(), w)


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("dilation", [5, 36])
def test_conv_whose_taps_lie_further_apart_than_a_band(host, dilation, stride):
    op, w = Conv((stride, 1), (dilation,) * 2, ((dilation,) * 2,) * 2, 1), host.normal(3, 3, 20, 8)
    host.check(lambda g, x: g.apply(op, x, g.constant(w)), host.normal(3, 41, 50, 20))


@pytest.mark.parametrize("kind", ["dense", "grouped", "depthwise"])
@pytest.mark.parametrize("seed", range(12))
def test_transposed_conv(host, kind, seed):
    geometry, image, filters = random_conv(np.random.default_rng(seed), kind)
    w, bias = host.normal(*filters), host.normal(image[-1])
    y = host.normal(*Conv(*geometry).reference(np.zeros(image, np.float32), w).shape)

    def build(g, y, trained):
        op = ConvTranspose(*geometry, image[1:-1])
        scaled = g.mul(g.add(g.apply(op, y, g.constant(w)), g.constant(bias)), g.constant(bias))
        return activations.relu(g, scaled), g.apply(op, y, trained)

    host.check(build, y, w)
    y.flat[host.rng.integers(y.size, size=2)] = np.nan, np.inf  # Each must stay within its own window.
    host.check(lambda g, y: g.apply(ConvTranspose(*geometry, image[1:-1]), y, g.constant(w)), y)


def test_infinity_in_one_phase_of_a_transposed_conv_stays_there(host):
    first, second, x = host.normal(2, 2, 1, 3), np.ones((1, 1, 1, 1), np.float32), host.normal(1, 4, 4, 3)
    x[0, 1, 2, 0] = np.inf

    def build(g, x):
        grown = g.apply(ConvTranspose((2, 2), (1, 1), ((0, 0), (0, 0)), 1, (8, 8)), x, g.constant(first))
        return g.apply(Conv((1, 1), (1, 1), ((0, 0), (0, 0)), 1), activations.relu(g, grown), g.constant(second))

    host.check(build, x)


def test_stacked_transposed_convs_shuffle_only_at_the_end(host):
    def build(g, x):
        for channels, filters in ((6, 6), (1, 6)):
            op = ConvTranspose((2, 2), (1, 1), ((0, 0), (0, 0)), 1, (x.shape[1] * 2, x.shape[2] * 2))
            x = activations.relu(
                g, g.apply(op, x, g.constant(np.arange(4 * channels * filters, dtype="f").reshape(2, 2, -1, 6)))
            )
        return x

    ops = host.check(build, host.normal(2, 5, 7, 6), free=[(0, 1), (0, 2)])
    assert [name for op in ops for name in op.name.split(" | ")] == ["Conv+max"] * 2 + ["DepthToSpace"] * 2
