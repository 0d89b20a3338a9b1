"""`MatMul`, batched and broadcast, on operands that stay where and how they lie."""

from __future__ import annotations

from oarlock.backends.cpu.kernels.common.output import Output, result_output
from oarlock.backends.cpu.kernels.common.row_source import RowSource, store_rows
from oarlock.backends.cpu.kernels.gemm.arithmetic import Arithmetic, Quantization, in_pairs, in_words
from oarlock.backends.cpu.kernels.gemm.gemv import FEW_ROWS, launch_gemv
from oarlock.backends.cpu.kernels.gemm.packing import pack, packs_late
from oarlock.backends.cpu.kernels.gemm.panels import panel_layout
from oarlock.backends.cpu.kernels.gemm.product import Batch, gemm
from oarlock.backends.cpu.kernels.registry import lowers
from oarlock.backends.cpu.launching.builder import LaunchBuilder
from oarlock.backends.lowering.extents import Extent, product
from oarlock.backends.lowering.tensor import Loop, Tensor, merge_axes
from oarlock.backends.lowering.views import dense, reshape
from oarlock.ir.ops.linear import MatMul
from oarlock.ir.types import FLOAT32

_MANY_COLUMNS = 512


@lowers(MatMul, takes_epilogue=True)
def matmul(b: LaunchBuilder, op: MatMul, a: Tensor, w: Tensor, *quantization: Tensor) -> Tensor:
    output = result_output(b, a, w)
    rows_per_matrix = product(a.shape[:-1]) if product(w.shape[:-2]) == 1 else a.shape[-2]
    if not w.buffer.constant and w.dtype == FLOAT32 and rows_per_matrix <= FEW_ROWS:
        launch_gemv(b, a, w, output)
        return output.tensor
    if product(w.shape[:-2]) == 1:
        source = _by_one_matrix(b, a, w, output, Quantization(*quantization) if quantization else None)
    else:
        source = _batched(b, a, w, output)
    store_rows(b, source, output.tensor)
    return output.tensor


def _by_one_matrix(
    b: LaunchBuilder, a: Tensor, w: Tensor, output: Output, quantization: Quantization | None
) -> RowSource:
    """One matrix serves the whole batch, so the batch is just more rows."""
    (depth, columns), arithmetic = w.shape[-2:], Arithmetic(a.dtype, w.dtype)
    a = _as_left_operand(b, in_words(b, in_pairs(b, reshape(b, a, (product(a.shape[:-1]), depth)), -1)), columns)
    is_late, layout = packs_late(w, a.shape[0]), panel_layout(b.target, columns, arithmetic)
    right = in_pairs(b, w, -2) if is_late else pack(b, w, arithmetic)
    rescaling = (quantization.corrections(b, w, 1), quantization.scale) if quantization else None
    return gemm(b, a, right, layout, a.shape[1], output, needs_packing=is_late, rescaling=rescaling)


def _batched(b: LaunchBuilder, a: Tensor, w: Tensor, output: Output) -> RowSource:
    """The output's rows are those of every matrix of the batch, in order."""
    arithmetic, shape, columns = Arithmetic(a.dtype, w.dtype), output.tensor.shape[:-2], w.shape[-1]
    a, packed = _as_left_operand(b, in_pairs(b, a, -1), columns), pack(b, w, arithmetic)
    rows, depth = a.shape[-2:]
    a = a.broadcast((*shape, rows, depth))
    packed = packed.broadcast((*shape, packed.shape[-1]))
    loops = merge_axes(shape, [a.strides[:-2], packed.strides[:-1]])
    if len(loops) > 2:  # The kernel has two batch axes.
        a, packed = dense(b, a), dense(b, packed)
        loops = merge_axes(shape, [a.strides[:-2], packed.strides[:-1]])
    single: Loop = 1, (0, 0)
    (outers, outer), (inners, inner) = [single, single, *loops][-2:]
    batch = Batch(outers, inners, (outer[0], inner[0]), (outer[1], inner[1]), (inners * rows, rows))
    return gemm(b, a, packed, panel_layout(b.target, columns, arithmetic), depth, output, batch)


def _as_left_operand(b: LaunchBuilder, a: Tensor, columns: Extent) -> Tensor:
    """The micro-kernel reads a transposed matrix more slowly, so one that many panels will read is worth copying."""
    is_usable = a.strides[-1] == 1 or a.shape[-1] == 1 or (a.strides[-2] == 1 and columns < _MANY_COLUMNS)
    return a if is_usable else dense(b, a)
