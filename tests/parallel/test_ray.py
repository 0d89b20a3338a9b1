"""Training on a real Ray and a real Gloo, which the test starts on loopback."""

import json

import numpy as np
import pytest

import oarlock
from oarlock.cli import main
from tests.api.classifier import MAIN, STARTUP, batch
from tests.batch.folders import run_python


def test_workers_give_one_process_s_weights_even_when_one_is_killed(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.savez("samples.npz", **batch(0))
    flags = "--steps 24 --feed samples.npz --batch-size 5 --eval samples.npz --fetch loss --warmup 22 --seed 0 --json"
    line = ["train", str(STARTUP), str(MAIN), "--device", "reference", *flags.split()]
    with pytest.raises(SystemExit):
        main([*line, "--checkpoint", "alone"])
    done = run_python(
        "-m", "tests.parallel.scenarios", *line, "--checkpoint", "shared", "--ray", "--workers", 2, cwd="."
    )
    assert done.stderr.count("a worker was lost") == 1

    reports = json.loads(capsys.readouterr().out), json.loads(done.stdout)
    expected, got = ([x["values"]["loss"] for x in report["log"] + report["evaluations"]] for report in reports)
    np.testing.assert_allclose(got, expected, rtol=1e-5)
    alone, shared = oarlock.Scope(), oarlock.Scope()
    alone.load("alone"), shared.load("shared")
    assert set(shared) == set(alone) and shared["@steps"] == 24
    for name in [*alone, "@random"]:
        np.testing.assert_allclose(shared[name], alone[name], rtol=1e-5, atol=1e-6, err_msg=name)
