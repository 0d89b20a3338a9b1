"""The rewrites that every device wants, before it fuses what it can."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from oarlock.ir.graph import Graph
from oarlock.ir.ops.control import Control, all_nodes
from oarlock.ir.ops.narrow import Dequantize, IntegerProduct, IntegerSums, Quantize
from oarlock.passes import (
    decompose,
    layout,
    precision,
    products,
    quantization,
    recognise,
    simplify,
    subpixel,
    weights,
    zero_points,
)
from oarlock.passes.dead_state import drop_dead_state
from oarlock.passes.hoisting import hoist
from oarlock.passes.rewriter import Rewrite, apply_rewrites

_LAYOUT = [*decompose.HALF_PRECISION, *layout.REWRITES, *products.REWRITES]
_FOLDING = [*simplify.REWRITES, *weights.REWRITES, *recognise.REWRITES]
_KERNEL_FORMS = [*simplify.REWRITES, *decompose.REWRITES, *subpixel.REWRITES, products.mean_before_product]


def optimise(graph: Graph, activations: np.dtype | None = None, layouts: Sequence[Rewrite] = ()) -> Graph:
    """Settles the layout; folds weights and finds patterns; and puts what is left in the forms that have kernels.

    `activations` is the dtype that the device's integer kernels read, if it has any, and `layouts` are its own
    rewrites for the pass that settles the layout.
    """
    passes = [[*_LAYOUT, *layouts], _FOLDING, _KERNEL_FORMS]
    if any(isinstance(node.op, Control) for node in graph.nodes):
        graph = drop_dead_state(graph)
    if is_quantised(graph):
        if any(isinstance(node.op, IntegerSums) for node in all_nodes(graph)):
            graph = apply_rewrites(graph, [zero_points.sums_as_floats])
        passes = _with_integers(passes, activations)
    for rewrites in passes:
        graph = hoist(apply_rewrites(graph, rewrites))
    return graph


def is_quantised(graph: Graph) -> bool:
    return any(isinstance(node.op, Quantize | Dequantize | IntegerProduct | IntegerSums) for node in all_nodes(graph))


def _with_integers(passes: list[list[Rewrite]], activations: np.dtype | None) -> list[list[Rewrite]]:
    leftovers = [quantization.floats_where_needed(activations is not None), quantization.dequantize_constant]
    if activations is None:
        return [[*zero_points.REWRITES, quantization.integer_product], leftovers + passes[0], *passes[1:]]
    integers = [quantization.activations_as(activations), *zero_points.REWRITES, quantization.integer_product]
    integers.append(quantization.quantize_once)
    bytes_between = [precision.narrow_early, quantization.pool_integers, quantization.pad_channels]
    return [integers, leftovers + passes[0], *passes[1:], bytes_between]
