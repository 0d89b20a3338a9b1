"""`MatMul`, batched and broadcast, on operands that stay where and how they lie."""

from __future__ import annotations

import math

from oarlock.backends.cpu.execution.binder import Binder
from oarlock.backends.cpu.kernels.gemm import Batch, gemm, launch_gemm
from oarlock.backends.cpu.kernels.packing import pack
from oarlock.backends.cpu.kernels.panels import panel_layout
from oarlock.backends.cpu.kernels.producers import drain
from oarlock.backends.cpu.kernels.registry import lowers
from oarlock.backends.cpu.kernels.sink import Sink, result_sink
from oarlock.backends.lowering.tensor import Tensor, merge_axes
from oarlock.backends.lowering.views import dense, reshape
from oarlock.ir.ops.linear import MatMul

_MANY_COLUMNS = 512
# Between these, it costs less to pack a changing matrix in cache, for each block of rows, than once through memory.
_FEW_ROWS, _MANY_ROWS = 48, 2048


@lowers(MatMul, takes_epilogue=True)
def matmul(b: Binder, op: MatMul, a: Tensor, w: Tensor) -> Tensor:
    sink = result_sink(b, a, w)
    multiply(b, a, w, sink)
    return sink.tensor


def multiply(b: Binder, a: Tensor, w: Tensor, sink: Sink) -> None:
    """sink = a @ w. The sink's rows are those of every matrix of the batch, in order."""
    depth, columns = w.shape[-2:]
    layout = panel_layout(b.target, columns)
    if math.prod(w.shape[:-2]) == 1:  # One matrix serves the whole batch, so the batch is just more rows.
        a = _as_tile_operand(b, reshape(b, a, (math.prod(a.shape[:-1]), depth)), columns)
        packs = bool(not w.buffer.constant and w.strides[-1] == 1 and _FEW_ROWS <= a.shape[0] <= _MANY_ROWS)
        drain(b, gemm(b, a, w if packs else pack(b, w), layout, depth, sink, packs=packs), sink.arguments["out"])
        return
    packed = pack(b, w)
    batch, rows = sink.tensor.shape[:-2], a.shape[-2]
    a, packed = (
        _as_tile_operand(b, a, columns).broadcast((*batch, rows, depth)),
        packed.broadcast((*batch, packed.shape[-1])),
    )
    loops = merge_axes(batch, [a.strides[:-2], packed.strides[:-1]])
    if len(loops) > 2:
        a, packed = dense(b, a), dense(b, packed)
        loops = merge_axes(batch, [a.strides[:-2], packed.strides[:-1]])
    (outers, outer), (inners, inner) = [(1, (0, 0)), (1, (0, 0)), *loops][-2:]
    steps = Batch(outers, inners, (outer[0], inner[0]), (outer[1], inner[1]), (inners * rows, rows))
    launch_gemm(b, a, packed, layout, depth, sink, steps)


def _as_tile_operand(b: Binder, a: Tensor, columns: int) -> Tensor:
    """The tile reads a transposed matrix more slowly, so one that many panels will read is worth copying."""
    is_usable = a.strides[-1] == 1 or a.shape[-1] == 1 or (a.strides[-2] == 1 and columns < _MANY_COLUMNS)
    return a if is_usable else dense(b, a)
