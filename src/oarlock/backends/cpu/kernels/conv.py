"""`Conv`: choosing among the ways to compute it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from oarlock.backends.cpu.execution.binder import Binder
from oarlock.backends.cpu.kernels.depthwise import depthwise, is_depthwise
from oarlock.backends.cpu.kernels.gemm import Batch, gemm
from oarlock.backends.cpu.kernels.packing import pack, read_constant
from oarlock.backends.cpu.kernels.panels import panel_layout
from oarlock.backends.cpu.kernels.producers import Producer, drain
from oarlock.backends.cpu.kernels.registry import lowers
from oarlock.backends.cpu.kernels.sampling import pool
from oarlock.backends.cpu.kernels.sink import Sink, bind_epilogue, plain_sink, result_sink
from oarlock.backends.cpu.kernels.windows import windows
from oarlock.backends.cpu.kernels.winograd import best_tile_side, launch_winograd, suits_winograd
from oarlock.backends.lowering.tensor import Ints, Tensor
from oarlock.backends.lowering.views import as_rows, reshape
from oarlock.ir.graph import Node
from oarlock.ir.ops.fused import Fused, core_of
from oarlock.ir.ops.linear import Conv
from oarlock.ir.ops.pooling import Pool
from oarlock.ir.types import TensorType


@lowers(Conv, takes_epilogue=True)
def conv(b: Binder, op: Conv, x: Tensor, w: Tensor) -> Tensor:
    sink = result_sink(b, x, w)
    _launch(b, op, x, w, sink, sink.tensor.shape, best_tile_side(b, op, w, sink.tensor.shape))
    return sink.tensor


def can_pool(first: Node, second: Node) -> bool:
    """Whether Winograd's tiles, which hold whole squares, could do the pooling after a convolution."""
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
        sink.epilogue, arguments = bind_epilogue(b, op.first.epilogue, others, shape)
        sink.arguments |= arguments
    _launch(b, first, x, w, sink, shape, side)
    return sink.tensor if side and fits else pool(b, op.second, sink.tensor)


def _launch(b: Binder, op: Conv, x: Tensor, w: Tensor, sink: Sink, shape: Ints, side: int) -> None:
    if side:
        launch_winograd(b, op, x, w, sink, shape, side)
    else:
        drain(b, convolution(b, op, x, x.shape, w, sink), sink.arguments["out"])


def convolution(b: Binder, op: Any, x: Tensor | Producer, image: Ints, w: Tensor, sink: Sink) -> Producer:
    """`image` is the shape of `x`, which may be a producer for a depthwise or a pointwise convolution."""
    *window, channels, filters = w.shape
    if is_depthwise(op, w.shape):
        return depthwise(b, op, x, image, w, sink)
    # Each group is a matrix product: the image's windows by the group's filters.
    shape, per_group, depth = sink.tensor.shape, filters // op.groups, channels * math.prod(window)
    if isinstance(x, Tensor):
        is_pixel = depth == channels and shape[:-1] == image[:-1] and not any(map(any, op.pads))
        x = as_rows(b, x) if is_pixel else windows(b, op, x, tuple(window), shape[1:-1])
    packed = pack_filters(b, w, op.groups)
    groups = Batch(1, op.groups, (0, channels), (0, packed.strides[0]), (0, 0), per_group)
    return gemm(b, x, packed, panel_layout(b.target, per_group), depth, sink, groups)


def pack_filters(b: Binder, w: Tensor, groups: int) -> Tensor:
    """[..., filters] as the panels of each group."""
    shape = math.prod(w.shape[:-1]), groups, w.shape[-1] // groups
    if (constant := w.buffer.constant) is None:
        return pack(b, reshape(b, w, shape).transposed((1, 0, 2)))
    layout = panel_layout(b.target, shape[2])

    def fill(packed: np.ndarray) -> None:
        layout.fill(packed, read_constant(w).reshape(shape).transpose(1, 0, 2))

    return b.weights.arranged(
        constant, (groups, w.shape, w.strides, w.offset), (groups, shape[0] * layout.padded), fill
    )
