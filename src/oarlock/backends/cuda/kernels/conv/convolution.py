"""Convolution, as a product whose left tiles are gathered from the image. Each group of channels is one matrix."""

from __future__ import annotations

import math

from oarlock.backends.cuda.codegen.values import Index
from oarlock.backends.cuda.kernels.common.output import Output
from oarlock.backends.cuda.kernels.conv.depthwise import depthwise
from oarlock.backends.cuda.kernels.conv.windows import Windows
from oarlock.backends.cuda.kernels.gemm.blocking import LEAST_SIDE, ProductShape, arithmetic_for
from oarlock.backends.cuda.kernels.gemm.matmul import multiply
from oarlock.backends.cuda.kernels.gemm.product import Gemm
from oarlock.backends.cuda.kernels.registry import lowers
from oarlock.backends.cuda.launching.builder import LaunchBuilder
from oarlock.backends.lowering.extents import fixed_shape
from oarlock.backends.lowering.tensor import Tensor
from oarlock.backends.lowering.views import dense, reshape
from oarlock.ir.ops.linear import Conv


@lowers(Conv, takes_epilogue=True)
def conv(b: LaunchBuilder, op: Conv, x: Tensor, w: Tensor) -> Tensor:
    output, (*window, channels, filters) = Output(b), fixed_shape(w.shape)
    if channels == 1 and filters == op.groups:
        depthwise(b, op, x, w, output)
    elif {*window, *op.strides, op.groups} == {1} and not any(map(any, op.pads)):  # A window is one pixel.
        multiply(b, x, reshape(b, w, (channels, filters)), output)
    else:
        _implicit_gemm(b, op, x, w, output)
    return output.tensor


def among_all_groups(g: Gemm, channel: Index, groups: int, per_group: int) -> Index:
    """A channel or filter of this task's group, counted from the start of the first group."""
    return Index(g.k.let("channel", g.matrix * per_group + channel.value), channel.masks) if groups > 1 else channel


def _implicit_gemm(b: LaunchBuilder, op: Conv, x: Tensor, w: Tensor, output: Output) -> None:
    """With enough channels, a step stays within one tap, and loads whole vectors. With few, it takes several taps."""
    (*window, channels, filters), shape = fixed_shape(w.shape), fixed_shape(output.tensor.shape)
    taps, pixels, filters_per_group = math.prod(window), math.prod(shape[:-1]), filters // op.groups
    if is_deep := channels >= LEAST_SIDE:
        x = x if x.strides[-1] == 1 else dense(b, x)
        product = ProductShape(op.groups, pixels, filters_per_group, channels, taps)
    else:
        product = ProductShape(op.groups, pixels, filters_per_group, taps * channels)
    w, scale = b.constants.narrowed(w, b.narrow)
    g = Gemm(b, "conv", arithmetic_for(b, x, w), product)
    k, filter_ = g.k, among_all_groups(g, g.column, op.groups, filters_per_group)
    windows = Windows(k, op, x, window, shape[1:-1], g.row)
    with g.steps() as step:
        if is_deep:
            tap, step_in_tap = k.unravel("position", step, [k.integer("steps_per_tap", g.steps_per_tap)])
            left_column, right_row = g.depth_indices(step_in_tap)
            channel, weight_row = left_column.value, [Index(tap, axes=len(window)), right_row]
        else:
            left_column, right_row = g.depth_indices(step)
            tap, channel = k.unravel("position", left_column.value, [max(channels, 1)])
            weight_row = [right_row.over(len(window) + 1)]
        left = windows.load(
            tap, among_all_groups(g, Index(channel, left_column.masks), op.groups, channels), widen=False
        )
        g.accumulate(left, k.load("w", w, *weight_row, filter_, widen=False))
    g.finish(output, g.row, filter_, scale)
