"""Encoded images as BYTES inputs."""

import base64

import numpy as np
import pytest

import oarlock
from oarlock.engine.budget import Budget, MemoryLimit, OverBudget, Stopped
from oarlock.images import Preparation
from oarlock.serve.errors import Refusal
from oarlock.serve.images import ImageInputs
from tests.images.pictures import CLASSIFIER, DETECTOR, encoded, picture
from tests.importers.paddle_programs import inference, op, variable
from tests.serve.servers import tensor, triton_inputs

PHOTOS = [encoded(picture(40, 60)), encoded(picture(50, 30), "JPEG")]
ANY_SIZE = inference([variable(name, (-1, 3, -1, -1)) for name in "xy"], [op("relu", {"X": "x"}, {"Out": "y"})])


def expected(path, photos):
    model = oarlock.load(path)
    feeds = list(map(Preparation.for_model(model._program).feed, photos))
    return model.predict({name: np.concatenate([feed[name] for feed in feeds]) for name in feeds[0]})


def as_json(name, photos):
    data = [base64.b64encode(photo).decode() for photo in photos]
    return {"name": name, "datatype": "BYTES", "shape": [len(photos)], "data": data}


@pytest.mark.parametrize("shape", [(2,), (2, 1)])
def test_a_classifier_takes_several(server, shape):
    with server.triton() as client:
        result = client.infer("colours", triton_inputs({"x": np.array(PHOTOS, object).reshape(shape)}))
    np.testing.assert_array_equal(result.as_numpy("fetch_name_0"), expected(CLASSIFIER, PHOTOS)[0])


def test_a_detector_gets_its_scale_factor(server):
    _, answer = server.infer("detector", {"inputs": [as_json("image", PHOTOS[:1])]})
    assert answer["outputs"] == [tensor(f"fetch_name_{n}", x) for n, x in enumerate(expected(DETECTOR, PHOTOS[:1]))]
    assert any(line.startswith("detector: warm") and line.endswith("images as 'image'") for line in server.lines)


@pytest.mark.parametrize(
    "model, inputs, status, cause",
    [
        ("colours", [as_json("x", [PHOTOS[0], PHOTOS[0][:200]])], 400, "image 1 of input 'x' is a damaged image"),
        ("colours", [as_json("x", [bytes(CLASSIFIER / "inference.yml")])], 400, "is not a JPEG"),
        ("colours", [as_json("x", [])], 400, "cannot take 0 images"),
        ("colours", [as_json("x", [b""] * 257)], 413, "the limit is 256"),
        ("colours", [as_json("x", [encoded(np.zeros((2000, 2000), bool))])], 413, "--max-memory"),
        ("colours", [as_json("x", [encoded(np.zeros((1, 70_000), bool))])], 400, "a side longer than"),
        ("detector", [as_json("image", PHOTOS)], 400, "wrong size"),
        ("detector", [as_json("scale_factor", PHOTOS)], 400, "send them as 'image'"),
        ("detector", [as_json("image", PHOTOS[:1]), tensor("scale_factor", [[1.0, 1.0]])], 400, "leave it out"),
        ("totals", [as_json("x", PHOTOS)], 400, "--prepare"),
    ],
)
def test_bad_images_are_told_why(server, model, inputs, status, cause):
    got, answer = server.infer(model, {"inputs": inputs})
    assert got == status and cause in answer["error"] and "/" not in answer["error"]


def test_steps_in_words():
    program, photos = oarlock.load_program(ANY_SIZE), {"x": np.array(PHOTOS, object)}
    with pytest.raises(oarlock.InputError, match="--prepare"):
        ImageInputs(program, "rgb sharpen")
    with pytest.raises(Refusal, match="send each by itself"):
        ImageInputs(program, "rgb scale=1").prepared(photos, Budget(MemoryLimit(2**20)))

    images, budget = ImageInputs(program, "rgb resize=200 scale=1"), Budget(MemoryLimit(2**21))
    assert images.prepared(photos, budget)["x"].shape == (2, 3, 200, 200)
    with pytest.raises(OverBudget):
        images.prepared({"x": photos["x"].repeat(4)}, budget)
    budget.stop()
    with pytest.raises(Stopped):
        images.prepared(photos, budget)
