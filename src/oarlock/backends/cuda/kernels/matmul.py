"""`MatMul`, batched and broadcast, on operands that stay where and how they lie."""

from __future__ import annotations

import math

from oarlock.backends.cuda.codegen.code import Index
from oarlock.backends.cuda.execution.binder import Binder
from oarlock.backends.cuda.kernels.gemm import Gemm, precision_of
from oarlock.backends.cuda.kernels.registry import lowers
from oarlock.backends.cuda.kernels.sink import Sink, result_sink
from oarlock.backends.lowering.tensor import Tensor
from oarlock.backends.lowering.views import reshape
from oarlock.ir.ops.linear import MatMul


@lowers(MatMul, takes_epilogue=True)
def matmul(b: Binder, op: MatMul, a: Tensor, w: Tensor) -> Tensor:
    sink = result_sink(b)
    multiply(b, a, w, sink)
    return sink.tensor


def multiply(b: Binder, a: Tensor, w: Tensor, sink: Sink) -> None:
    """sink = a @ w. The sink's rows are those of every matrix of the batch, in order."""
    (depth, columns), batch = w.shape[-2:], sink.tensor.shape[:-2]
    if math.prod(w.shape[:-2]) == 1 and (len(w.shape) == 2 or w.buffer.constant):  # The batch is just more rows.
        a, w, batch = reshape(b, a, (math.prod(a.shape[:-1]), depth)), reshape(b, w, (depth, columns)), ()
    rows = a.shape[-2]
    w, scale = b.weights.halved(w) if b.is_half else (w, 1.0)
    g = Gemm(b, "matmul", precision_of(b, a, w), math.prod(batch), rows, columns, depth)
    k, matrix = g.k, g.matrix.over(len(batch))
    with g.steps() as step:
        across, down = g.depth(step, depth)
        left = k.load("a", a.broadcast((*batch, rows, depth)), matrix, g.row, across, widen=False)
        g.add(left, k.load("w", w.broadcast((*batch, depth, columns)), matrix, down, g.column, widen=False))
    row = Index(k.let("row", f"matrix * {k.integer('rows', rows)} + {g.row}"), g.row.mask) if batch else g.row
    g.finish(sink, row, g.column, scale)
