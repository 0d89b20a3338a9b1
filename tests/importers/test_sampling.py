"""Inference ops that draw. Their values are not the frameworks', so their laws are tested."""

import numpy as np
import pytest

import oarlock
from tests.importers.mindir_files import Model
from tests.importers.paddle_programs import op, program_desc, variable

COUNT = 4000
ODDS = np.float32([[0.1, 0, 0.6, 0.3], [2, 1, 1, 0]])
CLOSE = 2 / COUNT**0.5  # Four standard deviations of a share, at most.


def shares(classes):
    return np.bincount(classes.ravel().astype(int), minlength=4) / classes.size


@pytest.fixture
def mindir(tmp_path):
    def load(draw, seed=0, device="reference"):
        model = Model(x=("float32", ODDS.shape))
        model.returns(draw(model.main, *model.main.inputs))
        return oarlock.load(model.save(tmp_path / "m.mindir"), device=device, seed=seed)

    return load


@pytest.mark.parametrize("device", ["reference", "cpu"])
def test_multinomial_follows_each_rows_weights(mindir, device):
    (drawn,) = mindir(lambda g, x: g.Multinomial(x, COUNT), device=device).predict(ODDS)
    assert drawn.shape == (2, COUNT)
    for row, odds in zip(drawn, ODDS):
        np.testing.assert_allclose(shares(row), odds / odds.sum(), atol=CLOSE)
        assert not shares(row)[odds == 0].any()


def test_standard_normal_has_its_quantiles(mindir):
    (drawn,) = mindir(lambda g, _: g.StandardNormal((2, COUNT // 2))).predict(ODDS)
    assert drawn.shape == (2, COUNT // 2)
    np.testing.assert_allclose([(drawn < z).mean() for z in (-2, -1, 0, 1)], [0.023, 0.159, 0.5, 0.841], atol=CLOSE)


@pytest.mark.parametrize("own", [{}, {"seed": 3, "seed2": 4}])
def test_runs_differ_and_the_ops_own_seeds_override_the_models(mindir, own):
    def runs(seed):
        model = mindir(lambda g, _: g.StandardNormal((5,), **own), seed)
        return [model.predict(ODDS)[0].tolist() for _ in range(2)]

    first, second = runs(1)
    assert first != second and runs(1) == [first, second]
    assert (runs(2) == [first, second]) == bool(own)


@pytest.mark.parametrize("device", ["reference", "cpu"])
@pytest.mark.parametrize(
    "reach, threshold, mode, want",
    [
        (0.0, 0, b"truncated", [0, 0, 1, 0]),
        (0.8, 0, b"truncated", [0, 0, 0.6 / 0.8, 0.2 / 0.8]),
        (1.0, 0, b"truncated", [0.1, 0, 0.6, 0.3]),
        (1.0, 0.2, b"truncated", [0, 0, 0.65, 0.35]),
        (0.8, 0, b"non-truncated", [0, 0, 2 / 3, 1 / 3]),
        (1.0, 0.5, b"non-truncated", [0, 0, 1, 0]),
    ],
)
def test_top_p_draws_among_the_likeliest(device, reach, threshold, mode, want):
    feed = {"x": np.tile(ODDS[0], (COUNT, 1))}
    feed |= {"ps": np.full((COUNT, 1), reach, np.float32), "threshold": np.full((COUNT, 1), threshold, np.float32)}
    variables = [variable("out"), variable("ids", dtype="int64"), *(variable(n, x.shape) for n, x in feed.items())]
    draw = op("top_p_sampling", {name: name for name in feed}, {"out": "out", "ids": "ids"}, mode=mode)
    executor = oarlock.Executor(oarlock.load_program(program_desc((variables, [draw]))), device=device, seed=0)

    odds, ids = executor.run(feed, ["out", "ids"])

    np.testing.assert_array_equal(odds, ODDS[0][ids], strict=True)
    np.testing.assert_allclose(shares(ids), want, atol=CLOSE)
    assert ids.shape == (COUNT, 1) and not shares(ids)[np.equal(want, 0)].any()
