"""Moving a reshape past an element-wise op must end, whatever shapes its operands come in."""

import itertools

import pytest

from oarlock.ir.builder import GraphBuilder
from oarlock.ir.types import FLOAT32, TensorType
from oarlock.passes import simplify
from oarlock.passes.rewriter import apply_rewrites

SHAPES = [(6, 4), (2, 3, 4), (24,)]


@pytest.mark.parametrize("shapes", list(itertools.product(SHAPES, repeat=2)), ids=str)
def test_two_computed_operands_settle_on_one_shape(shapes):
    g = GraphBuilder()
    inputs = [g.parameter(TensorType(FLOAT32, shape)) for shape in shapes]
    graph = apply_rewrites(g.finish([g.add(*(g.reshape(g.mul(x, x), (6, 4)) for x in inputs))]), simplify.REWRITES)
    assert graph.results[0].shape == (6, 4)
