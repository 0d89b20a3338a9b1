"""Winograd's convolution, and its guard against spreading a pixel beyond its windows."""

import numpy as np
import pytest

from oarlock.backends.cpu.kernels.conv import convolution, pooled
from oarlock.backends.cpu.kernels.conv.winograd_forms import as_plane, forms_for
from oarlock.ir import activations
from oarlock.ir.ops.linear import Conv
from oarlock.ir.ops.pooling import Pool
from tests.kernels.harness import assert_close

SAME, NONE = ((1, 1), (1, 1)), ((0, 0), (0, 0))
FORMS = dict(zip((0, 2, 4), (None, *forms_for((3, 3)))))  # By the side of a tile.


@pytest.mark.parametrize("side", [2, 4])
@pytest.mark.parametrize(
    "image, filters, pads",
    [
        ((1, 1, 1, 3), 5, SAME),
        ((2, 9, 14, 19), 40, ((0, 2), (2, 0))),
        ((1, 7, 7, 32), 200, SAME),
        ((1, 61, 50, 16), 16, NONE),
    ],
)
def test_winograd(bench, monkeypatch, side, image, filters, pads):
    monkeypatch.setattr(convolution, "best_form", lambda *_: FORMS[side])
    op, x, w = Conv((1, 1), (1, 1), pads, 1), bench.normal(*image), bench.normal(3, 3, image[3], filters)
    residual = bench.normal(*op.reference(x, w).shape)
    ops = bench.check(lambda g, x, r: activations.relu(g, g.add(g.apply(op, x, g.constant(w)), r)), x, residual)
    assert [op.kernel for op in ops] == [f"winograd{side}"]


@pytest.mark.parametrize("size, channels, kernel", [(40, 64, "winograd4"), (40, 3, "gemm"), (2, 256, "gemm")])
def test_winograd_is_chosen_where_it_pays(host, size, channels, kernel):
    x, w = host.normal(1, size, size, channels), host.normal(3, 3, channels, 64)
    ops = host.check(lambda g, x: g.apply(Conv((1, 1), (1, 1), SAME, 1), x, g.constant(w)), x)
    assert [op.kernel.removeprefix("windows | ") for op in ops] == [kernel]


@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf, 3e38])
@pytest.mark.parametrize("place", ["corner", "middle", "filter"])
@pytest.mark.parametrize("pools", [False, True])
def test_winograd_gives_way_where_numbers_are_not_finite(host, special, place, pools):
    x, w = host.normal(2, 39, 42, 19), host.normal(3, 3, 19, 70) / 8

    def build(g, x):
        y = activations.relu(g, g.apply(Conv((1, 1), (1, 1), NONE, 1), x, g.constant(w)))
        return g.apply(Pool((2, 2), (1, 1), NONE, "max", (2, 2), (18, 20)), y) if pools else y

    assert "winograd" in host.check(build, x)[0].kernel
    if place == "filter":
        w[1, 2, 18, 69] = special if special != 3e38 else 3e37
    else:
        x[(1, -1, -1, -1) if place == "corner" else (0, 19, 20, 3)] = special
    host.check(build, x)


@pytest.mark.parametrize("side", [2, 4])
@pytest.mark.parametrize("outlier", [-9999, 1e6, 1e20, -3e38])
@pytest.mark.parametrize("seed", range(3))
def test_an_outlier_stays_in_the_windows_that_hold_it(host, monkeypatch, side, outlier, seed):
    monkeypatch.setattr(convolution, "best_form", lambda *_: FORMS[side])
    rng = np.random.default_rng(seed)
    op = Conv((1, 1), (1, 1), tuple(map(tuple, rng.integers(0, 3, (2, 2)).tolist())), 1)
    scales = 10 ** rng.uniform(-3, 3, 21).astype(np.float32)  # As a raster's bands have, before any normalising.
    x, w = host.normal(2, 17 + seed, 22 + seed, 21), host.normal(3, 3, 21, 70) / 200 / scales[:, None]
    marks = rng.random(x.shape) < 0.0005
    x = np.where(marks, np.float32(outlier) * np.minimum(scales, 1), x * scales)
    is_far = op.reference(marks.astype(np.float32), np.ones_like(w)) == 0

    ((got,), _) = host.run(lambda g, x: g.apply(op, x, g.constant(w)), x)

    assert 0.5 < is_far.mean() < 1
    assert_close(got[is_far], op.reference(np.where(marks, 0, x), w)[is_far], 1e-5)


