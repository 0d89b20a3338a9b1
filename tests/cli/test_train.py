"""`oarlock train`."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import oarlock
from tests.api.classifier import MAIN, STARTUP, batch, contents, trainer

COUNT = 5  # Of the batches.


@pytest.fixture
def train(command):
    batches = [batch(n) for n in range(COUNT)]
    stacked = {name: np.stack([one[name] for one in batches]) for name in batches[0]}
    np.savez("stacked.npz", **stacked)
    os.mkdir("folder")
    np.savez("folder/a.npz", **{name: array[:-1] for name, array in stacked.items()})
    np.savez("folder/b.npz", **batches[-1])
    return lambda flags: command("train", STARTUP, MAIN, "--device", "reference", "--seed", 0, *flags.split())


def saved(path):
    scope = oarlock.Scope()
    scope.load(path)
    return contents(scope), scope["@random"].tolist()


@pytest.mark.parametrize("feed", ["stacked.npz", "folder"])
def test_batches_go_round_in_order(train, feed):
    executor = trainer()
    losses = [executor.run(batch(step % COUNT), "loss")[0].item() for step in range(8)]
    log = train(f"--steps 8 --feed {feed} --fetch loss --log-every 3 --json").report["log"]
    assert log == [{"step": step, "values": {"loss": losses[step - 1]}} for step in (3, 6, 8)]


def test_a_pipe_gets_the_log_the_time_and_the_profile_but_no_progress_bar(train):
    outcome = train("--steps 4 --shape x=8,4 --shape label=8,1 --fetch loss --fetch input.w --log-every 2 --profile")
    lines = outcome.out.splitlines()
    assert (outcome.status, outcome.err) == (0, "") and "".join(lines).isprintable()
    assert lines[0].startswith("step 2  loss ") and "input.w mean " in lines[1] and lines[2].startswith("4 steps in ")
    assert "GFLOP/s" in lines[3]


def test_resuming_continues_bit_for_bit_at_the_right_batch(train):
    train("--steps 9 --feed folder --checkpoint whole")
    train("--steps 3 --feed folder --checkpoint part")
    report = train("--steps 9 --feed folder --resume part --checkpoint part --seed 5 --json").report
    assert (report["first_step"], report["last_step"]) == (4, 9)
    assert saved("part") == saved("whole")


@pytest.mark.parametrize(("presses", "steps_saved"), [(1, 3), (2, 2)])
def test_ctrl_c_finishes_the_step_and_saves_unless_pressed_twice(train, monkeypatch, presses, steps_saved):
    train(f"--steps {steps_saved} --feed folder --checkpoint expected")
    run, calls, handler = oarlock.Executor.run, [], signal.getsignal(signal.SIGINT)

    def run_with_ctrl_c(*arguments):
        calls.append(None)
        for _ in range(presses * (len(calls) == 3)):
            signal.raise_signal(signal.SIGINT)
        return run(*arguments)

    monkeypatch.setattr(oarlock.Executor, "run", run_with_ctrl_c)
    assert train("--steps 9 --feed folder --checkpoint stopped --checkpoint-every 2").status == 130
    assert saved("stopped") == saved("expected") and signal.getsignal(signal.SIGINT) is handler


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_terminal_gets_a_progress_bar_with_the_values(train):
    screen, terminal = os.openpty()
    flags = ["--steps", "2", "--feed", "folder", "--fetch", "loss", "--device", "reference"]
    line = [sys.executable, "-m", "oarlock", "train", STARTUP, MAIN, *flags]
    subprocess.run(line, stdout=terminal, env=os.environ | {"TERM": "xterm", "COLUMNS": "100"}, check=True, timeout=120)
    os.write(terminal, b"\0")
    shown = b""
    while not shown.endswith(b"\0"):
        shown += os.read(screen, 4096)
    os.close(screen), os.close(terminal)
    assert b"loss" in shown.partition(b"2/2")[2]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "was not fed"),
        ("--feed absent", "cannot read absent"),
        ("--feed nothing", "holds no batches"),
        ("--feed uneven.npz", "different numbers of batches"),
        ("--feed bad.npz", "step 1, on batch 0 of bad.npz"),
        ("--feed folder --fetch los", "'los'"),
        ("--feed folder --resume stacked.npz", "not a checkpoint"),
        ("--feed folder --log-every 1 --checkpoint no/folder", "cannot write"),
    ],
)
def test_a_bad_run_stops_with_the_cause(train, flags, message):
    Path("nothing").mkdir()
    np.savez("uneven.npz", x=np.zeros((2, 16, 4)), label=np.zeros((3, 16, 1), "int64"))
    np.savez("bad.npz", x=np.zeros((2, 4)), label=[[0], [3]])
    outcome = train(f"--steps 2 {flags}")
    assert (outcome.status, outcome.out) == (1, "") and message in outcome.err
