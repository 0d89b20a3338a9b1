"""Shapes."""

from oarlock.importers.onnx.registry import onnx_op
from oarlock.ir.builder import GraphBuilder, normal_axis
from oarlock.ir.graph import Value


@onnx_op("Unsqueeze")
def unsqueeze(g: GraphBuilder, x: Value, axes: list[int]) -> Value:
    for axis in sorted(normal_axis(axis, x.rank + len(axes)) for axis in axes):
        x = g.unsqueeze(x, axis)
    return x
