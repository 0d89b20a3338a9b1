"""Paddle's gradient ops, where Paddle cannot vouch for them. `tools/differential/paddle_gradients.py` saves these."""

import tarfile
from pathlib import Path

import numpy as np
import pytest

import oarlock

with tarfile.open(Path(__file__).parents[1] / "fixtures" / "paddle_gradients.tar.xz") as archive:
    PROGRAMS = {Path(member.name).parent.name: archive.extractfile(member).read() for member in archive}
REFUSED = {
    "pir-loop_in_a_loop": "a loop within a loop",
    "pir-loop_in_a_branch": "a loop within a loop or a branch",
    "pd2-max_pool_penalty": "pool2d_double_grad.*largest pixels",
}


def run(executor, x, w):
    return executor.run({"x": x, "w": w}, ["loss", "dx", "dw"])


@pytest.mark.parametrize("name", sorted(PROGRAMS.keys() - REFUSED))
def test_gradients_match_finite_differences(name):
    executor, rng = oarlock.Executor(oarlock.load_program(PROGRAMS[name]), device="reference"), np.random.default_rng(0)
    for sign in (1, -1):
        x, w = sign * rng.uniform(0.1, 1, (2, 3)), rng.standard_normal(3)
        x_step, w_step = rng.standard_normal((2, 3)) * 1e-6, rng.standard_normal(3) * 1e-6
        _, dx, dw = run(executor, x, w)
        ahead, behind = run(executor, x + x_step, w + w_step)[0], run(executor, x - x_step, w - w_step)[0]
        assert (dx * x_step).sum() + (dw * w_step).sum() == pytest.approx((ahead - behind) / 2, rel=1e-6)


@pytest.mark.parametrize("name", REFUSED)
def test_a_program_that_does_not_hold_its_gradient_is_refused(name):
    with pytest.raises(oarlock.UnsupportedError, match=REFUSED[name]):
        run(oarlock.Executor(oarlock.load_program(PROGRAMS[name])), np.ones((2, 3)), np.ones(3))
