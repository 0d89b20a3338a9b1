"""The stand-in has every name that Paddle 2.6.2 and 3.2.2 have, as `fixtures/record_paddle.py` recorded them."""

import inspect
import json
from pathlib import Path

import numpy as np
import pytest

from oarlock.compat import inference
from oarlock.compat.inference import Config, create_predictor
from tests.api.classifier import MODEL


@pytest.fixture(params=["2.6.2", "3.2.2"])
def paddle(request):
    return json.loads((Path(__file__).parent / f"fixtures/paddle-{request.param}.json").read_text())


def our_class(name):
    return type(Config().pass_builder()) if name == "PassBuilder" else getattr(inference, name)


def test_no_name_or_member_is_missing(paddle):
    assert set(paddle["names"]) - set(inference.__all__) == set()
    members = [(name, member) for name, listing in paddle["classes"].items() for member in listing]
    assert len(members) > 100 and [x for x in members if not hasattr(our_class(x[0]), x[1])] == []


def test_methods_take_paddles_keywords(paddle):
    refused = []
    for name, listing in paddle["classes"].items():
        for method, keywords in listing.items():
            if keywords:
                try:
                    inspect.signature(getattr(our_class(name), method)).bind(None, **dict.fromkeys(keywords.split()))
                except TypeError as error:
                    refused.append(f"{name}.{method}: {error}")
    assert refused == []


def test_enums_have_paddles_numbers_and_are_all_true(paddle):
    for name, members in paddle["enums"].items():
        ours = getattr(inference, name)
        assert {member: [int(ours[member]), bool(ours[member])] for member in members} == members
    assert [Config.Float32, Config.Int8, Config.Half, Config.Bfloat16] == list(inference.PrecisionType)


def test_getters_start_as_paddles_do_and_follow_the_same_switches(paddle):
    def readings(config):
        return {name: getattr(config, name)() for name in paddle["defaults"]}

    assert readings(Config()) == paddle["defaults"]
    for switch, (arguments, changes) in paddle["switches"].items():
        config = Config()
        assert getattr(config, switch)(*arguments) is None
        assert readings(config) == readings(Config(config)) == paddle["defaults"] | changes, switch


def test_declared_ranks_do_not_bind(paddle):
    suffix = paddle["ranks"][0]["suffix"]
    predictor = create_predictor(Config(str(MODEL.with_suffix(suffix)), str(MODEL.with_suffix(".pdiparams"))))
    for case in paddle["ranks"]:
        predictor.get_input_handle("x").copy_from_cpu(np.array(case["x"], "float32"))
        predictor.get_input_handle("offset").copy_from_cpu(np.array(case["offset"], "int64"))
        predictor.run()
        for name, want in zip(predictor.get_output_names(), case["outputs"], strict=True):
            got = predictor.get_output_handle(name).copy_to_cpu()
            assert got.shape == np.shape(want)
            np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-6)
