"""`gradients`, on a graph that is built already."""

import numpy as np

from oarlock.autodiff import gradients
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.ops.narrow import Dequantize, Quantize
from oarlock.ir.types import FLOAT32, INT8, TensorType
from oarlock.runtime.schedule import Schedule
from oarlock.runtime.steps import Run


def run(g, results, *arrays):
    return Schedule(g.finish(results), [])(Run(None), [np.array(x, FLOAT32) for x in arrays])


def test_one_sweep_gives_parameters_and_intermediate_values_their_gradients():
    g = GraphBuilder()
    a, b, unused = (g.parameter(TensorType(FLOAT32, (2,))) for _ in range(3))
    product = g.mul(a, b)
    loss = g.reduce("sum", g.mul(product, product), [0])
    *found, nothing = gradients(g, [loss], [g.constant(1, FLOAT32)], [a, b, product, unused])
    assert nothing is None
    assert np.array(run(g, found, [1, 2], [3, 4], [0, 0])).tolist() == [[18, 64], [6, 32], [6, 16]]


def test_a_gradient_goes_straight_through_rounding_but_not_through_clipping():
    g = GraphBuilder()
    x, zero = g.parameter(TensorType(FLOAT32, (4,))), g.constant(0, FLOAT32)
    steps = g.apply(Quantize(INT8, -128, 127), x, g.constant(4, FLOAT32), zero)
    y = g.apply(Dequantize(), g.flip(steps, [0]), g.constant(0.25, FLOAT32), zero)
    (dx,) = run(g, gradients(g, [y], [g.constant([1, 2, 3, 4], FLOAT32)], [x]), [0.3, 31.8, 40, -40])
    assert dx.tolist() == [4, 3, 0, 0]
