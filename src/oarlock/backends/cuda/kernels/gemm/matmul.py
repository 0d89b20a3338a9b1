"""`MatMul`, batched and broadcast. Operands are read where they lie, whatever their strides."""

from __future__ import annotations

import math

from oarlock.backends.cuda.codegen.values import Index
from oarlock.backends.cuda.kernels.common.output import Output
from oarlock.backends.cuda.kernels.gemm.blocking import ProductShape, arithmetic_for
from oarlock.backends.cuda.kernels.gemm.product import Gemm
from oarlock.backends.cuda.kernels.registry import lowers
from oarlock.backends.cuda.launching.builder import LaunchBuilder
from oarlock.backends.lowering.extents import fixed, fixed_shape, product
from oarlock.backends.lowering.tensor import Tensor
from oarlock.backends.lowering.views import reshape
from oarlock.ir.ops.linear import MatMul


@lowers(MatMul, takes_epilogue=True)
def matmul(b: LaunchBuilder, op: MatMul, a: Tensor, w: Tensor) -> Tensor:
    output = Output(b)
    multiply(b, a, w, output)
    return output.tensor


def multiply(b: LaunchBuilder, a: Tensor, w: Tensor, output: Output) -> None:
    """output = a @ w. The output's rows are those of every matrix of the batch, in order."""
    (depth, columns), batch = fixed_shape(w.shape[-2:]), fixed_shape(output.tensor.shape[:-2])
    if product(w.shape[:-2]) == 1 and (len(w.shape) == 2 or w.buffer.constant):  # The batch is just more rows.
        a, w, batch = reshape(b, a, (product(a.shape[:-1]), depth)), reshape(b, w, (depth, columns)), ()
    rows: int = fixed(a.shape[-2])
    w, scale = b.constants.narrowed(w, b.narrow)
    g = Gemm(b, "matmul", arithmetic_for(b, a, w), ProductShape(math.prod(batch), rows, columns, depth))
    k, matrix = g.k, Index(g.matrix, axes=len(batch))
    with g.steps() as step:
        left_column, right_row = g.depth_indices(step)
        left = k.load("a", a.broadcast((*batch, rows, depth)), matrix, g.row, left_column, widen=False)
        right = k.load("w", w.broadcast((*batch, depth, columns)), matrix, right_row, g.column, widen=False)
        g.accumulate(left, right)
    row = Index(k.let("row", g.matrix * k.integer("rows", rows) + g.row.value), g.row.masks) if batch else g.row
    g.finish(output, row, g.column, scale)
