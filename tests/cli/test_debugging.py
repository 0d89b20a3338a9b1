"""`run --dump`, `run --verify`, the debug log, and progress."""

import logging
import os
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import oarlock
from oarlock.backends.cpu import CpuDevice
from oarlock.ir.graph import Graph, Node, Value
from oarlock.ir.ops.elementwise import Elementwise
from tests.api.classifier import MODEL, recorded
from tests.batch.folders import write_inputs
from tests.importers.paddle_programs import RECORDED
from tests.inspection.models import branching_mindir, chain

X = np.linspace(-2, 2, 16, dtype="float32").reshape(2, 8)


@pytest.fixture
def run(command):
    def run(steps, *options):
        np.save("x", X)
        Path("m.pdmodel").write_bytes(chain(*steps))
        return command("run", "m.pdmodel", "x.npy", *options)

    return run


def test_a_dump_has_each_value_of_a_variable_that_is_overwritten(run):
    steps = [("abs", "a", "x"), ("exp", "unused", "x"), ("sqrt", "a", "a"), ("tanh", "y", "a")]
    assert run(steps, "--dump", "-o", "all.npz").out == "5 variables saved in all.npz\n"
    expected = {"x": X, "a": abs(X), "unused": np.exp(X), "a#3": abs(X) ** 0.5, "y": np.tanh(abs(X) ** 0.5)}
    with np.load("all.npz") as saved:
        assert list(saved) == list(expected)
        for name, array in expected.items():
            np.testing.assert_allclose(saved[name], array, rtol=1e-5)


def test_a_dump_gives_figures_that_leave_nan_out(run):
    steps = [("sqrt", "y", "x")]
    line = run(steps, "--dump").out.splitlines()[1]
    assert line.startswith("y = sqrt: float32[2, 8] [nan nan") and line.endswith("max 1.41421, 8 NaN")
    _, y = run(steps, "--dump", "--json").report["variables"]
    assert (y["op"], y["nan"], y["leading"]) == ("sqrt", 8, [None] * 8)
    assert y["mean"] == pytest.approx(np.sqrt(X[1]).mean())


def test_a_mindir_dump_has_weights_where_they_are_first_read(command, tmp_path):
    np.savez("feed", x=np.float32([1, 1, 1]), flag=True)
    found = command("run", branching_mindir(tmp_path / "m.mindir"), "feed.npz", "--dump", "--json").report["variables"]
    assert [x["op"] or x["name"] for x in found[:-1]] == ["x", "flag", "w", "Mul", "ReLU", "call"]
    assert [x["leading"] for x in found[3:]] == [[1, -2, 3], [1, 0, 3], [-1, 0, -3], [-1, 0, -3]]
    assert found[-1]["name"] == "output_0"


@pytest.mark.parametrize("arguments, key", [("bench", "inputs"), ("inspect", "shapes")])
def test_an_input_given_by_its_full_name_gets_no_dummy(command, tmp_path, arguments, key):
    np.savez("feed", **{"main:x": np.float32([1, 1, 1]), "main:flag": True})
    report = command(arguments, branching_mindir(tmp_path / "m.mindir"), "--input", "feed.npz", "--json").report
    assert report[key] == {"x": [3], "flag": []}


@pytest.mark.parametrize("name", RECORDED)
def test_the_dump_of_any_model_holds_paddles_outputs(command, tmp_path, name):
    inputs, outputs = RECORDED[name].runs[0]
    np.savez("feed", *inputs)
    command("run", RECORDED[name].write(tmp_path), "feed.npz", "--device", "reference", "--dump", "-o", "all.npz")
    with np.load("all.npz") as saved:
        arrays = list(saved.values())
    for want in outputs:
        assert any(x.shape == want.shape and np.allclose(x, want, 1e-4, 1e-5, equal_nan=True) for x in arrays)


@pytest.mark.parametrize("name", ["legacy-dense", "pir-nested_loops"])
def test_a_sound_device_is_verified(command, tmp_path, name):
    np.savez("feed", *RECORDED[name].runs[0][0])
    verdict = command("run", RECORDED[name].write(tmp_path), "feed.npz", "--verify", "--json").report["verify"]
    assert verdict["fault"] is None and verdict["variables"] > 5 and verdict["largest_error"] < 1e-5


