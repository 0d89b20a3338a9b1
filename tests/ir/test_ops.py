"""Corners of the ops' type rules and meanings."""

import numpy as np
import pytest

from oarlock.backends.cpu.codegen.target import host_target
from oarlock.errors import ShapeError
from oarlock.ir import flow
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.ops.control import ListRemove
from oarlock.ir.types import FLOAT32, TensorType
from tests.kernels.harness import Bench


@pytest.fixture
def host():
    return Bench(host_target())


@pytest.mark.parametrize(
    "use",
    [
        flow.list_length,
        lambda g, x: flow.list_write(g, x, g.constant(0), x),
        lambda g, x: flow.list_read(g, x, g.constant(0)),
        lambda g, x: flow.list_join(g, x, 0, stack=True),
        lambda g, x: g.apply(ListRemove(0), x),
    ],
)
def test_a_tensor_is_not_taken_for_a_list(use):
    g = GraphBuilder()
    with pytest.raises(ShapeError, match="expected a tensor array"):
        use(g, g.parameter(TensorType(FLOAT32, (2,))))


@pytest.mark.parametrize("reference", [False, True])
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("free", [[], [(0, 0)]], ids=["fixed", "free"])
def test_arithmetic_on_sizes_overflows_as_it_does_on_tensors(host, free, dtype, reference):
    def fourth_power(g, x):
        size = g.size_tensor(x.shape, dtype)
        return g.mul(g.mul(size, size), g.mul(size, size))

    (got,), _ = host.run(fourth_power, np.ones(100_003, np.float32), free=free, reference=reference)
    np.testing.assert_array_equal(got, np.array([100_003], dtype) ** 4, strict=True)


def test_chains_that_differ_in_the_sign_of_a_zero_stay_apart(host):
    def zeros(g, x, y):
        return [g.where(g.elementwise("lt", x, 1), x, 0.0), g.where(g.elementwise("lt", y, 1), y, -0.0)]

    results, _ = host.run(zeros, np.ones(1, np.float32), np.ones(2, np.float32))
    assert [np.signbit(x).tolist() for x in results] == [[False], [True, True]]
