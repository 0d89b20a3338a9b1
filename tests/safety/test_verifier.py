"""The verifier of the arena's layout finds each kind of fault, and sees every executable."""

import pytest

from oarlock.backends.cpu.codegen.target import host_target
from oarlock.backends.cpu.launching import launch_list
from oarlock.backends.lowering.tensor import Buffer, Tensor
from oarlock.ir.ops.linear import Conv
from oarlock.ir.types import FLOAT32
from tests.kernels.harness import Bench
from tests.safety.verifier import ARENA_BASE, verify


def at(start):
    return Tensor.over(Buffer(64, ARENA_BASE + start), FLOAT32, (4, 4))


A, SAME_PLACE, ASTRIDE, NEXT = at(0), at(0), at(32), at(64)


@pytest.mark.parametrize("launches", [[[A, NEXT]], [[A], [ASTRIDE]], [[A], [A, SAME_PLACE], [SAME_PLACE]]])
def test_sound_layouts_pass(launches):
    verify(launches, 128)


@pytest.mark.parametrize(
    "launches, fault",
    [
        ([[A, SAME_PLACE]], "overlap"),
        ([[A], [SAME_PLACE], [A]], "overlap"),
        ([[A], [A, ASTRIDE]], "overlap"),
        ([[A], [A, SAME_PLACE], [A]], "overlap"),
        ([[A], [A, A, SAME_PLACE]], "overlap"),
        ([[A], [A.transposed((1, 0)), SAME_PLACE]], "overlap"),
        ([[at(ARENA_BASE * 5), at(ARENA_BASE * 5)]], "overlap"),  # In a result's array.
        ([[at(128)]], "arena's end"),
        ([[A.narrowed(0, 1, 4)]], "leaves its buffer"),
        ([[A.sliced((2, 0), (4, 4), (-1, 1))]], "leaves its buffer"),
    ],
)
def test_faults_are_found(launches, fault):
    with pytest.raises(AssertionError, match=fault):
        verify(launches, 128)


def test_a_planner_that_ignores_lifetimes_is_caught(monkeypatch):
    def all_at_the_start(buffers, base):
        for buffer in buffers:
            buffer.base = base
        return 4096

    monkeypatch.setattr(launch_list, "lay_out", all_at_the_start)
    host = Bench(host_target())
    with pytest.raises(AssertionError, match="overlap"):
        host.run(lambda g, x: g.matmul(g.matmul(g.matmul(x, x), x), x), host.normal(8, 8))


@pytest.mark.parametrize("side, groups", [(1, 1), (3, 1), (5, 1), (3, 24)])
def test_a_residual_that_shares_a_copy_with_the_image_is_not_overwritten(side, groups):
    host = Bench(host_target())
    w = host.normal(side, side, 24 // groups, 24)

    def build(g, planes):
        x = g.move_axis(planes, 1, -1)
        y = g.apply(Conv((1, 1), (1, 1), ((side // 2,) * 2,) * 2, groups), x, g.constant(w))
        return g.flip(g.add(y, x), [3])

    host.check(build, host.normal(2, 24, 16, 40))
