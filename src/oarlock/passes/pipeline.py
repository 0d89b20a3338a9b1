"""The rewrites that every device wants, before it fuses what it can."""

from __future__ import annotations

import numpy as np

from oarlock.ir.graph import Graph
from oarlock.ir.ops.control import all_nodes
from oarlock.ir.ops.narrow import Dequantize, IntegerProduct, Quantize
from oarlock.passes import decompose, layout, precision, products, quantization, recognise, simplify, subpixel, weights
from oarlock.passes.hoisting import hoist
from oarlock.passes.rewriter import Rewrite, apply_rewrites

_LAYOUT = [*decompose.HALF_PRECISION, *layout.REWRITES, *products.REWRITES]
_FOLDING = [*simplify.REWRITES, *weights.REWRITES, *recognise.REWRITES]
_KERNEL_FORMS = [*simplify.REWRITES, *decompose.REWRITES, *subpixel.REWRITES, products.mean_before_product]


def optimise(graph: Graph, activations: np.dtype | None = None) -> Graph:
    """Settles the layout; folds weights and finds patterns; and puts what is left in the forms that have kernels.

    `activations` is the dtype that the device's integer kernels read, if it has any.
    """
    passes = _quantised_passes(activations) if is_quantised(graph) else [_LAYOUT, _FOLDING, _KERNEL_FORMS]
    for rewrites in passes:
        graph = hoist(apply_rewrites(graph, rewrites))
    return graph


def is_quantised(graph: Graph) -> bool:
    return any(isinstance(node.op, Quantize | Dequantize | IntegerProduct) for node in all_nodes(graph))


def _quantised_passes(activations: np.dtype | None) -> list[list[Rewrite]]:
    leftovers = [quantization.floats_where_needed(activations is not None), quantization.dequantize_constant]
    if activations is None:
        return [[quantization.integer_product], leftovers + _LAYOUT, _FOLDING, _KERNEL_FORMS]
    integers = [quantization.activations_as(activations), quantization.integer_product]
    bytes_between = [precision.narrow_early, quantization.pool_integers, quantization.pad_channels]
    return [integers, leftovers + _LAYOUT, _FOLDING, _KERNEL_FORMS, bytes_between]
