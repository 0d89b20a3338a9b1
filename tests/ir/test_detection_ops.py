"""The meanings of suppression, sampling and Viterbi decoding, against worked examples and brute force."""

import itertools

import numpy as np
import pytest

from oarlock.errors import ShapeError
from oarlock.ir.ops.decoding import Viterbi
from oarlock.ir.ops.sampling import RoiAlign, Sample
from oarlock.ir.ops.suppression import Decay, Suppress
from oarlock.ir.types import FLOAT32, INT64, TensorType

# Neighbours overlap by 0.6, and the first and third by a third.
CHAIN = [[0, 0, 4, 1], [1, 0, 5, 1], [2, 0, 6, 1], [20, 20, 21, 21]]


def run(op, *arrays):
    arrays = [x if isinstance(x, np.ndarray) else np.array(x, np.float32) for x in arrays]
    return op.evaluate(arrays, op.result_types([TensorType(x.dtype, x.shape) for x in arrays]))


def contest(op, scores, boxes=CHAIN):
    return run(op, [[boxes]], [[scores]])[0][0, 0]


@pytest.mark.parametrize(
    "op, scores, kept",
    [
        (Suppress(), [4, 3, 2, 1], [0, 2, 3]),  # A suppressed box suppresses nothing.
        (Suppress(), [3, 4, 2, 1], [1, 3]),
        (Suppress(), [1, 1, 1, 1], [0, 2, 3]),
        (Suppress(), [np.nan, 3, 2, -np.inf], [1]),
        (Suppress(overlap=0.6), [4, 3, 2, 1], [0, 1, 2, 3]),
        (Suppress(overlap=0.6, inclusive=True), [4, 3, 2, 1], [0, 2, 3]),
        (Suppress(overlap=0.7, shrink=0.8), [4, 3, 2, 1], [0, 2, 3]),
        (Suppress(floor=2), [4, 3, 2, 1], [0]),
        (Suppress(most_tried=3), [4, 3, 2, 1], [0, 2]),
        (Suppress(most_kept=2), [3, 2, 1, 4], [0, 3]),
    ],
)
def test_greedy_suppression(op, scores, kept):
    assert contest(op, scores).nonzero()[0].tolist() == kept


@pytest.mark.parametrize("spares_empty", [False, True])
def test_boxes_without_area(spares_empty):
    kept = contest(Suppress(spares_empty=spares_empty), [3, 2, 1], [[1, 1, 1, 1], [1, 1, 1, 1], [2, 2, 2, 2]])
    assert kept.tolist() == [True, spares_empty, True]


def test_decay_allows_for_how_much_the_better_box_is_overlapped():
    np.testing.assert_allclose(contest(Decay(floor=1), [4, 3, 2, 1]), [4, 3 * 0.4, 2 * 2 / 3, -np.inf], 1e-6)
    gaussian = [4, 3 * np.exp(-2 * 0.36), 2 * np.exp(-2 / 9), 1]
    np.testing.assert_allclose(contest(Decay(sigma=2), [4, 3, 2, 1]), gaussian, 1e-6)


def test_samples_fade_to_zero_outside_the_image():
    image = np.array([[1, 2, 4], [8, 16, 32]], np.float32)[None, :, :, None]
    places = [[[2, 0], [0.5, 0.5], [1.5, 1], [-0.25, 0], [3, 0], [np.nan, 0]]]
    assert run(Sample("linear"), image, places)[0].ravel().tolist() == [4, 6.75, 24, 0.75, 0, 0]
    assert run(Sample("nearest"), image, places)[0].ravel().tolist() == [4, 1, 32, 1, 0, 0]


@pytest.mark.parametrize("samples", [0, 1, 3])
def test_bins_of_a_slope_hold_its_height_at_their_centres(samples):
    rows, columns = np.indices((9, 12), np.float32)
    images = np.stack([rows * 0, 100 * rows + columns])[..., None]
    regions = [[1, 2, 9, 4], [40, 40, 2, 2]]
    (pooled,) = run(RoiAlign((2, 3), samples), images, regions, np.array([1, 1]))
    np.testing.assert_allclose(pooled[0, :, :, 0], np.add.outer([300, 500], [2.5, 5.5, 8.5]), 1e-6)
    assert not pooled[1].any()


@pytest.mark.parametrize("length", range(1, 6))
def test_viterbi_finds_the_best_of_all_paths(length):
    rng = np.random.default_rng(length)
    scores, transitions = rng.standard_normal((1, 5, 3)), rng.standard_normal((3, 3))

    def total(path):
        return scores[0, range(length), path].sum() + sum(transitions[pair] for pair in itertools.pairwise(path))

    best = max(itertools.product(range(3), repeat=length), key=total)
    totals, paths = run(Viterbi(), scores, transitions, np.int64([length]))
    assert paths[0].tolist() == [*best, *[0] * (5 - length)]
    assert totals[0] == pytest.approx(total(best))


def floats(*shape):
    return TensorType(FLOAT32, shape)


@pytest.mark.parametrize(
    "op, operands",
    [
        (Suppress(), [floats(1, 1, 5, 8), floats(1, 1, 5)]),
        (Suppress(), [floats(1, 1, 4, 4), floats(1, 1, 5)]),
        (Decay(), [floats(2, 1, 5, 4), floats(3, 1, 5)]),
        (Sample("linear"), [floats(2, 4, 4, 1), floats(1, 7, 2)]),
        (Sample("linear"), [floats(1, 4, 4, 1), floats(1, 7, 3)]),
        (Sample("nearest"), [floats(1, 0, 4, 1), floats(1, 7, 2)]),
        (RoiAlign((2, 2), 0), [floats(1, 4, 4, 1), floats(3, 4), TensorType(INT64, (2,))]),
        (RoiAlign((0, 2), 0), [floats(1, 4, 4, 1), floats(2, 4), TensorType(INT64, (2,))]),
        (Viterbi(), [floats(2, 5, 3), floats(3, 4), TensorType(INT64, (2,))]),
        (Viterbi(), [floats(2, 5, 3), floats(3, 3), TensorType(INT64, (1,))]),
        (Viterbi(), [floats(2, 0, 3), floats(3, 3), TensorType(INT64, (2,))]),
    ],
)
def test_operands_that_kernels_would_overrun_are_refused(op, operands):
    with pytest.raises(ShapeError):
        op.result_types(operands)
