"""Lines of convolutions that run band by band."""

import numpy as np
import pytest

from oarlock.backends.cpu.kernels.conv import bands
from oarlock.ir import activations
from oarlock.ir.ops.linear import Conv

FREE = [(0, 0), (0, 1), (0, 2)]


def layer(g, rng, x, filters, window=1, stride=1, dilation=1, groups=1):
    pads = ((window // 2 * dilation,) * 2,) * 2
    w = rng.standard_normal((window, window, x.shape[3] // groups, filters), np.float32)
    y = g.apply(
        Conv((stride,) * 2, (dilation,) * 2, pads, groups), x, g.constant(w / np.sqrt(w[..., 0].size, dtype="f"))
    )
    return activations.hard_swish(g, g.add(y, g.constant(rng.standard_normal(filters, np.float32))))


def random_line(g, seed, x):
    rng = np.random.default_rng(seed)
    x = layer(g, rng, x, 12, window=3, stride=2) if seed % 2 else x
    for _ in range(5):
        if rng.random() < 0.5:
            x = layer(g, rng, x, int(rng.choice([8, 21, 70])))
        else:
            window, stride, dilation = (int(rng.choice(choices)) for choices in ([1, 3, 5], [1, 1, 2], [1, 1, 2]))
            x = layer(g, rng, x, x.shape[3], window, stride, dilation, groups=x.shape[3])
    return x


@pytest.mark.parametrize("cuts", ["none", "some"])
@pytest.mark.parametrize("seed", range(8))
def test_results_do_not_depend_on_where_a_line_is_cut(bench, monkeypatch, seed, cuts):
    def choose(b, stages):
        for n, stage in enumerate(stages[:-1]):
            stage.is_stored = cuts == "some" and (n + seed + b.threads) % 3 == 0

    monkeypatch.setattr(bands, "_choose_cuts", choose)
    image = bench.normal(*[(1, 90, 37), (3, 11, 50), (2, 1, 64), (2, 70, 1)][seed // 2], 5)

    assert len(bench.check(lambda g, x: random_line(g, seed, x), image, free=FREE)) == 1


@pytest.mark.parametrize("size, kernels", [(300, "gemm | depthwise | gemm"), (6, "gemm, depthwise")])
def test_only_large_images_go_in_bands(host, size, kernels):
    def build(g, x):
        rng = np.random.default_rng(0)
        return g.add(layer(g, rng, layer(g, rng, layer(g, rng, x, 48), 48, window=3, groups=48), 8), x)

    (op,) = host.check(build, host.normal(1, size, size // 2, 8), free=FREE)
    assert op.kernel.startswith(kernels)


@pytest.mark.parametrize("gate", [(3, 1, 1, 20), (1, 9, 7, 1), (3, 9, 1, 20), ()])
def test_a_scale_is_applied_on_the_way_into_a_pointwise_layer(bench, gate):
    def build(g, x, scale):
        return layer(g, np.random.default_rng(0), g.mul(scale, x), 24)

    assert len(bench.check(build, bench.normal(3, 9, 7, 20), bench.normal(*gate))) == 1


def test_the_mean_of_a_widened_image_is_taken_before_it_is_widened(host):
    w = host.normal(1, 1, 4, 40)

    def build(g, x):
        y = g.apply(Conv((1, 1), (1, 1), ((0, 0), (0, 0)), 1), x, g.constant(w))
        return g.mul(y, g.reduce("mean", y, [1, 2], keep=True))

    ops = host.check(build, host.normal(2, 9, 7, 4), free=FREE)
    assert [op.shapes.split(" -> ")[0] for op in ops if op.name == "Reduce"] == ["float32[2, 9, 7, 4]"]
