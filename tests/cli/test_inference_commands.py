"""`demo`, `run`, `bench` and `profile`, and what all commands share."""

import itertools
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from oarlock.cli.commands.demo import FILES as DIGITS
from tests.api.classifier import MODEL, recorded

FEED, EXPECTED = recorded()


@pytest.fixture(autouse=True)
def input_files(tmp_path):
    for name, array in FEED.items():
        np.save(tmp_path / name, array)
    np.savez(tmp_path / "named", **FEED)
    np.savez(tmp_path / "ordered", *FEED.values())
    np.save(tmp_path / "objects", np.array([{}]))
    (tmp_path / "cut.npz").write_bytes((tmp_path / "named.npz").read_bytes()[:-30])
    (tmp_path / "empty.npy").touch()


def test_the_demo_shows_its_input_answer_and_time_even_in_ascii():
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    done = subprocess.run([sys.executable, "-m", "oarlock", "demo"], capture_output=True, text=True, env=environment)
    assert (done.returncode, done.stderr) == (0, "")
    assert "###" in done.stdout and "reads: 314159" in done.stdout and " ms" in done.stdout


def test_the_demo_runs_on_the_reference(command):
    assert command("demo", "--device", "cuda:99,reference", "--json").report["text"] == "314159"


@pytest.mark.parametrize("inputs", ["x.npy offset.npy", "offset=offset.npy x.npy", "named.npz", "ordered.npz"])
def test_run_reads_inputs_by_name_or_in_order(command, inputs):
    outcome = command("run", MODEL, *inputs.split(), "-o", "out.npz")
    assert (outcome.status, outcome.err) == (0, "") and "float32[5, 3]" in outcome.out
    with np.load("out.npz") as saved:
        for got, expected in zip(saved.values(), EXPECTED, strict=True):
            np.testing.assert_allclose(got, expected, atol=1e-5)


@pytest.mark.parametrize(
    "arguments",
    [
        "named.npz -o named.npz",
        "named.npz --dump -o model/../named.npz",
        "x=x.npy offset.npy -o x.npy",
        "named.npz -o model/classifier.pdmodel",
        "named.npz -o model/classifier.pdiparams",
        "named.npz --params other -o other",
    ],
)
def test_run_replaces_no_file_that_it_reads(command, arguments):
    os.mkdir("model")
    shutil.copy(MODEL, "model")
    for place in ("model", "other"):
        shutil.copy(MODEL.with_suffix(".pdiparams"), place)
    output = Path(arguments.split()[-1])
    before, outcome = output.read_bytes(), command("run", "model", *arguments.split())
    assert outcome.status == 1 and "which this command reads" in outcome.err and output.read_bytes() == before


def test_run_replaces_an_earlier_output(command):
    assert command("run", MODEL, "named.npz", "-o", "ordered.npz").status == 0
    with np.load("ordered.npz") as saved:
        np.testing.assert_allclose(next(iter(saved.values())), EXPECTED[0], atol=1e-5)


def test_run_gives_values_in_strict_json(command):
    np.save("x.npy", np.where(np.arange(5)[:, None] == 0, np.nan, FEED["x"]))
    logits = command("run", MODEL, "x.npy", "offset.npy", "--json").report["outputs"][0]["values"]
    assert logits[0] == [None] * 3
    np.testing.assert_allclose(logits[1:], EXPECTED[0][1:], atol=1e-5)


def test_run_says_when_it_makes_inputs_up(command):
    outcome = command("run", MODEL, "--shape", "x=7,4")
    assert "dummy values for x, offset" in outcome.err and "float32[7, 3]" in outcome.out


def test_bench_prints_each_step_and_the_summary(command):
    labels = [line.split(":")[0] for line in command("bench", DIGITS, 2, 1, "--shape", "2,1,16,40").out.splitlines()]
    assert labels == ["input image", "step 1", "step 2", "average", "median", "p99", "load", "first run", "peak memory"]


