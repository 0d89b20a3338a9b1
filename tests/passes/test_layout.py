"""Sinking transposes past an element-wise op must end, whatever layouts its operands come in."""

import itertools

import numpy as np
import pytest

from oarlock.ir.builder import GraphBuilder
from oarlock.ir.types import FLOAT32, TensorType
from oarlock.passes import layout
from oarlock.passes.rewriter import apply_rewrites

SHAPES = [(2, 3, 4, 5), (2, 1, 4, 5), (2, 3, 1, 1), (1, 1, 1, 5)]
PERMS = [(0, 1, 2, 3), (0, 3, 1, 2), (0, 2, 3, 1), (1, 0, 3, 2)]


@pytest.mark.parametrize("perms", list(itertools.product(PERMS, repeat=2)), ids=str)
def test_two_computed_operands_settle_on_one_layout(perms):
    for shapes in itertools.product(SHAPES, repeat=2):
        g, operands = GraphBuilder(), []
        for shape, perm in zip(shapes, perms):
            stored = tuple(shape[perm.index(axis)] for axis in range(4))
            operands.append(g.transpose(g.parameter(TensorType(FLOAT32, stored)), perm))
        graph = apply_rewrites(g.finish([g.mul(*operands)]), layout.REWRITES)
        assert graph.results[0].shape == np.broadcast_shapes(*shapes)
