"""The rewrites that every device wants, before it fuses what it can."""

from __future__ import annotations

from oarlock.ir.graph import Graph
from oarlock.passes import decompose, layout, products, recognise, simplify, subpixel, weights
from oarlock.passes.hoisting import hoist
from oarlock.passes.rewriter import run_rules

# In turn: settle the layout; fold weights and find patterns; put what is left in the forms that have kernels.
_PASSES = [
    [*decompose.HALF_PRECISION, *layout.RULES, *products.RULES],
    [*simplify.RULES, *weights.RULES, *recognise.RULES],
    [*simplify.RULES, *decompose.RULES, *subpixel.RULES, products.mean_before_product],
]


def optimise(graph: Graph) -> Graph:
    for rules in _PASSES:
        graph = hoist(run_rules(graph, rules))
    return graph
