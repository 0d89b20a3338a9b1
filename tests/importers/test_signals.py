"""Signals, complex numbers and bfloat16 against the frameworks, and then bad sizes and refusals."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import oarlock
from oarlock import FormatError, InputError, UnsupportedError
from oarlock.formats.checkpoint import read_checkpoint
from tests.importers.mindir_files import scaling_model
from tests.importers.paddle_programs import inference, op, record, variable
from tools.differential import archives
from tools.differential.compare import Case, difference, mismatches

ARCHIVE = Path(__file__).parents[1] / "fixtures" / "signals.tar.xz"
NAMES = archives.case_names(ARCHIVE)
ON_KERNELS = ["inference/pir-signals-0-0", "inference/pir-bfloat16-0-0", "inference/mindspore-2.10.0-bfloat16-0"]
Z = np.complex64([1 + 2j, -3j])


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    return archives.unpack(ARCHIVE, tmp_path_factory.mktemp("signals"))


def as_real(x):
    return np.stack([x.real, x.imag]) if x.dtype.kind == "c" else x


@pytest.mark.parametrize(
    "name, device",
    [*((name, "reference") for name in NAMES if name.startswith("inference")), *((name, "cpu") for name in ON_KERNELS)],
)
def test_results_match_the_frameworks(cases, name, device):
    case = Case(cases / name, {})
    model = oarlock.load(case.folder / case.settings["model"], device=device)
    for feed, expected in zip(case.feeds, case.expected):
        for label, got, want in zip(case.labels, model.predict(feed), expected, strict=True):
            assert got.dtype == want.dtype and difference(as_real(got), as_real(want), 1e-4) is None, label


@pytest.mark.parametrize("name", [name for name in NAMES if name.startswith("training")])
def test_training_matches_paddle(cases, name):
    assert mismatches(cases / name, "reference") == []


def load(type_, shape=(-1,), dtype="float32", inputs=None, device="reference", **attributes):
    ops = [op(type_, inputs or {"X": "x"}, {"Out": "y"}, **attributes)]
    return oarlock.load(inference([variable("x", shape, dtype), variable("y")], ops), device=device)


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_frames_of_any_length_and_a_signal_that_is_too_short(device):
    model = load("frame", device=device, frame_length=5, hop_length=2, axis=0)
    for length in (5, 6, 7, 40):
        x = np.arange(length, dtype=np.float32)
        np.testing.assert_array_equal(model.predict(x)[0], np.lib.stride_tricks.sliding_window_view(x, 5)[::2])
    for length in (0, 3, 4):
        with pytest.raises(InputError, match=r"frame .*5 elements"):
            model.predict(np.zeros(length))


TRANSFORM = {"normalization": b"backward", "forward": True}


@pytest.mark.parametrize(
    "type_, shape, dtype, attributes, cause",
    [
        ("frame", (4,), "float32", {"frame_length": 5, "hop_length": 1}, "shorter than a frame"),
        ("frame", (4,), "float32", {"frame_length": 2, "hop_length": 0}, "must be positive"),
        ("overlap_add", (4, 2), "float32", {"hop_length": -1}, "must be positive"),
        ("fft_c2c", (4, 2), "complex64", {"axes": [1, -1], **TRANSFORM}, "different axes"),
        ("fft_c2c", (4, 2), "complex64", {"axes": [], **TRANSFORM}, "needs an axis"),
        ("fft_c2c", (4, 0), "complex64", {"axes": [1], **TRANSFORM}, "at least one point"),
        ("fft_c2r", (4, 1), "complex64", {"axes": [1], **TRANSFORM}, "at least one point"),
        ("as_complex", (4, 3), "float32", {}, "a real and an imaginary part"),
    ],
)
def test_sizes_that_make_no_sense_are_named(type_, shape, dtype, attributes, cause):
    with pytest.raises(FormatError, match=f"{type_} .*{cause}"):
        load(type_, shape, dtype, **attributes)


@pytest.mark.parametrize(
    "type_",
    ["relu", "sigmoid", "softmax", "floor", "round", "rsqrt", "asin", "isinf_v2",
     "reduce_max", "arg_max", "p_norm", "squared_l2_norm", "logsumexp"],
)  # fmt: skip
def test_an_op_with_no_rule_for_complex_numbers_is_refused_by_name(type_):
    with pytest.raises(UnsupportedError, match=f"{type_} .*complex numbers.*complex64"):
        load(type_, dtype="complex64")


def test_a_complex_input_takes_real_numbers_but_not_the_other_way_round():
    (y,) = load("conj", dtype="complex64").predict([[1, 2]])
    assert (y.dtype, y.tolist()) == (np.complex64, [1, 2])
    with pytest.raises(InputError, match="'x' must hold float32 numbers, but holds complex64"):
        load("conj").predict(Z)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_complex_weights_are_read_and_saved(tmp_path, dtype):
    variables = [variable("x", dtype=dtype), variable("w", dtype=dtype, persistable=True), variable("y", dtype=dtype)]
    program, w = inference(variables, [op("elementwise_mul", {"X": "x", "Y": "w"}, {"Out": "y"})]), Z.astype(dtype)
    model = oarlock.load(program, record(w))
    np.testing.assert_array_equal(model.predict(Z + 1)[0], (Z + 1) * w, strict=True)

    model.scope.save(tmp_path / "checkpoint")
    model.scope.load(tmp_path / "checkpoint")
    model.scope.save_pdiparams(tmp_path / "weights", oarlock.load_program(program))

    for saved in (read_checkpoint(tmp_path / "checkpoint"), oarlock.load(program, tmp_path / "weights").scope):
        np.testing.assert_array_equal(saved["w"], w, strict=True)


def test_plain_models_import_nothing_for_signals(tmp_path):
    mindir, paddle = scaling_model(np.ones(2, np.float32)).save(tmp_path / "m.mindir"), tmp_path / "m.pdmodel"
    paddle.write_bytes(inference([variable("x"), variable("y")], [op("abs", {"X": "x"}, {"Out": "y"})]))
    script = """if True:
        import sys, oarlock
        for path in sys.argv[1:]:
            oarlock.load(path, device="reference").predict([[1, 2]])
        print([name for name in sys.modules if name.endswith(("complex_numbers", "fourier", "spectra"))])
    """
    done = subprocess.run([sys.executable, "-c", script, mindir, paddle], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("[]\n", "")


def test_a_complex_weight_can_be_set():
    variables = [variable(name, dtype="complex64", persistable=name == "w") for name in "xwy"]
    model = oarlock.load(inference(variables, [op("elementwise_add", {"X": "x", "Y": "w"}, {"Out": "y"})]), record(Z))
    model.scope["w"] = [1j, 2]
    assert model.predict(Z)[0].tolist() == [1 + 3j, 2 - 3j]


@pytest.mark.parametrize("name, slope", [("exp", Z), ("sqrt", 0.5 / Z), ("reciprocal", -Z * Z)])
def test_a_gradient_from_a_complex_result_takes_the_conjugate_slope(name, slope):
    variables = [variable(each, dtype="complex64") for each in "xy"]
    program = inference(variables, [op(f"{name}_grad", {"Out": "x", "Out@GRAD": "x"}, {"X@GRAD": "y"})])
    np.testing.assert_allclose(oarlock.load(program, device="reference").predict(Z)[0], Z * slope.conj(), atol=1e-5)


def test_einsum_with_nothing_to_sum():
    model = load("einsum", (2,), "complex64", {"Operands": "x x"}, equation=b"i,i->i")
    np.testing.assert_allclose(model.predict(Z)[0], Z * Z)
