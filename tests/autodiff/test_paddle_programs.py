"""Paddle's gradient ops, where Paddle cannot vouch for them. `tools/differential/paddle_gradients.py` saves these."""

import pickle
import tarfile
from pathlib import Path

import numpy as np
import pytest

import oarlock
from tests.importers.paddle_programs import op, program_desc, variable

with tarfile.open(Path(__file__).parents[1] / "fixtures" / "paddle_gradients.tar.xz") as archive:
    PROGRAMS = {Path(member.name).parent.name: archive.extractfile(member).read() for member in archive}
REFUSED = {
    "pir-loop_in_a_loop": "a loop within a loop",
    "pir-loop_in_a_branch": "a loop within a loop or a branch",
    "pd2-max_pool_penalty": "pool2d_double_grad.*largest pixels",
}
ONES = np.ones((1, 2, 2), "float32")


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


def test_a_program_with_gradient_blocks_survives_pickling():
    program = oarlock.load_program(PROGRAMS["pd2-branch_in_a_loop"])
    ours, theirs = (
        oarlock.Executor(each, device="reference") for each in (program, pickle.loads(pickle.dumps(program)))
    )
    np.testing.assert_equal(*(run(each, np.ones((2, 3)), np.full(3, 0.5)) for each in (ours, theirs)))


def by_hand(*ops):
    names = {name for each in ops for slot in (*each["inputs"], *each["outputs"]) for name in slot["variables"]}
    return oarlock.Executor(
        oarlock.load_program(program_desc(([variable(name, (1, 2, 2)) for name in sorted(names)], ops))),
        device="reference",
    )


def test_a_gradient_op_borrows_what_it_lacks_from_its_forward_op():
    forward = op("add_position_encoding", {"X": "x"}, {"Out": "y"}, alpha=3.0)
    backward = op("add_position_encoding_grad", {"Out@GRAD": "y@GRAD"}, {"X@GRAD": "dx"})
    np.testing.assert_equal(by_hand(forward, backward).run({"x": ONES, "y@GRAD": ONES}, ["dx"]), [3 * ONES])


def test_it_does_not_borrow_a_variable_that_has_changed():
    forward, change = op("sin", {"X": "x"}, {"Out": "y"}), op("scale", {"X": "x"}, {"Out": "x"}, scale=2.0)
    executor = by_hand(forward, change, op("sin_grad", {"Out@GRAD": "y@GRAD"}, {"X@GRAD": "dx"}))
    with pytest.raises(oarlock.OarlockError, match=r"sin_grad.*x: it is missing"):
        executor.run({"x": ONES, "y@GRAD": ONES}, ["dx"])


@pytest.mark.parametrize("type_", ["while_grad", "conditional_block_grad"])
def test_a_gradient_block_without_its_forward_block_is_damage(type_):
    with pytest.raises(oarlock.FormatError, match=f"{type_}.*no forward op"):
        by_hand(op(type_, {"X": "x"}, {"X@GRAD": "dx"}))
