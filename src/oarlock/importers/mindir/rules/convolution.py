"""Convolutions. Filters are [filters, channels / groups, *window], and in NHWC have their channels last."""

from oarlock.importers.formulas import Pads
from oarlock.importers.mindir.arguments import Dims, Ints, Option, is_channels_last, option
from oarlock.importers.mindir.registry import mindir_op
from oarlock.importers.mindir.rules.normalization import bias_add
from oarlock.importers.mindir.rules.windows import Window, on_image, paired, per_axis
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.dims import maximum
from oarlock.ir.graph import Value
from oarlock.ir.ops.linear import Conv, ConvTranspose

_IN_THE_FILTERS = "kernel_size out_channel in_channel mode offset_a offset_x"


def _filters(g: GraphBuilder, w: Value, like: Value, format: Option = "NCHW") -> Value:
    w = g.cast(w, like.dtype)
    return g.move_axis(w if is_channels_last(format) else g.move_axis(w, 1, -1), 0, -1)


def _window(filters: Value, strides: Ints, dilations: Ints, format: Option = "NCHW") -> Window:
    axes = filters.rank - 2
    return Window(filters.shape[:-2], per_axis(strides, axes, format), per_axis(dilations, axes, format))


@mindir_op("Conv2D", ignores=f"{_IN_THE_FILTERS} groups pad_list")
def convolution(
    g: GraphBuilder,
    x: Value,
    w: Value,
    stride: Ints = (1,),
    dilation: Ints = (1,),
    pad_mode: Option = "valid",
    pad: Ints = (0,),
    group: int = 1,
    format: Option = "NCHW",
) -> Value:
    filters = _filters(g, w, x, format)
    window = _window(filters, stride, dilation)  # These are channels-first in either format.

    def convolve(image: Value) -> Value:
        pads = window.pads(image.shape[1:-1], pad_mode, pad)
        return g.apply(Conv(window.strides, window.dilations, pads, group), image, filters)

    return on_image(g, x, w.rank - 2, format, convolve)


@mindir_op("Conv3D", ignores=f"{_IN_THE_FILTERS} group stride dilation pad_list")
def convolution_3d(
    g: GraphBuilder,
    x: Value,
    w: Value,
    strides: Ints = (1,),
    dilations: Ints = (1,),
    pad_mode: Option = "valid",
    pad: Ints = (0,),
    groups: int = 1,
    format: Option = "NCDHW",
) -> Value:
    return convolution(g, x, w, strides, dilations, pad_mode, pad, groups, format)


@mindir_op("DepthwiseConv2dNative", ignores=f"{_IN_THE_FILTERS} channel_multiplier group pad_list pads")
def depthwise_convolution(
    g: GraphBuilder,
    x: Value,
    w: Value,
    stride: Ints = (1,),
    dilation: Ints = (1,),
    pad_mode: Option = "valid",
    pad: Ints = (0,),
    format: Option = "NCHW",
) -> Value:
    """The filters are [multiplier, channels, *window]."""
    filters = g.reshape(g.move_axis(w, 0, 1), (-1, 1, *w.shape[2:]))
    return convolution(g, x, filters, stride, dilation, pad_mode, pad, g.fixed(w.shape[1]), format)


def _biased(g: GraphBuilder, y: Value, w: Value, bias: Value | None) -> Value:
    return g.reshape(bias_add(g, g.with_rank(y, w.rank), bias), y.shape)


@mindir_op("Conv1DExt Conv2DExt Conv3DExt")
def convolution_ext(
    g: GraphBuilder, x: Value, w: Value, bias: Value | None, stride: Ints, padding: Ints, dilation: Ints, groups: int
) -> Value:
    return _biased(g, convolution(g, x, w, stride, dilation, "pad", padding, groups), w, bias)


