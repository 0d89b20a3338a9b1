"""Convolutions, in one to three dimensions."""

from collections.abc import Sequence
from typing import Literal

from oarlock.errors import ShapeError
from oarlock.importers.formulas import Pads, same_pads
from oarlock.importers.paddle.registry import paddle_op
from oarlock.importers.paddle.rules.common import Layout, from_channels_last, to_channels_last
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.dims import Dim, Shape
from oarlock.ir.graph import Value
from oarlock.ir.ops.linear import Conv, ConvTranspose

Padding = Literal["EXPLICIT", "SAME", "VALID"]


def window_pads(
    image: Shape, window: Sequence[Dim], strides: Sequence[int], paddings: Sequence[int], algorithm: Padding
) -> Pads:
    """(before, after) for each spatial axis."""
    if algorithm == "SAME":
        return same_pads(image, window, strides)
    if algorithm == "VALID" or not paddings:
        return ((0, 0),) * len(image)
    if len(paddings) == len(image):
        return tuple(zip(paddings, paddings))
    if len(paddings) != 2 * len(image):
        raise ShapeError(f"paddings {list(paddings)} do not fit an image of {len(image)} dimensions")
    return tuple(zip(paddings[::2], paddings[1::2]))


def geometry(
    image: Value,
    filters: Value,
    strides: Sequence[int],
    dilations: Sequence[int],
    paddings: Sequence[int],
    algorithm: Padding,
) -> tuple[tuple[int, ...], tuple[int, ...], Pads]:
    """The strides, dilations and pads of a convolution, transposed or not, of operands in the IR's layout."""
    if image.rank < 3 or image.rank != filters.rank:
        raise ShapeError(f"cannot convolve an image of rank {image.rank} with filters of rank {filters.rank}")
    ones = (1,) * (image.rank - 2)
    strides = tuple(strides) or ones
    dilations = ones if algorithm == "SAME" else tuple(dilations) or ones
    return strides, dilations, window_pads(image.shape[1:-1], filters.shape[:-2], strides, paddings, algorithm)


def to_ir_filters(g: GraphBuilder, filters: Value) -> Value:
    """[a, b, *window] as [*window, b, a]."""
    return g.transpose(filters, [*range(2, filters.rank), 1, 0])


@paddle_op("conv2d depthwise_conv2d conv3d", "x=Input -> Output")
def conv(
    g: GraphBuilder,
    x: Value,
    filter: Value,
    *,
    bias: Value | None = None,
    strides: Sequence[int] = (),
    paddings: Sequence[int] = (),
    padding_algorithm: Padding = "EXPLICIT",
    dilations: Sequence[int] = (),
    groups: int = 1,
    data_format: Layout = "NCHW",
) -> Value:
    image, filters = to_channels_last(g, x, data_format), to_ir_filters(g, filter)
    op = Conv(*geometry(image, filters, strides, dilations, paddings, padding_algorithm), groups)
    return _finished(g, g.apply(op, image, filters), bias, data_format)


@paddle_op("conv2d_transpose depthwise_conv2d_transpose conv3d_transpose", "x filter output_size x=Input -> Output")
def conv_transpose(
    g: GraphBuilder,
    x: Value,
    filter: Value,
    *,
    bias: Value | None = None,
    output_size: Sequence[Dim] = (),
    output_padding: Sequence[int] = (),
    strides: Sequence[int] = (),
    paddings: Sequence[int] = (),
    padding_algorithm: Padding = "EXPLICIT",
    dilations: Sequence[int] = (),
    groups: int = 1,
    data_format: Layout = "NCHW",
) -> Value:
    image, filters = to_channels_last(g, x, data_format), to_ir_filters(g, filter)
    strides, dilations, pads = geometry(image, filters, strides, dilations, paddings, padding_algorithm)
    axes = zip(image.shape[1:-1], filters.shape, strides, dilations, pads, output_padding or [0] * len(pads))
    size = output_size or [(n - 1) * s + (k - 1) * d + 1 - sum(pad) + extra for n, k, s, d, pad, extra in axes]
    y = g.apply(ConvTranspose(strides, dilations, pads, groups, tuple(size)), image, filters)
    return _finished(g, y, bias, data_format)


def _finished(g: GraphBuilder, y: Value, bias: Value | None, layout: Layout) -> Value:
    return from_channels_last(g, g.add(y, g.reshape(bias, [-1])) if bias else y, layout)
