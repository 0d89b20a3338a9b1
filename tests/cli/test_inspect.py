"""`oarlock inspect`. tests/inspection has its page in a browser."""

import itertools
import json
import re
import shutil
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import oarlock
from tests.api.classifier import FIXTURES, MAIN, MODEL, STARTUP
from tests.docs.test_docs import blocks
from tests.importers.paddle_programs import RECORDED, inference, op, variable
from tests.inspection.models import branching_mindir, chain

draws = pytest.mark.skipif(not find_spec("pygraphviz"), reason="needs the html extra")


def page_data(path="page.html"):
    return json.loads(re.search(r'application/json">(.*?)</script>', Path(path).read_text("utf-8"))[1])


@pytest.mark.parametrize("suffix, format_", [(".pdmodel", "ProgramDesc"), (".json", "PIR")])
def test_the_summary_counts_parameters_and_arithmetic(command, suffix, format_):
    one, ten = (
        command(
            "inspect", MODEL.with_suffix(suffix), "--shape", f"x={n},4", "--shape", f"offset={n},1", "--json"
        ).report
        for n in (1, 10)
    )
    assert one["format"] == format_ and one["inputs"][0] == {"name": "x", "dtype": "float32", "shape": [None, 4]}
    assert (one["parameters"], one["parameter_bytes"]) == (4 * 8 + 8 + 8 * 3 + 3, 4 * 67)
    products = 2 * (4 * 8 + 8 * 3)
    assert products <= one["flops"] < 1.5 * products and ten["flops"] == 10 * one["flops"] and one["flops_are_whole"]
    assert (one["op_counts"]["relu"], one["unsupported"], one["problems"]) == (1, {}, [])


@draws
def test_every_unsupported_op_is_listed(command):
    Path("m.pdmodel").write_bytes(chain(("odd\x1b[2J", "a", "x"), ("relu", "b", "a"), ("weight_only_linear", "y", "b")))
    outcome = command("inspect", "m.pdmodel", "--html", "page.html")
    assert outcome.status == 0 and "unsupported: odd\\x1b[2J" in outcome.out and "kind of GPU" in outcome.out
    assert "only the file's ops" in outcome.err
    assert [box["kind"] for box in page_data()["file"]["boxes"]][1:4] == ["unsupported", "activation", "unsupported"]
    assert command("inspect", "m.pdmodel", "--plan").status == 1
    assert list(command("inspect", FIXTURES / "custom.mindir", "--json").report["unsupported"]) == ["Snake"]


@pytest.mark.parametrize("shape", [(2, 8), (-1, -1)])
def test_a_model_that_load_refuses_is_never_called_supported(command, shape):
    """Every op has a rule, so the fault shows only in a plan. With free sizes, nothing is measured."""
    variables = [variable("x", shape), variable("y", shape)]
    Path("m.pdmodel").write_bytes(inference(variables, [op("cast", {"X": "x"}, {"Out": "y"}, out_dtype=32)]))
    with pytest.raises(oarlock.UnsupportedError) as refusal:
        oarlock.load("m.pdmodel")
    assert command("inspect", "m.pdmodel", "--json").report["problems"] == [str(refusal.value)]
    shown = command("inspect", "m.pdmodel").out
    assert "dtype number 32" in shown and "unsupported: none" not in shown
    assert "dtype number 32" in command("inspect", "m.pdmodel", "--plan").err


def test_only_what_load_accepts_is_called_supported(command):
    shutil.copy(MODEL, "no_weights.pdmodel")
    assert "unsupported: none" in command("inspect", MODEL).out
    assert "unsupported: none" not in command("inspect", "no_weights.pdmodel").out
    training = command("inspect", MAIN).out
    assert "load_program" in training and "unsupported: none" not in training


@pytest.mark.parametrize("weights", [None, b"short"])
def test_a_model_without_sound_weights_has_a_summary(command, weights):
    shutil.copy(MODEL, "m.pdmodel")
    if weights:
        Path("m.pdiparams").write_bytes(weights)
    report = command("inspect", "m.pdmodel", "--json").report
    assert report["parameters"] == 67 and report["flops"] and "m.pdiparams" in report["problems"][0]


