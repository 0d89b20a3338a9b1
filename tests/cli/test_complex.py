"""Commands on a model with complex results."""

from pathlib import Path

import numpy as np

from tests.importers.paddle_programs import inference, op, variable


def test_complex_results_are_shown_and_verified(command):
    variables = [variable(name, (9,), "complex64") for name in "xy"]
    Path("m.pdmodel").write_bytes(inference(variables, [op("elementwise_mul", {"X": "x", "Y": "x"}, {"Out": "y"})]))
    np.save("x.npy", np.full(9, 1 + 2j))
    shown = command("run", "m.pdmodel", "x.npy", "--verify")
    assert shown.status == 0 and "-3+4j" in shown.out and "max 5" in shown.out
    assert command("run", "m.pdmodel", "x.npy", "--json").report["outputs"][0]["values"] == [[-3, 4]] * 9
