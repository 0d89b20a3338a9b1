"""`--precision` in each command, and the number types that `inspect` and `profile` show."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import oarlock
from oarlock.backends.cpu.codegen.target import host_target
from oarlock.backends.cpu.peaks import Peaks
from oarlock.cli.costs import Profile
from tests.api.classifier import MAIN, MODEL, STARTUP
from tests.api.quantizable import STORED_MODEL, STORED_RECIPE, WIDTH, samples, write_samples

(X,) = samples(1)
each_precision = pytest.mark.parametrize(
    "precision", ["fp32", "fp16", "bf16", STORED_RECIPE], ids=["fp32", "fp16", "bf16", "recipe"]
)


@pytest.fixture(autouse=True)
def input_file(tmp_path):
    np.save(tmp_path / "x.npy", X)


def bits_in(path):
    with np.load(path) as saved:
        return saved["y"].tobytes()


@each_precision
def test_run_and_batch_give_the_bits_of_predict(command, precision):
    write_samples("in", 1)
    assert command("run", STORED_MODEL, "x.npy", "--precision", precision, "--verify", "-o", "y.npz").status == 0
    assert command("batch", STORED_MODEL, "in", "out", "--precision", precision).status == 0
    (expected,) = oarlock.load(STORED_MODEL, precision=precision).predict(X)
    assert bits_in("y.npz") == bits_in("out/0.npz") == expected.tobytes()


def test_the_demo_reads_its_digits_in_bf16(command):
    assert command("demo", "--precision", "bf16", "--json").report["text"] == "314159"


COMMANDS = {
    "demo": [],
    "run": [MODEL],
    "bench": [MODEL],
    "profile": [MODEL],
    "inspect": [MODEL, "--ir"],
    "batch": [MODEL, ".", "out", "--ray"],
    "train": [STARTUP, MAIN, "--steps", 1],
    "exec": [__file__],
}


@pytest.mark.parametrize("verb", COMMANDS)
def test_every_command_explains_a_precision_that_it_cannot_use(command, verb):
    Path("cut.json").write_bytes(STORED_RECIPE.read_bytes()[:100])
    cases = [("int8", 2, "oarlock quantize"), ("absent.json", 2, "'absent.json' is not"), ("cut.json", 1, "cut.json")]
    if verb != "exec":
        cases.append((STORED_RECIPE, 1, "dense.recipe.json was made for another program"))
    for precision, status, message in cases:
        outcome = command(verb, "--precision", precision, *COMMANDS[verb])
        assert outcome.status == status and message in outcome.err
    assert not os.path.exists("out")


@pytest.mark.parametrize("verb, flag", [("run", "-o"), ("profile", "--trace")])
def test_no_output_replaces_the_recipe(command, verb, flag):
    shutil.copy(STORED_RECIPE, "r.json")
    outcome = command(verb, STORED_MODEL, "--precision", "r.json", flag, "r.json")
    assert "which this command reads" in outcome.err and Path("r.json").read_bytes() == STORED_RECIPE.read_bytes()


def test_batch_resumes_by_a_recipes_content_and_not_by_its_path(command):
    def written(precision):
        return command("batch", STORED_MODEL, "in", "out", "--precision", precision, "--json").report["written"]

    write_samples("in", 4)
    shutil.copy(STORED_RECIPE, "r.json")
    Path("moved.json").write_text(json.dumps(json.loads(STORED_RECIPE.read_text()), indent=4))
    assert [written(x) for x in ("fp32", "bf16", "r.json", "r.json", "moved.json")] == [4, 4, 4, 0, 0]
    oarlock.quantize(oarlock.load(STORED_MODEL), samples(4), 0).save("r.json")
    assert written("r.json") == 4


@each_precision
def test_inspect_shows_what_a_run_in_that_precision_does(command, precision):
    flags = "--plan", "--ir", "--rewrites", "--input", "x.npy", "--precision", precision, "--json"
    report, model = command("inspect", STORED_MODEL, *flags).report, oarlock.load(STORED_MODEL, precision=precision)
    assert report["ir"]["planned"] == str(model._session.plan_ahead().graph)
    assert report["ir"]["imported"] == str(oarlock.load(STORED_MODEL, device="reference")._session.plan_ahead().graph)
    assert [(op["shapes"], op["number_type"]) for op in report["plan"]] == [
        (op.shapes, op.number_type) for op in model.dry_run(X).ops
    ]
    rewrites = {item["name"] for item in report["rewrites"]}
    assert ("narrow_product" in rewrites) == (precision != "fp32")
    assert ("quantize_layer" in rewrites) == (precision == STORED_RECIPE)


def products(command, precision):
    flags = "--plan", "--input", "x.npy", "--precision", precision, "--json"
    return [op for op in command("inspect", STORED_MODEL, *flags).report["plan"] if "MatMul" in op["name"]]


def test_each_product_has_the_type_that_this_cpu_multiplies_it_in(command):
    def types(precision):
        return [(op["number_type"], op["weight_type"]) for op in products(command, precision)[:2]]

    bf16 = ("bf16", "") if host_target().bf16_dot else ("fp32", "bf16")
    assert types("fp32") == [("fp32", "")] * 2 and types("fp16") == [("fp32", "fp16")] * 2
    assert types("bf16") == [bf16] * 2
    assert types(STORED_RECIPE) == [bf16, ("int8" if host_target().int8_dot else "fp32", "")]
    for verb, *flags in (["inspect", "--plan"], ["profile"]):
        assert "fp32 (fp16 weights)" in command(verb, STORED_MODEL, *flags, "--precision", "fp16").out


def test_bytes_count_narrow_weights_at_their_own_size(command):
    wide, narrow = (products(command, precision)[0]["bytes"] for precision in ("fp32", "fp16"))
    assert wide - narrow == pytest.approx(2 * WIDTH * 96, abs=8)  # The halves come with a scale.


def test_profile_measures_a_peak_for_each_dot_product_that_this_cpu_has(command):
    peaks, target = (
        command("profile", STORED_MODEL, "--precision", STORED_RECIPE, "--json").report["peaks"],
        host_target(),
    )
    assert (bool(peaks["bf16_gflops"]), bool(peaks["int8_gflops"])) == (bool(target.bf16_dot), bool(target.int8_dot))


def test_profile_holds_each_instruction_against_the_peak_of_its_type(capsys):
    kinds = [("cpu", "fp32", ""), ("cpu", "fp32", "fp16"), ("cpu", "bf16", ""), ("cpu", "int8", ""), ("cuda:0", "", "")]
    ops = [oarlock.OpCost("MatMul", device, 1, 50 * 10**9, 0, 1, "gemm", "", (), *types) for device, *types in kinds]
    Profile(oarlock.Cost(5, 0, tuple(ops)), Peaks(100, 200, 500, 10, "avx512", 1)).show()
    lines = capsys.readouterr().out.splitlines()
    for table in (lines[1:6], lines[8:13]):
        assert [line.split()[4] for line in table] == ["50%", "50%", "25%", "10%", "cuda:0"]