@draws
@pytest.mark.parametrize("program", [MAIN, STARTUP])
def test_training_programs_have_a_summary_and_a_page(command, program):
    report = command("inspect", program, "--json", "--html", "page.html", "--device", "reference").report
    assert report["problems"] == [] and len(page_data()["file"]["boxes"]) >= sum(report["op_counts"].values())


def test_free_sizes_leave_only_the_arithmetic_and_the_plan_unknown(command):
    Path("m.pdmodel").write_bytes(chain(("relu", "y", "x"), shape=(-1, -1)))
    assert "unknown without --shape" in command("inspect", "m.pdmodel").out
    assert "choose its sizes with --shape" in command("inspect", "m.pdmodel", "--plan").err
    assert command("inspect", "m.pdmodel", "--shape", "3,5", "--json").report["flops"] == 15
    assert "wrong rank" in command("inspect", "m.pdmodel", "--shape", "3").err


def test_the_plan_is_what_runs(command):
    plan = command("inspect", MODEL, "--plan", "--json").report["plan"]
    cost = oarlock.load(MODEL).dry_run([np.ones((1, 4)), [[1]]])
    assert [(op["name"], op["kernel"], op["device"], op["shapes"], tuple(op["sources"])) for op in plan] == [
        (op.name, op.kernel, op.device, op.shapes, op.sources) for op in cost.ops
    ]
    assert re.search(r"cpu +MatMul\S* +\w+ .*matmul_v2, elementwise_add, relu", command("inspect", MODEL, "--plan").out)
    assert "reference: Cast" in command("inspect", MODEL, "--plan", "--device", "reference").out


def test_the_planned_ir_is_that_of_a_loaded_model(command):
    report = command("inspect", MODEL, "--ir", "--json").report
    plans = [oarlock.load(MODEL, device=device)._session.plan_ahead() for device in ("reference", "cpu")]
    assert report["ir"] == {"imported": str(plans[0].graph), "planned": str(plans[1].graph)}
    assert "fused {" in report["ir"]["planned"] and "fused {" not in report["ir"]["imported"]
    assert "as imported:\n{imported}\n\nas planned:\n{planned}\n".format(**report["ir"]) in (
        command("inspect", MODEL, "--ir").out
    )
    assert "rewrites" not in report


def test_the_ir_in_the_docs_is_real(command):
    assert blocks("docs/commands.md", "text") in command("inspect", MODEL, "--ir").out


def test_rewrites_name_the_ops_of_the_file(command):
    Path("m.pdmodel").write_bytes(chain(("matmul_v2", "a", "x", "x"), ("relu", "y", "a"), shape=(8, 8)))
    report = command("inspect", "m.pdmodel", "--rewrites", "--json").report
    sources = ["matmul_v2 (op 1, which writes 'a')", "relu (op 2, which writes 'y')"]
    assert report["rewrites"] == [{"name": "fuse_epilogue", "sources": sources}] and "ir" not in report
    assert f"0  fuse_epilogue  {sources[0]}, relu\n" in command("inspect", "m.pdmodel", "--rewrites").out
    assert "rewrites applied: none" in command("inspect", "m.pdmodel", "--rewrites", "--device", "reference").out


def test_the_ir_keeps_free_sizes_and_needs_no_shape(command):
    Path("m.pdmodel").write_bytes(chain(("relu", "y\a\x1b[2J", "x"), ("tanh", "y", "y\a\x1b[2J"), shape=(-1, -1)))
    for flags in ((), ("--shape", "3,5")):
        outcome = command("inspect", "m.pdmodel", "--ir", *flags)
        assert outcome.status == 0
        assert r"%1: f32[n0,n1] = max(%0, 0.0)  # relu (op 1, which writes 'y\x07\x1b[2J')" in outcome.out


