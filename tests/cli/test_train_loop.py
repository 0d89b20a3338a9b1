"""`oarlock train` on plain samples, with schedules and with held-out data."""

import os
from pathlib import Path

import numpy as np
import pytest

import oarlock
from oarlock.cli.training import samples
from oarlock.importers.source import Declared
from tests.api.classifier import MODEL, batch, trainer
from tests.api.regression import files
from tests.cli.training import saved
from tools.differential import archives
from tools.differential.compare import Case

COUNT = 10
X = np.arange(COUNT * 4, dtype="float32").reshape(COUNT, 4) / 4  # Each row starts with its number.
LABEL = np.arange(COUNT)[:, None] % 3


@pytest.fixture(autouse=True)
def _samples(train):
    """The same samples in one file, in files of unequal length, and in a file each."""
    np.savez("samples.npz", x=X, label=LABEL)
    os.mkdir("parts"), os.mkdir("each")
    for name, rows in {"a": slice(3), "b": slice(3, 3), "c": slice(3, None)}.items():
        np.savez_compressed(f"parts/{name}.npz", x=np.asfortranarray(X[rows]), label=LABEL[rows])
    for n in range(COUNT):
        np.savez(f"each/{n}.npz", x=X[n], label=LABEL[n])


def taken(train, flags):
    """The numbers of the samples that each step got."""
    log = train(f"--fetch x --fetch label --log-every 1 --json {flags}").report["log"]
    numbers = np.array([line["values"]["x"] for line in log])[..., 0].astype(int)
    assert [line["values"]["label"] for line in log] == LABEL[numbers].tolist()
    return numbers


def rates(train, flags):
    log = train(f"--feed folder --learning-rate 1 --log-every 1 --json {flags}").report["log"]
    return [line["values"]["learning_rate_0"] for line in log]


def test_each_epoch_takes_every_sample_once_in_an_order_of_its_own(train):
    numbers = taken(train, "--steps 10 --feed samples.npz --batch-size 4")
    epochs = numbers.reshape(4, COUNT)
    assert (
        numbers.shape == (10, 4) and (np.sort(epochs) == np.arange(COUNT)).all() and len(np.unique(epochs, axis=0)) == 4
    )
    assert (taken(train, "--steps 10 --feed samples.npz --batch-size 4 --seed -1") != numbers).any()


@pytest.mark.parametrize("feed", ["parts", "each"])
def test_the_order_does_not_depend_on_the_files_or_on_the_memory(train, monkeypatch, feed):
    expected = taken(train, "--steps 3 --feed samples.npz --batch-size 7")
    monkeypatch.setattr(samples, "_MOST_IN_MEMORY", 50)
    assert (taken(train, f"--steps 3 --feed {feed} --batch-size 7") == expected).all()


def test_unshuffled_samples_go_round_in_order(train):
    assert taken(train, "--steps 2 --feed parts --batch-size 13 --no-shuffle").ravel().tolist() == [
        n % COUNT for n in range(26)
    ]


def test_a_resumed_run_goes_on_with_its_shuffle_and_its_schedule(train):
    flags = "--feed parts --batch-size 4 --warmup 4 --schedule cosine --decay-steps 9"
    train(f"{flags} --steps 9 --checkpoint whole")
    train(f"{flags} --steps 3 --checkpoint part")
    train(f"{flags} --steps 9 --resume part --checkpoint part --seed 5")
    assert saved("part") == saved("whole")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--warmup 4", [0.25, 0.5, 0.75, 1, 1]),
        ("--schedule cosine", [1, 0.75, 0.25]),
        ("--schedule cosine --warmup 2", [0.5, 1, 1, 0.75, 0.25]),
        ("--schedule cosine --warmup 4", [0.25, 0.5]),
        ("--schedule cosine --decay-steps 3", [1, 0.75]),
        ("--schedule step --decay-steps 2", [1, 1, 0.1, 0.1, 0.01]),
        ("--schedule step --decay-steps 3 --decay-factor 0.5 --warmup 2", [0.5, 1, 1, 0.5]),
    ],
)
def test_schedules(train, flags, expected):
    assert rates(train, f"--steps {len(expected)} {flags} --checkpoint run") == pytest.approx(expected)
    executor, scope = trainer(), oarlock.Scope()
    for number, executor.learning_rate in enumerate(expected):
        executor.run(batch(number))
    scope.load("run")
    np.testing.assert_allclose(scope["input.w"], executor.scope["input.w"], rtol=1e-5)
    assert scope["learning_rate_0"] == 1


def test_a_schedule_scales_each_optimizers_rate_but_not_one_that_is_computed(command):
    np.savez("data.npz", x=X, y=X[:, 0])
    flags = "--steps", 1, "--feed", "data.npz", "--warmup", 4, "--device", "reference", "--json"
    values = command("train", *files("two_optimizers"), *flags).report["log"][0]["values"]
    assert sorted(rate for name, rate in values.items() if name != "loss") == [0.125 / 4, 0.25 / 4]
    assert "computes its own learning rate" in command("train", *files("computed"), *flags).err


