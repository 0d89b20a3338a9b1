"""`oarlock train` loses no finished work, its own or another run's, whatever stops it."""

import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import oarlock
from tests.api.classifier import MAIN, STARTUP, batch, trainer
from tests.api.regression import FEED, files
from tests.cli.training import saved
from tests.importers.paddle_programs import op, program_desc, variable

SIGNALS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")]


@pytest.fixture
def after(train):
    """What a run that nothing disturbs has saved after so many steps."""

    def checkpoint(steps):
        train(f"--steps {steps} --feed folder --checkpoint expected{steps}")
        return saved(f"expected{steps}")

    return checkpoint


def before_call(monkeypatch, owner, name, number, action):
    original, calls = getattr(owner, name), []

    def disturbed(*arguments):
        calls.append(None)
        if len(calls) == number:
            action()
        return original(*arguments)

    monkeypatch.setattr(owner, name, disturbed)


def fail(code):
    raise OSError(code, os.strerror(code))


@pytest.mark.parametrize("flags", ["--checkpoint run", "--resume short --checkpoint run", "--checkpoint stacked.npz"])
def test_only_the_checkpoint_that_is_resumed_is_replaced(train, flags):
    train("--steps 5 --feed folder --checkpoint run")
    train("--steps 1 --feed folder --checkpoint short")
    path = Path(flags.split()[-1])
    before, outcome = path.read_bytes(), train(f"--steps 2 --feed stacked.npz {flags}")
    assert (outcome.status, outcome.out) == (1, "") and "would replace it" in outcome.err
    assert path.read_bytes() == before


def test_an_empty_file_and_another_path_to_the_resumed_one_are_replaced(train, after):
    Path("run").touch()
    train("--steps 2 --feed folder --checkpoint run")
    assert train("--steps 4 --feed folder --resume run --checkpoint folder/../run").status == 0
    assert saved("run") == after(4)


def test_resuming_without_a_checkpoint_says_that_nothing_is_saved(train, after):
    train("--steps 2 --feed folder --checkpoint run")
    assert "will not be saved" in train("--steps 4 --feed folder --resume run").err and saved("run") == after(2)


def test_two_runs_that_start_with_one_checkpoint_keep_both_results(train, after, monkeypatch):
    theirs, ours = after(7), after(3)
    before_call(monkeypatch, oarlock.Executor, "run", 2, lambda: os.rename("expected7", "run.st"))
    outcome = train("--steps 3 --feed folder --checkpoint run.st")
    assert outcome.status == 0 and "saving in run-2.st" in outcome.err
    assert (saved("run.st"), saved("run-2.st")) == (theirs, ours)


def test_a_save_that_fails_on_the_way_does_not_end_the_run(train, after, monkeypatch):
    expected = after(5)
    before_call(monkeypatch, os, "fsync", 1, lambda: fail(errno.ENOSPC))
    outcome = train("--steps 5 --feed folder --checkpoint run --checkpoint-every 2")
    assert outcome.status == 0 and "step 2 is not saved" in outcome.err and saved("run") == expected


def test_a_checkpoint_that_cannot_be_replaced_at_the_end_gets_a_neighbour(train, after, monkeypatch):
    expected = after(2), after(4)
    before_call(monkeypatch, Path, "replace", 2, lambda: fail(errno.EACCES))
    assert "saving in run-2" in train("--steps 4 --feed folder --checkpoint run --checkpoint-every 2").err
    assert (saved("run"), saved("run-2")) == expected


@pytest.mark.parametrize("number", SIGNALS, ids=lambda number: number.name)
@pytest.mark.parametrize(("times", "steps_saved"), [(1, 4), (2, 3)])
def test_a_signal_lets_the_step_finish_and_a_second_drops_only_that_step(
    train, after, monkeypatch, number, times, steps_saved
):
    expected, previous = after(steps_saved), signal.signal(number, handler := lambda *_: None)
    before_call(monkeypatch, oarlock.Executor, "run", 4, lambda: [signal.raise_signal(number) for _ in range(times)])
    outcome = train("--steps 9 --feed folder --checkpoint run")
    assert signal.signal(number, previous) is handler
    assert outcome.status == 128 + number and f"stopped after step {steps_saved}" in outcome.err
    assert saved("run") == expected


def test_signals_do_not_interrupt_a_save(train, after, monkeypatch):
    expected = after(2)
    before_call(monkeypatch, os, "fsync", 1, lambda: [signal.raise_signal(signal.SIGINT) for _ in range(3)])
    assert train("--steps 9 --feed folder --checkpoint run --checkpoint-every 2").status == 130
    assert saved("run") == expected


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGHUP")
def test_a_run_under_nohup_outlasts_its_terminal(train, after, monkeypatch):
    expected, previous = after(4), signal.signal(signal.SIGHUP, signal.SIG_IGN)
    before_call(monkeypatch, oarlock.Executor, "run", 2, lambda: signal.raise_signal(signal.SIGHUP))
    outcome = train("--steps 4 --feed folder --checkpoint run")
    signal.signal(signal.SIGHUP, previous)
    assert outcome.status == 0 and saved("run") == expected