def test_an_ir_whose_form_depends_on_a_size_needs_the_shape(command):
    """Squeezing with no axes drops those of size 1, so the rank of the result depends on the sizes."""
    Path("m.pdmodel").write_bytes(chain(("squeeze2", "y", "x"), shape=(-1, -1)))
    outcome = command("inspect", "m.pdmodel", "--ir")
    assert outcome.status == 1 and "choose its sizes with --shape" in outcome.err and "squeeze2" in outcome.out
    assert "%1: f32[5] = reshape(%0)" in command("inspect", "m.pdmodel", "--ir", "--shape", "1,5").out


def test_variables_without_values_are_inputs_of_the_ir(command):
    shutil.copy(MODEL, "no_weights.pdmodel")
    for path in (MAIN, "no_weights.pdmodel"):
        planned = command("inspect", path, "--ir", "--json").report["ir"]["planned"]
        assert re.search(r"input %\d+: f32\[4,8\]  # ", planned)
    assert "uniform(" in command("inspect", STARTUP, "--ir").out


@pytest.mark.parametrize("flag", ["--ir", "--rewrites"])
def test_a_model_with_an_unsupported_op_has_a_summary_but_no_ir(command, flag):
    Path("m.pdmodel").write_bytes(chain(("weight_only_linear", "y", "x")))
    outcome = command("inspect", "m.pdmodel", flag)
    assert (
        outcome.status == 1
        and "unsupported: weight_only_linear" in outcome.out
        and "cannot run: weight_only_linear" in outcome.err
    )


@draws
def test_the_arena_has_live_buffers_apart(command):
    steps = [("softmax", "a", "x"), ("softmax", "b", "a"), ("softmax", "c", "b"), ("matmul_v2", "y", "a", "c")]
    Path("m.pdmodel").write_bytes(chain(*steps, shape=(16, 16)))
    report = command("inspect", "m.pdmodel", "--plan", "--html", "page.html", "--json").report
    buffers = page_data()["arena"]
    assert [(x["first"], x["last"], x["bytes"]) for x in buffers[:3]] == [(0, 3, 1024), (1, 2, 1024), (2, 3, 1024)]
    assert buffers[0]["offset"] not in (buffers[1]["offset"], buffers[2]["offset"])
    assert report["arena_bytes"] == max(x["offset"] + x["bytes"] for x in buffers)


@draws
@pytest.mark.parametrize("name", [*RECORDED, "mindir"])
def test_any_model_is_drawn_with_boxes_apart_and_arrows_leading_down(command, tmp_path, name):
    path = RECORDED[name].write(tmp_path) if name in RECORDED else branching_mindir(tmp_path / "m.mindir")
    np.savez("feed", *(RECORDED[name].runs[0][0] if name in RECORDED else ()))
    outcome = command("inspect", path, "--input", "feed.npz", "--device", "reference", "--html", "page.html")
    assert (outcome.status, outcome.err) == (0, "")
    for diagram in map(page_data().get, ("file", "plan")):
        boxes = diagram["boxes"]
        assert all(boxes[x["from"]]["centre"][1] < boxes[x["to"]]["centre"][1] for x in diagram["arrows"])
        assert any(boxes[x["to"]]["kind"] == "output" for x in diagram["arrows"])
        for a, b in itertools.combinations(boxes, 2):
            assert any(abs(p - q) >= (m + n) / 2 for p, q, m, n in zip(a["centre"], b["centre"], a["size"], b["size"]))


@pytest.mark.parametrize("verb, flag", [pytest.param("inspect", "--html", marks=draws), ("profile", "--trace")])
@pytest.mark.parametrize("suffix", [".pdmodel", ".pdiparams"])
def test_a_report_never_replaces_the_model(command, verb, flag, suffix):
    for part in (".pdmodel", ".pdiparams"):
        shutil.copy(MODEL.with_suffix(part), f"m{part}")
    outcome = command(verb, "m.pdmodel", flag, f"m{suffix}")
    assert outcome.status == 1 and "which this command reads" in outcome.err
    assert Path(f"m{suffix}").read_bytes() == MODEL.with_suffix(suffix).read_bytes()