STEPS = [("abs", "a", "x"), ("softmax", "b", "a"), ("exp", "c", "b"), ("tanh", "d", "c"), ("softmax", "y", "d")]


def break_the_cpu(monkeypatch, is_broken):
    """Its nodes for which `is_broken(the types of their source ops)` give the square root of what they should."""
    prepare = CpuDevice.prepare

    def wrongly(device, graph):
        graph, nodes = prepare(device, graph), []
        for node in graph.nodes:
            if is_broken([origin.type for origin in node.origins]):
                right = Value(node.outputs[0].type)
                nodes.append(replace(node, outputs=(right,)))
                node = Node(Elementwise("sqrt"), (right,), node.outputs)
                right.node, node.outputs[0].node = nodes[-1], node
            nodes.append(node)
        return Graph(graph.parameters, nodes, graph.results)

    monkeypatch.setattr(CpuDevice, "prepare", wrongly)


def test_verify_names_the_first_op_that_diverges(run, monkeypatch):
    break_the_cpu(monkeypatch, lambda types: "exp" in types)
    outcome = run(STEPS, "--verify")
    assert outcome.status == 1 and outcome.err.startswith("error: exp (") and "fused" not in outcome.err
    assert "'c' differs from the reference in 16 of 16" in outcome.err
    assert run(STEPS, "--verify", "--tolerance", "0.5").status == 0


def test_verify_finds_a_fault_that_shows_only_in_fused_ops(run, monkeypatch):
    break_the_cpu(monkeypatch, lambda types: {"exp", "tanh"} <= {*types})
    outcome = run(STEPS, "--verify")
    assert outcome.status == 1 and outcome.err.startswith("error: tanh (") and "only when ops are fused" in outcome.err


def test_verify_names_the_first_op_that_gives_nan(run):
    outcome = run([("tanh", "a", "x"), ("log", "b", "a"), ("exp", "y", "b")], "--verify")
    assert outcome.status == 1 and outcome.err.startswith("error: log (") and "NaN in 8 of 16" in outcome.err


def test_equal_infinities_agree(run):
    assert "agree with the reference" in run([("relu", "a", "x"), ("log", "y", "a")], "--verify").out


def test_the_log_follows_each_op_and_changes_no_result(caplog):
    feed, _ = recorded()
    expected = oarlock.load(MODEL).predict(feed)
    assert caplog.messages == []
    with caplog.at_level(logging.DEBUG, "oarlock"):
        model = oarlock.load(MODEL)
        got = model.predict(feed)
    assert [line.split()[0] for line in caplog.messages if "relu" in line] == ["created", "placed", "ran"]
    assert [x.tobytes() for x in got] == [x.tobytes() for x in expected]
    caplog.clear()
    model.predict(feed)
    assert caplog.messages == []


def test_the_debug_option_logs_to_standard_error_for_one_command(command):
    outcome = command("--debug", "run", MODEL, "--json")
    assert outcome.report["outputs"] and "\nran MatMul" in outcome.err
    assert "ran" not in command("run", MODEL).err


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
@pytest.mark.parametrize("arguments, sign", [("batch {} in out", "predicting"), ("inspect {} --plan", "compiling")])
def test_a_terminal_gets_progress_and_a_pipe_does_not(tmp_path, arguments, sign):
    write_inputs(tmp_path / "in", 3)
    command = [sys.executable, "-m", "oarlock", *(word.format(MODEL) for word in arguments.split())]
    screen, terminal = os.openpty()
    environment, shown = os.environ | {"TERM": "xterm"}, b""
    with subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, stderr=terminal) as process:
        os.close(terminal)
        with open(screen, "rb", 0) as file, suppress(OSError):  # Linux's way to say that the other end is closed.
            while chunk := file.read(4096):
                shown += chunk
        piped = process.stdout.read()
    assert process.returncode == 0 and sign.encode() in shown
    assert piped and b"\x1b" not in piped
