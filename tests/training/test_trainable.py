"""`oarlock.trainable`."""

import itertools
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import oarlock
from tests.api.classifier import MODEL, contents
from tests.importers.mindir_files import Model, scaling_model
from tests.training.tagger import FILES, MINDIR, PDMODEL, PIR, RATE, RECORDED, STATISTICS, batch, outputs, tuner
from tools.differential import archives
from tools.differential.compare import Case

# Each loss, with the optimizer and weight decay that Paddle took for it, and the outputs that it is the same on.
RUNS = [
    ("cross_entropy", "adamw", 0.1, (0, 2)),
    ("binary_cross_entropy", "momentum", 0.1, (1, 2)),
    ("squared", "sgd", 0.0, (2,)),
    ("l1", "adam", 0.1, (2,)),
    ("ctc", "adam", 0.0, (0, 2)),
]


def changed(executor, path):
    before = oarlock.load(path, device="reference").scope
    return {name for name in before if not np.array_equal(executor.scope[name], before[name])}


@pytest.mark.parametrize(
    ("path", "device"), [*((path, "reference") for path in FILES), (PDMODEL, "cpu")], ids=lambda x: str(x)[-7:]
)
@pytest.mark.parametrize(("loss", "optimizer", "decay", "suited"), RUNS)
def test_it_takes_paddles_steps(path, device, loss, optimizer, decay, suited):
    for n in suited[: 1 if device == "cpu" else None]:
        executor = tuner(path, loss, optimizer, RATE, output=outputs(path)[n], weight_decay=decay, device=device)
        losses = [executor.run(batch(loss), "loss")[0] for _ in range(3)]
        np.testing.assert_allclose(losses, RECORDED[f"{loss} losses"], rtol=1e-5)
        weights = oarlock.load(path, device="reference").scope
        for name in weights:
            np.testing.assert_allclose(executor.scope[name], RECORDED[f"{loss} {name}"], atol=1e-5, err_msg=name)
        assert changed(executor, path) == set(weights) - STATISTICS


@pytest.mark.parametrize("path", FILES)
@pytest.mark.parametrize(
    ("only", "expected"),
    [("fc*", {"fc.w", "fc.b"}), (["norm.*", "fc.b"], {"norm.scale", "norm.bias", "fc.b"}), (["conv.w"], {"conv.w"})],
)
def test_only_the_chosen_weights_change_or_get_state(path, only, expected):
    executor = tuner(path, only=only)
    executor.run(batch("cross_entropy"))
    assert changed(executor, path) == expected
    assert {name.removesuffix("@moment1") for name in executor.scope if name.endswith("@moment1")} == expected


def test_a_confident_mistake_behind_a_softmax_or_a_sigmoid_is_still_learnt_from():
    """The probability of the right answer rounds to 0, whose logarithm would have no gradient."""
    for loss, output, label in (
        ("cross_entropy", 0, np.zeros((6, 5), int)),
        ("binary_cross_entropy", 1, np.ones((6, 5, 3))),
    ):
        executor = tuner(PDMODEL, loss, output=outputs(PDMODEL)[output])
        executor.scope["fc.b"] = [-500, 0, 0]
        value, gradient = executor.run({"x": RECORDED["x"], "label": label}, ["loss", "fc.b@GRAD"])
        assert 100 < value < 600 and gradient[0] == pytest.approx(-1 if output == 0 else -1 / 3)


def test_classes_are_followed_through_a_change_of_layout(tmp_path):
    model, rng = Model(x=("float32", (2, 3, 4))), np.random.default_rng(0)
    (x,), w = model.main.inputs, rng.standard_normal((1, 3, 1), "float32")
    scores = model.main.Softmax(model.main.Mul(x, model.weight("w", w)), axis=(1,))
    model.returns(model.main.Reshape(model.main.Transpose(scores, (0, 2, 1)), (8, 3)))
    data = model.save(tmp_path / "model.mindir")
    x, label = rng.standard_normal((2, 3, 4), "float32"), rng.integers(3, size=8)
    (p,) = oarlock.load(data, device="reference").predict(x)
    loss, accuracy = tuner(data).run({"x": x, "label": label}, ["loss", "accuracy"])
    assert loss == pytest.approx(-np.log(p[np.arange(8), label]).mean()) and accuracy == (p.argmax(1) == label).mean()


