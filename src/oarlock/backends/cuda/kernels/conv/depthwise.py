"""Convolution in which each channel has one filter of its own, so that there is no product to tile."""

from __future__ import annotations

import math

from oarlock.backends.cuda.codegen.maths import full
from oarlock.backends.cuda.codegen.values import Index
from oarlock.backends.cuda.kernels.common.output import Output
from oarlock.backends.cuda.kernels.common.tiling import tile_over
from oarlock.backends.cuda.kernels.conv.windows import Windows
from oarlock.backends.cuda.launching.builder import LaunchBuilder
from oarlock.backends.lowering.extents import fixed_shape
from oarlock.backends.lowering.tensor import Tensor
from oarlock.ir.ops.linear import Conv


def depthwise(b: LaunchBuilder, op: Conv, x: Tensor, w: Tensor, output: Output) -> None:
    k, window, shape = b.kernel("depthwise"), fixed_shape(w.shape[:-2]), output.tensor.shape
    pixel, channel, tile_shape = tile_over(k, shape, widest=64)
    windows = Windows(k, op, x, window, shape[1:-1], pixel)
    total = k.variable("total", full(tile_shape, 0))
    with k.loop("tap", math.prod(window)) as tap:
        total.value += windows.load(tap, channel) * k.load("w", w, Index(tap, axes=len(window) + 1), channel)
    output.write(k, total.value, pixel, channel)
    b.launch(k)
