"""Exported settings give what Paddle's own tools were recorded to give, or are refused."""

import pickle

import numpy as np
import pytest
import yaml

import oarlock
from oarlock.images import Preparation
from oarlock.images.steps import Normalize, Resize
from tests.images.pictures import FIXTURES, SIZES, encoded, picture, spread
from tests.images.programs import echo

CASES = yaml.safe_load((FIXTURES / "exports.yml").read_text())
RECORD = dict(np.load(FIXTURES / "prepared.npz"))
ANY_IMAGE = {"image": (-1, -1, -1, -1)}
GEOMETRY = {"im_shape": (-1, 2), "scale_factor": (-1, 2)}


@pytest.fixture
def prepared_by(tmp_path):
    def read(text, **shapes):
        (tmp_path / "inference.yml").write_text(text)
        return Preparation.for_model(echo(**ANY_IMAGE, **shapes), str(tmp_path / "inference.yml"))

    return read


@pytest.mark.parametrize("case", CASES)
def test_feeds_are_the_tools_own(case, prepared_by):
    geometry = GEOMETRY if "Preprocess" in CASES[case] else {}
    preparation = pickle.loads(pickle.dumps(prepared_by(yaml.dump(CASES[case]), **geometry)))
    steps = preparation.instructions.steps
    level = next((step.scale / min(step.std) for step in steps if isinstance(step, Normalize)), 1)
    # OpenCV's own builds round these filters differently from each other, by a level.
    is_exact = not any(isinstance(step, Resize) and step.filter in ("bicubic", "area", "lanczos") for step in steps)
    for number, size in enumerate(SIZES):
        feed = preparation.feed(encoded(picture(*size)))
        assert feed["image"].shape == (1, *RECORD[f"{case} {number} shape"])
        levels_off = np.abs(spread(feed["image"]) - RECORD[f"{case} {number} image"]) / level
        assert levels_off.max() < 1.001 and np.mean(levels_off > 0.001) <= (0 if is_exact else 0.02), size
        for name in geometry:
            np.testing.assert_allclose(feed[name], RECORD[f"{case} {number} {name}"][None], rtol=1e-7)


def listing(*steps):
    return f"PreProcess: {{transform_ops: [{', '.join(steps)}]}}"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Preprocess: [{type: WarpAffine}]", "the step WarpAffine is not supported; give the steps, as in --prepare"),
        ("Preprocess: [{type: apply}]", "the step apply is not supported"),
        ("Preprocess: [{type: Permute, to_bgr: true}]", "Permute is not supported with these settings.*to_bgr"),
        ("Preprocess: [{type: Resize, target_size: 8, interp: 1}]", "keep_ratio"),
        ("Preprocess: [{type: Resize, target_size: 8, interp: 9, keep_ratio: no}]", "9 is not a supported interp"),
        ("Preprocess: [{type: Resize, target_size: [8, -1], interp: 1, keep_ratio: no}]", "-1 is not a number of pix"),
        ("Preprocess: [{type: NormalizeImage, norm_type: l2}]", "norm_type must be 'mean_std' or 'none', not 'l2'"),
        ("Preprocess: [{type: NormalizeImage, mean: [1, 2]}]", "nor one for each channel"),
        ("Preprocess: [{type: NormalizeImage, std: [1, 0, 1]}]", "deviation is 0"),
        ("Preprocess: Resize", "is not a step in a list"),
        ("Preprocess: [7]", "is not a step in a list"),
        (listing("{NormalizeImage: {scale: 'print(1)'}}"), "is not a number"),
        (listing("{NormalizeImage: {scale: 1/0}}"), "is not a number"),
        (listing("{NormalizeImage: null}", "{ResizeImage: {size: 8, backend: pil}}"), "resizing must come before"),
        (listing("{ResizeImage: {size: 8, interpolation: random}}"), "'random' is not a supported"),
        (listing("{ResizeImage: null}"), "None is not a number of pixels"),
        (listing("{DecodeImage: {img_mode: GRAY}}"), "img_mode must be"),
        (listing("{RecResizeImg: {image_shape: [1, 32, 100]}}"), r"is not \[3, height, width\]"),
        ("Deploy: {transforms: []}", "lists no steps"),
        ("[1, 2]", "is not a YAML file of settings"),
        ("a: [", "is not plain YAML"),
        ("a: !!python/name:os.getcwd", "is not plain YAML"),
    ],
)
def test_what_is_unknown_is_refused_by_name(text, message, prepared_by):
    with pytest.raises(oarlock.OarlockError, match=f"inference.yml.*{message}"):
        prepared_by(text)
