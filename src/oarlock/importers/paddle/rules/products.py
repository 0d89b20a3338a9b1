"""Matrix products and their relatives."""

from typing import Literal

import numpy as np

from oarlock.importers.complex_rules import takes_complex
from oarlock.importers.paddle.frame import Context
from oarlock.importers.paddle.registry import legacy, paddle_op, pir
from oarlock.ir import activations, dims
from oarlock.ir.builder import GraphBuilder, normal_axis
from oarlock.ir.graph import Value

_FIRST_AXIS_OF_THREE = 9  # What `cross` has for no axis.


@paddle_op("matmul_v2 bmm mv / matmul bmm mv", "y=Vec transpose_x=trans_x transpose_y=trans_y")
@takes_complex
def matmul(g: GraphBuilder, x: Value, y: Value, *, transpose_x: bool = False, transpose_y: bool = False) -> Value:
    if x.dtype.kind != y.dtype.kind and "c" in (x.dtype.kind, y.dtype.kind):
        x, y = (g.cast(z, np.result_type(x.dtype, y.dtype)) for z in (x, y))
    return g.matmul(x, y, transpose_x, transpose_y)


@paddle_op("matmul / legacy_matmul", "transpose_x=transpose_X transpose_y=transpose_Y")
def scaled_matmul(
    g: GraphBuilder,
    x: Value,
    y: Value,
    *,
    transpose_x: bool = False,
    transpose_y: bool = False,
    alpha: float = 1.0,
    head_number: Literal[1] = 1,
) -> Value:
    """A vector is a row on the left and a column on the right. Unlike in `matmul_v2`, it can be transposed."""
    left = g.unsqueeze(x, 0) if x.rank == 1 and transpose_x else x
    right = g.unsqueeze(y, 1) if y.rank == 1 and transpose_y else y
    return _scaled(g, g.matmul(left, right, transpose_x, transpose_y), alpha)


def as_matrix(g: GraphBuilder, x: Value, row_axes: int) -> Value:
    return g.reshape(x, (dims.product(x.shape[:row_axes]), dims.product(x.shape[row_axes:])))


@paddle_op("mul / matmul_with_flatten", "_=scale_x|scale_y|scale_out")
def flattening_matmul(
    g: GraphBuilder, x: Value, y: Value, *, x_num_col_dims: int = 1, y_num_col_dims: int = 1
) -> Value:
    rows = x.shape[:x_num_col_dims]
    left = g.reshape(x, (*rows, dims.product(x.shape[x_num_col_dims:])))
    return g.reshape(g.matmul(left, as_matrix(g, y, y_num_col_dims)), (*rows, *y.shape[y_num_col_dims:]))


@paddle_op("fc")
def dense(
    g: GraphBuilder,
    input: Value,
    w: Value,
    bias: Value | None,
    *,
    in_num_col_dims: int = 1,
    activation_type: Literal["", "relu"] = "",
    padding_weights: Literal[False] = False,
) -> Value:
    y = flattening_matmul(g, input, w, x_num_col_dims=in_num_col_dims)
    y = g.add(y, g.reshape(bias, [-1])) if bias else y
    return activations.relu(g, y) if activation_type else y


@legacy("addmm", "alpha=Alpha beta=Beta")
@pir("addmm baddbmm")
def addmm(g: GraphBuilder, input: Value, x: Value, y: Value, *, beta: float = 1.0, alpha: float = 1.0) -> Value:
    return g.add(_scaled(g, g.matmul(x, y), alpha), _scaled(g, input, beta))


@paddle_op("dot")
@takes_complex
def dot(g: GraphBuilder, op: Context, x: Value, y: Value) -> Value:
    return g.reduce("sum", g.mul(x, y), [-1], keep=op.version < (2, 5))


@paddle_op("bilinear_tensor_product / bilinear")
def bilinear(g: GraphBuilder, x: Value, y: Value, weight: Value, bias: Value | None) -> Value:
    result = g.move_axis(g.reduce("sum", g.mul(g.matmul(x, weight), y), [-1]), 0, 1)
    return g.add(result, bias) if bias else result


@paddle_op("kron")
@takes_complex
def kron(g: GraphBuilder, x: Value, y: Value) -> Value:
    rank = max(x.rank, y.rank)
    x, y = g.with_rank(x, rank), g.with_rank(y, rank)
    outer = g.reshape(x, (size for dim in x.shape for size in (dim, 1)))
    inner = g.reshape(y, (size for dim in y.shape for size in (1, dim)))
    return g.reshape(g.mul(outer, inner), (a * b for a, b in zip(x.shape, y.shape)))


@paddle_op("cross", "axis=dim")
@takes_complex
def cross(g: GraphBuilder, x: Value, y: Value, *, axis: int = _FIRST_AXIS_OF_THREE) -> Value:
    if axis == _FIRST_AXIS_OF_THREE:
        axis = next((n for n, dim in enumerate(x.shape) if g.fixed(dim) == 3), x.rank)
    a, b = (g.split(z, normal_axis(axis, z.rank), [1, 1, 1]) for z in (x, y))
    return g.concat([g.sub(g.mul(a[n - 2], b[n - 1]), g.mul(a[n - 1], b[n - 2])) for n in range(3)], axis)


def _scaled(g: GraphBuilder, x: Value, factor: float) -> Value:
    return x if factor == 1 else g.mul(x, factor)
