"""`Executor.learning_rate`."""

import numpy as np
import pytest

import oarlock
from oarlock import Executor, InputError
from tests.api.classifier import FIXTURES, MODEL, batch, trainer
from tests.api.regression import FEED, SUFFIXES, assert_one_step_taken, files, regression
from tests.importers.paddle_programs import op, program_desc, variable

SGD = op("sgd", {"Param": "w", "Grad": "x", "LearningRate": "rate"}, {"ParamOut": "w"})
HALVE = op("scale", {"X": "rate"}, {"Out": "rate"}, scale=0.5)


def descent(*ops, is_stored=True):
    variables = [variable("w", persistable=True), variable("x"), variable("rate", (1,), persistable=is_stored)]
    executor = Executor(oarlock.load_program(program_desc((variables, ops))), device="reference")
    executor.scope.update(w=[0, 0], x=[1, 2])
    return executor


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_warm_up_is_saved_as_0_and_a_parameter_keeps_its_own_factor(suffix):
    executor = regression("warm_up", suffix)
    assert executor.learning_rate == 0
    assert executor.run(FEED, "loss")[0] == 2.5
    executor.learning_rate = 3e-4
    executor.run(FEED)
    assert executor.learning_rate == 3e-4
    assert_one_step_taken(executor.scope, w=6e-4, b=3e-4)


def test_a_schedule_gives_what_feeding_the_variable_does_and_is_saved(tmp_path):
    scheduled, fed = trainer(device="cpu"), trainer(device="cpu")
    assert scheduled.learning_rate == 0.05
    for step, rate in enumerate([0, np.float32(0.25), np.array([0.125])]):
        scheduled.learning_rate = rate
        scheduled.run(batch(step))
        fed.run(batch(step) | {"learning_rate_0": rate})
    np.testing.assert_allclose(scheduled.scope["input.w"], fed.scope["input.w"], rtol=1e-5)
    scheduled.scope.save(tmp_path / "run")
    fed.scope.load(tmp_path / "run")
    assert fed.learning_rate == 0.125


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_several_optimizers_are_set_together_only_if_their_rates_are_equal(suffix):
    executor = regression("two_optimizers", suffix)
    message = "several learning rates that differ .'learning_rate_0' is 0.125, 'learning_rate_1' is 0.25"
    with pytest.raises(InputError, match=message):
        _ = executor.learning_rate
    with pytest.raises(InputError, match=message):
        executor.learning_rate = 0.5
    executor.scope["learning_rate_1"] = 0.125
    assert executor.learning_rate == 0.125
    executor.learning_rate = 0.5
    executor.run(FEED)
    assert_one_step_taken(executor.scope, w=0.5, b=0.5)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_rate_that_the_program_computes_can_only_be_fetched(suffix):
    executor = regression("computed", suffix)
    with pytest.raises(InputError, match="computes its own learning rate"):
        executor.learning_rate = 0.5
    with pytest.raises(InputError, match="computes its own learning rate") as refusal:
        _ = executor.learning_rate
    name = str(refusal.value).split("'")[-2]
    assert executor.run(FEED, name)[0] == np.float32(0.2)


def test_a_rate_that_the_program_updates_for_the_next_step_can_be_read_and_set():
    executor = descent(SGD, HALVE)
    executor.learning_rate = 4
    executor.run()
    assert (executor.scope["w"].tolist(), executor.learning_rate) == ([-4, -8], 2)


def test_a_rate_that_the_program_overwrites_first_cannot_be_set():
    with pytest.raises(InputError, match="computes its own learning rate in each step; fetch 'rate'"):
        descent(HALVE, SGD).learning_rate = 4


def test_a_rate_that_is_an_input_is_read_from_the_scope_once_set():
    executor = descent(SGD, is_stored=False)
    with pytest.raises(InputError, match=r"'rate' of .* has no value"):
        _ = executor.learning_rate
    executor.learning_rate = 3
    executor.run()
    assert executor.scope["w"].tolist() == [-3, -6]


@pytest.mark.parametrize("path", [MODEL, FIXTURES / "dense.mindir", files("warm_up")[0]], ids=lambda path: path.name)
def test_a_program_without_an_optimizer_has_none(path):
    executor = Executor(oarlock.load_program(path), device="reference")
    with pytest.raises(InputError, match=f"{path.name} has no learning rate"):
        _ = executor.learning_rate
    with pytest.raises(InputError, match="has no learning rate"):
        executor.learning_rate = 0.1


@pytest.mark.parametrize(
    "value", [-0.1, float("nan"), float("inf"), 1e60, 10**400, "0.1", None, True, np.ones(2)], ids=range(9)
)
def test_a_value_that_is_no_rate_is_refused(value):
    executor = trainer()
    with pytest.raises(InputError, match="a learning rate is a finite float32 number from 0 up"):
        executor.learning_rate = value
    assert executor.learning_rate == 0.05
