"""Saved recipes: those of every release stay good, and they travel with their models."""

import json
import pickle
import shutil

import numpy as np
import pytest

import oarlock
from oarlock.ray import Predictor
from tests.api.quantizable import RECIPES, STORED_MODEL, STORED_RECIPE, distance, paddle_dense, samples

(X,) = samples(1)
TEXT = STORED_RECIPE.read_text()


def bits(model):
    return model.predict(X)[0].tobytes()


@pytest.fixture(scope="module")
def expected():
    found = bits(oarlock.load(STORED_MODEL, precision=STORED_RECIPE))
    assert found != bits(oarlock.load(STORED_MODEL))
    return found


@pytest.mark.parametrize("device", ["reference", "cpu"])
@pytest.mark.parametrize("name", ["dense.pdmodel", "pair.mindir", "deep.json"])
def test_a_recipe_of_version_1_gives_its_recorded_numbers(name, device):
    path = RECIPES / name
    recipe, recorded = oarlock.Recipe.load(path.with_suffix(".recipe.json")), np.load(path.with_suffix(".npz"))

    def off(precision):
        outputs = oarlock.load(path, device=device, precision=precision).predict(recorded["x"])
        return distance(np.concatenate([y.ravel() for y in outputs]), recorded["y"])

    # Only the integer layers are the same everywhere: the reference computes bf16 layers in float32.
    is_exact = device == "reference" or "bf16" not in recipe.layers.values()
    assert off(recipe) < (off("fp32") / 5 if is_exact else recipe.tolerance)


def test_a_recipe_of_version_1_keeps_its_figures():
    recipe, saved = oarlock.Recipe.load(STORED_RECIPE), json.loads(TEXT)
    assert dict(recipe.layers) == {"a": "bf16", "b": "int8", "y": "bf16"}
    assert (recipe.tolerance, recipe.error, recipe.speedup) == (0.02, saved["error"], saved["speedup"])


@pytest.mark.parametrize(
    "data",
    [
        json.dumps(json.loads(TEXT), indent="\t", sort_keys=True).encode(),
        json.dumps(json.loads(TEXT), separators=(",", ":")).encode(),
        json.dumps(json.loads(TEXT) | {"note": "für den Server"}, ensure_ascii=False).encode(),
        TEXT.replace(".0,", ",").encode(),  # JavaScript and jq write whole numbers so.
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.replace("\n", "\r\n").encode("utf-16"),  # From `>` in Windows PowerShell.
    ],
    ids=["sorted", "compact", "with a note", "whole numbers", "CRLF", "BOM", "UTF-16"],
)
def test_a_recipe_that_another_program_saved_again_works(tmp_path, expected, data):
    (tmp_path / "recipe").write_bytes(data)
    assert bits(oarlock.load(STORED_MODEL, precision=tmp_path / "recipe")) == expected


def edited(change):
    document = json.loads(TEXT)
    change(document, document["layers"]["b"])
    return json.dumps(document)


DAMAGE = {
    "empty": ("", "is not a recipe, or is damaged"),
    "cut short": (TEXT[:-40], "is not a recipe, or is damaged"),
    "a list": ("[]", "is not a recipe; `oarlock quantize` makes one"),
    "a model": ((RECIPES / "deep.json").read_text(), "is not a recipe; "),
    "later": (edited(lambda all_, _: all_.update(version=2, layers=None)), "version 2, but this oarlock reads 1"),
    "no version": (edited(lambda all_, _: all_.pop("version")), "damaged: its version is None"),
    "no layers": (edited(lambda all_, _: all_.pop("layers")), "damaged: it lacks 'layers'"),
    "a lost layer": (edited(lambda all_, _: all_["layers"].pop("a")), "checksum"),
    "a changed type": (edited(lambda _, b: b.update(type="fp32")), "checksum"),
    "a changed number": (edited(lambda _, b: b["biases"].reverse()), "checksum"),
    "an unknown type": (edited(lambda _, b: b.update(type="int4")), "'b' has the unknown type 'int4'"),
    "a short list": (edited(lambda _, b: b["zero_points"].pop()), "'b' do not fit together"),
    "a scale of 0": (edited(lambda _, b: b.update(input_scales=[0] * 96)), "'b' is out of range"),
    "text for numbers": (edited(lambda _, b: b.update(biases="none")), "is damaged"),
}


@pytest.mark.parametrize(("text", "message"), DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_or_later_recipe_is_refused_by_name(tmp_path, text, message):
    (tmp_path / "mine.json").write_text(text)
    with pytest.raises(oarlock.FormatError, match=rf"mine\.json.*{message}"):
        oarlock.load(STORED_MODEL, precision=tmp_path / "mine.json")


def test_a_recipe_for_another_model_or_other_weights_is_refused_by_name(tmp_path):
    retrained = paddle_dense(tmp_path / "retrained.pdmodel", seed=1)
    shutil.copy(STORED_MODEL, retrained)
    for path in (RECIPES / "pair.mindir", retrained):
        with pytest.raises(oarlock.InputError, match=rf"dense\.recipe\.json was made for another .*{path.name}"):
            oarlock.load(path, precision=STORED_RECIPE)


def test_a_recipe_fits_its_model_under_any_name_or_as_bytes(expected):
    files = (STORED_MODEL.with_suffix(suffix).read_bytes() for suffix in (".pdmodel", ".pdiparams"))
    assert bits(oarlock.load(*files, precision=STORED_RECIPE)) == expected


@pytest.mark.parametrize(
    ("precision", "message"),
    [
        ("int8", "`quantize` makes a recipe"),
        ("absent.json", "'absent.json', and there is no such file"),
        (16, "not 16$"),
    ],
)
def test_what_is_no_precision_is_explained(precision, message):
    with pytest.raises(oarlock.InputError, match=message):
        oarlock.load(STORED_MODEL, precision=precision)


def test_a_place_that_cannot_hold_a_recipe_is_an_error(tmp_path):
    recipe = oarlock.Recipe.load(STORED_RECIPE)
    with pytest.raises(oarlock.FormatError, match="cannot write"):
        recipe.save(tmp_path / "absent/recipe.json")
    with pytest.raises(oarlock.FormatError, match="not a regular file"):
        oarlock.Recipe.load(tmp_path)
    with pytest.raises(oarlock.InputError, match="expected a path"):
        recipe.save(None)


def test_models_and_executors_carry_a_recipe_without_its_file(tmp_path, expected):
    copy = shutil.copy(STORED_RECIPE, tmp_path / "recipe.json")
    model = oarlock.load(STORED_MODEL, precision=copy)
    executor = oarlock.Executor(oarlock.load_program(STORED_MODEL), precision=copy)
    data = pickle.dumps((model, executor, oarlock.Recipe.load(copy)))
    copy.unlink()
    model, executor, recipe = pickle.loads(pickle.dumps(pickle.loads(data)))
    assert bits(model) == executor.run({"x": X}, "y")[0].tobytes() == expected
    assert bits(Predictor(model).model) == bits(Predictor(STORED_MODEL, precision=recipe).model) == expected


def test_weights_that_change_after_a_recipe_was_checked_are_not_clipped_to_its_scales():
    exact, narrow = (oarlock.Executor(oarlock.load_program(STORED_MODEL), precision=x) for x in ("fp32", STORED_RECIPE))
    for executor in (exact, narrow):
        executor.scope["wb"] = executor.scope["wb"] * 10
    assert distance(narrow.run({"x": X}, "y"), exact.run({"x": X}, "y")) < 0.02
    with pytest.raises(oarlock.InputError, match="other weights"):
        pickle.dumps(narrow)
