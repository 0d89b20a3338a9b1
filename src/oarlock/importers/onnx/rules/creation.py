"""Tensors made from attributes and sizes."""

from oarlock.importers.onnx.registry import onnx_op
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value


@onnx_op("Constant")
def constant(g: GraphBuilder, *, value: Value) -> Value:
    return value
