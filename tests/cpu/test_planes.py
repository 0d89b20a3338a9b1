"""Resizing and warping of channels-first images."""

import numpy as np
import pytest

from oarlock.ir.ops.resize import Resize
from oarlock.ir.ops.sampling import Sample
from oarlock.ir.types import BOOL, INT32


def channels_first(g, op, x, *others):
    return g.move_axis(g.apply(op, g.move_axis(x, 1, -1), *others), -1, 1)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("image, size", [((9, 11), (31, 50)), ((40, 70), (7, 16)), ((1, 1), (3, 2)), ((5, 3), (1, 1))])
def test_resize(bench, mode, image, size):
    def build(g, x, offsets):
        return g.add(channels_first(g, Resize(mode, "centres", size), x), offsets)

    ops = bench.check(build, bench.normal(2, 7, *image), bench.normal(7, 1, 1), free=[(0, 2), (0, 3)])
    assert [op.name for op in ops] == ["Resize+add"]


@pytest.mark.parametrize("dtype", [BOOL, INT32])
def test_masks_are_thresholded_as_they_are_resized(bench, dtype):
    def build(g, x):
        return g.cast(g.elementwise("gt", channels_first(g, Resize("linear", "centres", (20, 36)), x), 0.1), dtype)

    assert len(bench.check(build, bench.normal(1, 6, 5, 9).round())) == 1


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_sample(bench, mode):
    places = (bench.normal(2, 5, 37, 2) * 16 + 12).round() / 4
    places[0, 0, :4, 0] = np.nan, np.inf, -np.inf, 1e30

    def build(g, x, places, other):
        return g.add(channels_first(g, Sample(mode), x, places), other)

    bench.check(build, bench.normal(2, 3, 6, 8), places, bench.normal(2, 3, 5, 37))
