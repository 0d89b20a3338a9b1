"""Models saved by Paddle run on generated kernels with every buffer between guard pages, whatever their inputs hold."""

import sys

import numpy as np
import pytest

import oarlock
from tests.importers.paddle_programs import RECORDED
from tests.safety.damage import outcome
from tests.safety.fences import Fences

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")


@pytest.fixture
def fences(name, monkeypatch):
    fences = Fences("end" if name.startswith("pir") else "start")
    fences.install(monkeypatch)
    return fences


@pytest.mark.parametrize("name", RECORDED)
def test_results_match_paddle(name, fences):
    case = RECORDED[name]
    case.check(oarlock.load(case.program, case.params, threads=2))
    fences.check()


def with_extremes(x, rng):
    if x.dtype.kind == "f":
        extremes = [np.nan, np.inf, -np.inf, 3e9, -3e9, 1e30]
    elif x.dtype.kind == "i":
        extremes = [np.iinfo(x.dtype).min, np.iinfo(x.dtype).max, -1, -1000, 1000]
    else:
        return x
    return np.where(rng.random(x.shape) < 0.3, rng.choice(np.array(extremes, x.dtype), x.shape), x)


@pytest.mark.parametrize("name", RECORDED)
def test_extreme_inputs_end_as_on_the_reference(name, fences):
    """Indices, lengths, sizes, boxes and grids all come from data."""
    case, rng = RECORDED[name], np.random.default_rng(0)
    inputs = [with_extremes(x, rng) for x in case.runs[0][0]]

    ending = outcome(case.program, case.params, list(map(fences.copy, inputs)), "cpu")

    assert ending == outcome(case.program, case.params, inputs, "reference")
    fences.check()