@pytest.mark.parametrize("side", [2, 4])
@pytest.mark.parametrize("scale", [1, 1e-25])
def test_a_window_of_zeros_gives_exactly_zero(bench, monkeypatch, side, scale):
    monkeypatch.setattr(convolution, "best_form", lambda *_: FORMS[side])
    op, w = Conv((1, 1), (1, 1), SAME, 1), bench.normal(3, 3, 20, 20)
    x = bench.normal(1, 29, 30, 20) * (bench.normal(1, 29, 30, 1) > 1) * np.float32(scale)
    bench.check(lambda g, x: g.elementwise("eq", g.apply(op, x, g.constant(w)), 0), x)


@pytest.mark.parametrize(
    "taps", [[1] * 9, [0, 1, 0, 1, 1, 1, 0, 1, 0], [1, 0, -1, 2, 0, -2, 1, 0, -1], [1] + [0] * 8], ids=str
)
def test_hand_made_filters_count_exactly(host, taps):
    op, w = Conv((1, 1), (1, 1), SAME, 1), host.normal(3, 3, 64, 64)
    w[..., 5] = np.reshape(taps, (3, 3, 1))
    x = (host.normal(1, 32, 32, 64) > 0).astype(np.float32)
    ((got,), (ran,)) = host.run(lambda g, x: g.apply(op, x, g.constant(w)), x)
    assert "winograd" in ran.kernel
    np.testing.assert_array_equal(got[..., 5], op.reference(x, w)[..., 5])


def test_a_window_of_padding_alone_gives_exactly_zero(host):
    op, w = Conv((1, 1), (1, 1), ((3, 4), (0, 3)), 1), host.normal(3, 3, 64, 64)
    host.check(lambda g, x: g.elementwise("eq", g.apply(op, x, g.constant(w)), 0), host.normal(1, 30, 30, 64))


@pytest.mark.parametrize("side", [0, 2, 4])
@pytest.mark.parametrize("size, pooled_size", [((12, 8), (6, 4)), ((7, 13), (3, 6)), ((7, 13), (4, 7))])
def test_pooling_after_winograd(host, monkeypatch, side, size, pooled_size):
    monkeypatch.setattr(pooled, "best_form", lambda *_: FORMS[side])
    w = host.normal(3, 3, 5, 21)

    def build(g, x, residual):
        y = activations.relu(g, g.add(g.apply(Conv((1, 1), (1, 1), SAME, 1), x, g.constant(w)), residual))
        return g.apply(Pool((2, 2), (1, 1), NONE, "max", (2, 2), pooled_size), y)

    (op,) = host.check(build, host.normal(2, *size, 5), host.normal(2, *size, 21))
    assert ("pool" in op.kernel) == (not side or pooled_size == (4, 7))


WINDOWS = [(5, 5), (3, 3), (2,), (3,), (1, 4), (5,), (1, 7), (11,), (16,), (3, 1), (2, 2), (4, 9), (5, 3)]


@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize("seed", range(3))
def test_every_form_with_any_dilation(host, monkeypatch, window, seed):
    """Each pixel that is not finite must spoil only its own windows, and a window of zeros must give zero."""
    rng, forms = np.random.default_rng([seed, *window]), forms_for(as_plane(window))
    monkeypatch.setattr(convolution, "best_form", lambda *_: forms[seed % len(forms)])
    dilations = tuple(rng.choice([1, 2, 7], len(window)).tolist())
    reaches = [(taps - 1) * dilation for taps, dilation in zip(window, dilations)]
    pads = tuple(tuple(rng.integers(0, reach + 1, 2).tolist()) for reach in reaches)
    size = [max(reach + 1 - sum(pair), 1) + int(rng.integers(40)) for reach, pair in zip(reaches, pads)]
    op, x, w = Conv((1,) * len(window), dilations, pads, 1), host.normal(2, *size, 19), host.normal(*window, 19, 70)
    x[0].flat[rng.integers(x[0].size)], x[1, ..., size[-1] // 2 :, :] = np.nan, 0

    def build(g, x):
        return g.apply(op, x, g.constant(w))

    (used,) = host.check(build, x, free=[(0, len(window))])
    (got,), _ = host.run(build, x)
    assert "winograd" in used.kernel and not got[op.reference(x, w) == 0].any()
