"""Derivatives against finite differences, for what Paddle cannot vouch for."""

import numpy as np
import pytest

from oarlock import UnsupportedError
from oarlock.autodiff import pull_back
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.dims import Symbol
from oarlock.ir.ops.elementwise import FUNCTIONS
from oarlock.ir.ops.indexing import ScatterND
from oarlock.ir.ops.linear import ConvTranspose
from oarlock.ir.ops.recurrent import GATES, Recurrent
from oarlock.ir.ops.reduction import Scan
from oarlock.ir.types import TensorType
from oarlock.runtime.schedule import Schedule
from oarlock.runtime.steps import Run


def evaluate(function, arrays, free):
    """The sum of the sines of `function`'s results, and its gradients."""
    g, symbols = GraphBuilder(), {n: Symbol(of_input=True) for n in free}
    inputs = [g.parameter(TensorType(x.dtype, (symbols.get(n, len(x)), *x.shape[1:]))) for n, x in enumerate(arrays)]

    def loss(builder, *operands):
        ys = function(builder, *operands)
        sums = [builder.reduce("sum", builder.elementwise("sin", y), range(y.rank)) for y in ys]
        return [builder.reduce("sum", builder.stack(sums, 0), [0])]

    graph = g.finish([*loss(g, *inputs), *pull_back(g, loss, inputs, [g.constant(1.0)])])
    run = Run(None)
    run.define((symbol, len(arrays[n])) for n, symbol in symbols.items())
    return Schedule(graph, [])(run, arrays)


def check(function, *operands, free=()):
    """An operand is an array, or the shape of a random one."""
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(x) if isinstance(x, tuple) else x for x in operands]
    _, *gradients = evaluate(function, arrays, free)
    for n, gradient in enumerate(gradients):
        step = rng.standard_normal(arrays[n].shape) * 1e-6
        ends = [evaluate(function, [*arrays[:n], arrays[n] + s, *arrays[n + 1 :]], free)[0] for s in (step, -step)]
        assert gradient.shape == arrays[n].shape
        assert (gradient * step).sum() == pytest.approx((ends[0] - ends[1]) / 2, rel=1e-5, abs=1e-13)


@pytest.mark.parametrize(
    "name", [name for name, f in FUNCTIONS.items() if "f" in f.kinds and f.arity < 3 and not f.is_test]
)
def test_every_function_of_floats(name):
    rng = np.random.default_rng(0)
    operands = [rng.uniform(0.1, 0.9, shape) + (name == "acosh") for shape in [(2, 3), (3,)][: FUNCTIONS[name].arity]]
    check(lambda g, *xs: [g.elementwise(name, *xs)], *operands)


@pytest.mark.parametrize("cell", GATES)
@pytest.mark.parametrize("reverse", [False, True])
def test_a_recurrent_layer_with_lengths_and_a_first_state(cell, reverse):
    def layer(g, x, w, bias, *first):
        return g.apply_all(Recurrent(cell, reverse), x, w, bias, g.constant([4, 2, 0]), *first)

    width = GATES[cell] * 2
    check(layer, (4, 3, width), (2, width), (width,), *[(3, 2)] * (1 + (cell == "lstm")))


@pytest.mark.parametrize("rows", [(3, 3), (1, 3), (3, 1), (1, 1)])
def test_free_sizes_may_or_may_not_be_broadcast(rows):
    check(lambda g, a, b: [g.mul(a, b), g.matmul(a, b)], (rows[0], 2, 2), (rows[1], 2, 2), free=[0, 1])


def test_products_with_zeros():
    x = np.array([[0.5, 2, 3, 1], [2, 0, 3, 0.5], [0, 2, 0, 3]])
    check(lambda g, x: [g.reduce("prod", x, [1]), g.apply(Scan("prod", 1), x)], x)


def test_a_gather_along_a_later_axis():
    check(lambda g, x: [g.gather(x, g.constant([[1, -1], [1, 0]]), 1)], (2, 3, 2))


def test_matrices_broadcast_on_both_sides():
    check(lambda g, a, b: [g.matmul(a, b, True, True)], (2, 1, 3, 2), (3, 4, 3))


def test_a_transposed_convolution_with_more_output_than_it_reaches():
    op = ConvTranspose((1, 2), (3, 1), ((1, 1), (0, 0)), 2, (7, 7))
    check(lambda g, x, w: [g.apply(op, x, w)], (2, 3, 3, 4), (2, 2, 3, 4))


def test_an_operand_that_is_not_used_gets_zeros():
    check(lambda g, a, b: [g.mul(a, a)], (2,), (3,))


def test_a_missing_derivative_is_an_error():
    with pytest.raises(UnsupportedError, match="combines by max"):
        check(lambda g, x, y: [g.apply(ScatterND("max"), x, g.constant([[0]]), y)], (2,), (1,))
