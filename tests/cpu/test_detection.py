"""Non-maximum suppression, and reading images at places that are data."""

import numpy as np
import pytest

from oarlock.errors import InputError
from oarlock.ir.ops.sampling import RoiAlign, Sample
from oarlock.ir.ops.suppression import Decay, Suppress

CONTESTS = [
    Suppress(),
    Suppress(floor=0.3, most_tried=20, overlap=0.2, spares_empty=True),
    Suppress(inclusive=True, overlap=0.8, shrink=0.9, most_kept=33),
    Suppress(floor=99),
    Suppress(overlap=0.8, shrink=0.9, most_kept=7, most_tried=3, classes_compete=True),
    Suppress(overlap=0.01, most_kept=12, classes_compete=True),
    Suppress(floor=0.5, most_kept=1000, classes_compete=True),
    Suppress(most_kept=0, classes_compete=True),
    Decay(floor=-0.5),
    Decay(most_tried=18, inclusive=True, sigma=2.0),
]


@pytest.mark.parametrize("groups", [(2, 1), (1, 3), (2, 3)])
@pytest.mark.parametrize("count", [1, 150])
def test_suppression(bench, groups, count):
    corners = bench.rng.integers(0, 12, (*groups, count, 2))
    boxes = np.concatenate([corners, corners + bench.rng.integers(-1, 9, corners.shape)], -1).astype(np.float32)
    scores = bench.normal(2, 3, count).round(1)
    scores[0, 1, 0] = np.nan
    bench.check(lambda g, boxes, scores: [g.apply(op, boxes, scores) for op in CONTESTS], boxes, scores)


@pytest.mark.parametrize("image", [(7,), (5, 6), (1, 1), (3, 4, 2)])
@pytest.mark.parametrize("channels", [1, 35])
def test_sample(bench, image, channels):
    def build(g, x, places):
        views = x, g.move_axis(g.move_axis(x, -1, 1), 1, -1), g.flip(x, [1, -1])
        return [g.apply(Sample(mode), view, places) for mode in ("nearest", "linear") for view in views]

    places = (bench.normal(2, 9, 11, len(image)) * 8 + 6).round() / 4
    places[0, 0, :4, 0] = np.nan, np.inf, -np.inf, 1e30
    bench.check(build, bench.normal(2, *image, channels), places)


@pytest.mark.parametrize("channels", [1, 35])
def test_roi_align(bench, channels):
    def build(g, *operands):
        return [g.apply(op, *operands) for op in (RoiAlign((2, 3), 0), RoiAlign((1, 1), 3))]

    regions = np.abs(bench.normal(30, 4)) * 6 - 2
    regions[:3, 2] = np.nan, np.inf, 1e30
    bench.check(build, bench.normal(3, 8, 9, channels), regions, bench.rng.integers(0, 3, 30))


@pytest.mark.parametrize("batch, image", [(2, 2), (2, -1), (0, 0)])
def test_a_region_of_no_image_is_an_error(host, batch, image):
    operands = host.normal(batch, 3, 3, 2), host.normal(1, 4), np.array([image])
    with pytest.raises(InputError, match="out of range"):
        host.run(lambda g, *operands: g.apply(RoiAlign((1, 1), 1), *operands), *operands)
