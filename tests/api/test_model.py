"""`load` and `predict`: the ways to name a model and its inputs, and the errors for bad ones."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import oarlock
from oarlock import DeviceError, FormatError, InputError, TensorSpec
from oarlock.cli.commands.demo import FILES as DIGITS
from tests.api.classifier import FIXTURES, MAIN, MODEL, recorded

WEIGHTS = MODEL.with_suffix(".pdiparams")
FEED, EXPECTED = recorded()


@pytest.fixture(scope="module", params=["cpu", "reference"])
def model(request):
    return oarlock.load(MODEL, device=request.param)


def assert_is_expected(outputs):
    assert [(array.dtype, array.shape) for array in outputs] == [(array.dtype, array.shape) for array in EXPECTED]
    np.testing.assert_allclose(outputs[0], EXPECTED[0], atol=1e-5)
    np.testing.assert_array_equal(outputs[1], EXPECTED[1])


def test_specs_show_free_sizes(model):
    assert model.inputs == [TensorSpec("x", np.float32, (None, 4)), TensorSpec("offset", np.int64, (None, 1))]
    assert [(spec.dtype, spec.shape) for spec in model.outputs] == [(np.float32, (None, 3)), (np.int64, (None,))]


def test_inputs_go_by_name_or_in_order(model):
    assert_is_expected(model.predict(dict(reversed(FEED.items()))))
    assert_is_expected(model.predict(list(FEED.values())))


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_a_trained_model_gives_paddles_answer_at_any_batch_size(device):
    model, line = oarlock.load(DIGITS, device=device), np.load(DIGITS / "line.npy")
    expected = np.load(FIXTURES / "digits_scores.npy")
    for count in (1, 3, 1):
        np.testing.assert_allclose(model.predict(line.repeat(count, 0))[0], expected.repeat(count, 0), atol=1e-5)


def test_a_model_is_named_by_file_prefix_folder_or_bytes(tmp_path):
    folder = tmp_path / "a 模型"
    folder.mkdir()
    shutil.copy(MODEL, folder / "net.pdmodel")
    shutil.copy(WEIGHTS, folder / "net.pdiparams")
    for path in (folder / "net.pdmodel", str(folder / "net"), folder):
        assert_is_expected(oarlock.load(path).predict(FEED))
    assert_is_expected(oarlock.load(MODEL.read_bytes(), WEIGHTS.read_bytes()).predict(FEED))


def unaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


@pytest.mark.parametrize(
    "change",
    [
        np.float64,
        np.asfortranarray,
        np.ndarray.tolist,
        unaligned,
        lambda x: x.astype(">f4"),
        lambda x: x.repeat(2, 1)[:, ::2],
    ],
)
def test_other_widths_and_memory_orders_are_converted(model, change):
    assert_is_expected(model.predict({"x": change(FEED["x"]), "offset": FEED["offset"].astype(np.int32)}))


def test_inputs_are_never_written_and_outputs_are_the_callers(model):
    feed = {name: array.copy() for name, array in FEED.items()}
    kept = model.predict(feed)
    for array in model.predict({"x": -feed["x"], "offset": feed["offset"]}):
        array[...] = 0
    assert_is_expected(kept)
    assert_is_expected(model.predict(feed))
    np.testing.assert_equal(feed, FEED)


def test_an_empty_batch_gives_empty_outputs(model):
    assert [x.shape for x in model.predict({name: x[:0] for name, x in FEED.items()})] == [(0, 3), (0,)]


def test_threads_that_share_a_model_get_the_serial_results(model):
    feeds = [{name: array[: 1 + n % 5] for name, array in FEED.items()} for n in range(64)]
    with ThreadPoolExecutor(8) as pool:
        np.testing.assert_equal(list(pool.map(model.predict, feeds)), list(map(model.predict, feeds)))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (FEED | {"ofset": FEED["offset"]}, "no input named 'ofset'.*did you mean 'offset'"),
        ({"x": FEED["x"]}, "'offset' was not fed"),
        (FEED["x"], "takes 2 inputs"),
        (FEED | {"x": FEED["x"][0]}, r"'x' has the wrong rank: got \[4\], but expected \[\?, 4\]"),
        (FEED | {"x": FEED["x"][:, :3]}, "'x' has the wrong size"),
        (FEED | {"x": FEED["x"][:2]}, "do not broadcast"),
        (FEED | {"x": "text"}, "'x' must hold float32"),
        (FEED | {"x": None}, "'x' must hold float32"),
        (FEED | {"x": [[1.0], [1.0, 2.0]]}, "'x' is not an array"),
        (FEED | {"offset": FEED["offset"] + 0.5}, "'offset' must be int64"),
    ],
)
def test_a_bad_input_is_named_and_the_model_goes_on(model, inputs, message):
    with pytest.raises(InputError, match=message):
        model.predict(inputs)
    assert_is_expected(model.predict(FEED))


@pytest.mark.parametrize(
    ("program", "weights", "message"),
    [
        (None, None, "does not exist"),
        (b"", None, "is empty"),
        (b"some notes\n", None, "is not a Paddle"),
        (b"\x80\x04K\x01.", None, "pickle"),
        (MODEL.read_bytes()[:300], WEIGHTS.read_bytes(), "truncated"),
        (MODEL.read_bytes(), None, "net.pdiparams is not beside it"),
        (MODEL.read_bytes(), WEIGHTS.read_bytes()[:-1], "net.pdiparams is truncated"),
        (MODEL.read_bytes(), (DIGITS / "reader.pdiparams").read_bytes(), "does not hold this program's weights"),
        (WEIGHTS.read_bytes(), None, "weights but no program"),
    ],
    ids=range(9),
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, program, weights, message):
    for name, data in {"net.pdmodel": program, "net.pdiparams": weights}.items():
        if data is not None:
            (tmp_path / name).write_bytes(data)
    with pytest.raises(FormatError, match=message) as caught:
        oarlock.load(tmp_path / "net.pdmodel")
    assert str(tmp_path) in str(caught.value)


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"path": 3}, InputError),
        ({"device": "tpu"}, DeviceError),
        ({"device": "cuda:99"}, DeviceError),
        ({"precision": "int8"}, InputError),
        ({"threads": 0}, InputError),
    ],
)
def test_a_bad_argument_is_refused(arguments, error):
    with pytest.raises(error):
        oarlock.load(**{"path": MODEL, **arguments})


def test_an_absent_device_in_a_list_is_skipped():
    assert_is_expected(oarlock.load(MODEL, device=["cuda:99", "cpu"]).predict(FEED))


def test_load_program_brings_a_models_weights_along():
    program = oarlock.load_program(MODEL)
    assert_is_expected(oarlock.Executor(program).run(FEED, [spec.name for spec in program.outputs]))


def test_load_program_does_without_weights(tmp_path):
    for path in (shutil.copy(MODEL, tmp_path), shutil.copy(MODEL, tmp_path / "__model__"), MODEL.read_bytes()):
        assert not oarlock.Executor(oarlock.load_program(path)).scope


def test_a_training_program_leaves_the_weights_of_an_export_beside_it_alone(tmp_path):
    shutil.copy(WEIGHTS, tmp_path / "__params__")
    assert not oarlock.Executor(oarlock.load_program(shutil.copy(MAIN, tmp_path))).scope


def test_importing_oarlock_loads_no_package_but_numpy():
    check = (
        "import sys, oarlock; print(*{'typer', 'rich', 'safetensors', 'llvmlite', 'google.protobuf'} & {*sys.modules})"
    )
    assert subprocess.run([sys.executable, "-c", check], capture_output=True, check=True).stdout.split() == []
