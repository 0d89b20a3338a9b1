"""`gradients`, on a graph that is built already."""

import numpy as np
import pytest

from oarlock import UnsupportedError
from oarlock.autodiff import gradients
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Origin
from oarlock.ir.ops.narrow import Dequantize, Quantize
from oarlock.ir.ops.suppression import Decay
from oarlock.ir.types import FLOAT32, INT8, TensorType
from oarlock.runtime.schedule import Schedule
from oarlock.runtime.steps import Run
from tests.autodiff.cases import repeat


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


def test_it_goes_straight_through_also_if_the_integers_enter_a_loop():
    g = GraphBuilder()
    x, zero, one = g.parameter(TensorType(FLOAT32, (2,))), g.constant(0, FLOAT32), g.constant(1, FLOAT32)
    steps = g.apply(Quantize(INT8, -128, 127), x, one, zero)
    (y,) = repeat(g, 2, [x], lambda g, t, y: [g.mul(y, g.apply(Dequantize(), steps, one, zero))])
    (dx,) = run(g, gradients(g, [y], [g.constant([1, 1], FLOAT32)], [x]), [2, 3])
    assert dx.tolist() == [12, 27]


def decayed(g, scores):
    return g.apply(Decay(), g.full((1, 1, 2, 4), 1, FLOAT32), scores)


def test_an_op_without_a_gradient_is_named_with_the_reason():
    g = GraphBuilder()
    scores = g.parameter(TensorType(FLOAT32, (1, 1, 2)))
    g.origins = (Origin("matrix_nms", "op 7"),)
    y, g.origins = decayed(g, scores), ()
    with pytest.raises(UnsupportedError, match=r"matrix_nms \(op 7\): Decay has no gradient, because it only ranks"):
        gradients(g, [y], [y], [scores])


def test_such_an_op_is_no_obstacle_in_loop_state_that_the_loss_does_not_read():
    g = GraphBuilder()
    x = g.parameter(TensorType(FLOAT32, (1, 1, 2)))
    y, _ = repeat(g, 2, [x, x], lambda g, t, y, _: [g.mul(y, x), decayed(g, y)])
    (dx,) = run(g, gradients(g, [y], [g.full(y.shape, 1, FLOAT32)], [x]), [[[2, 3]]])
    assert dx.tolist() == [[[12, 27]]]
