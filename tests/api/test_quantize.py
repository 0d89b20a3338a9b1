"""`oarlock.quantize`. Which types it picks depends on the CPU, so test_recipes.py has the cases that need int8."""

import numpy as np
import pytest

import oarlock
from oarlock.backends.cpu.codegen.target import host_target
from tests.api import quantizable
from tests.api.quantizable import WIDTH, distance, matrix, product, samples, save_paddle
from tests.importers.mindir_files import scaling_model
from tests.importers.paddle_programs import op


@pytest.fixture
def path(tmp_path):
    return quantizable.paddle_dense(tmp_path / "m.pdmodel")


@pytest.fixture
def model(path):
    return oarlock.load(path)


def error_on_unseen_samples(path, recipe):
    exact, narrow, unseen = oarlock.load(path), oarlock.load(path, precision=recipe), samples(32, seed=1)
    return distance(*([each.predict(x)[0] for x in unseen] for each in (narrow, exact)))


@pytest.mark.parametrize("tolerance", [0.003, 0.02, 0.1])
@pytest.mark.parametrize("name", ["paddle_dense", "mindir_dense"])
def test_the_error_on_unseen_samples_is_within_the_tolerance(tmp_path, name, tolerance):
    path = getattr(quantizable, name)(tmp_path / "model.pdmodel")
    recipe = oarlock.quantize(oarlock.load(path), samples(64), tolerance)
    assert recipe.tolerance == tolerance and 0 <= recipe.error <= tolerance and recipe.speedup > 0
    error = error_on_unseen_samples(path, recipe)
    assert error <= 1.1 * tolerance and error == pytest.approx(recipe.error, rel=0.5, abs=1e-6)


def test_a_loose_tolerance_gives_int8_where_the_cpu_gains_from_it(model):
    recipe = oarlock.quantize(model, samples(16), 0.5)
    assert list(recipe.layers) == ["a", "b", "y"]
    assert ("int8" in recipe.layers.values()) == bool(host_target().int8_dot)


def test_a_tolerance_of_0_changes_no_bit(path, model):
    recipe, (x,) = oarlock.quantize(model, samples(8), 0), samples(1, seed=1)
    assert recipe.error == 0
    assert oarlock.load(path, precision=recipe).predict(x)[0].tobytes() == model.predict(x)[0].tobytes()


def test_the_error_of_a_detector_is_that_of_what_enters_nms(tmp_path):
    """The number of boxes changes with the smallest error, so the outputs cannot be compared."""
    path = quantizable.paddle_detector(tmp_path / "m.pdmodel")
    recipe, (x,) = oarlock.quantize(oarlock.load(path), samples(64), 0.05), samples(1, seed=1, shape=(256, WIDTH))
    assert 0 < recipe.error <= 0.05
    exact, narrow = (oarlock.Executor(oarlock.load_program(path), precision=each) for each in ("fp32", recipe))
    for got, wanted in zip(*(each.run({"x": x}, ["boxes", "scores"]) for each in (narrow, exact))):
        assert distance(got, wanted) <= 0.05
    assert len(narrow.run({"x": x}, "y")[0]) == pytest.approx(len(exact.run({"x": x}, "y")[0]), rel=0.1)


def test_only_the_layers_before_a_loop_become_narrow(tmp_path):
    path = quantizable.paddle_loop(tmp_path / "m.pdmodel")
    recipe = oarlock.quantize(oarlock.load(path), samples(32), 0.05)
    assert list(recipe.layers) == ["a"] and 0 < error_on_unseen_samples(path, recipe) <= 0.05


def test_a_model_without_layers_gets_an_empty_recipe(tmp_path):
    path = scaling_model(np.float32([1, 2, 3])).save(tmp_path / "m.mindir")
    recipe = oarlock.quantize(oarlock.load(path), samples(4, shape=(3,)))
    recipe.save(tmp_path / "recipe.json")
    assert (dict(recipe.layers), recipe.error) == ({}, 0)
    assert oarlock.load(path, precision=tmp_path / "recipe.json").predict(np.ones(3))[0].tolist() == [1, 2, 3]


