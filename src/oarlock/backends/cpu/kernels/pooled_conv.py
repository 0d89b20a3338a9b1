"""A convolution and the 2x2 max pooling after it, which Winograd's tiles can do as they are stored."""

from __future__ import annotations

from typing import Any

from oarlock.backends.cpu.execution.binder import Binder
from oarlock.backends.cpu.kernels.conv import launch_conv
from oarlock.backends.cpu.kernels.sampling import pool
from oarlock.backends.cpu.kernels.sink import add_epilogue, plain_sink, result_sink
from oarlock.backends.cpu.kernels.winograd import best_tile_side, suits_winograd
from oarlock.backends.lowering.tensor import Tensor
from oarlock.ir.graph import Node
from oarlock.ir.ops.fused import Fused, core_of
from oarlock.ir.ops.linear import Conv
from oarlock.ir.ops.pooling import Pool
from oarlock.ir.types import TensorType


def can_pool(first: Node, second: Node) -> bool:
    op, pool = core_of(first.op), second.op
    if not isinstance(op, Conv) or not isinstance(pool, Pool) or not suits_winograd(op, first.inputs[1].shape):
        return False
    return pool == Pool((2, 2), (1, 1), pool.pads, "max", (2, 2), pool.size, pool.counts_padding)


def pooled(b: Binder, op: Any, x: Tensor, w: Tensor, *others: Tensor) -> Tensor:
    first: Any = core_of(op.first)
    shape = first.infer(TensorType(x.dtype, x.shape), TensorType(w.dtype, w.shape)).shape
    fits = op.second.size == (shape[1] // 2, shape[2] // 2) and not any(before for before, _ in op.second.pads)
    side = best_tile_side(b, first, w, shape)
    sink = result_sink(b) if side and fits else plain_sink(b.empty(shape))
    if isinstance(op.first, Fused):
        add_epilogue(b, sink, op.first.epilogue, others, shape)
    launch_conv(b, first, x, w, sink, shape, side)
    return sink.tensor if side and fits else pool(b, op.second, sink.tensor)
