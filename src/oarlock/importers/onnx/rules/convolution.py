"""Convolutions, in any number of dimensions."""

from typing import Literal

from oarlock.errors import ShapeError
from oarlock.importers.formulas import lattice
from oarlock.importers.onnx.registry import onnx_op
from oarlock.importers.onnx.rules.sliding import AutoPad, channels_first, channels_last, extents, geometry, positions
from oarlock.ir import activations, dims
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value
from oarlock.ir.ops.linear import Conv, ConvTranspose
from oarlock.ir.ops.sampling import Sample
from oarlock.ir.types import shapes_differ


def filters_of(g: GraphBuilder, w: Value, kernel_shape: list[int] | None = None) -> Value:
    """[a, b, *window] as [*window, b, a]."""
    if w.rank < 3 or (kernel_shape and shapes_differ(w.shape[2:], tuple(kernel_shape))):
        raise ShapeError(f"{w.type} does not hold filters" + (f" of {kernel_shape}" if kernel_shape else ""))
    return g.transpose(w, [*range(2, w.rank), 1, 0])


def biased(g: GraphBuilder, y: Value, bias: Value | None) -> Value:
    return g.add(y, g.reshape(bias, y.shape[-1:])) if bias else y


@onnx_op("Conv")
def conv(
    g: GraphBuilder,
    x: Value,
    w: Value,
    bias: Value | None,
    *,
    kernel_shape: list[int] | None = None,
    strides: list[int] | None = None,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    auto_pad: AutoPad = "NOTSET",
    group: int = 1,
) -> Value:
    image, filters = channels_last(g, x), filters_of(g, w, kernel_shape)
    op = Conv(*geometry(x.shape[2:], w.shape[2:], strides, dilations, pads, auto_pad), group)
    return channels_first(g, biased(g, g.apply(op, image, filters), bias))


@onnx_op("ConvTranspose")
def conv_transpose(
    g: GraphBuilder,
    x: Value,
    w: Value,
    bias: Value | None,
    *,
    kernel_shape: list[int] | None = None,
    strides: list[int] | None = None,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    auto_pad: AutoPad = "NOTSET",
    group: int = 1,
    output_padding: list[int] | None = None,
    output_shape: list[int] | None = None,
) -> Value:
    image, filters, lengths = channels_last(g, x), filters_of(g, w, kernel_shape), x.shape[2:]
    steps, gaps, cut = geometry(lengths, w.shape[2:], strides, dilations, None if auto_pad == "VALID" else pads)
    axes = zip(lengths, steps, extents(w.shape[2:], gaps), output_padding or [0] * len(lengths), strict=True)
    whole = [(n - 1) * step + extent + extra for n, step, extent, extra in axes]
    if output_shape or auto_pad.startswith("SAME"):  # The size is given, and the pads follow from it.
        size = tuple(output_shape[-len(lengths) :] if output_shape else (n * step for n, step in zip(lengths, steps)))
        totals = [dims.maximum(n - kept, 0) for n, kept in zip(whole, size, strict=True)]
        halves = [(total // 2, total - total // 2) for total in totals]
        cut = tuple(halves if auto_pad == "SAME_UPPER" else ((b, a) for a, b in halves))
    else:
        size = tuple(n - before - after for n, (before, after) in zip(whole, cut))
    return channels_first(g, biased(g, g.apply(ConvTranspose(steps, gaps, cut, group, size), image, filters), bias))


@onnx_op("DeformConv")
def deformable_conv(
    g: GraphBuilder,
    x: Value,
    w: Value,
    offset: Value,
    bias: Value | None,
    mask: Value | None,
    *,
    kernel_shape: list[int] | None = None,
    strides: list[int] | None = None,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    group: int = 1,
    offset_group: int = 1,
) -> Value:
    """Samples the image where each tap has moved to, which leaves a pointwise convolution."""
    image, filters = channels_last(g, x), filters_of(g, w, kernel_shape)
    (n, channels), lengths, window, parts = x.shape[:2], x.shape[2:], w.shape[2:], offset_group
    steps, gaps, padding = where = geometry(lengths, window, strides, dilations, pads)
    size, count = positions(lengths, window, where), len(lengths)
    taps, pixels = dims.product(window), dims.product(size)
    if shapes_differ(offset.shape, (n, parts * taps * count, *size)):
        raise ShapeError(f"offsets {offset.type} do not fit {taps} taps at {list(size)} places")

    def by_tap(z: Value, depth: int) -> Value:
        return g.move_axis(g.reshape(z, (n * parts, taps, depth, pixels)), -1, 1)

    corners = [g.sub(g.mul(g.iota(m, x.dtype), step), before) for m, step, (before, _) in zip(size, steps, padding)]
    reach = lattice(g, [g.mul(g.iota(k, x.dtype), gap) for k, gap in zip(window, gaps)])
    places = g.add(g.reshape(lattice(g, corners), (pixels, 1, count)), g.reshape(reach, (taps, count)))
    split = g.move_axis(g.reshape(image, (n, *lengths, parts, channels // parts)), -2, 1)
    images = g.reshape(split, (n * parts, *lengths, channels // parts))
    samples = g.apply(Sample("linear"), images, g.add(places, g.flip(by_tap(offset, count), [-1])))
    if mask:
        samples = g.mul(samples, by_tap(mask, 1))
    samples = g.move_axis(g.reshape(samples, (n, parts, pixels, taps, channels // parts)), 1, 3)
    samples = g.move_axis(g.reshape(samples, (n, pixels, taps, group, channels // group)), 3, 2)
    rows, weights = g.reshape(samples, (n, pixels, taps * channels)), g.reshape(filters, (1, -1, w.shape[0]))
    y = biased(g, g.apply(Conv((1,), (1,), ((0, 0),), group), rows, weights), bias)
    return channels_first(g, g.reshape(y, (n, *size, w.shape[0])))


@onnx_op("CausalConvWithState")
def causal_conv(
    g: GraphBuilder,
    x: Value,
    w: Value,
    bias: Value | None,
    past_state: Value | None,
    *,
    activation: Literal["none", "silu", "swish"] = "none",
    dilation: int = 1,
) -> tuple[Value, Value]:
    """A depthwise convolution along time. The state is the last samples, which the next call's first results need."""
    (batch, channels, length), history = x.shape, (w.shape[-1] - 1) * dilation
    past = g.reshape(past_state, (batch, channels, history)) if past_state else None
    samples = g.concat([past, x], 2) if past else g.pad(x, [(0, 0), (0, 0), (history, 0)])
    y = x if length == 0 else conv(g, samples, w, bias, dilations=[dilation], group=g.fixed(w.shape[0]))
    return y if activation == "none" else activations.silu(g, y), g.narrow(samples, 2, length, history)
