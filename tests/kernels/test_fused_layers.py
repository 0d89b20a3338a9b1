"""Attention, layer norm and sums of products, with the passes that find them."""

import numpy as np
import pytest

from oarlock.ir.ops.reduction import Softmax


@pytest.mark.parametrize("mask", [None, (2, 1, 1, 37), (29, 37), (2, 3, 29, 1)])
@pytest.mark.parametrize("width", [15, 64])
def test_attention(bench, mask, width):
    def build(g, queries, keys, values, *masks):
        scores = g.matmul(g.mul(g.transpose(queries, (0, 2, 1, 3)), 0.5), g.transpose(keys, (0, 2, 3, 1)))
        scores = g.div(scores, 3)
        weights = g.apply(Softmax(3), g.add(masks[0], scores) if masks else scores)
        return g.transpose(g.matmul(weights, g.transpose(values, (0, 2, 1, 3))), (0, 2, 1, 3))

    masks = [] if mask is None else [np.where(bench.normal(*mask) > 1, -np.inf, 0).astype(np.float32)]
    ops = bench.check(
        build, bench.normal(2, 29, 3, width), bench.normal(2, 37, 3, width), bench.normal(2, 37, 3, 20), *masks
    )
    assert [op.name for op in ops] == ["Attention"]


@pytest.mark.parametrize("keys_by_position", [True, False])
@pytest.mark.parametrize("values_by_position", [True, False])
@pytest.mark.parametrize("rows, count, width", [(1, 1, 64), (1, 130, 64), (3, 37, 21), (2, 0, 8)])
def test_attention_of_a_few_queries(bench, rows, count, width, keys_by_position, values_by_position):
    def build(g, queries, keys, values, mask):
        weights = g.apply(Softmax(3), g.add(g.matmul(queries, keys, False, keys_by_position), mask))
        return g.matmul(weights, values, False, not values_by_position)

    def cache(by_position):
        return bench.normal(2, 3, count, width) if by_position else bench.normal(2, 3, width, count)

    mask = np.where(np.arange(count) % 3 == 1, -np.inf, 0).astype(np.float32)
    bench.check(build, bench.normal(2, 3, rows, width), cache(keys_by_position), cache(values_by_position), mask)


@pytest.mark.parametrize("rows", [2, 29])
def test_attention_that_clears_the_queries_that_see_no_key(bench, rows):
    def build(g, queries, keys, values, mask):
        weights = g.apply(Softmax(3), g.add(g.matmul(queries, keys), mask))
        return g.matmul(g.where(g.elementwise("ne", weights, weights), 0, weights), values)

    mask = np.where(bench.normal(2, 1, rows, 37) > 1, -np.inf, 0).astype(np.float32)
    mask[0, 0, 1], mask[1, 0, 0, 5] = -np.inf, np.nan
    ops = bench.check(build, bench.normal(2, 3, rows, 16), bench.normal(2, 3, 16, 37), bench.normal(2, 3, 37, 20), mask)
    assert [op.name for op in ops] == ["Attention"]


def test_attention_with_a_bias_by_position_and_a_mask(bench):
    def build(g, queries, keys, values, bias, mask):
        scores = g.add(g.add(g.div(g.matmul(queries, keys), 4), g.transpose(bias, (0, 3, 1, 2))), mask)
        return g.matmul(g.apply(Softmax(3), scores), values)

    shapes = (2, 3, 29, 16), (2, 3, 16, 37), (2, 3, 37, 20), (1, 29, 37, 3), (2, 1, 1, 37)
    assert bench.check(build, *(bench.normal(*shape) for shape in shapes))[-1].name == "Attention"


@pytest.mark.parametrize("by_reciprocal", [False, True])
def test_spelled_out_layer_norm(host, by_reciprocal):
    def build(g, x):
        centred = g.sub(x, g.reduce("mean", x, [-1], keep=True))
        variance = g.add(g.reduce("mean", g.elementwise("pow", centred, 2), [-1], keep=True), 1e-3)
        if by_reciprocal:
            return g.mul(centred, g.elementwise("pow", variance, -0.5))
        return g.div(centred, g.elementwise("sqrt", variance))

    assert [op.name for op in host.check(build, host.normal(3, 5, 40))] == ["Normalize"]


def test_a_sum_of_products_is_one_product(host):
    def build(g, x, y):
        total = None
        for step in range(5):
            term = g.matmul(g.narrow(x, 0, step * 4, 4), g.narrow(y, 0, step * 4, 4), transpose_a=True)
            total = g.add(total, term) if total else term
        return total

    assert sum(op.name == "MatMul" for op in host.check(build, host.normal(20, 30), host.normal(20, 50))) == 1


def test_operands_that_come_from_different_reshapes(host):
    def build(g, x, y, w):
        a, b = g.matmul(x, w), g.matmul(y, w)
        return g.add(g.reshape(a, (2, 3, 8)), b), g.mul(g.reshape(g.mul(x, x), (48,)), g.reshape(g.mul(y, y), (48,)))

    host.check(build, host.normal(6, 8), host.normal(2, 3, 8), host.normal(8, 8))