def test_a_models_own_state_is_left_alone_and_is_no_part_of_what_a_recipe_is_for(tmp_path):
    weights = {"w": matrix(np.random.default_rng(0), WIDTH, 64), "runs": np.zeros(1, "float32")}
    ops = [product("x", "w", "y"), op("increment", {"X": "runs"}, {"Out": "runs"}, step=1.0)]
    model = oarlock.load(path := save_paddle(tmp_path / "m.pdmodel", weights, ops))
    model.predict(samples(1)[0])
    recipe = oarlock.quantize(model, samples(16), 0.1)
    assert model.scope["runs"] == 1 and error_on_unseen_samples(path, recipe) <= 0.1


def test_a_saved_recipe_gives_the_same_bits_whatever_numpy_prints(path, model, tmp_path):
    recipe, (x,) = oarlock.quantize(model, samples(16), 0.1), samples(1, seed=1)
    with np.printoptions(legacy="1.13"):
        recipe.save(tmp_path / "m.recipe.json")
    loaded = oarlock.Recipe.load(tmp_path / "m.recipe.json")
    assert (loaded.layers, loaded.error, loaded.speedup) == (recipe.layers, recipe.error, recipe.speedup)
    forms = recipe, loaded, tmp_path / "m.recipe.json", str(tmp_path / "m.recipe.json")
    assert len({oarlock.load(tmp_path, precision=form).predict(x)[0].tobytes() for form in forms}) == 1


def test_samples_may_come_in_any_form_even_in_one_array_that_is_filled_again(model):
    def refilled():
        buffer = np.empty((16, WIDTH), "float32")
        for n, buffer[:] in enumerate(samples(8)):
            yield [buffer, {"x": buffer}, [buffer]][n % 3]

    plain, other = (oarlock.quantize(model, each, 0.1) for each in (samples(8), refilled()))
    assert (plain.error, plain.layers) == (other.error, other.layers)


def test_progress_goes_through_each_stage_once(model):
    calls = []
    oarlock.quantize(model, samples(4), progress=lambda *call: calls.append(call))
    stages = list(dict.fromkeys(stage for stage, _, _ in calls))
    assert len(stages) > 1 and calls == sorted(calls, key=lambda call: (stages.index(call[0]), call[1]))
    assert all(0 <= done <= total for _, done, total in calls)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"samples": []}, r"m\.pdmodel: 0 samples are too few.*at least 4"),
        ({"samples": samples(3)}, "3 samples are too few"),
        ({"samples": {"x": samples(4)}}, "iterable of what predict takes"),
        ({"samples": "folder"}, "iterable of what predict takes"),
        ({"samples": [*samples(4), np.ones((2, 5))]}, "sample 4: input 'x' has the wrong size"),
        ({"samples": [*samples(4), {}]}, "sample 4: .*input 'x' was not fed"),
        ({"samples": [np.full((2, WIDTH), np.nan), *samples(4)]}, "sample 0: input 'x' holds NaN"),
        *[({"tolerance": x}, "tolerance must be") for x in (-0.1, np.nan, np.inf, "0.1", True, None)],
        ({"model": "m.pdmodel"}, "a model from oarlock.load"),
        ({"progress": True}, "progress must be a function"),
    ],
)
def test_what_cannot_be_measured_is_refused(model, arguments, message):
    with pytest.raises(oarlock.InputError, match=message):
        oarlock.quantize(**{"model": model, "samples": samples(4)} | arguments)


def test_a_quantised_model_is_refused_by_name(tmp_path):
    model = oarlock.load(quantizable.paddle_quantised(tmp_path / "slim.pdmodel"))
    with pytest.raises(oarlock.InputError, match=r"slim\.pdmodel is quantised already"):
        oarlock.quantize(model, samples(4))
