"""`Conv`: choosing among the ways to compute it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.backends.cpu.kernels.common.output import Output, result_output
from oarlock.backends.cpu.kernels.common.row_source import RowSource, store_rows
from oarlock.backends.cpu.kernels.conv.depthwise import depthwise, is_depthwise
from oarlock.backends.cpu.kernels.conv.windows import windows
from oarlock.backends.cpu.kernels.conv.winograd import launch_winograd
from oarlock.backends.cpu.kernels.conv.winograd_choice import best_form
from oarlock.backends.cpu.kernels.gemm.arithmetic import Arithmetic, Quantization, in_pairs, in_words
from oarlock.backends.cpu.kernels.gemm.packing import pack_slabs, packs_late
from oarlock.backends.cpu.kernels.gemm.panels import panel_layout
from oarlock.backends.cpu.kernels.gemm.product import Batch, gemm
from oarlock.backends.cpu.kernels.registry import lowers
from oarlock.backends.cpu.launching.builder import LaunchBuilder
from oarlock.backends.cpu.launching.constants import fixed_view, read_constant
from oarlock.backends.lowering.extents import Extents, fixed, fixed_shape, product
from oarlock.backends.lowering.tensor import Tensor
from oarlock.backends.lowering.views import as_rows, reshape
from oarlock.ir.ops.fused import is_narrow
from oarlock.ir.ops.linear import Conv


@lowers(Conv, takes_epilogue=True)
def conv(b: LaunchBuilder, op: Conv, x: Tensor, w: Tensor, *quantization: Tensor) -> Tensor:
    output = result_output(b, x, w)
    if not is_narrow(b.instance.op) and (form := best_form(b, op, w, b.result_shape)):
        launch_winograd(b, op, x, w, output, b.result_shape, form)
    else:
        store_rows(b, convolution(b, op, x, x.shape, [w, *quantization], output), output.tensor)
    return output.tensor


def convolution(
    b: LaunchBuilder, op: Any, x: Tensor | RowSource, image: Extents, operands: Sequence[Tensor], output: Output
) -> RowSource:
    """The direct way. `image` is the shape of `x`, which may be a row source if it is depthwise or pointwise.

    The `operands` are the filters and, for integers, their quantization.
    """
    w, quantization = operands[0], Quantization(*operands[1:]) if operands[1:] else None
    if is_depthwise(op, w.shape):
        return depthwise(b, op, x, image, w, quantization, output)
    # Each group is a matrix product: the image's windows by the group's filters.
    (*window, channels, filters), shape, arithmetic = w.shape, output.tensor.shape, Arithmetic(x.dtype, w.dtype)
    words, per_group = channels // arithmetic.per_word, filters // op.groups
    if isinstance(x, Tensor):
        if product(window) == 1 and shape[:-1] == image[:-1] and not any(map(any, op.pads)):
            x = as_rows(b, in_words(b, x))
        else:
            padding = quantization.padding(b, x.dtype, op.groups) if quantization else None
            x = windows(b, op, in_words(b, x), fixed_shape(window), shape[1:-1], padding)
    layout, depth = panel_layout(b.target, per_group, arithmetic), words * product(window)
    if op.groups == 1 and output.is_stored and w.is_dense and packs_late(w, product(shape[:-1])):
        matrix = in_pairs(b, reshape(b, w, (product(w.shape[:-1]), filters)), 0)
        return gemm(b, x, matrix, layout, depth, output, needs_packing=True)
    packed = _pack_filters(b, w, op.groups, arithmetic)
    groups = Batch(1, op.groups, (0, words), (0, packed.strides[0]), (0, 0), per_group)
    rescaling = (quantization.corrections(b, w, op.groups), quantization.scale) if quantization else None
    return gemm(b, x, packed, layout, depth, output, groups, rescaling=rescaling)


def _pack_filters(b: LaunchBuilder, w: Tensor, groups: int, arithmetic: Arithmetic) -> Tensor:
    """[..., filters] as the panels of each group."""
    if not w.buffer.constant:
        return _pack_changing_filters(b, in_pairs(b, w, -2), groups, arithmetic)
    w, (depth, filters) = fixed_view(w), fixed_shape((product(w.shape[:-1]), w.shape[-1] // groups))
    layout = panel_layout(b.target, filters, arithmetic)

    def fill(packed: np.ndarray) -> None:
        layout.fill(packed, read_constant(w).reshape(depth, groups, filters).transpose(1, 0, 2))

    size = depth // arithmetic.per_word * fixed(layout.padded)
    return b.constants.packed(w, (layout, groups), (groups, size), fill, dtype=arithmetic.panel_dtype)


def _pack_changing_filters(b: LaunchBuilder, w: Tensor, groups: int, arithmetic: Arithmetic) -> Tensor:
    """Tap by tap, from where they lie. The filters of an image's gradient are flipped and transposed views."""
    (*window, channels, filters), (*steps, down, across) = w.shape, w.strides
    if view := w.reshaped((product(w.shape[:-1]), groups, filters // groups)):
        return pack_slabs(b, view.transposed((1, 0, 2)), [0], arithmetic)
    first = w.view((groups, channels, filters // groups), (filters // groups * across, down, across))
    taps = [sum([n * step for n, step in zip(tap, steps)]) for tap in np.ndindex(fixed_shape(window))]
    return pack_slabs(b, first, taps, arithmetic)
