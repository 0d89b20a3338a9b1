import numpy as np
import pytest

from oarlock.backends.cpu.codegen.target import host_target
from oarlock.ir import flow
from tests.kernels.harness import Bench


@pytest.mark.parametrize("turns", [0, 3])
def test_invariant_products_run_once_however_deep_the_loops(turns):
    cpu = Bench(host_target())

    def repeat(g, count, x, step):
        def body(region, state):
            done = region.add(state[0], 1)
            return region.elementwise("lt", done, count), [done, step(region, state[1])]

        return flow.loop(g, g.elementwise("gt", count, 0), [g.constant(0, np.int64), x], body)[1]

    def build(g, count, x, memory, w):
        def inner(region, y):
            return region.elementwise("tanh", region.add(region.matmul(memory, w), y))

        return repeat(g, count, x, lambda region, y: repeat(region, count, y, inner))

    ops = cpu.check(build, np.array(turns, np.int64), cpu.normal(4, 6), cpu.normal(4, 5), cpu.normal(5, 6))
    assert [op.calls for op in ops if "MatMul" in op.name] == [1]


def test_a_lookup_stays_in_a_loop_that_never_runs():
    cpu = Bench(host_target())

    def build(g, runs, table, index):
        return flow.loop(g, runs, [table], lambda region, _: (runs, [region.gather(table, index, 0)]))[0]

    cpu.check(build, np.array(False), cpu.normal(2), np.array([7, 7]))
