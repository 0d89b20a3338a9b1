"""Steps in words, and how a preparation fits a model's inputs."""

import numpy as np
import pytest

import oarlock
from oarlock.images import Preparation
from tests.images.pictures import encoded, picture
from tests.images.programs import echo

CLEAN = picture(6, 10)
FREE = (-1, 3, -1, -1)


def prepared(words, shape=FREE, dtype="float32", pixels=CLEAN):
    return Preparation.for_model(echo(dtype, x=shape), words).feed(encoded(pixels), "photo")["x"]


def test_steps_apply_in_the_order_written():
    x = prepared("bgr crop=2x4 mean=1,2,3 scale=1/2 pad=3x4 std=4 fill=8")[0].transpose(1, 2, 0)
    np.testing.assert_array_equal(x[:2], (CLEAN[2:4, 3:7, ::-1] - np.array([1, 2, 3])) / 8)
    assert x[2:].tolist() == [[[2] * 3] * 4]


@pytest.mark.parametrize(
    ("words", "size"),
    [
        ("resize=4x7", (4, 7)),
        ("short=12", (12, 20)),
        ("long=5", (3, 5)),
        ("multiple=4", (8, 12)),
        ("line=12x100", (12, 20)),
        ("line=12x15", (12, 15)),
        ("resize=1 filter=pillow-box", (1, 1)),
    ],
)
def test_sizes_are_height_then_width(words, size):
    assert prepared(f"rgb {words} scale=1").shape == (1, 3, *size)


def test_imagenet_stands_for_its_steps():
    spelled = "rgb short=256 crop=224 scale=1/255 mean=.485,.456,.406 std=.229,.224,.225"
    np.testing.assert_array_equal(prepared("imagenet"), prepared(spelled))


def test_the_input_gives_the_layout_and_type():
    assert (prepared("rgb scale=1", (1, -1, -1, 3), "int32") == CLEAN[None]).all()
    assert (prepared("rgb scale=1", (3, 6, 10)) == CLEAN.transpose(2, 0, 1)).all()
    assert prepared("rgb scale=1 hwc", (-1,) * 4).shape == (1, 6, 10, 3)
    assert (prepared("grey scale=1", (-1, 1, 6, 10), pixels=CLEAN[..., 0]) == CLEAN[..., 0]).all()
    assert prepared("grey resize=4 filter=pillow-bicubic scale=1", (-1, 1, 4, 4)).shape == (1, 1, 4, 4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([None], "nothing says how to prepare images .* --prepare"),
        (["resize=8 scale=1"], "say which colours"),
        (["rgb resize=8"], "as in scale=1/255"),
        (["imagenet bgr"], "the colour is both rgb and bgr"),
        (["missing.yml"], "'missing.yml' is not a file, nor one of imagenet, rgb"),
        (["rgb scale=1 resize=8x"], "resize=8x: '' is not a number of pixels"),
        (["rgb scale=nan"], "'nan' is not a number"),
        (["rgb scale=1 filter=sharp"], "'sharp' is not one of the filters"),
        (["rgb scale=2 resize=8 filter=pillow-box"], "resizing must come before"),
        (["rgb scale=1 crop=8"], "cannot prepare photo: it is 6 high and 10 wide, too small to crop"),
        (["rgb scale=1 short=60000"], "cannot prepare photo: it would be 60000 high"),
        (["rgb scale=1 pad=60000"], "cannot prepare photo: it would be 60000 high"),
        (["rgb scale=1 long=8", FREE, "float32", picture(1, 99)], "it would be 0 high"),
        (["rgb scale=1", (-1, 3, 8, 8)], r"photo is prepared as \[1, 3, 6, 10\], but input 'x' is"),
        (["rgb scale=1", (-1,) * 4], "add chw or hwc"),
        (["rgb scale=1", (-1, 1, 8, 8)], "does not fit rgb images"),
        (["rgb scale=1", (-1, 4)], "has the 3 or 4 axes of an image"),
        (["rgb scale=1/255", FREE, "int32"], "int32, which cannot hold"),
    ],
)
def test_nothing_is_guessed(arguments, message):
    with pytest.raises(oarlock.InputError, match=message):
        prepared(*arguments)


def test_a_detector_takes_no_crop():
    with pytest.raises(oarlock.InputError, match="cannot describe a cropped image"):
        Preparation.for_model(echo(x=FREE, scale_factor=(1, 2)), "imagenet")
