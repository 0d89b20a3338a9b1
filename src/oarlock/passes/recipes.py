"""Gives layers of a float program the integer arithmetic that a recipe has chosen for them."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from oarlock.ir.graph import Graph, Node, Value
from oarlock.ir.ops.control import all_nodes
from oarlock.ir.ops.linear import Conv, ConvTranspose, MatMul
from oarlock.ir.ops.narrow import IntegerProduct, Quantize
from oarlock.ir.types import FLOAT32, INT8, INT32, UINT8
from oarlock.passes.precision import LayerScales
from oarlock.passes.quantization import DEEPEST
from oarlock.passes.rewriter import Rewrite, Rewriter, rewrite


def find_layers(graph: Graph) -> dict[str, Node]:
    """The products with constant float32 weights, outside loops and branches, by the name that the file's op writes."""
    products = [
        node for node in all_nodes(graph) if isinstance(node.op, Conv | ConvTranspose | MatMul) and node.origins
    ]
    counts, outermost = Counter(node.origins[0].name for node in products), set(graph.nodes)
    return {
        name: node
        for node in products
        if (name := node.origins[0].name) and counts[name] == 1 and node in outermost
        if node.inputs[1].is_constant and node.inputs[1].dtype == FLOAT32
    }


def suits_integers(op: Any, w: Value) -> bool:
    shape: Any = w.shape
    is_dense = (isinstance(op, Conv) and op.groups == 1) or (isinstance(op, MatMul) and w.rank == 2)
    return is_dense and w.is_constant and w.dtype == FLOAT32 and 0 < math.prod(shape[:-1]) <= DEEPEST


def with_integers(layers: Mapping[str, LayerScales]) -> Rewrite:
    @rewrite(Conv, MatMul)
    def quantize_layer(g: Rewriter, op: Conv | MatMul, x: Value, w: Value) -> Value | None:
        scales = layers.get(g.origins[0].name) if g.origins else None
        if not scales or not suits_integers(op, w):
            return None
        if w.shape[-2:] != (len(scales.input_scales), len(scales.weight_scales)):
            return None

        def along_rows(numbers: np.ndarray, like: Value) -> Value:
            return g.with_rank(g.constant(numbers, FLOAT32), like.rank)

        zero = g.constant(0, FLOAT32)
        q = g.apply(
            Quantize(UINT8, 0, 255), x, along_rows(1 / scales.input_scales, x), along_rows(scales.zero_points, x)
        )
        spread = g.mul(w, g.constant(scales.input_scales[:, None], FLOAT32))
        weights = g.apply(Quantize(INT8, -127, 127), spread, along_rows(1 / scales.weight_scales, w), zero)
        zero_points, weight_scales = g.constant(scales.zero_points, INT32), g.constant(scales.weight_scales, FLOAT32)
        sums = g.apply(IntegerProduct(op), q, weights, zero_points, weight_scales)
        return g.add(sums, g.constant(scales.biases, FLOAT32))

    return quantize_layer
