"""`oarlock finetune`."""

import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

import oarlock
from tests.cli.test_train_saving import before_call
from tests.cli.training import saved
from tests.training.tagger import FILES, FIXTURES, MINDIR, PDMODEL, RATE, RECORDED, batch, outputs, tuner


@pytest.fixture
def finetune(command):
    np.savez("data.npz", **batch("cross_entropy"))
    return lambda flags, path=PDMODEL: command("finetune", path, "--device", "reference", "--seed", 0, *flags.split())


@pytest.mark.parametrize("path", FILES)
def test_it_writes_the_weights_that_paddle_would_have(finetune, path):
    np.savez("l1.npz", **batch("l1"))
    flags = f"--loss l1 --scores {outputs(path)[2]} --optimizer adam --weight-decay 0.1 --learning-rate {RATE}"
    outcome = finetune(f"--steps 3 --feed l1.npz --batch-size 6 {flags} -o tuned", path)
    assert (outcome.status, outcome.err) == (0, "")
    for name, array in (oarlock.load("tuned") if path == MINDIR else oarlock.load(path, "tuned")).scope.items():
        np.testing.assert_allclose(array, RECORDED[f"l1 {name}"], atol=1e-5)


def test_it_learns_and_resumes(finetune):
    flags = "--feed data.npz --batch-size 4 --only fc* --only norm.bias --eval data.npz --json"
    report = finetune(f"{flags} --steps 40 --learning-rate 0.1 --checkpoint whole").report
    before, after = (line["values"] for line in report["evaluations"])
    assert after["loss"] < before["loss"] and after["accuracy"] > before["accuracy"]
    finetune(f"{flags} --steps 7 --learning-rate 0.1 --checkpoint part")
    finetune(f"{flags} --steps 40 --resume part --checkpoint part")
    assert saved("part") == saved("whole")


@pytest.mark.parametrize("last_axis", [(), (1,)])
def test_stacked_batches_take_their_labels_with_them(finetune, last_axis):
    x, label = RECORDED["x"].reshape(3, 2, 1, 3, 7), batch("cross_entropy")["label"].reshape(3, 2, 5, *last_axis)
    np.savez("stacked.npz", x=x, label=label)
    executor, log = tuner(), finetune("--steps 3 --feed stacked.npz --log-every 1 --json").report["log"]
    assert [line["values"]["loss"] for line in log] == [
        executor.run({"x": x[n], "label": label[n]}, "loss")[0] for n in range(3)
    ]


def test_a_run_that_would_keep_nothing_says_so(finetune):
    assert "will not be saved" in finetune("--steps 1 --feed data.npz").err


@pytest.mark.parametrize("target", ["copy/tagger.pdiparams", "copy/tagger.pdmodel", "data.npz", "run", "no/folder"])
def test_the_weights_replace_nothing_that_the_run_uses(finetune, target):
    shutil.copytree(FIXTURES, "copy")
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    outcome = finetune(f"--steps 1 --feed data.npz --checkpoint run -o {target}", "copy/tagger.pdmodel")
    assert (outcome.status, outcome.out) == (1, "") and not Path("run").exists()
    assert {path: path.read_bytes() for path in Path().rglob("*.*")} == before


def test_a_stopped_run_keeps_its_weights_beside_a_finished_runs(finetune, monkeypatch):
    finetune("--steps 2 --feed data.npz -o expected")
    Path("tuned").write_bytes(b"finished")
    before_call(monkeypatch, oarlock.Executor, "run", 2, lambda: signal.raise_signal(signal.SIGINT))
    outcome = finetune("--steps 9 --feed data.npz -o tuned")
    assert outcome.status == 130 and "the weights so far are in tuned-2" in outcome.err
    assert Path("tuned").read_bytes() == b"finished" and Path("tuned-2").read_bytes() == Path("expected").read_bytes()


@pytest.mark.parametrize(
    ("flags", "message"),
    [("--loss hinge", "no loss 'hinge'"), ("--only head*", "matches 'head*'"), ("--learning-rate 0", "trains nothing")],
)
def test_a_bad_run_stops_with_the_cause(finetune, flags, message):
    outcome = finetune(f"--steps 2 --feed data.npz {flags}")
    assert (outcome.status, outcome.out) == (1, "") and message in outcome.err
