"""What every format gets from `Source`, on ONNX files: variables, training, recipes, commands and custom ops."""

import pickle
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import oarlock
from oarlock import InputError
from oarlock.importers.onnx import registry
from tests.api.quantizable import distance, samples, write_samples
from tests.cli.conftest import command  # noqa: F401
from tests.onnx.files import assert_same, loaded, normal, parsed, saved
from tests.onnx.programs import PROGRAMS

NETWORK = """g (float[n,64] x) => (float[n,3] y) {
    a = Gemm<transB=1>(x, w1, b1) b = Relu(a) c = Mul(b, half) d = MatMul(c, w2) e = Relu(d) y = MatMul(e, w3)
}"""
WEIGHTS = {"w1": normal(96, 64) / 8, "b1": normal(96), "w2": normal(96, 64, seed=1) / 8, "w3": normal(64, 3) / 8}
HALF = np.float32(0.5)
X = normal(16, 64)
BATCH = {"x": X, "label": X[:, :3].argmax(1)}


def meaning(x, w1, b1, w2, w3):
    return np.maximum(np.maximum(x @ w1.T + b1, 0) * HALF @ w2, 0) @ w3


@pytest.fixture(params=["initializers", "constants", "external"])
def path(request, tmp_path):
    """The network, with its weights as PyTorch, Paddle2ONNX and the exporters of large models store them."""
    model, path = parsed(NETWORK, half=HALF, **WEIGHTS), tmp_path / "source" / "m.onnx"
    model.metadata_props.add(key="licence", value="ours")
    model.graph.doc_string = "kept"
    if request.param == "constants":
        for tensor in model.graph.initializer:
            model.graph.node.insert(0, onnx.helper.make_node("Constant", [], [tensor.name], value=tensor))
        model.graph.ClearField("initializer")
    path.parent.mkdir()
    onnx.save(model, path, save_as_external_data=request.param == "external", location="data", size_threshold=0)
    return path


def test_weights_are_variables_and_pickle_with_the_model(path):
    model = oarlock.load(path, device="reference")
    assert model.scope.keys() >= WEIGHTS.keys()
    model.scope["w3"] = -WEIGHTS["w3"]
    data = pickle.dumps(model)
    for file in path.parent.iterdir():
        file.unlink()
    assert_same(pickle.loads(data).predict(X), [-meaning(X, **WEIGHTS)])


def test_a_weight_can_be_fed_and_any_value_fetched(path):
    executor = oarlock.Executor(oarlock.load_program(path), device="reference")
    assert_same(executor.run({"x": X, "b1": np.zeros(96)}, ["a", "w3"]), [X @ WEIGHTS["w1"].T, WEIGHTS["w3"]])
    with pytest.raises(InputError, match="cannot fetch 'z'"):
        executor.run({"x": X}, "z")


def test_tuned_weights_go_back_into_an_onnx_file(path, tmp_path):
    startup, main = oarlock.trainable(path, learning_rate=0.01)
    executor = oarlock.Executor(main, startup, device="reference")
    losses = [executor.run(BATCH, "loss")[0] for _ in range(20)]
    assert losses[-1] < losses[0] / 10
    executor.scope.save_onnx(tmp_path / "tuned.onnx", oarlock.load_program(path))

    tuned, expected = onnx.load(tmp_path / "tuned.onnx"), meaning(X, **{name: executor.scope[name] for name in WEIGHTS})
    onnx.checker.check_model(tuned, full_check=True)
    assert (tuned.metadata_props[0].value, tuned.graph.doc_string) == ("ours", "kept")
    assert_same(ReferenceEvaluator(tuned).run(None, {"x": X}), [expected], tolerance=1e-4)
    assert_same(oarlock.load(tmp_path / "tuned.onnx", device="reference").predict(X), [expected], tolerance=1e-4)


def changed_by_training(data, feed, **options):
    startup, main = oarlock.trainable(data, **options)
    executor = oarlock.Executor(main, startup, device="reference")
    before = dict(oarlock.load(data, device="reference").scope)
    executor.run(feed, "loss")
    return {name for name, array in before.items() if not np.array_equal(array, executor.scope[name])}


