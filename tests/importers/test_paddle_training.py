"""Losses, gradients, optimizers and random ops. `tools/differential/paddle_training.py` records the cases."""

import re
from pathlib import Path

import numpy as np
import pytest

import oarlock
from tests.importers.paddle_programs import op, program_desc, variable
from tools.differential import archives
from tools.differential.compare import Case, mismatches

ARCHIVE = Path(__file__).parents[1] / "fixtures" / "paddle_training.tar.xz"
CASES = archives.case_names(ARCHIVE)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    return archives.unpack(ARCHIVE, tmp_path_factory.mktemp("training"))


@pytest.mark.parametrize("name", CASES)
def test_training_matches_paddle(recorded, name):
    assert mismatches(recorded / name, "reference", seed=0) == []


# The other families need no kernels of their own, and PIR's graphs are the same.
@pytest.mark.parametrize(
    "name", [name for name in CASES if re.match("pd2-(layers|losses|models|random|mixed-O2)", name)]
)
def test_training_on_generated_kernels_matches_paddle(recorded, name):
    assert mismatches(recorded / name, "cpu", seed=0) == []


@pytest.mark.parametrize("name", [name for name in CASES if name.startswith("pd2-models")])
def test_no_op_of_a_whole_model_falls_to_the_reference(recorded, name):
    main, startup = (oarlock.load_program(recorded / name / part) for part in ("main", "startup"))
    case = Case(recorded / name, {})
    cost = oarlock.Executor(main, startup).dry_run(case.feeds[0], case.settings["fetch"])
    assert {each.device for each in cost.ops} == {"cpu"}


def test_every_family_of_recipes_is_recorded_in_both_formats():
    families = [path.stem for path in (Path(archives.__file__).parent / "paddle_training_recipes").glob("*.txt")]
    wanted = {f"{flavour}-{family}" for flavour in ("pd2", "pir") for family in families} - {"pir-fluid"}
    signals = [name for name in archives.case_names(ARCHIVE.with_name("signals.tar.xz")) if "training/" in name]
    assert {Path(name).name.rsplit("-", 2)[0] for name in (*CASES, *signals)} == wanted | {"pd1-loops", "pd2-mixed"}


@pytest.mark.parametrize("flavour", ["pd2", "pir"])
def test_the_orthogonal_initialiser_draws_orthogonal_vectors_as_long_as_its_gain(recorded, flavour):
    (folder,) = (x for x in recorded.glob(f"{flavour}-loops-*") if "Orthogonal" in (x / "outputs.txt").read_text())
    startup = oarlock.load_program(folder / Case(folder, {}).settings["startup"])
    first, second = (oarlock.Executor(startup, startup, device="reference", seed=seed).scope for seed in (0, 1))
    for n, shape in enumerate([(6, 3), (3, 6), (4, 2, 2, 2)]):
        weights = first[f"orthogonal{n}"]
        matrix = weights.reshape(shape[0], -1)
        products = min(matrix @ matrix.T, matrix.T @ matrix, key=len)
        np.testing.assert_allclose(products, 4 * np.eye(len(products)), atol=1e-5)
        assert weights.shape == shape and not np.allclose(weights, second[f"orthogonal{n}"])


def executor(*ops, **values):
    """Of a program whose persistables start as `values`, and whose other variables are what the ops write."""
    arrays = {name: np.asarray(x, None if isinstance(x, np.ndarray) else np.float32) for name, x in values.items()}
    written = {name for each in ops for slot in each["outputs"] for name in slot["variables"]} - set(values)
    kept = [variable(name, x.shape, x.dtype.name, persistable=True) for name, x in arrays.items()]
    made = oarlock.Executor(oarlock.load_program(program_desc(([*kept, *map(variable, written)], ops))), seed=0)
    made.scope.update(arrays)
    return made


@pytest.mark.parametrize("seed", [0, 5])
@pytest.mark.parametrize(
    "type_, inputs, attributes",
    [
        ("uniform_random", {}, {"shape": [64]}),
        ("gaussian_random", {}, {"shape": [64]}),
        ("truncated_gaussian_random", {}, {"shape": [64]}),
        ("randint", {}, {"shape": [64], "high": 9}),
        ("randperm", {}, {"n": 64}),
        ("dropout", {"X": "ones"}, {}),
    ],
)
def test_draws_differ_between_ops_and_runs_unless_the_op_has_a_seed(type_, inputs, attributes, seed):
    attributes = attributes | {"seed": seed} | ({"fix_seed": bool(seed)} if type_ == "dropout" else {})
    twins = executor(*(op(type_, inputs, {"Out": name}, **attributes) for name in "ab"), ones=[1] * 64)
    draws = {x.tobytes() for _ in range(2) for x in twins.run(fetch=["a", "b"])}
    assert len(draws) == (1 if seed else 4)


