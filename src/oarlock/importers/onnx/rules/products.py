"""Matrix products."""

from oarlock.errors import ShapeError
from oarlock.importers.onnx.registry import onnx_op
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value
from oarlock.ir.types import FLOAT64


@onnx_op("MatMul")
def matmul(g: GraphBuilder, a: Value, b: Value) -> Value:
    return g.matmul(a, b)


@onnx_op("Gemm")
def gemm(
    g: GraphBuilder,
    a: Value,
    b: Value,
    c: Value | None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    trans_a: bool = False,
    trans_b: bool = False,
) -> Value:
    if b.rank != 2:
        raise ShapeError(f"expected a matrix, but got {b.type}")

    def scaled(x: Value, factor: float) -> Value:
        is_inexact = a.dtype.kind != "f" and not (alpha.is_integer() and beta.is_integer())
        x = g.cast(x, FLOAT64) if is_inexact else x
        return x if factor == 1 else g.mul(x, factor)

    y = scaled(g.matmul(a, b, trans_a, trans_b), alpha)
    return g.cast(g.add(y, scaled(c, beta)) if c and beta else y, a.dtype)
