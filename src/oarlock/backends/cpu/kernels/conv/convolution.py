"""`Conv`: choosing among the ways to compute it."""

from __future__ import annotations

from typing import Any

import numpy as np

from oarlock.backends.cpu.kernels.common.output import Output, result_output
from oarlock.backends.cpu.kernels.common.row_source import RowSource, store_rows
from oarlock.backends.cpu.kernels.conv.depthwise import depthwise, is_depthwise
from oarlock.backends.cpu.kernels.conv.windows import windows
from oarlock.backends.cpu.kernels.conv.winograd import best_tile_side, launch_winograd
from oarlock.backends.cpu.kernels.gemm.packing import pack
from oarlock.backends.cpu.kernels.gemm.panels import panel_layout
from oarlock.backends.cpu.kernels.gemm.product import Batch, gemm
from oarlock.backends.cpu.kernels.registry import lowers
from oarlock.backends.cpu.launching.builder import LaunchBuilder
from oarlock.backends.cpu.launching.constants import fixed_view, read_constant
from oarlock.backends.lowering.extents import Extents, fixed, fixed_shape, product
from oarlock.backends.lowering.tensor import Tensor
from oarlock.backends.lowering.views import as_rows, reshape
from oarlock.ir.ops.linear import Conv


@lowers(Conv, takes_epilogue=True)
def conv(b: LaunchBuilder, op: Conv, x: Tensor, w: Tensor) -> Tensor:
    output = result_output(b, x, w)
    launch_conv(b, op, x, w, output, output.tensor.shape, best_tile_side(b, op, w, output.tensor.shape))
    return output.tensor


def launch_conv(b: LaunchBuilder, op: Conv, x: Tensor, w: Tensor, output: Output, shape: Extents, side: int) -> None:
    """With Winograd's tiles of `side`, or directly if that is 0."""
    if side:
        launch_winograd(b, op, x, w, output, shape, side)
    else:
        store_rows(b, convolution(b, op, x, x.shape, w, output), output.tensor)


def convolution(
    b: LaunchBuilder, op: Any, x: Tensor | RowSource, image: Extents, w: Tensor, output: Output
) -> RowSource:
    """`image` is the shape of `x`, which may be a row source for a depthwise or a pointwise convolution."""
    *window, channels, filters = w.shape
    if is_depthwise(op, w.shape):
        return depthwise(b, op, x, image, w, output)
    # Each group is a matrix product: the image's windows by the group's filters.
    shape, per_group, depth = output.tensor.shape, filters // op.groups, channels * product(window)
    if isinstance(x, Tensor):
        is_pixel = depth == channels and shape[:-1] == image[:-1] and not any(map(any, op.pads))
        x = as_rows(b, x) if is_pixel else windows(b, op, x, fixed_shape(window), shape[1:-1])
    packed = _pack_filters(b, w, op.groups)
    groups = Batch(1, op.groups, (0, channels), (0, packed.strides[0]), (0, 0), per_group)
    return gemm(b, x, packed, panel_layout(b.target, per_group), depth, output, groups)


def _pack_filters(b: LaunchBuilder, w: Tensor, groups: int) -> Tensor:
    """[..., filters] as the panels of each group."""
    shape = product(w.shape[:-1]), groups, w.shape[-1] // groups
    if not w.buffer.constant:
        return pack(b, reshape(b, w, shape).transposed((1, 0, 2)))
    w, (depth, _, filters) = fixed_view(w), fixed_shape(shape)
    layout = panel_layout(b.target, filters)

    def fill(packed: np.ndarray) -> None:
        layout.fill(packed, read_constant(w).reshape(depth, groups, filters).transpose(1, 0, 2))

    return b.constants.packed(w, (layout, groups), (groups, depth * fixed(layout.padded)), fill)
