"""Complex arithmetic, which is built from real ops, against NumPy's own."""

import numpy as np
import pytest

from oarlock.errors import ShapeError, UnsupportedError
from oarlock.ir import complex_numbers, flow
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.ops.complex import Complex, Part
from oarlock.ir.ops.control import all_nodes
from oarlock.ir.ops.linear import MatMul
from oarlock.ir.ops.reduction import TopK
from oarlock.ir.types import FLOAT32, TensorType
from oarlock.passes.precision import FULL
from oarlock.passes.prune import prune
from oarlock.runtime.devices import open_devices
from oarlock.runtime.schedule import Schedule
from oarlock.runtime.steps import Run

COMPLEX64 = np.dtype(np.complex64)
Z = np.complex64([[1 + 2j, -3j], [-0.5, 4 - 1j]])


def built(function, *arrays):
    g = GraphBuilder()
    with g.complex_arithmetic():
        return prune(g.finish([function(g, *(g.parameter(TensorType(x.dtype, x.shape)) for x in arrays))]))


def run(function, *arrays, device="reference"):
    graph, devices = built(function, *arrays), open_devices(device, FULL, 1)
    return Schedule(devices[0].prepare(graph) if devices else graph, devices)(Run(), arrays)[0]


def of_all_sizes(dtype):
    """Their squares overflow, or vanish."""
    reach = int(np.log10(np.finfo(dtype).max)) - 2
    return (10.0 ** np.linspace(-reach, reach, 37)[:, None] * [3 + 4j, -1 + 0.1j, -2j]).astype(dtype)


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_magnitudes_and_quotients_hold_over_the_whole_range(device, dtype):
    z, rtol = of_all_sizes(dtype), 8 * np.finfo(dtype).eps
    w = z[:, ::-1].copy()
    np.testing.assert_allclose(run(lambda g, z: g.elementwise("abs", z), z, device=device), np.abs(z), rtol)
    np.testing.assert_allclose(run(GraphBuilder.div, z, w, device=device), z / w, rtol)


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_zeros_and_infinities(device):
    parts = [0.0, -0.0, 1.0, -1.0, np.inf, -np.inf]
    z = np.complex64([complex(a, b) for a in parts for b in parts])
    np.testing.assert_allclose(run(complex_numbers.angle, z, device=device), np.angle(z), 1e-6)
    np.testing.assert_allclose(run(lambda g, z: g.elementwise("abs", z), z, device=device), np.abs(z), 1e-6)


def test_powers_of_zero():
    z, w = np.complex64([0, 0, 1j]), np.complex64([0, 2, 2])
    np.testing.assert_allclose(run(lambda g, z, w: g.elementwise("pow", z, w), z, w), [1, 0, -1], atol=1e-6)


def test_complex_arrays_are_left_only_at_the_ends():
    graph = built(lambda g, z: g.reduce("sum", g.mul(g.transpose(g.matmul(z, z), (1, 0)), g.flip(z, [0])), [0]), Z)
    with_complex = [node.op for node in all_nodes(graph) if COMPLEX64 in [x.dtype for x in node.inputs + node.outputs]]
    assert with_complex == [Part("real"), Part("imag"), Complex()]


@pytest.mark.parametrize("order", [1, -1])
def test_a_real_factor_costs_two_products_and_not_four(order):
    def product(g, z, x):
        return g.matmul(*(z, g.cast(g.transpose(x, (1, 0)), COMPLEX64))[::order])

    assert sum(isinstance(node.op, MatMul) for node in built(product, Z, Z.real).nodes) == 2
    np.testing.assert_allclose(run(product, Z, Z.real), np.matmul(*(Z, Z.real.T)[::order]), 1e-6)


def test_a_list_holds_complex_tensors():
    def through_a_list(g, z):
        return flow.list_join(g, flow.list_write(g, None, g.constant(0), g.mul(z, z)), 0, stack=True)

    np.testing.assert_allclose(run(through_a_list, Z), [Z * Z], 1e-6)


@pytest.mark.parametrize(
    "build",
    [
        lambda g, z, x: g.mul(z, z),  # It may be meant as a squared magnitude.
        lambda g, z, x: g.cast(z, FLOAT32),
        lambda g, z, x: g.cast(x, COMPLEX64),
        lambda g, z, x: g.add(x, 1j),
        lambda g, z, x: g.apply_all(TopK(1, 0), z),
        lambda g, z, x: g.sizes(z),
    ],
)
def test_a_rule_for_real_numbers_is_refused(build):
    g = GraphBuilder()
    with pytest.raises(UnsupportedError, match="complex number"):
        build(g, *(g.parameter(TensorType(dtype, (2,))) for dtype in (COMPLEX64, FLOAT32)))


def test_a_real_operand_is_never_taken_for_both_parts():
    with pytest.raises(ShapeError, match="one dtype"):
        built(lambda g, z, x: g.concat([z, x], 0), Z, Z.real)
