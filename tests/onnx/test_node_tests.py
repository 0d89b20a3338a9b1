"""A seeded share of ONNX's own node tests. `tools/onnx_node_tests.py` runs them all."""

import random

import pytest

from oarlock import UnsupportedError
from tests.onnx.node_tests import FAMILIES, FORMS, cases_of, check, in_form, is_counted


def test_a_share_of_the_cases_pass_and_the_rest_are_refused():
    rng, outcomes = random.Random(0), []
    for family in FAMILIES:
        cases = list(filter(is_counted, cases_of(family)))
        for case in rng.sample(cases, min(len(cases), 3)):
            form, device = rng.choice(FORMS), rng.choices(["reference", "cpu"], [9, 1])[0]
            try:
                outcomes.append(check(in_form(case, form), device))
            except UnsupportedError:
                outcomes.append("refused")
            except Exception as error:
                error.add_note(f"{case.name}, {form}, on {device}")
                raise
    assert outcomes.count("passed") > max(400, 0.95 * len(outcomes))


@pytest.mark.parametrize("device", ["reference", "cpu"])
def test_log_softmax_keeps_the_digits_of_a_probability_near_one(device):
    cases = [case for case in cases_of("logsoftmax") if "small_log_probability_float32_axis_1" in case.name]
    assert {check(case, device) for case in cases} == {"passed"}
