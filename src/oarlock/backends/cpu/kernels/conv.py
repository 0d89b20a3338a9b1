"""`Conv`: choosing among the ways to compute it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from oarlock.backends.cpu.execution.binder import Binder
from oarlock.backends.cpu.kernels.depthwise import is_depthwise, launch_depthwise
from oarlock.backends.cpu.kernels.gemm import Batch, Produced, launch_gemm
from oarlock.backends.cpu.kernels.panels import pack, panel_layout, read_constant
from oarlock.backends.cpu.kernels.patches import is_planar, patches
from oarlock.backends.cpu.kernels.registry import lowers
from oarlock.backends.cpu.kernels.sink import Sink, result_sink
from oarlock.backends.cpu.kernels.winograd import best_tile_side, launch_winograd
from oarlock.backends.lowering.tensor import Tensor
from oarlock.backends.lowering.views import as_rows, dense, reshape
from oarlock.ir.ops.linear import Conv

_MOST_PLANES = 8  # An image with more channels is worth making channels-last first.


@lowers(Conv, takes_epilogue=True)
def conv(b: Binder, op: Conv, x: Tensor, w: Tensor) -> Tensor:
    sink = result_sink(b, x, w)
    if is_depthwise(op, x, w):
        launch_depthwise(b, op, x, w, sink)
    elif side := best_tile_side(b, op, w, sink.tensor.shape):
        launch_winograd(b, op, x, w, sink, side)
    else:
        _launch_as_product(b, op, x, w, sink)
    return sink.tensor


def _launch_as_product(b: Binder, op: Any, x: Tensor, w: Tensor, sink: Sink) -> None:
    """Each group is a matrix product: the image's patches by the group's filters."""
    *window, channels, filters = w.shape
    shape, per_group, depth = sink.tensor.shape, filters // op.groups, channels * math.prod(window)
    left: Tensor | Produced
    if depth == channels and shape[:-1] == x.shape[:-1] and not any(map(any, op.pads)):  # A patch is a pixel.
        left = as_rows(b, x)
    else:
        if x.strides[-1] != 1 and not (is_planar(x) and channels <= _MOST_PLANES):
            x = dense(b, x)
        if is_planar(x):
            w = w.transposed((len(window), *range(len(window)), len(window) + 1))
        left = patches(b, op, x, tuple(window), shape[1:-1])
    packed = pack_filters(b, w, op.groups)
    groups = Batch(1, op.groups, (0, channels), (0, packed.strides[0]), (0, 0), per_group)
    launch_gemm(b, left, packed, panel_layout(b.target, per_group), math.prod(shape[:-1]), depth, sink, groups)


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
