"""Pooling."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

from oarlock.importers.mindir.arguments import Ints, Option, as_dims
from oarlock.importers.mindir.registry import mindir_op
from oarlock.importers.mindir.rules.windows import Window, on_image, per_axis
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.dims import product
from oarlock.ir.graph import Value
from oarlock.ir.ops.indexing import GatherElements
from oarlock.ir.ops.pooling import AdaptivePool, Pool
from oarlock.ir.ops.reduction import ArgReduce

Kind = Literal["max", "mean"]


@dataclass(frozen=True)
class _Pooling:
    """An operator's arguments, as the file gives them."""

    axes: int
    kernel: Ints
    strides: Ints | None
    pad_mode: Option = "pad"
    pads: Ints = (0,)
    ceil_mode: bool = False
    dilations: Ints = (1,)
    format: Option = "NCHW"

    def op(self, kind: Kind, image: Value, counts_padding: bool = False) -> Pool:
        numbers = self.kernel, self.strides or self.kernel, self.dilations
        window = Window(*(per_axis(each, self.axes, self.format) for each in numbers))
        pads = window.pads(image.shape[1:-1], self.pad_mode, self.pads)
        size = window.positions(image.shape[1:-1], pads, self.ceil_mode)
        return Pool(window.strides, window.dilations, pads, kind, window.size, size, counts_padding)

    def largest(self, g: GraphBuilder, x: Value) -> Value:
        return on_image(g, x, self.axes, self.format, lambda image: g.apply(self.op("max", image), image))

    def largest_and_where(self, g: GraphBuilder, x: Value) -> tuple[Value, Value]:
        def places(image: Value) -> Value:
            return _places_of_largest(g, self.op("max", image), image)

        return self.largest(g, x), on_image(g, x, self.axes, self.format, places)

    def mean(self, g: GraphBuilder, x: Value, counts_padding: bool = False, divisor: int | None = None) -> Value:
        def average(image: Value) -> Value:
            op = self.op("mean", image, counts_padding)
            if not divisor:
                return g.apply(op, image)
            roomy = tuple((before, after + stride) for (before, after), stride in zip(op.pads, op.strides))
            whole_windows = replace(op, pads=roomy, counts_padding=True)
            return g.mul(g.apply(whole_windows, image), g.fixed(product(op.window)) / divisor)

        return on_image(g, x, self.axes, self.format, average)


def _places_of_largest(g: GraphBuilder, pool: Pool, image: Value) -> Value:
    """The index, among an image's pixels, of each window's largest. Almost no model reads it, and then it is pruned."""
    spatial, window = image.shape[1:-1], Window(pool.window, pool.strides, pool.dilations)
    taps = g.apply(ArgReduce("max", image.rank), window.gather(g, image, pool.pads, pool.size, -math.inf))
    pixels = window.gather(g, g.reshape(g.iota(product(spatial)), (1, *spatial, 1)), pool.pads, pool.size, 0)
    pixels = g.broadcast(pixels, (*taps.shape[:-1], pixels.shape[-1]))
    return g.squeeze(g.apply(GatherElements(image.rank), pixels, taps), [-1])


@mindir_op("MaxPool", ignores="ksize")
def max_pool(
    g: GraphBuilder, x: Value, kernel_size: Ints, strides: Ints, pad_mode: Option = "valid", format: Option = "NCHW"
) -> Value:
    return _Pooling(2, kernel_size, strides, pad_mode, format=format).largest(g, x)


@mindir_op("AvgPool", ignores="ksize")
def average_pool(
    g: GraphBuilder, x: Value, kernel_size: Ints, strides: Ints, pad_mode: Option = "valid", format: Option = "NCHW"
) -> Value:
    return _Pooling(2, kernel_size, strides, pad_mode, format=format).mean(g, x)


@mindir_op("MaxPool3D", ignores="pad")
def max_pool_3d(
    g: GraphBuilder,
    x: Value,
    kernel_size: Ints,
    strides: Ints,
    pad_mode: Option = "valid",
    pad_list: Ints = (0,),
    ceil_mode: bool = False,
    format: Option = "NCDHW",
) -> Value:
    return _Pooling(3, kernel_size, strides, pad_mode, pad_list, ceil_mode, format=format).largest(g, x)


