"""Pooling and resizing."""

import pytest

from oarlock.ir.ops.pooling import AdaptivePool, Pool
from oarlock.ir.ops.resize import Resize


@pytest.mark.parametrize("kind, counts_padding", [("max", False), ("mean", False), ("mean", True)])
@pytest.mark.parametrize(
    "image, window, strides, dilations, pads, size",
    [
        ((9, 8, 70), (3, 3), (2, 2), (1, 1), ((1, 1), (1, 1)), (5, 5)),
        ((7, 9, 3), (2, 3), (1, 2), (2, 1), ((0, 1), (2, 0)), (6, 5)),
        ((5, 9), (2,), (2,), (1,), ((1, 1),), (3,)),
        ((4, 5, 6, 9), (2, 2, 3), (2, 1, 2), (1, 1, 1), ((0, 0), (1, 0), (1, 1)), (2, 5, 3)),
    ],
)
def test_pool(bench, kind, counts_padding, image, window, strides, dilations, pads, size):
    op = Pool(strides, dilations, pads, kind, window, size, counts_padding)
    bench.check(lambda g, x: g.apply(op, x), bench.normal(2, *image))


@pytest.mark.parametrize("kind", ["max", "mean"])
@pytest.mark.parametrize("size", [(1, 1), (3, 4), (9, 2)])
def test_adaptive_pool(host, kind, size):
    host.check(lambda g, x: g.apply(AdaptivePool(kind, size), x), host.normal(2, 5, 11, 19))


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("align", ["origin", "centres", "corners"])
def test_resize(bench, mode, align):
    bench.check(lambda g, x: g.apply(Resize(mode, align, (11, 4)), x), bench.normal(2, 5, 7, 19))
