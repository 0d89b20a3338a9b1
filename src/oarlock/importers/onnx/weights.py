"""Which of a graph's tensors are its weights."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

from oarlock.formats.files import FileTensor
from oarlock.formats.onnx.records import Graph, Opaque
from oarlock.ir.constants import Stored

_PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_GEOMETRY = ("Resize", "Upsample", "OneHot")  # Their floats, after the first operand, are scales and the like.


def weights_of(graph: Graph) -> dict[str, Stored]:
    """Its initializers. Paddle2ONNX writes none, so in a graph without float ones, `Constant` nodes stand in."""
    weights = {name: x for name, x in graph.initializers.items() if not isinstance(x, Opaque)}
    if any(x.dtype.kind == "f" for x in weights.values()):
        return weights
    nodes = (node for node in graph.nodes if (node.op_type, node.domain, len(node.outputs)) == ("Constant", "", 1))
    values = {node.outputs[0]: node.attributes.get("value") for node in nodes}
    floats: dict[str, Stored] = {
        name: x for name, x in values.items() if isinstance(x, FileTensor) and x.dtype.kind == "f"
    }
    settings = settings_of(graph, floats)
    return weights | {name: x for name, x in floats.items() if name and name not in settings}


def settings_of(graph: Graph, weights: Mapping[str, Stored]) -> frozenset[str]:
    """Exporters store a formula's numbers as they store weights. A lone number is a weight only in a layer."""
    lone = {name for name, x in weights.items() if math.prod(x.shape) == 1}
    geometry = {name for node in graph.walk() if node.op_type in _GEOMETRY for name in node.inputs[1:]}
    in_layers = {name for name in _layer_operands(graph) if name in lone and weights[name].shape}
    return frozenset((lone - in_layers) | (geometry & weights.keys()))


def _layer_operands(graph: Graph) -> Iterator[str]:
    products: set[str] = set()
    for node in graph.walk():
        if node.op_type in _PRODUCTS:
            products.update(node.outputs)
        is_bias = node.op_type == "Add" and not products.isdisjoint(node.inputs)
        if is_bias or node.op_type in (*_PRODUCTS, "PRelu") or node.op_type.endswith("Normalization"):
            yield from node.inputs
