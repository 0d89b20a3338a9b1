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
from oarlock.backends.cpu.kernels.sink import Sink, result_sink
from oarlock.backends.cpu.kernels.windows import windows
from oarlock.backends.cpu.kernels.winograd import best_tile_side, launch_winograd
from oarlock.backends.lowering.tensor import Ints, Tensor
from oarlock.backends.lowering.views import as_rows, reshape
from oarlock.ir.ops.linear import Conv


@lowers(Conv, takes_epilogue=True)
def conv(b: Binder, op: Conv, x: Tensor, w: Tensor) -> Tensor:
    sink = result_sink(b, x, w)
    launch_conv(b, op, x, w, sink, sink.tensor.shape, best_tile_side(b, op, w, sink.tensor.shape))
    return sink.tensor


def launch_conv(b: Binder, op: Conv, x: Tensor, w: Tensor, sink: Sink, shape: Ints, side: int) -> None:
    """With Winograd's tiles of `side`, or directly if that is 0."""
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
