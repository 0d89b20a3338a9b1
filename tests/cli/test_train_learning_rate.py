"""`oarlock train --learning-rate`, and the refusal to train at a rate of 0."""

from pathlib import Path

import numpy as np
import pytest

import oarlock
from tests.api.regression import FEED, SUFFIXES, assert_one_step_taken, files


@pytest.fixture
def fit(command):
    np.savez("data.npz", **FEED)

    def run(kind, flags, suffix=".json"):
        fixed = "--feed", "data.npz", "--checkpoint", "run", "--device", "reference"
        return command("train", *files(kind, suffix), *fixed, *flags.split())

    return run


def result():
    scope = oarlock.Scope()
    scope.load("run")
    return scope


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_program_saved_with_a_warm_up_trains_only_once_it_is_given_a_rate(fit, suffix):
    outcome = fit("warm_up", "--steps 1", suffix)
    assert outcome.status == 1 and "is 0 and would stay so" in outcome.err and "--learning-rate" in outcome.err
    assert fit("warm_up", "--steps 1 --learning-rate 0.125", suffix).status == 0
    assert_one_step_taken(result(), w=0.25, b=0.125)


def test_a_resumed_run_keeps_its_checkpoints_rate_unless_it_is_given_another(fit):
    fit("warm_up", "--steps 1 --learning-rate 0.125")
    assert fit("warm_up", "--steps 2 --resume run").status == 0 and result()["learning_rate_0"] == 0.125
    assert fit("warm_up", "--steps 3 --resume run --learning-rate 0.0625").status == 0
    assert result()["learning_rate_0"] == 0.0625


@pytest.mark.parametrize("rate", [0.5, 0])
def test_one_of_several_optimizers_is_set_by_name(fit, rate):
    assert fit("two_optimizers", f"--steps 1 --learning-rate learning_rate_1={rate}").status == 0
    assert_one_step_taken(result(), w=0.125, b=rate)


def test_batches_can_hold_a_schedule(fit):
    np.savez("data.npz", **FEED, learning_rate_0=[0, 0.125])
    assert "given twice" in fit("warm_up", "--steps 2 --learning-rate 1").err
    assert fit("warm_up", "--steps 2").status == 0
    assert_one_step_taken(result(), w=0.25, b=0.125)


def test_a_rate_of_0_in_every_batch_is_refused(fit):
    np.savez("data.npz", **FEED, learning_rate_0=[0.0, 0.0])
    outcome = fit("two_optimizers", "--steps 2")
    assert outcome.status == 1 and "every batch that holds it has 0" in outcome.err


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_rate_that_the_program_computes_may_start_at_0_but_not_stay_there(fit, suffix):
    np.savez("data.npz", x=FEED["x"], y=[[0, -1], [0, -2], FEED["y"]])  # The rate is a tenth of the largest target.
    outcome = fit("computed", "--steps 2", suffix)
    assert outcome.status == 1 and "at 0, so it learnt nothing" in outcome.err
    Path("run").unlink()
    assert fit("computed", "--steps 3", suffix).status == 0
    assert_one_step_taken(result(), w=0.2, b=0.2)


@pytest.mark.parametrize(
    ("kind", "rates", "status", "message"),
    [
        ("warm_up", "0", 1, "is 0 and would stay so"),
        ("warm_up", "1e-60", 1, "is 0 and would stay so"),
        ("warm_up", "-1", 1, "from 0 up"),
        ("warm_up", "nan", 1, "from 0 up"),
        ("warm_up", "w=1", 1, "no learning rate named 'w'; it has 'learning_rate_0'"),
        ("warm_up", "fast", 2, "is not a number"),
        ("warm_up", "1 2", 2, "give it once"),
        ("two_optimizers", "1", 1, "several learning rates that differ"),
        ("two_optimizers", "learning_rate_0=0 learning_rate_1=0", 1, "is 0 and would stay so"),
        ("computed", "1", 1, "computes its own learning rate"),
    ],
)
def test_a_rate_that_cannot_work_is_refused_before_any_step(fit, kind, rates, status, message):
    outcome = fit(kind, "--steps 2 " + " ".join(f"--learning-rate {rate}" for rate in rates.split()))
    assert (outcome.status, outcome.out) == (status, "") and message in outcome.err and not Path("run").exists()
