"""No finished step is lost, whenever the workers are. Threads stand in for Ray's actors."""

import numpy as np
import pytest

import oarlock
from oarlock.cli.training import held_out
from oarlock.parallel import team as teams
from oarlock.parallel.errors import WorkerLost
from oarlock.parallel.staffing import Staffing
from tests.api.classifier import batch, contents, trainer
from tests.parallel.threads import ThreadCrew


def team_of(crew, is_ending=False):
    executor, notes = trainer(), []
    return executor, teams.Team(executor, crew, notes.append, lambda: is_ending), notes


def take_steps(executor, run, numbers):
    """The rate changes on the way, as the variables that no step writes may."""
    for number in numbers:
        executor.learning_rate = 0.01 * (1 + number // 2)
        run(batch(number), ["loss"])


def after(count):
    executor, team, _ = team_of(ThreadCrew(2))
    take_steps(executor, team.run, range(count))
    return contents(executor.scope)


def test_a_loss_at_any_call_changes_no_bit():
    executor, team, _ = team_of(undisturbed := ThreadCrew(2))
    take_steps(executor, team.run, range(3))
    expected = contents(executor.scope)
    for call in range(undisturbed.calls):
        executor, team, notes = team_of(ThreadCrew(2, {call: WorkerLost("killed")}))
        take_steps(executor, team.run, range(3))
        assert contents(executor.scope) == expected and len(notes) == 1, call


@pytest.mark.parametrize("error", [KeyboardInterrupt(), oarlock.InputError("a bad batch")])
def test_a_step_that_fails_leaves_those_before_it(error):
    executor, team, _ = team_of(crew := ThreadCrew(2))
    take_steps(executor, team.run, range(3))
    crew.failures[crew.calls] = error
    with pytest.raises(type(error)):
        team.run(batch(3), [])
    assert contents(executor.scope) == after(3)


@pytest.mark.parametrize("is_ending", [False, True])
def test_with_no_workers_to_be_had_the_finished_steps_are_done_again_here(is_ending):
    executor, team, notes = team_of(crew := ThreadCrew(2), is_ending)
    take_steps(executor, team.run, range(4))
    crew.failures = {call: WorkerLost("the node is gone") for call in range(crew.calls, 100)}
    with pytest.raises(oarlock.DeviceError, match="the node is gone"):
        team.run(batch(4), [])
    alone = trainer()
    take_steps(alone, alone.run, range(4))
    assert contents(executor.scope) == contents(alone.scope) and len(notes) == (0 if is_ending else 2)


def test_workers_follow_the_scope_back_to_an_earlier_step():
    executor, team, _ = team_of(ThreadCrew(2))
    take_steps(executor, team.run, range(2))
    with executor.scope._variables.provisionally():
        take_steps(executor, team.run, range(5, 8))
    take_steps(executor, team.run, range(2, 4))
    assert contents(executor.scope) == after(4)


@pytest.mark.parametrize(("limit", "value"), [("_MOST_REMEMBERED", 3), ("_MOST_REMEMBERED_BYTES", 1200)])
def test_only_so_many_steps_are_remembered(monkeypatch, limit, value):
    expected = after(8)
    monkeypatch.setattr(teams, limit, value)
    executor, team, _ = team_of(ThreadCrew(2))
    take_steps(executor, team.run, range(8))
    assert len(teams._unfetched(executor.scope._variables.own).history()) <= 3
    assert contents(executor.scope) == expected


def test_an_evaluation_is_of_the_latest_step_and_changes_nothing():
    executor, team, _ = team_of(ThreadCrew(2))
    take_steps(executor, team.run, range(2))
    (loss,) = team.evaluate(batch(9), ["loss"])
    assert contents(executor.scope) == after(2)
    assert loss == pytest.approx(held_out.tester(executor)(batch(9), ["loss"])[0])


def test_a_kernels_error_carries_nothing_that_would_not_pickle():
    """Ray would end the worker, and a bad label would pass for a death."""
    _, team, _ = team_of(ThreadCrew(2, device="cpu"))
    with pytest.raises(oarlock.InputError, match="index 3 is out of range") as caught:
        team.run(batch(0) | {"label": np.full((16, 1), 3)}, [])
    assert caught.value.__context__ is None and caught.value.__cause__ is None


def test_a_batch_that_cannot_be_shared_is_pointed_out_once():
    _, team, notes = team_of(ThreadCrew(3))
    for _ in range(2):
        team.run({name: x[:2] for name, x in batch(0).items()}, [])
    assert len(notes) == 1 and "too few rows" in notes[0]


@pytest.mark.parametrize(
    ("staffing", "nodes", "expected"),
    [
        (Staffing(2, "cpu", None), [{"CPU": 16}], (8, 8, 0)),
        (Staffing(3, "cpu", None), [{"CPU": 16}, {"CPU": 6}], (6, 6, 0)),
        (Staffing(2, "cpu", 3), [{"CPU": 16, "GPU": 2}], (3, 3, 0)),
        (Staffing(3, "cpu", None), [{"CPU": 2}], (1, 0, 0)),
        (Staffing(4, "cuda", None), [{"CPU": 64}, {"CPU": 8, "GPU": 4}], (2, 2, 1)),
        (Staffing(2, ["cuda", "cpu"], None), [{"CPU": 4, "GPU": 2}], (2, 2, 1)),
        (Staffing(2, ["cuda", "cpu"], None), [{"CPU": 4}], (2, 2, 0)),
    ],
)
def test_workers_divide_the_cluster_and_each_takes_a_gpu(staffing, nodes, expected):
    threads, needs = staffing.reservation(nodes)
    assert (threads, needs["num_cpus"], needs["num_gpus"]) == expected


def test_workers_that_cannot_each_have_a_gpu_are_refused():
    with pytest.raises(oarlock.DeviceError, match="each of the 2 workers needs a GPU, but the Ray cluster has 1"):
        Staffing(2, "cuda", None).reservation([{"CPU": 8, "GPU": 1}])
    with pytest.raises(oarlock.DeviceError, match="without a number"):
        Staffing(2, "cuda:1", None).check()