def test_the_accuracy_of_ctc_is_the_share_of_rows_that_are_read_exactly():
    executor, x = tuner(PDMODEL, "ctc", learning_rate=0, blank=-1), np.random.default_rng(0).normal(0, 3, (40, 1, 3, 7))
    best = oarlock.load(PDMODEL, device="reference").predict(x)[0].argmax(2)
    texts = [[k for k, _ in itertools.groupby(row) if k != 2] for row in best]
    wrong = (
        [[*text, 0] for text in texts[:5]]
        + [text[:-1] for text in texts[5:10]]
        + [[1 - k for k in text] for text in texts[10:15]]
    )
    given = wrong + texts[15:]
    label = [text + [-1] * (6 - len(text)) for text in given]
    expected = np.mean([a == b for a, b in zip(given, texts)])
    assert 0.6 < expected < 0.9 and executor.run({"x": x, "label": label}, "accuracy")[0] == pytest.approx(expected)


def test_a_label_may_have_its_axis_of_one_or_not():
    feed = {"x": np.ones((3, 4)), "offset": np.zeros((3, 1), int)}
    flat, column = (tuner(MODEL).run(feed | {"label": label}, "loss") for label in ([0, 2, 1], [[0], [2], [1]]))
    assert flat == column


def test_the_models_own_variables_can_be_fetched_and_the_rate_set():
    executor, name = tuner(PIR, optimizer="sgd", learning_rate=0.5), outputs(PIR)[2]
    assert executor.learning_rate == 0.5
    executor.learning_rate, before = 0.25, executor.scope["fc.w"]
    scores, gradient, after = executor.run(batch("cross_entropy"), [name, "fc.w@GRAD", "fc.w"])
    np.testing.assert_allclose(scores, oarlock.load(PIR).predict(RECORDED["x"])[2], atol=1e-5)
    np.testing.assert_allclose(after, before - 0.25 * gradient)


@pytest.mark.parametrize(
    ("dtype", "fields", "spacing"),
    [("float16", {}, 2**-10), ("float32", {"data_type": 16, "raw_data": b"\x80\x3f"}, 2**-7)],
    ids=["float16", "bfloat16"],
)
def test_half_precision_weights_gather_steps_that_are_too_small_for_them(tmp_path, dtype, fields, spacing):
    model = Model(x=(dtype, (1,)))
    model.returns(model.main.Mul(*model.main.inputs, model.weight("w", np.ones(1, dtype), **fields)))
    executor = tuner(path := model.save(tmp_path / "model.mindir"), "l1", "adam", spacing / 10)
    for _ in range(21):
        executor.run({"x": [1], "label": [2]})
    executor.scope.save_mindir(tmp_path / "tuned", oarlock.load_program(path))
    assert executor.scope["w"] == oarlock.load(tmp_path / "tuned").scope["w"] == 1 + 2 * spacing


@pytest.mark.parametrize("path", FILES)
def test_a_checkpoint_or_a_pickle_goes_on_bit_for_bit(path, tmp_path):
    executor, resumed, feed = tuner(path), tuner(path), batch("cross_entropy")
    executor.run(feed)
    executor.scope.save(tmp_path / "run")
    resumed.scope.load(tmp_path / "run")
    copy = pickle.loads(pickle.dumps(executor))
    for each in (executor, resumed, copy):
        each.run(feed)
    assert contents(executor.scope) == contents(resumed.scope) == contents(copy.scope)


@pytest.mark.parametrize("path", FILES)
def test_tuned_weights_go_back_into_the_model(path, tmp_path):
    executor, feed, program = tuner(path, learning_rate=RATE), batch("cross_entropy"), oarlock.load_program(path)
    executor.run(feed)
    executor.scope.save(tmp_path / "run")
    from_checkpoint = oarlock.load(path, device="reference")
    from_checkpoint.scope.load(tmp_path / "run")
    if path == MINDIR:
        executor.scope.save_mindir(tmp_path / "tuned", program)
        from_file = oarlock.load(tmp_path / "tuned", device="reference")
    else:
        executor.scope.save_pdiparams(tmp_path / "tuned", program)
        from_file = oarlock.load(path, tmp_path / "tuned", device="reference")
    (expected,) = executor.run(feed, outputs(path)[2])
    for model in (from_checkpoint, from_file):
        np.testing.assert_allclose(model.predict(feed["x"])[2], expected, atol=1e-6)


def test_a_model_whose_scope_is_trained_in_follows_it():
    model, (startup, main) = oarlock.load(PDMODEL, device="reference"), oarlock.trainable(PDMODEL)
    before = model.predict(RECORDED["x"])[2]
    oarlock.Executor(main, startup, model.scope, device="reference").run(batch("cross_entropy"))
    assert not np.array_equal(model.predict(RECORDED["x"])[2], before)


def test_a_mindir_copy_takes_in_the_weights_that_lay_beside_the_original(tmp_path):
    (tmp_path / "data").write_bytes(np.ones(3, "float32").tobytes())
    external = {"raw_data": None, "external_data": {"location": "data", "length": 12}}
    path = scaling_model(np.ones(3, "float32"), **external).save(tmp_path / "model.mindir")
    scope = oarlock.Scope()
    scope["w"] = [1.0, 2.0, 3.0]
    scope.save_mindir(tmp_path / "tuned", oarlock.load_program(path))
    copy = oarlock.load((tmp_path / "tuned").read_bytes(), device="reference")
    assert copy.predict(np.ones(3))[0].tolist() == [1, 2, 3]


