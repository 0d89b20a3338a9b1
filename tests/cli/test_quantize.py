"""`oarlock quantize`."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest

import oarlock
from oarlock.cli.commands import quantize as quantize_command
from tests.api.classifier import MODEL
from tests.api.quantizable import WIDTH, paddle_dense, paddle_quantised, samples, write_samples
from tests.batch.folders import write_inputs
from tests.importers.mindir_files import scaling_model


@pytest.fixture
def quantize(command, tmp_path):
    paddle_dense(tmp_path / "m.pdmodel")
    write_samples("in", 8)
    return lambda flags="-o r.json": command("quantize", "m.pdmodel", "in", *flags.split())


def assert_refused(outcome, message):
    assert (outcome.status, outcome.err.count("\n")) == (1, 1) and message in outcome.err
    assert not os.path.exists("r.json")


def test_it_saves_the_recipe_that_the_function_finds(quantize):
    report = quantize("-o r.json --tolerance 0.1 --json").report
    saved, found = oarlock.Recipe.load("r.json"), oarlock.quantize(oarlock.load("m.pdmodel"), samples(8), 0.1)
    assert report["layers"] == saved.layers == found.layers and report["error"] == saved.error == found.error
    assert (report["file"], report["samples"], report["speedup"]) == ("r.json", 8, saved.speedup)


@pytest.mark.parametrize("tolerance", [0, 0.1])
def test_it_shows_the_error_the_speed_up_and_the_wide_layers_and_a_pipe_gets_no_progress(quantize, tolerance):
    outcome, recipe = quantize(f"-o r.json --tolerance {tolerance}"), oarlock.Recipe.load("r.json")
    assert (outcome.status, outcome.err) == (0, "")
    assert f"error: {recipe.error:.2g}," in outcome.out and f"speed-up: {recipe.speedup:.2f}x" in outcome.out
    rows = [line.split() for line in outcome.out.splitlines() if line.startswith(("fp32", "bf16", "int8"))]
    assert rows == [[type_, name] for name, type_ in recipe.layers.items() if type_ != "int8"]


def test_a_terminal_sees_each_stage(quantize, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    outcome = quantize()
    assert outcome.status == 0 and "checking samples" in outcome.err and "measuring ranges" in outcome.err
    assert "measuring" not in outcome.out


def test_samples_are_read_as_batch_reads_them(command):
    feeds = write_inputs(Path("in"), 5)
    np.savez("in/ordered.npz", *feeds["0.npz"].values())
    Path("in/.hidden.npy").touch(), Path("in/notes.txt").touch()
    assert command("quantize", MODEL, "in", "-o", "r.json", "--json").report["samples"] == 6


def test_a_model_without_layers_is_explained(command):
    scaling_model(np.ones((16, WIDTH), "float32")).save(Path("m.mindir"))
    write_samples("in", 4)
    assert "layers: none, since" in command("quantize", "m.mindir", "in", "-o", "r.json").out


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("m.pdmodel", "would replace m.pdmodel"),
        ("in/../m.pdiparams", "would replace m.pdiparams"),
        ("in/3.npy", "which this command reads"),
        ("absent/r.json", "cannot write"),
        ("in", "not a regular file"),
    ],
)
def test_the_output_is_checked_before_the_work(quantize, monkeypatch, output, message):
    monkeypatch.setattr(quantize_command, "make_recipe", lambda *_: pytest.fail("the work began"))
    assert_refused(quantize(f"-o {output}"), message)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (Path.touch, "is damaged"),
        (lambda path: np.save(path, np.ones((2, 5))), "wrong size"),
        (lambda path: np.save(path, np.full((2, WIDTH), np.nan)), "holds NaN"),
        pytest.param(
            getattr(os, "mkfifo", None),
            "not a regular file",
            marks=pytest.mark.skipif(sys.platform == "win32", reason="needs pipes"),
        ),
    ],
)
def test_a_bad_sample_is_named(quantize, write, message):
    write(Path("in/bad.npy"))
    assert_refused(outcome := quantize(), message)
    assert str(Path("in/bad.npy")) in outcome.err


def test_too_few_samples_and_a_quantised_model_are_named(quantize, command):
    write_samples("few", 3), os.mkdir("none"), paddle_quantised(Path("slim.pdmodel"))
    for arguments, message in [
        ("m.pdmodel few", "few: 3 samples are too few"),
        ("m.pdmodel none", "none holds no .npy or .npz files"),
        ("m.pdmodel absent", "absent is not a folder"),
        ("slim.pdmodel in", "slim.pdmodel is quantised already"),
    ]:
        assert_refused(command("quantize", *arguments.split(), "-o", "r.json"), message)


@pytest.mark.parametrize("flags", ["", *(f"-o r.json --tolerance {x}" for x in (-1, "nan", "inf", "2%"))])
def test_wrong_usage_is_status_2(quantize, flags):
    assert quantize(flags).status == 2
