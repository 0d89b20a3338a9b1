"""Matrix products."""

from oarlock.importers.onnx.registry import onnx_op
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value


@onnx_op("MatMul")
def matmul(g: GraphBuilder, a: Value, b: Value) -> Value:
    return g.matmul(a, b)