@mindir_op("AvgPool3D", ignores="pad")
def average_pool_3d(
    g: GraphBuilder,
    x: Value,
    kernel_size: Ints,
    strides: Ints,
    pad_mode: Option = "valid",
    pad_list: Ints = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int = 0,
    format: Option = "NCDHW",
) -> Value:
    pooling = _Pooling(3, kernel_size, strides, pad_mode, pad_list, ceil_mode, format=format)
    return pooling.mean(g, x, count_include_pad, divisor_override)


@mindir_op("MaxPool3DWithArgmax", ignores="argmax_type")
def max_pool_3d_with_indices(
    g: GraphBuilder,
    x: Value,
    ksize: Ints,
    strides: Ints,
    pads: Ints = (0,),
    dilation: Ints = (1,),
    ceil_mode: bool = False,
    format: Option = "NCDHW",
) -> tuple[Value, Value]:
    return _Pooling(3, ksize, strides, "pad", pads, ceil_mode, dilation, format).largest_and_where(g, x)


@mindir_op("MaxPoolWithArgmaxV2 MaxPoolWithIndices")
def max_pool_with_indices(
    g: GraphBuilder,
    x: Value,
    kernel_size: Ints,
    strides: Ints | None = None,
    pads: Ints = (0,),
    dilation: Ints = (1,),
    ceil_mode: bool = False,
    argmax_type: Any = None,
) -> tuple[Value, Value]:
    return _Pooling(2, kernel_size, strides, "pad", per_axis(pads, 2), ceil_mode, dilation).largest_and_where(g, x)


@mindir_op("MaxPoolWithMask")
def max_pool_with_mask(
    g: GraphBuilder,
    x: Value,
    kernel_size: Ints,
    strides: Ints | None = None,
    pads: Ints = (0,),
    dilation: Ints = (1,),
    ceil_mode: bool = False,
    argmax_type: Any = None,
) -> tuple[Value]:
    """The mask is in an accelerator's own layout, and serves only the gradient."""
    return (_Pooling(2, kernel_size, strides, "pad", per_axis(pads, 2), ceil_mode, dilation).largest(g, x),)


def _register_mint(axes: int, average: str, adaptive_average: str) -> None:
    @mindir_op(average)
    def average_pool_ext(
        g: GraphBuilder,
        x: Value,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = (0,),
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Value:
        pooling = _Pooling(axes, kernel_size, stride, "pad", padding, ceil_mode)
        return pooling.mean(g, x, count_include_pad, divisor_override)

    @mindir_op(adaptive_average)
    def adaptive_average_pool(g: GraphBuilder, x: Value, output_size: Any) -> Value:
        return _adaptive(g, "mean", x, axes, output_size)


_register_mint(1, "AvgPool1D", "AdaptiveAvgPool1D")
_register_mint(2, "AvgPool2D", "AdaptiveAvgPool2D AdaptiveAvgPool2DExt")
_register_mint(3, "AvgPool3DExt", "AdaptiveAvgPool3D AdaptiveAvgPool3DExt")


@mindir_op("AdaptiveMaxPool2D")
def adaptive_max_pool(g: GraphBuilder, x: Value, output_size: Any) -> tuple[Value]:
    return (_adaptive(g, "max", x, 2, output_size),)


def _adaptive(g: GraphBuilder, kind: Kind, x: Value, axes: int, output_size: Any) -> Value:
    """A size of `None` or -1 leaves its axis as it is."""
    if isinstance(output_size, tuple):
        output_size = tuple(-1 if size is None else size for size in output_size)
    wanted = as_dims(g, output_size)
    size = tuple(old if new == -1 else new for old, new in zip(x.shape[-axes:], wanted * axes))
    if size == (1,) * axes:
        return on_image(g, x, axes, "NCHW", lambda image: g.reduce(kind, image, range(1, axes + 1), keep=True))
    return on_image(g, x, axes, "NCHW", lambda image: g.apply(AdaptivePool(kind, size), image))