@pytest.mark.parametrize("place", ["pipe", "terminal"])
def test_a_log_that_can_no_longer_be_written_ends_the_run_with_its_steps_saved(after, place):
    if place == "terminal" and sys.platform == "win32":
        pytest.skip("needs a pseudo-terminal")
    reader, writer = os.pipe() if place == "pipe" else os.openpty()
    flags = "--steps 1000000 --feed folder --log-every 1 --checkpoint run --device reference --seed 0"
    line = [sys.executable, "-m", "oarlock", "train", STARTUP, MAIN, *flags.split()]
    with subprocess.Popen(line, stdout=writer, stderr=writer) as child:
        os.close(writer)
        shown = b""
        while b"step 3" not in shown:
            shown += os.read(reader, 64) or pytest.fail(shown.decode())
        os.close(reader)
    scope = oarlock.Scope()
    scope.load("run")
    assert child.returncode == 1 and scope["@steps"] >= 3 and saved("run") == after(int(scope["@steps"]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"label": np.full((16, 1), 3)}, "index 3 is out of range"),
        ({"x": np.ones((16, 5))}, "wrong size"),
        ({"x": np.full((16, 4), np.nan)}, "its input 'x' is not finite"),
        ({"x": np.full((16, 4), np.inf)}, "its input 'x' is not finite"),
    ],
)
@pytest.mark.parametrize(
    "flags", ["--steps 5", "--steps 40", "--steps 9 --checkpoint-every 1", "--steps 9 --log-every 1"]
)
def test_a_bad_batch_stops_the_run_with_the_steps_before_it_saved(train, after, change, message, flags):
    expected = after(4), after(6)
    np.savez("folder/b.npz", **batch(4) | change)
    outcome = train(f"{flags} --feed folder --fetch loss --checkpoint run")
    assert outcome.status == 1 and f"step 5, on batch 0 of {Path('folder/b.npz')}" in outcome.err
    assert message in outcome.err and "nan" not in outcome.out and saved("run") == expected[0]
    np.savez("folder/b.npz", **batch(4))
    train("--steps 6 --feed folder --resume run --checkpoint run")
    assert saved("run") == expected[1]


def test_a_file_of_batches_that_vanishes_loses_no_step(train, after, monkeypatch):
    expected = after(4)
    before_call(monkeypatch, oarlock.Executor, "run", 2, Path("folder/b.npz").unlink)
    assert "cannot read" in train("--steps 9 --feed folder --checkpoint run").err and saved("run") == expected


def test_a_run_that_cannot_take_its_first_step_leaves_no_checkpoint(train):
    assert train("--steps 2 --feed folder --fetch los --checkpoint run").status == 1 and not Path("run").exists()


def test_a_run_that_diverges_leaves_the_good_checkpoint_alone(command):
    np.savez("data.npz", **FEED)
    line = "train", *files("warm_up"), "--feed", "data.npz", "--checkpoint", "run"
    command(*line, "--steps", 20, "--learning-rate", 0.01)
    before, outcome = saved("run"), command(*line, "--steps", 500, "--learning-rate", 100, "--resume", "run")
    assert outcome.status == 1 and "the learning rate may be too high" in outcome.err and saved("run") == before
    last = oarlock.Scope()
    last.load("run-2")
    assert last["@steps"] > 20 and all(np.isfinite(array).all() for array in last.values())


def test_a_checkpoint_that_holds_nan_is_not_trained_on(train):
    scope = trainer().scope
    scope["Output.b"] = [0, np.nan, 0]
    scope.save("run")
    outcome = train("--steps 4 --feed folder --resume run")
    assert outcome.status == 1 and "'Output.b' held NaN before this run began" in outcome.err


def test_a_variable_may_start_infinite(command):
    variables = [variable("x"), variable("most", persistable=True)]
    start = op("fill_constant", {}, {"Out": "most"}, shape=[2], dtype=5, value=-np.inf)
    Path("startup").write_bytes(program_desc((variables, [start])))
    Path("main").write_bytes(
        program_desc((variables, [op("elementwise_max", {"X": "most", "Y": "x"}, {"Out": "most"})]))
    )
    np.savez("data.npz", x=[1, -np.inf])
    report = command("train", "startup", "main", "--steps", 2, "--feed", "data.npz", "--fetch", "most", "--json").report
    assert report["log"] == [{"step": 2, "values": {"most": [1, None]}}]
