"""Arithmetic, comparisons and logic, element by element."""

from __future__ import annotations

import numpy as np

from oarlock.importers.paddle.registry import legacy, paddle_op, pir
from oarlock.importers.paddle.rules.common import scalar
from oarlock.ir.builder import GraphBuilder, Operand
from oarlock.ir.graph import Value


def aligned(g: GraphBuilder, x: Value, y: Value, axis: int = -1) -> tuple[Value, Value]:
    """Both operands, shaped so that NumPy's broadcasting puts the first axis of the smaller one at `axis`."""
    rank = max(x.rank, y.rank)

    def placed(z: Value) -> Value:
        if axis < 0 or z.rank in (0, rank):
            return z
        shape = (1,) * axis + z.shape + (1,) * rank  # Paddle drops trailing axes of size 1 that do not fit.
        return g.reshape(z, shape[:rank])

    return placed(x), placed(y)


@paddle_op("elementwise_add grad_add / add", function="add")
@paddle_op("elementwise_sub / subtract", function="sub")
@paddle_op("elementwise_mul / multiply", function="mul")
def binary(g: GraphBuilder, x: Value, y: Value, *, function: str, axis: int = -1) -> Value:
    return g.elementwise(function, *aligned(g, x, y, axis))


@legacy("scale", "scale=ScaleTensor bias=BiasTensor")
@pir("scale", "x scale")
def scale(
    g: GraphBuilder, x: Value, *, scale: Operand = 1.0, bias: Operand = 0.0, bias_after_scale: bool = True
) -> Value:
    def times(y: Value) -> Value:
        return y if scale == 1 else g.mul(y, scalar(g, scale, x.dtype))

    def plus(y: Value) -> Value:
        return y if bias == 0 else g.add(y, scalar(g, bias, x.dtype))

    return plus(times(x)) if bias_after_scale else times(plus(x))


@paddle_op("cast", "dtype=out_dtype _=in_dtype")
def cast(g: GraphBuilder, x: Value, *, dtype: np.dtype) -> Value:
    return g.cast(x, dtype)
