"""Every derivative against finite differences, along random directions."""

import importlib
import pkgutil
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from oarlock.autodiff import gradients
from oarlock.autodiff.registry import DERIVATIVES, REASONS
from oarlock.ir import ops
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.dims import Symbol
from oarlock.ir.op import Op
from oarlock.ir.ops.control import all_nodes
from oarlock.ir.ops.narrow import Dequantize, Quantize
from oarlock.ir.ops.rounding import RoundToBfloat16
from oarlock.ir.types import FLOAT32, FLOAT64, TensorType
from oarlock.passes.precision import FULL
from oarlock.passes.prune import prune
from oarlock.runtime.devices import open_devices
from oarlock.runtime.schedule import Schedule
from oarlock.runtime.steps import Run
from tests.autodiff.cases import CASES

STEP = 1e-6


def sum_of_sines(g, ys):
    floats = [y for y in ys if y and y.dtype.kind == "f"]
    sums = [g.reduce("sum", g.elementwise("sin", g.add(y, 0.5)), range(y.rank)) for y in floats]
    return g.reduce("sum", g.stack(sums, 0), [0]) if sums else None


def tower(case, arrays):
    """A graph of a loss and its gradients, then a loss on those gradients and its own, and so on."""
    g = GraphBuilder()
    shapes = [(Symbol(of_input=True), *x.shape[1:]) if n in case.free else x.shape for n, x in enumerate(arrays)]
    inputs = [g.parameter(TensorType(x.dtype, shape)) for x, shape in zip(arrays, shapes)]
    ys, results = case.function(g, *inputs), []
    for _ in range(case.order):
        loss = sum_of_sines(g, ys if isinstance(ys, list | tuple) else [ys])
        found = gradients(g, [loss], [g.constant(1, loss.dtype)], inputs)
        ys = [dx or g.full(x.shape, 0, x.dtype) for x, dx in zip(inputs, found)]
        assert [y.type for y in ys] == [x.type for x in inputs]
        results += [loss, *ys]
    return prune(g.finish(results))


def runner(graph, devices=()):
    schedule = Schedule(graph, devices)

    def run(arrays):
        each = Run(None)
        pairs = (pair for x, array in zip(graph.parameters, arrays) for pair in zip(x.shape, array.shape))
        each.define(pair for pair in pairs if isinstance(pair[0], Symbol))
        return schedule(each, arrays)

    return run


def operands(case, rng, dtype=FLOAT64):
    return [np.asarray(rng.standard_normal(x) * 0.7 if isinstance(x, tuple) else x, dtype) for x in case.operands]


@cache
def checked_graph(name):
    return tower(CASES[name], operands(CASES[name], np.random.default_rng(0)))


@pytest.mark.parametrize("name", CASES)
def test_derivatives_match_finite_differences(name):
    rng, case = np.random.default_rng(0), CASES[name]
    arrays = operands(case, rng)
    run = runner(checked_graph(name))
    here = run(arrays)
    for n, x in enumerate(arrays):
        way = rng.standard_normal(x.shape)
        ahead, behind = (run([*arrays[:n], np.asarray(x + way * step), *arrays[n + 1 :]]) for step in (STEP, -STEP))
        for order, loss in enumerate(range(0, len(here), 1 + len(arrays)), 1):
            measured = (ahead[loss] - behind[loss]) / (2 * STEP)
            assert (here[loss + 1 + n] * way).sum() == pytest.approx(measured, rel=1e-5, abs=1e-7), (order, n)


@pytest.mark.parametrize("name", ["loop-of-4", "loop_whose_state_grows", "loop_that_keeps_its_state_in_a_list"])
def test_gradients_of_control_flow_survive_the_passes(name):
    arrays = operands(CASES[name], np.random.default_rng(0), FLOAT32)
    case = replace(CASES[name], order=2)
    devices = [device.for_training() for device in open_devices("cpu", FULL, None)]
    got = runner(devices[0].prepare(tower(case, arrays)), devices)(arrays)
    for ours, wanted in zip(got, runner(tower(case, arrays))(arrays), strict=True):
        np.testing.assert_allclose(ours, wanted, rtol=1e-3, atol=1e-4)


def every_op():
    modules = [importlib.import_module(f"{ops.__name__}.{each.name}") for each in pkgutil.iter_modules(ops.__path__)]
    found = {item for module in modules for item in vars(module).values() if isinstance(item, type)}
    kinds = {kind for kind in found if issubclass(kind, Op)}
    return kinds - {base for kind in kinds for base in kind.__mro__[1:]}


def test_every_op_has_a_derivative_or_a_reason_but_not_both():
    assert every_op() - DERIVATIVES.keys() - REASONS.keys() == set()
    assert DERIVATIVES.keys() & REASONS.keys() == set()


def test_every_derivative_has_a_case():
    used = {Quantize, Dequantize, RoundToBfloat16}  # Theirs are estimates, which other tests check.
    used.update(type(node.op) for name in CASES for node in all_nodes(checked_graph(name)))
    assert DERIVATIVES.keys() - used == set()
