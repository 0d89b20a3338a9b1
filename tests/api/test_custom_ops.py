"""`register_op`, on files with real custom ops."""

from dataclasses import replace

import numpy as np
import pytest

import oarlock
from oarlock import InputError, OarlockError, TensorSpec, UnsupportedError
from oarlock.importers import custom, mindir, paddle
from oarlock.ir.constants import SMALL
from tests.api.classifier import FIXTURES
from tests.importers.paddle_programs import inference, op, record, variable

PADDLE = [FIXTURES / "custom.pdmodel", FIXTURES / "custom.json"]
MINDIR = FIXTURES / "custom.mindir"
with np.load(FIXTURES / "custom_paddle.npz") as recorded:
    X, EXPECTED = recorded["x"], [recorded[f"arr_{n}"] for n in range(3)]


def snake(x, *, frequency):
    return x + np.sin(frequency * x) ** 2 / frequency


def above(x, limit):
    places = np.flatnonzero(x > limit)
    return x.ravel()[places], places


def above_types(x, limit):
    return replace(x, shape=(None,)), TensorSpec("places", np.int64, (None,))


@pytest.fixture(autouse=True)
def forget_custom_ops():
    for importer in (mindir, paddle):
        importer.supported_ops()  # Rules that were first loaded during a test would be forgotten too.
    tables = [custom.RULES, custom.onnx.CUSTOM_RULES, *custom.SIGNATURES.values()]
    copies = [table.copy() for table in tables]
    yield
    for table, copy in zip(tables, copies):
        table.clear()
        table.update(copy)


@pytest.mark.parametrize("path", PADDLE, ids=lambda path: path.suffix)
def test_loading_lists_every_op_that_is_not_registered(path):
    with pytest.raises(UnsupportedError, match=r"above .*snake .*custom ops"):
        oarlock.load(path)


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize("path", PADDLE, ids=lambda path: path.suffix)
def test_custom_ops_give_the_answers_of_their_cpp_twins(path, device):
    oarlock.register_op("snake", snake)
    oarlock.register_op("above", above, infer=above_types, outputs=["Values", "Places"])
    model = oarlock.load(path, device=device)
    for got, expected in zip(model.predict(X), EXPECTED, strict=True):
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
        np.testing.assert_allclose(got, expected, atol=1e-5)
    assert [output.shape for output in model.predict(np.zeros((8, 4)))] == [(8, 4), (0,), (0,)]
    assert {"snake", "above"} <= {op.name for op in model.dry_run(X).ops if op.device == "reference"}


def test_a_mindspore_primitive_takes_the_same_kernel_and_the_last_one_registered():
    oarlock.register_op("Snake", lambda x, *, frequency: x)
    oarlock.register_op("Snake", snake)
    np.testing.assert_allclose(oarlock.load(MINDIR).predict(X)[0], EXPECTED[0], atol=1e-5)


def test_mindspores_ops_custom_tells_its_kernel_which_function_it_is():
    oarlock.register_op("Custom", lambda x, *, func_name: {"./kernels.so:Sine": np.sin}[func_name](x))
    np.testing.assert_allclose(oarlock.load(FIXTURES / "custom_aot.mindir").predict(X)[0], np.sin(X * 2) + X, atol=1e-6)


def test_what_the_file_leaves_out_takes_its_default():
    seen = []

    def kernel(x, bias=None, *, frequency, mode="plain"):
        seen.append((bias, frequency, mode))
        return x

    oarlock.register_op("Snake", kernel)
    oarlock.load(MINDIR).predict(X)
    assert seen == [(None, 1.5, "plain")]


def write_to(x, *, frequency):
    x += 1
    return x


@pytest.mark.parametrize(
    ("kernel", "infer", "message"),
    [
        (lambda x: x, None, "frequency"),
        (lambda x, *, frequency, phase: x, None, "phase"),
        (lambda x, *, frequency: x[:1], None, "its type rule does not allow"),
        (lambda x, *, frequency: (x, x), None, "gave 2 results"),
        (lambda x, *, frequency: None, None, "must hold real numbers"),
        (lambda x, *, frequency: 1 / 0, None, "kernel failed with ZeroDivisionError"),
        (write_to, None, "read-only"),
        (snake, lambda x, *, frequency: x.shape[9], "type rule failed with IndexError"),
        (snake, lambda x, *, frequency: x.shape, "must be a TensorSpec"),
        (snake, lambda x, *, frequency: replace(x, shape=(-1, 4)), "no tensor can be"),
    ],
)
@pytest.mark.parametrize("path", [*PADDLE, MINDIR], ids=lambda path: path.suffix)
def test_a_faulty_op_is_named(path, kernel, infer, message):
    oarlock.register_op("above", above, infer=above_types, outputs=["Values", "Places"])
    for name in ("snake", "Snake"):
        oarlock.register_op(name, kernel, infer=infer)
    with pytest.raises(OarlockError, match=f"[Ss]nake.*{message}"):
        oarlock.load(path).predict(X)


def on_a_constant(size):
    """y = x + shift(weight), where the weight is all ones."""
    ops = [
        op("shift", {"X": "weight"}, {"Out": "shifted"}),
        op("elementwise_add", {"X": "x", "Y": "shifted"}, {"Out": "y"}),
    ]
    variables = [variable(name, [size], persistable=name == "weight") for name in ("x", "y", "weight", "shifted")]
    return oarlock.load(inference(variables, ops), record(np.ones(size, np.float32)))


@pytest.mark.parametrize("size", [4, 2 * SMALL])
def test_a_kernel_is_called_once_for_constant_inputs(size):
    calls = []
    oarlock.register_op("shift", lambda x: calls.append(x.shape) or x + 1)
    model = on_a_constant(size)
    for _ in range(2):
        assert model.predict(np.ones(size))[0].tolist() == [3] * size
    assert calls == [(size,)]


@pytest.mark.parametrize("size", [4, 2 * SMALL])
@pytest.mark.parametrize(("kernel", "message"), [(lambda x: x[:1], "does not allow"), (lambda x: 1 / 0, "failed")])
def test_a_faulty_op_on_constant_inputs_is_named(size, kernel, message):
    oarlock.register_op("shift", kernel)
    with pytest.raises(OarlockError, match=f"shift.*{message}"):
        on_a_constant(size).predict(np.ones(size))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "relu"}, "its own rule"),
        ({"name": "ReLU"}, "its own rule"),
        ({"name": ""}, "needs a name"),
        ({"outputs": []}, "needs a name and outputs"),
        ({"kernel": 3}, "must be a function"),
        ({"kernel": lambda *xs: xs}, "must name each input"),
        ({"kernel": lambda x, frequency=1: x}, r"put it after \*"),
        ({"kernel": lambda x, weights=X: x}, r"put it after \*"),
        ({"kernel": lambda: 0}, "`infer` must be"),
    ],
)
def test_a_bad_registration_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        oarlock.register_op(**{"name": "snake", "kernel": snake, **arguments})