def test_neighbouring_draws_are_uncorrelated():
    drawing = executor(op("uniform_random", {}, {"Out": "a"}, shape=[20_000]))
    first, second = (drawing.run(fetch="a")[0] for _ in range(2))
    correlations = np.corrcoef([first[1:], first[:-1], second[1:], second[:-1]])
    assert np.abs(correlations - np.eye(4)).max() < 0.03


def test_an_initialiser_may_set_a_diagonal():
    diagonal = {"diag_num": 2, "diag_step": 3, "diag_val": 7.0}
    (x,) = executor(op("uniform_random", {}, {"Out": "a"}, shape=[3, 3], **diagonal)).run(fetch="a")
    assert np.argwhere(x == 7).tolist() == [[0, 0], [1, 1]]


def updating(type_, state, read, **attributes):
    """An optimizer op whose slots hold variables of their own names."""
    inputs = {slot: slot for slot in ["LearningRate", "Grad", *state.split(), *read.split()]}
    return op(type_, inputs, {f"{slot}Out": slot for slot in state.split()}, **attributes)


@pytest.mark.parametrize("skip", [False, True])
@pytest.mark.parametrize("use_global_beta_pow", [False, True])
def test_adam_may_skip_its_update_or_leave_the_powers_to_others(skip, use_global_beta_pow):
    state = {"Param": [1], "Moment1": [0], "Moment2": [0], "Beta1Pow": [0.9], "Beta2Pow": [0.999]}
    adam = updating("adam", " ".join(state), "SkipUpdate", use_global_beta_pow=use_global_beta_pow)
    trainer = executor(adam, **state, Grad=[3], LearningRate=[0.25], SkipUpdate=np.array([skip]))
    got = [x.item() for x in trainer.run(fetch=["Param", "Moment1", "Beta1Pow"])]
    assert got == pytest.approx([1, 0, 0.9] if skip else [0.75, 0.3, 0.9 if use_global_beta_pow else 0.81], rel=1e-4)


def test_a_master_parameter_keeps_steps_too_small_for_half_precision():
    halves = {"Param": np.ones(1, np.float16), "Grad": np.ones(1, np.float16)}
    trainer = executor(updating("sgd", "Param MasterParam", ""), **halves, MasterParam=[1], LearningRate=[2**-13])
    steps = [trainer.run(fetch="Param")[0] for _ in range(4)]
    assert (steps[0], steps[-1], steps[-1].dtype) == (1, 1 - 2**-11, np.float16)


@pytest.mark.parametrize("label", [-1, 3])
@pytest.mark.parametrize(
    "type_, scores, result",
    [("softmax_with_cross_entropy", "Logits", "Loss"), ("cross_entropy", "X", "Y"), ("nll_loss", "X", "Out")],
)
def test_a_label_out_of_range_is_an_error(type_, scores, result, label):
    loss = executor(op(type_, {scores: "p", "Label": "y"}, {result: "a"}), p=[[0.2, 0.3, 0.5]], y=np.array([[label]]))
    with pytest.raises(oarlock.InputError, match=f"{type_}.*index {label} is out of range"):
        loss.run(fetch="a")


@pytest.mark.parametrize(
    "label, frames, labels, message",
    [
        (3, 2, 1, "index 3 is out of range"),
        *[(1, *lengths, "length") for lengths in [(3, 1), (-1, 1), (2, 2), (2, -1)]],
    ],
)
def test_ctc_refuses_labels_and_lengths_out_of_range(label, frames, labels, message):
    given = {"Logits": np.zeros((2, 1, 3), "float32"), "Label": np.array([[label]], "int32")}
    given |= {"LogitsLength": np.array([frames]), "LabelLength": np.array([labels])}
    with pytest.raises(oarlock.InputError, match=f"warpctc.*{message}"):
        executor(op("warpctc", {slot: slot for slot in given}, {"Loss": "a"}), **given).run(fetch="a")
