"""Models saved by Paddle give Paddle's results on generated kernels, with every buffer between guard pages."""

import sys

import pytest

import oarlock
from tests.importers.paddle_programs import RECORDED
from tests.safety.fences import Fences


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@pytest.mark.parametrize("name", RECORDED)
def test_recorded_models_stay_inside_their_buffers(name, monkeypatch):
    case, fences = RECORDED[name], Fences("end" if name.startswith("pir") else "start")
    fences.install(monkeypatch)

    case.check(oarlock.load(case.program, case.params, threads=2))

    fences.check()
