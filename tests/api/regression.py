"""The linear regressions that `fixtures/make_regression.py` saves. Their weights start at 0."""

import numpy as np

import oarlock
from tests.api.classifier import FIXTURES

SUFFIXES = [".pdmodel", ".json"]
FEED = {"x": np.float32([[1, 0, 0, 0], [0, 2, 0, 0]]), "y": np.float32([1, 2])}
FIRST_GRADIENTS = {"w": np.float32([[-1], [-4], [0], [0]]), "b": np.float32([-3])}  # Of the mean squared error.


def files(kind, suffix=".json"):
    return [FIXTURES / "regression" / f"{kind}_{part}{suffix}" for part in ("startup", "main")]


def regression(kind, suffix=".json"):
    startup, main = map(oarlock.load_program, files(kind, suffix))
    return oarlock.Executor(main, startup, device="reference")


def assert_one_step_taken(scope, **rates):
    for name, rate in rates.items():
        np.testing.assert_allclose(scope[name], -rate * FIRST_GRADIENTS[name], rtol=1e-6)