def test_statistics_are_found_inside_a_branch(tmp_path):
    model = Model(x=("float32", (2, 3)), flag=("bool", ()))
    names = "scale", "bias", "mean", "variance"
    operands = model.main.inputs[0], *(model.weight(name, np.ones(3, "float32")) for name in names)
    normalized, plain = model.function("normalized", "x scale bias mean variance"), model.function("plain", "x")
    normalized.returns(normalized.TupleGetItem(normalized.BatchNorm(*normalized.inputs), 0))
    plain.returns(plain.Neg(*plain.inputs))
    model.returns(model.main.switch(model.main.inputs[1], (normalized, *operands), (plain, operands[0])))
    executor = tuner(path := model.save(tmp_path / "model.mindir"), "squared")
    executor.run({"x": np.full((2, 3), 5), "flag": True, "label": np.zeros((2, 3))})
    assert changed(executor, path) == {"scale", "bias"}


def test_weights_are_written_only_for_their_own_format(tmp_path):
    with pytest.raises(oarlock.InputError, match="is for a MindIR program"):
        tuner().scope.save_mindir(tmp_path / "tuned", oarlock.load_program(PDMODEL))
    with pytest.raises(oarlock.InputError, match="variables that the scope lacks"):
        oarlock.Scope().save_mindir(tmp_path / "tuned", oarlock.load_program(MINDIR))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "mse"}, "no loss 'mse': use cross_entropy, "),
        ({"optimizer": ["sgd"]}, "no optimizer"),
        ({"learning_rate": float("nan")}, "learning_rate must be a finite number"),
        ({"weight_decay": -1}, "weight_decay must be a finite number"),
        ({"only": ["fc*", "head*"]}, r"matches 'head\*'; it has 'conv.w', "),
        ({"only": []}, "only must be a list"),
        ({"only": "norm.mean"}, "nothing to train"),
        ({"output": "scores"}, "no variable of that name"),
        ({"blank": "0"}, "whole numbers"),
    ],
)
def test_bad_arguments_are_refused_at_once(options, message):
    with pytest.raises(oarlock.InputError, match=message):
        oarlock.trainable(PDMODEL, **options)


@pytest.mark.parametrize(
    ("options", "label", "message"),
    [
        ({}, np.zeros((6, 5)), "'label' must be int64"),
        ({}, np.zeros(6, int), r"'label' has the wrong rank: got 1 axes, but expected \[\?, 5\] or \[\?, 5, 1\]"),
        ({}, np.zeros((5, 5), int), "'label'.*cannot reshape"),
        ({}, np.zeros((5, 6), int), r"'label' has the wrong shape: expected \[\?, 5\]"),
        ({}, np.full((6, 5), 3), "index 3 is out of range"),
        ({}, np.full((6, 5), -1), "index -1 is out of range"),
        ({"class_axis": 1}, np.zeros((6, 3), int), "a softmax along axis 2"),
        ({"loss": "binary_cross_entropy"}, np.zeros((6, 5, 3)), "is a softmax, which takes the loss cross_entropy"),
        ({"loss": "squared"}, np.zeros((1, 5, 3)), "'label'.*cannot reshape"),
        ({"loss": "ctc"}, np.tile([1, 0, 2], (6, 1)), "a class after padding"),
        ({"loss": "ctc"}, np.full((6, 1), 3), "index 3 is out of range"),
        ({"loss": "ctc", "blank": 3}, np.ones((6, 1), int), "blank 3 is not one of"),
    ],
)
def test_a_label_that_does_not_fit_changes_nothing(options, label, message):
    executor = tuner(**options)
    before = contents(executor.scope)
    with pytest.raises(oarlock.InputError, match=message):
        executor.run({"x": RECORDED["x"], "label": label})
    assert contents(executor.scope) == before


def test_a_quantised_model_is_refused(tmp_path):
    archive = Path(__file__).parents[1] / "fixtures" / "paddle_quantised.tar.xz"
    folder = archives.unpack(archive, tmp_path) / archives.case_names(archive)[0]
    with pytest.raises(oarlock.UnsupportedError, match="it is quantised"):
        oarlock.trainable(folder / Case(folder, {}).settings["model"])


def test_inference_imports_nothing_of_training():
    script = f"import sys, oarlock.cli; oarlock.load({str(PDMODEL)!r}); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "oarlock.api.finetuning" in modules
    assert [x for x in modules if x.startswith(("oarlock.training", "oarlock.parallel", "oarlock.autodiff"))] == []
