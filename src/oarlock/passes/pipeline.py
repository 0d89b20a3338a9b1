"""The rewrites that every device wants, before it fuses what it can."""

from __future__ import annotations

from oarlock.ir.graph import Graph
from oarlock.passes import decompose, layout, products, recognise, simplify, subpixel, weights
from oarlock.passes.hoisting import hoist
from oarlock.passes.rewriter import apply_rewrites

# In turn: settle the layout; fold weights and find patterns; put what is left in the forms that have kernels.
_PASSES = [
    [*decompose.HALF_PRECISION, *layout.REWRITES, *products.REWRITES],
    [*simplify.REWRITES, *weights.REWRITES, *recognise.REWRITES],
    [*simplify.REWRITES, *decompose.REWRITES, *subpixel.REWRITES, products.mean_before_product],
]


def optimise(graph: Graph) -> Graph:
    for rewrites in _PASSES:
        graph = hoist(apply_rewrites(graph, rewrites))
    return graph
