"""`oarlock train`."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.api.classifier import MAIN, STARTUP, batch, trainer
from tests.api.regression import files, regression
from tests.cli.training import COUNT, saved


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


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        ((6, 4), (6, 1), "'y' is [6, 1] for an input of [?], so it is either 6 batches, or one"),
        ((6, 4), (6, 3), "'y' is [6, 3] for an input of [?], which makes 6 batches, but 'x' is [6, 4]"),
        ((6, 1, 4), (6,), "'x' is [6, 1, 4] for an input of [?, 4], which makes 6 batches, but 'y' is [6]"),
    ],
)
def test_arrays_that_may_be_one_batch_or_many_are_refused(command, x, y, message):
    np.savez("data.npz", x=np.ones(x), y=np.ones(y))
    outcome = command("train", *files("two_optimizers"), "--steps", 2, "--feed", "data.npz")
    assert (outcome.status, outcome.out) == (1, "") and f"data.npz is ambiguous: {message}" in outcome.err


@pytest.mark.parametrize(("x", "y"), [((3, 1, 4), (3, 1)), ((3, 5, 4), (5,)), ((3, 3, 4), (3,)), ((5, 4), (3, 5))])
def test_batches_of_one_row_and_arrays_for_every_batch_are_taken(command, x, y):
    rng, executor = np.random.default_rng(0), regression("two_optimizers")
    x, y = rng.random(x), rng.random(y)
    np.savez("data.npz", x=x, y=y)
    feeds = [{"x": x[n] if x.ndim == 3 else x, "y": y[n] if y.ndim == 2 else y} for n in range(3)]
    flags = ["--steps", 3, "--feed", "data.npz", "--log-every", 1, "--device", "reference", "--json"]
    log = command("train", *files("two_optimizers"), *flags).report["log"]
    assert [line["values"]["loss"] for line in log] == [executor.run(feed, "loss")[0].item() for feed in feeds]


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