def test_bench_summarises_the_steps_that_it_timed(command):
    report = command("bench", MODEL, 5, "--input", "x.npy", "--json").report
    steps = sorted(report["step_seconds"])
    assert report["inputs"] == {"x": [5, 4], "offset": [1, 1]} and len(steps) == 5
    assert report["average_seconds"] == pytest.approx(sum(steps) / 5) and report["median_seconds"] == steps[2]


def test_profile_shows_source_ops_peaks_and_a_trace(command):
    report = command("profile", DIGITS, "--input", DIGITS / "line.npy", "--trace", "trace.json", "--json").report
    assert report["peaks"]["gflops"] > 0
    assert any(op["device"] == "cpu" and op["flops"] and "conv2d" in str(op["sources"]) for op in report["ops"])
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert [event["name"] for event in events] == [op["name"] for op in report["ops"]]
    assert all(a["ts"] + a["dur"] <= b["ts"] for a, b in itertools.pairwise(events))


def test_profile_lists_what_fell_to_the_reference(command):
    lines = command("profile", MODEL, "--device", "reference", "--top", 2).out.splitlines()
    assert "GFLOP/s" in lines[0] and lines.index("") == 3
    assert lines[-1].startswith("on the NumPy reference:") and "MatMul x2" in lines[-1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "absent"], "absent does not exist"),
        (["run", MODEL, "x.npy"], "'offset' was not fed"),
        (["run", MODEL, "named.npz", "x.npy"], "takes 2 inputs"),
        (["run", MODEL, "named.npz", "x=x.npy"], "'x' is given twice"),
        (["run", MODEL, "x=named.npz"], "names its own arrays"),
        (["run", MODEL, "absent.npy"], "cannot read absent.npy"),
        (["run", MODEL, "objects.npy"], "objects.npy is damaged, or is not"),
        (["run", MODEL, "cut.npz"], "cut.npz is damaged"),
        (["run", MODEL, "empty.npy"], "empty.npy is damaged"),
        (["run", MODEL, "named.npz", "-o", "no/out.npz"], "cannot write"),
        (["bench", DIGITS], "--shape image="),
        (["bench", MODEL, "--shape", "1,4"], "needs the name"),
        (["bench", DIGITS, "--shape", "1,1,16,8", "--shape", "image=1,1,16,9"], "has two shapes"),
        (["bench", MODEL, "--shape", "y=1,4"], "no input named 'y'"),
        (["bench", MODEL, "--shape", "x=1,5"], "wrong size"),
        (["bench", MODEL, "--shape", f"x={10**17},{10**17}"], "does not fit in memory"),
        (["profile", MODEL, "--device", "tpu"], "no device 'tpu'"),
    ],
)
def test_an_error_is_one_line_and_status_1(command, arguments, message):
    outcome = command(*arguments)
    assert (outcome.status, outcome.err.count("\n")) == (1, 1)
    assert outcome.err.startswith("error: ") and message in outcome.err


@pytest.mark.parametrize(
    "flags",
    [
        "0",
        "--shape x=1,a",
        "--shape x=-1,4",
        "--shape x=1,4 --shape x=2,4",
        "--threads 0",
        "--precision int8",
        "--nope",
    ],
)
def test_wrong_usage_is_status_2(command, flags):
    assert command("bench", MODEL, *flags.split()).status == 2


@pytest.mark.parametrize("arguments", ["run --shape 1,1,16,8", "bench --shape 1,1,16,8", "bench", "run --json"])
def test_names_from_a_file_stay_text(command, arguments):
    name = "[/b][red]\x1b[2J\x9b\n\u202e"
    text = (DIGITS / "reader.json").read_text()
    Path("odd.json").write_text(
        text.replace('"image"', json.dumps(name)).replace('"fetch_name_0"', json.dumps(name + "!"))
    )
    verb, *flags = arguments.split()
    outcome = command(verb, "odd.json", "--params", DIGITS / "reader.pdiparams", *flags)
    printed = outcome.out + outcome.err
    assert r"[/b][red]\x1b[2J\x9b\n\u202e" in printed and printed.replace("\n", "").isprintable()