def test_a_formulas_numbers_and_batch_norms_statistics_are_not_trained():
    text = """g (float[n,2,3,3] x) => (float[] y) {
        a = BatchNormalization(x, gain, shift, mean, variance) b = Resize(a, "", scales) c = Conv(b, w, bias)
        y = Mul(c, half)
    }"""
    weights = {name: 1 + normal(2) ** 2 for name in ("gain", "shift", "mean", "variance")}
    data = saved(text, **weights, scales=np.float32([1, 1, 2, 2]), w=normal(1, 2, 1, 1), bias=normal(1), half=HALF)
    feed = {"x": normal(4, 2, 3, 3), "label": normal(4, 1, 6, 6)}
    assert changed_by_training(data, feed, loss="l1") == {"gain", "shift", "w", "bias"}
    assert changed_by_training(data, feed, loss="l1", only=["half", "g*"]) == {"half", "gain"}


def test_gradients_pass_through_a_scan():
    text = """g (float[n,3] x) => (float[] y) <float[3] first={0,0,0}> {
        last, y = Scan<num_scan_inputs=1, body = b (s, v) => (t, u) { t = Add(s, v) u = Mul(t, w) }>(first, x)
    }"""
    x, w, label = normal(4, 3), normal(3), normal(4, 3, seed=1)
    startup, main = oarlock.trainable(saved(text, w=w), loss="l1", only="w")
    found = oarlock.Executor(main, startup, device="reference").run({"x": x, "label": label}, "w@GRAD")
    assert_same(found, [(np.sign(x.cumsum(0) * w - label) * x.cumsum(0)).sum(0) / label.size])


def test_a_recipe_puts_products_on_integers():
    data = saved(NETWORK, half=HALF, **WEIGHTS)
    recipe = oarlock.quantize(oarlock.load(data), samples(12), tolerance=0.1)
    (y,) = oarlock.load(data, precision=recipe).predict(X)
    assert 1e-4 < distance(y, meaning(X, **WEIGHTS)) < 0.1


def test_the_commands(command, path):  # noqa: F811
    write_samples("in", 2)
    np.savez("data.npz", **BATCH)
    report = command("inspect", path, "--json").report
    assert report["format"] == "ONNX"
    assert command("batch", path, "in", "out", "--device", "reference").status == 0
    assert_same([np.load("out/1.npz")["y"]], [meaning(np.load("in/1.npy"), **WEIGHTS)])
    dump = command("run", path, "in/0.npy", "--dump", "--json", "--device", "reference").report["variables"]
    assert [
        x["op"] for x in dump if x["op"] not in (None, "", "Constant")
    ] == "Gemm Relu Mul MatMul Relu MatMul".split()  # noqa: SIM905
    assert (
        command("finetune", path, "--feed", "data.npz", "--steps", 2, "--device", "reference", "-o", "t.onnx").status
        == 0
    )
    assert not np.array_equal(oarlock.load("t.onnx", device="reference").scope["w3"], WEIGHTS["w3"])
    assert "would replace" in command("finetune", path, "--feed", "data.npz", "--steps", 1, "-o", path).err


@pytest.mark.parametrize("name", ["list_built_in_a_loop", "functions_that_call_functions", "axes_that_are_fed"])
def test_control_flow_can_be_inspected_and_verified(command, name):  # noqa: F811
    program = PROGRAMS[name]
    Path("m.onnx").write_bytes(program.data)
    np.savez("feed.npz", **{spec.name: x for spec, x in zip(oarlock.load("m.onnx").inputs, program.feeds[0])})
    for arguments in (
        "inspect m.onnx --ir --plan --input feed.npz",
        "run m.onnx feed.npz --verify",
        "run m.onnx feed.npz --dump",
    ):
        outcome = command(*arguments.split())
        assert (outcome.status, outcome.err) == (0, ""), arguments


@pytest.mark.parametrize("name", ["Wave", "com.example.Wave"])
def test_a_custom_op(name, monkeypatch):
    def wave(x, phase=None, *, Frequency, table):
        return np.sin(Frequency * x) + table

    monkeypatch.setattr(registry, "CUSTOM_RULES", {})
    oarlock.register_op(name, wave)
    model = loaded("g (float[n] x) => (y) { y = com.example.Wave<Frequency=2.0, table=float[1] {3}>(x) }")
    assert_same(model.predict(X[0]), [np.sin(2 * X[0]) + 3])


def test_a_custom_op_for_another_format_leaves_onnxs_own_alone(monkeypatch):
    monkeypatch.setattr(registry, "CUSTOM_RULES", {})
    oarlock.register_op("Hardmax", lambda x: x)
    assert_same(loaded("g (float[2] x) => (y) { y = Hardmax(x) }").predict([[1.0, 5.0]]), [[0, 1]])
