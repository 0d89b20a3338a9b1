"""Stopping a run, and limiting its memory."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import oarlock
from oarlock.engine.budget import Budget, MemoryLimit, OverBudget, Stopped
from oarlock.engine.threads import ThreadPool
from tests.importers.paddle_programs import RECORDED
from tests.safety import models
from tests.serve.programs import FOR_EVER
from tests.serve.servers import until

MIB = 2**20
DEVICES = ["cpu", "reference"]


def within(budget, function, *arguments):
    with budget:
        return function(*arguments)


@pytest.mark.parametrize("name", [name for name in RECORDED if name.startswith("pir")])
def test_a_budget_changes_no_answer(name):
    case = RECORDED[name]
    within(Budget(MemoryLimit(64 * MIB)), case.check, oarlock.load(case.program, case.params))


@pytest.mark.parametrize("device", DEVICES)
def test_an_endless_run_stops_and_the_model_goes_on(saved, device):
    model, budget = oarlock.load(saved["count"], device=device), Budget(MemoryLimit(MIB))
    model.predict(np.array([3]))
    threading.Timer(0.05, budget.stop).start()
    with pytest.raises(Stopped):
        within(budget, model.predict, FOR_EVER)
    assert (model.predict(np.array([3]))[0] == 4).all()


def test_a_stop_reaches_native_code_and_no_later_run(monkeypatch):
    model, budget, run = oarlock.load(models.PROGRAM, models.PARAMS), Budget(MemoryLimit(64 * MIB)), ThreadPool.run
    untouched = []

    def stopped_first(*arguments):
        (result,) = budget._context.outputs
        result[...] = 5
        budget.stop()
        run(*arguments)
        untouched.append((result == 5).all())

    with monkeypatch.context() as patch, pytest.raises(Stopped):
        patch.setattr(ThreadPool, "run", stopped_first)
        within(budget, model.predict, models.rows(150))
    assert untouched == [True]

    finished = Budget(MemoryLimit(64 * MIB))
    within(finished, models.check, model)
    monkeypatch.setattr(ThreadPool, "run", lambda *arguments: (finished.stop(), run(*arguments)))
    models.check(model, 151)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "name, x",
    [("fill", np.array([2**16, 2**15])), ("square", np.ones((2**15, 1))), ("grow", FOR_EVER), ("append", FOR_EVER)],
)
def test_memory_is_refused_before_it_is_taken(saved, device, name, x):
    with pytest.raises(OverBudget):
        within(Budget(MemoryLimit(8 * MIB)), oarlock.load(saved[name], device=device).predict, x)


@pytest.mark.parametrize("device", DEVICES)
def test_what_a_run_has_let_go_does_not_count(saved, device):
    (y,) = within(Budget(MemoryLimit(MIB)), oarlock.load(saved["count"], device=device).predict, np.array([1000]))
    assert (y == 1001).all()


def test_runs_that_do_not_fit_together_take_turns():
    memory = MemoryLimit(100)
    oldest, second, third, stopped = (Budget(memory) for _ in range(4))
    with ThreadPoolExecutor(2) as threads:
        with oldest:
            oldest.need(100)
            second.need(60)
            waits = [threads.submit(budget.need, 60) for budget in (third, stopped)]
            until(lambda: len(memory._taken) == 4)
            stopped.stop()
            assert isinstance(waits[1].exception(), Stopped) and not waits[0].done()
        waits[0].result()
