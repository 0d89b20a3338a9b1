"""The small classifier that `fixtures/make_classifier.py` saves, and data for it."""

from pathlib import Path

import numpy as np

import oarlock

FIXTURES = Path(__file__).parent / "fixtures"
MODEL, STARTUP, MAIN = (FIXTURES / name for name in ("classifier.pdmodel", "startup_program", "main_program"))


def recorded():
    """A feed for the inference model, and Paddle's outputs for it."""
    with np.load(FIXTURES / "classifier.npz") as arrays:
        return {"x": arrays["x"], "offset": arrays["offset"]}, [arrays["arr_0"], arrays["arr_1"]]


def batch(number):
    x = np.random.default_rng(number).standard_normal((16, 4), np.float32)
    return {"x": x, "label": x[:, :3].argmax(1)[:, None]}


def trainer(seed=0, device="reference"):
    return oarlock.Executor(oarlock.load_program(MAIN), oarlock.load_program(STARTUP), seed=seed, device=device)


def contents(scope):
    """For comparing scopes bit for bit."""
    return {name: (array.dtype, array.shape, array.tobytes()) for name, array in scope.items()}