@mindir_op("Conv1DPadding Conv2DPadding Conv3DPadding")
def convolution_ext_by_mode(
    g: GraphBuilder, x: Value, w: Value, bias: Value | None, stride: Ints, padding: Option, dilation: Ints, groups: int
) -> Value:
    return _biased(g, convolution(g, x, w, stride, dilation, padding, group=groups), w, bias)


def _transposed(
    g: GraphBuilder, x: Value, filters: Value, window: Window, pads: Pads, groups: int, size: Dims, format: Option
) -> Value:
    op = ConvTranspose(window.strides, window.dilations, pads, groups, size)
    return on_image(g, x, len(size), format, lambda image: g.apply(op, image, filters))


def _spread(image: Dims, window: Window, pads: Pads, extra: Ints) -> Dims:
    """The size of the image that a convolution would shrink to `image`."""
    axes = zip(image, window.strides, window.extents, pads, per_axis(extra, len(image)))
    return tuple((n - 1) * stride + extent - sum(pair) + more for n, stride, extent, pair, more in axes)


@mindir_op("Conv2DTranspose Conv2DBackpropInput", ignores=f"{_IN_THE_FILTERS} groups")
def convolution_transposed(
    g: GraphBuilder,
    x: Value,
    w: Value,
    input_sizes: Dims,
    stride: Ints = (1,),
    dilation: Ints = (1,),
    pad_mode: Option = "valid",
    pad: Ints = (0,),
    pad_list: Ints = (-1,),
    group: int = 1,
    format: Option = "NCHW",
) -> Value:
    """`input_sizes` is the shape of the result: this is the gradient of a convolution by its input."""
    filters = _filters(g, w, x, format)
    window = _window(filters, stride, dilation, format)
    size = input_sizes[1:-1] if is_channels_last(format) else input_sizes[2:]
    pads = paired(pad_list, 2) if min(pad_list) >= 0 else window.pads(size, pad_mode, pad)
    return _transposed(g, x, filters, window, pads, group, size, format)


@mindir_op("Conv3DTranspose", ignores=f"{_IN_THE_FILTERS} group stride dilation pad_list input_size")
def convolution_3d_transposed(
    g: GraphBuilder,
    x: Value,
    w: Value,
    strides: Ints = (1,),
    dilations: Ints = (1,),
    pad_mode: Option = "valid",
    pad: Ints = (0,),
    output_padding: Ints = (0,),
    groups: int = 1,
    format: Option = "NCDHW",
) -> Value:
    filters = _filters(g, w, x, format)
    window = _window(filters, strides, dilations)
    mode = option(pad_mode, "pad", "same", "valid")
    size = tuple(n * stride for n, stride in zip(x.shape[2:], window.strides))
    if mode != "same":
        spread = _spread(x.shape[2:], window, window.pads(x.shape[2:], pad_mode, pad), output_padding)
        size = tuple(map(maximum, size, spread)) if mode == "valid" else spread  # A stride may exceed the window.
    return _transposed(g, x, filters, window, window.pads(size, pad_mode, pad), groups, size, format)


@mindir_op("ConvTranspose2D")
def convolution_transposed_ext(
    g: GraphBuilder,
    x: Value,
    w: Value,
    bias: Value | None,
    stride: Ints,
    padding: Ints,
    output_padding: Ints,
    groups: int,
    dilation: Ints,
) -> Value:
    filters, axes = _filters(g, w, x), w.rank - 2
    window, pads = _window(filters, stride, dilation), paired(padding, axes)
    size = _spread(x.shape[-axes:], window, pads, output_padding)
    return _biased(g, _transposed(g, x, filters, window, pads, groups, size, "NCHW"), w, bias)


@mindir_op("Convolution")
def convolution_either_way(
    g: GraphBuilder,
    x: Value,
    w: Value,
    bias: Value | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: int,
) -> Value:
    if transposed:
        return convolution_transposed_ext(g, x, w, bias, stride, padding, output_padding, groups, dilation)
    return convolution_ext(g, x, w, bias, stride, padding, dilation, groups)
