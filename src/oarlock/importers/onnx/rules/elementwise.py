"""Arithmetic, comparisons and casts."""

import numpy as np

from oarlock.importers.onnx.registry import onnx_op
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value


@onnx_op("Add", function="add")
@onnx_op("Sub", function="sub")
@onnx_op("Mul", function="mul")
@onnx_op("Div", function="div")
def binary(g: GraphBuilder, a: Value, b: Value, *, function: str) -> Value:
    return g.elementwise(function, a, b)


@onnx_op("Cast", ignores="saturate round_mode")
def cast(g: GraphBuilder, x: Value, *, to: np.dtype) -> Value:
    return g.convert(x, to)
