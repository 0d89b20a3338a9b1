"""Linear algebra, as thin-plate splines and pose models use it."""

import functools

from oarlock.errors import ShapeError
from oarlock.importers.paddle.frame import Context
from oarlock.importers.paddle.registry import paddle_op
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value
from oarlock.ir.ops.matrices import Determinant, Inverse
from oarlock.ir.types import FLOAT64


@paddle_op("inverse", "x=Input -> Output")
def inverse(g: GraphBuilder, x: Value) -> Value:
    return g.apply(Inverse(), x)


@paddle_op("determinant / det", "x=Input")
def determinant(g: GraphBuilder, op: Context, x: Value) -> Value:
    y = g.apply(Determinant(), x)
    return g.with_rank(y, 1) if op.version < (2, 5) else y  # Those releases declare a scalar, but give the shape [1].


@paddle_op("solve")
def solve(g: GraphBuilder, x: Value, y: Value) -> Value:
    """In float64, where going through the inverse loses nothing that float32 could show."""
    holds_vectors = y.rank == 1 or y.shape == x.shape[:-1]
    columns = g.cast(g.unsqueeze(y, -1) if holds_vectors else y, FLOAT64)
    solution = g.cast(g.matmul(inverse(g, g.cast(x, FLOAT64)), columns), y.dtype)
    return g.squeeze(solution, [-1] if holds_vectors else [])


@paddle_op("multi_dot")
def multi_dot(g: GraphBuilder, x: list[Value]) -> Value:
    if not x:
        raise ShapeError("there is nothing to multiply")
    return functools.reduce(g.matmul, x)
