"""The stand-in for ONNX Runtime."""

import numpy as np
import pytest

from oarlock import OarlockError
from oarlock.compat import onnxruntime
from oarlock.compat.onnxruntime import errors
from tests.api.classifier import MODEL
from tests.onnx.files import parsed, saved

EXEC = ["-m", "oarlock", "exec"]
GRAPH = """
    g (float[batch,2] x, float[2] shift) => (float[batch,2] y, int64[batch,1] best) {
        y = Add(x, shift) best = ArgMax<axis=1>(y)
    }
"""
X = np.array([[1, 5], [4, 2]], np.float32)
IMPORTS_IT = "import onnxruntime; print(onnxruntime.InferenceSession.__module__)"


@pytest.fixture
def path(tmp_path):
    model = parsed(GRAPH, shift=np.array([1, -1], np.float32))
    model.metadata_props.add(key="character", value="a\nb")
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    return tmp_path / "m.onnx"


@pytest.fixture
def session(path):
    return onnxruntime.InferenceSession(path, providers=[("CPUExecutionProvider", {})])


def test_a_session_describes_its_model(session):
    assert session.get_inputs() == [onnxruntime.NodeArg("x", "tensor(float)", ["batch", 2])]
    assert [(y.name, y.type) for y in session.get_outputs()] == [("y", "tensor(float)"), ("best", "tensor(int64)")]
    assert [x.name for x in session.get_overridable_initializers()] == ["shift"]
    assert session.get_modelmeta().custom_metadata_map == {"character": "a\nb"}
    assert session.get_providers() == ["CPUExecutionProvider"]


def test_outputs_come_in_the_order_asked_for(session):
    assert [y.tolist() for y in session.run(None, {"x": X})] == [[[2, 4], [5, 1]], [[1], [0]]]
    assert [y.tolist() for y in session.run(["best", "y"], {"x": X})] == [[[1], [0]], [[2, 4], [5, 1]]]


def test_an_initializer_is_overridden_for_one_run(session):
    assert session.run(["y"], {"x": X, "shift": np.zeros(2, np.float32)})[0].tolist() == X.tolist()
    assert session.run(["y"], {"x": X})[0].tolist() == [[2, 4], [5, 1]]


@pytest.mark.parametrize(
    "names, feed, cause", [(["z"], {"x": X}, "'z'"), (None, {}, "'x'"), (None, {"x": X[0]}, "'x'")]
)
def test_a_bad_run_is_an_invalid_argument(session, names, feed, cause):
    with pytest.raises(errors.InvalidArgument, match=cause):
        session.run(names, feed)


@pytest.mark.parametrize(
    "model, error",
    [
        ("absent.onnx", errors.NoSuchFile),
        (b"not a model", errors.InvalidProtobuf),
        (MODEL, errors.InvalidProtobuf),
        (saved("g (float[2] x) => (y) { y = com.example.Unknown(x) }"), errors.NotImplemented),
    ],
    ids=["absent", "damaged", "paddle", "unknown op"],
)
def test_a_bad_model_has_onnx_runtimes_error(model, error):
    assert issubclass(error, OarlockError)
    with pytest.raises(error):
        onnxruntime.InferenceSession(model)


def test_an_absent_provider_is_passed_over(path):
    with pytest.warns(UserWarning, match="DmlExecutionProvider"):
        session = onnxruntime.InferenceSession(path, providers=["DmlExecutionProvider", "CPUExecutionProvider"])
    assert session.get_providers() == ["CPUExecutionProvider"]


def test_what_is_left_out_says_so(session):
    with pytest.raises(AttributeError, match=r"io_binding is not part of"):
        session.io_binding()


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """A package that plays the real ONNX Runtime."""
    (tmp_path / "site").mkdir()
    (tmp_path / "site/onnxruntime.py").write_text("class InferenceSession: ...")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))


@pytest.mark.parametrize("is_asked", [False, True])
def test_the_real_one_is_hidden_only_when_asked(python, installed, is_asked):
    owner = "oarlock.compat.onnxruntime.session\n" if is_asked else "onnxruntime\n"
    child = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {IMPORTS_IT!r}])"
    assert python(f"{child}; {IMPORTS_IT}", [*EXEC, *["--onnxruntime"] * is_asked]) == (0, 2 * owner, "")
    script = f"import oarlock.compat; oarlock.compat.install(onnxruntime={is_asked}); {IMPORTS_IT}"
    assert python(script) == (0, owner, "")


def test_one_that_is_imported_already_is_an_error(python, installed):
    status, _, error = python("import onnxruntime, oarlock.compat; oarlock.compat.install(onnxruntime=True)")
    assert status == 1 and "another onnxruntime is imported already" in error


def test_the_modules_that_clients_import(python):
    script = """
        from onnxruntime import GraphOptimizationLevel, SessionOptions, get_device
        from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
        print(get_device())
        import onnxruntime.quantization
    """
    status, out, error = python(script, [*EXEC, "--onnxruntime"])
    assert (status, out) == (1, "CPU\n") and "onnxruntime.quantization is not part of" in error
