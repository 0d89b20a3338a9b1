"""The gradient of a convolution's filters: the windows, transposed, times the gradient of the result.

The sum runs over every pixel of the batch.
"""

from __future__ import annotations

import math

from oarlock.backends.cuda.codegen.maths import fold, full
from oarlock.backends.cuda.codegen.values import Index
from oarlock.backends.cuda.kernels.common.output import Output
from oarlock.backends.cuda.kernels.common.splitting import add_parts, count_parts
from oarlock.backends.cuda.kernels.conv.convolution import among_all_groups
from oarlock.backends.cuda.kernels.conv.windows import Windows
from oarlock.backends.cuda.kernels.gemm.blocking import ProductShape, arithmetic_for
from oarlock.backends.cuda.kernels.gemm.product import Gemm
from oarlock.backends.cuda.kernels.registry import lowers
from oarlock.backends.cuda.launching.builder import LaunchBuilder
from oarlock.backends.lowering.extents import ceil_div, fixed_shape
from oarlock.backends.lowering.tensor import Tensor
from oarlock.backends.lowering.views import dense
from oarlock.ir.ops.linear import ConvFilterGrad

_TILE_PIXELS, _TILE_CHANNELS = 64, 32  # For depthwise filters.


@lowers(ConvFilterGrad, takes_epilogue=True)
def filter_gradient(b: LaunchBuilder, op: ConvFilterGrad, x: Tensor, dy: Tensor) -> Tensor:
    output, dy = Output(b), dense(b, dy)
    channels, filters = output.tensor.shape[-2:]
    if channels == 1 and filters == op.groups:
        _depthwise(b, op, x, dy, output)
    else:
        _implicit_gemm(b, op, x, dy, output)
    return output.tensor


def _implicit_gemm(b: LaunchBuilder, op: ConvFilterGrad, x: Tensor, dy: Tensor, output: Output) -> None:
    *window, channels, filters = fixed_shape(output.tensor.shape)
    filters_per_group, pixels = filters // op.groups, math.prod(fixed_shape(dy.shape[:-1]))
    product = ProductShape(op.groups, math.prod(window) * channels, filters_per_group, pixels)
    g = Gemm(b, "filter_gradient", arithmetic_for(b, x, dy), product)
    k, filter_ = g.k, among_all_groups(g, g.column, op.groups, filters_per_group)
    tap, channel_in_group = k.unravel("position", g.row.value, [k.size("channels", channels)])
    channel = among_all_groups(g, Index(channel_in_group, g.row.masks), op.groups, channels)
    with g.steps() as step:
        left_column, right_row = g.depth_indices(step)
        left = Windows(k, op, x, window, dy.shape[1:-1], left_column).load(tap, channel, widen=False)
        g.accumulate(left, k.load("dy", dy, right_row.over(len(window) + 1), filter_, widen=False))
    g.finish(output, g.row, filter_)


def _depthwise(b: LaunchBuilder, op: ConvFilterGrad, x: Tensor, dy: Tensor, output: Output) -> None:
    """Each task sums a part of the pixels, for one tap and a tile of channels."""
    k, shape, window = b.kernel("depthwise_gradient"), fixed_shape(dy.shape), fixed_shape(output.tensor.shape[:-2])
    taps, pixels, channels = math.prod(window), math.prod(shape[:-1]), shape[-1]
    steps, channel_tiles = ceil_div(pixels, _TILE_PIXELS), ceil_div(channels, _TILE_CHANNELS)
    parts = count_parts(b, taps * channel_tiles, steps)
    sums = b.empty((parts, *output.tensor.shape))

    part, tap, channel_tile = k.grid(part=parts, tap=taps, channel_tile=channel_tiles)
    channel = k.columns("channel", channel_tile, _TILE_CHANNELS, k.size("channels", channels))
    steps_per_part = k.integer("steps_per_part", ceil_div(steps, parts))
    total = k.variable("total", full((_TILE_PIXELS, _TILE_CHANNELS), 0))
    with k.loop("step", part * steps_per_part, (part + 1) * steps_per_part) as step:
        pixel = k.rows("pixel", step, _TILE_PIXELS, k.integer("pixels", pixels))
        windows = Windows(k, op, x, window, shape[1:-1], pixel)
        total.value += windows.load(tap, channel) * k.load("dy", dy, pixel.over(len(shape) - 1), channel)
    k.store("parts", sums, fold(total.value, 0, "add").as_row(), Index(part), Index(tap, axes=len(window) + 1), channel)
    b.launch(k)
    add_parts(b, sums, output)
