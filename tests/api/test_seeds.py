"""A seed fixes what a model samples."""

import pickle

import numpy as np
import pytest

import oarlock
from oarlock.ray import Predictor
from tests.api.sampling import FEED, SAMPLER, samples


def seeded(seed, **placement):
    return oarlock.load(SAMPLER, **{"device": "reference"} | placement, seed=seed)


@pytest.mark.parametrize("threads", [1, 2])
def test_one_seed_gives_one_sequence(threads):
    assert samples(seeded(7, device="cpu", threads=threads)) == samples(seeded(np.int64(7)))


def test_each_turn_each_call_and_each_seed_draws_anew():
    draws = np.reshape([samples(seeded(seed)) for seed in (0, 1, -1, None, None)], (-1, 4))
    assert len(np.unique(draws, axis=0)) == len(draws) == 5 * 2 * 3


def test_a_dry_run_and_a_run_that_fails_draw_nothing():
    model = seeded(7)
    model.dry_run(FEED)
    with pytest.raises(oarlock.InputError):
        model.predict(FEED | {"x": np.ones(3)})
    assert samples(model) == samples(seeded(7))


def test_a_copy_goes_on_from_where_the_model_is():
    model, wanted = seeded(7), samples(seeded(7), 3)
    samples(model, 1)
    twin = pickle.loads(pickle.dumps(model))
    assert samples(Predictor(pickle.loads(pickle.dumps(twin))).model) == samples(twin) == samples(model) == wanted[1:]


@pytest.mark.parametrize("seed", [1.5, "7"])
def test_a_seed_is_a_whole_number(seed):
    with pytest.raises(oarlock.InputError, match="seed must be a whole number"):
        seeded(seed)