def test_held_out_data_is_measured_without_dropout_and_changes_nothing(train):
    flags = "--steps 5 --feed parts --batch-size 4 --fetch loss --json"
    train(f"{flags} --checkpoint plain")
    evaluations = train(f"{flags} --checkpoint run --eval samples.npz --eval-every 2").report["evaluations"]
    assert [line["step"] for line in evaluations] == [0, 2, 4, 5] and saved("run") == saved("plain")
    model = oarlock.load(MODEL, device="reference")
    model.scope.load("run")
    logits = model.predict([X, np.zeros((COUNT, 1), int)])[0].astype(float)
    losses = np.log(np.exp(logits).sum(1)) - logits[np.arange(COUNT), LABEL[:, 0]]
    assert evaluations[-1]["values"]["loss"] == pytest.approx(losses.mean(), rel=1e-5)


def test_held_out_batches_count_by_their_rows(train):
    os.remove("parts/b.npz")
    lines = [train(f"--steps 0 --fetch loss --eval {path}").out.splitlines()[0] for path in ("parts", "samples.npz")]
    assert lines[0] == lines[1] and lines[0].startswith("step 0  held out:  loss ")


@pytest.mark.parametrize("format_", ["pd2", "pir"])
def test_batch_norm_is_evaluated_on_its_running_statistics(command, tmp_path, format_):
    """A sample's loss then does not depend on the others in its batch."""
    archive = Path(__file__).parents[1] / "fixtures" / "paddle_training.tar.xz"
    case = Case(folder := archives.unpack(archive, tmp_path / "cases") / f"{format_}-models-0-1", {})
    assert any("batch_norm" in name for name in oarlock.load_program(folder / "main")._source.op_counts)
    np.savez("data.npz", **case.feeds[0])
    line = "train", folder / "startup", folder / "main", "--steps", 0, "--seed", 0, "--device", "reference", "--json"
    flags = "--feed", "data.npz", "--eval", "data.npz", "--fetch", case.settings["fetch"][0], "--batch-size"
    one, all_ = (command(*line, *flags, size).report["evaluations"][0]["values"] for size in (1, 100))
    assert one == pytest.approx(all_, rel=1e-5)


def test_a_program_that_comes_with_its_variables_needs_no_startup(command):
    np.savez("data.npz", x=X, offset=LABEL)
    assert command("train", "-", MODEL, "--steps", 2, "--feed", "data.npz", "--json").report["last_step"] == 2


def test_a_program_of_one_batch_size_gets_whole_batches_and_its_other_inputs_whole():
    variables = {name: Declared(name, X.dtype, shape) for name, shape in [("x", (4, 4)), ("h", (2, 4)), ("rate", (1,))]}
    np.savez("data.npz", x=X, h=X[:2], rate=0.5)
    data = samples.Samples(Path("data.npz"), variables, 4, seed=0)
    assert {name: x.shape for name, x in data[2].items()} == {"x": (4, 4), "h": (2, 4), "rate": ()}
    assert data.left_out == 2 and [feed["x"][:, 0].tolist() for _, feed in data.each_once()] == [
        [0, 1, 2, 3],
        [4, 5, 6, 7],
    ]
    with pytest.raises(oarlock.InputError, match=r"'x' in data.npz cannot be cut into batches of 5.*--batch-size 4"):
        samples.Samples(Path("data.npz"), variables, 5, seed=0)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": X, "label": LABEL[1:]}, "different numbers of samples"),
        ({"x": X}, "holds ['x'], but the files before it hold ['label', 'x']"),
        ({"x": X[:, :3], "label": LABEL}, "is float32[3] in"),
        ({"x": X.astype(float), "label": LABEL}, "is float64[4] in"),
        ({"x": X, "label": 1}, "'label' in parts/d.npz is one number"),
        ({"x": X, "label": LABEL, "x@offsets0": [0, COUNT]}, "packed sequences"),
        ({"x": X[:1] * np.nan, "label": LABEL[:1]}, "'x' is not finite in sample 10 of parts"),
        ({"x": X[:1], "label": [[3]]}, "of parts: "),
    ],
)
def test_bad_samples_are_named(train, arrays, message):
    np.savez("parts/d.npz", **arrays)
    outcome = train("--steps 9 --feed parts --batch-size 4")
    assert outcome.status == 1 and message.replace("/", os.sep) in outcome.err


def test_bad_held_out_data_stops_the_run_before_its_first_step(train):
    np.savez("bad.npz", x=X, label=LABEL + 1)
    outcome = train("--steps 9 --feed folder --fetch loss --eval bad.npz --checkpoint run")
    assert outcome.status == 1 and "evaluating batch 0 of bad.npz" in outcome.err and not Path("run").exists()
    assert "name its loss with --fetch" in train("--steps 9 --feed folder --eval folder").err


@pytest.mark.parametrize(
    "flags",
    [
        "--batch-size 4",
        "--feed folder --no-shuffle",
        "--eval-every 2",
        "--schedule step",
        "--schedule cosine --decay-steps 2",
        "--decay-steps 5",
        "--decay-factor 0.5",
        "--schedule step --decay-steps 2 --decay-factor 0",
        "--workers 2",
        "--ray",
        "auto",
        "--ray --workers 2 --profile",
    ],
)
def test_options_that_would_be_ignored_or_train_nothing_are_refused(train, flags):
    outcome = train(f"--steps 3 {flags}")
    assert (outcome.status, outcome.out) == (2, "") and "Invalid value" in outcome.err
