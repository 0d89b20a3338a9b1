"""Pooling, in any number of dimensions."""

import math
from dataclasses import replace
from typing import Literal

from oarlock.errors import ShapeError, UnsupportedError
from oarlock.importers.formulas import as_float, vector_norm
from oarlock.importers.onnx.arguments import Context
from oarlock.importers.onnx.registry import onnx_op
from oarlock.importers.onnx.rules.normalization import at_least_single
from oarlock.importers.onnx.rules.sliding import AutoPad, channels_first, channels_last, extents, geometry, positions
from oarlock.ir import dims
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.dims import Dim
from oarlock.ir.graph import Value
from oarlock.ir.ops.indexing import ScatterElements
from oarlock.ir.ops.pooling import Pool
from oarlock.ir.types import INT64, shapes_differ

Kind = Literal["max", "mean"]


def _pool(
    kind: Kind,
    x: Value,
    window: list[int],
    strides: list[int] | None,
    dilations: list[int] | None,
    pads: list[int] | None,
    auto_pad: AutoPad,
    ceil_mode: bool,
) -> Pool:
    lengths = x.shape[2:]
    steps, gaps, padding = where = geometry(lengths, window, strides, dilations, pads, auto_pad)
    size = positions(lengths, window, where)
    if ceil_mode and not auto_pad.startswith("SAME"):  # A window may hang over, but must not start past the image.
        roomier = tuple((before, after + step - 1) for step, (before, after) in zip(steps, padding))
        axes = zip(positions(lengths, window, (steps, gaps, roomier)), lengths, steps, padding)
        size = tuple(dims.minimum(count, dims.ceil_div(n + before, step)) for count, n, step, (before, _) in axes)
    return Pool(*where, kind, tuple(window), size)


@onnx_op("MaxPool")
def max_pool(
    g: GraphBuilder,
    context: Context,
    x: Value,
    *,
    kernel_shape: list[int],
    strides: list[int] | None,
    dilations: list[int] | None,
    pads: list[int] | None,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    storage_order: bool = False,
) -> tuple[Value, Value | None]:
    image = as_float(g, channels_last(g, x))
    op = _pool("max", x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    y = channels_first(g, g.cast(g.apply(op, image), x.dtype))
    return y, _winners(g, op, image, storage_order) if any(context.node.outputs[1:]) else None


def _winners(g: GraphBuilder, op: Pool, image: Value, column_major: bool) -> Value:
    """Where each largest value is in the whole flattened tensor. Only the pixels of a plane can be column-major."""
    from oarlock.ir.ops.gradients import PoolWinners  # Late, since few models want these.

    batch, *lengths, channels = image.shape
    pixels, area = channels_first(g, g.cast(g.apply(PoolWinners(op), image), INT64)), dims.product(lengths)
    if column_major:
        numbers = g.transpose(g.reshape(g.iota(area), lengths[::-1]), reversed(range(len(lengths))))
        pixels = g.gather(g.reshape(numbers, [area]), pixels, 0)
    planes = g.reshape(g.iota(batch * channels), (batch, channels, *[1] * len(lengths)))
    return g.add(pixels, g.mul(planes, area))


@onnx_op("AveragePool")
def average_pool(
    g: GraphBuilder,
    x: Value,
    *,
    kernel_shape: list[int],
    strides: list[int] | None,
    dilations: list[int] | None,
    pads: list[int] | None,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    count_include_pad: bool = False,
) -> Value:
    image, op = channels_last(g, x), _pool("mean", x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    may_hang_over = ceil_mode and op.size != positions(x.shape[2:], op.window, (op.strides, op.dilations, op.pads))
    if count_include_pad and may_hang_over and set(op.dilations) != {1}:  # ONNX's tests and ONNX Runtime disagree.
        raise UnsupportedError("with count_include_pad and ceil_mode, a dilated window must not hang over the padding")
    return channels_first(g, g.apply(replace(op, counts_padding=count_include_pad), image))


@onnx_op("LpPool")
def lp_pool(
    g: GraphBuilder,
    x: Value,
    *,
    kernel_shape: list[int],
    strides: list[int] | None,
    dilations: list[int] | None,
    pads: list[int] | None,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    p: int = 2,
) -> Value:
    powers = g.elementwise("pow", g.elementwise("abs", at_least_single(g, channels_last(g, x))), p)
    op = _pool("mean", x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    roomy = tuple((before, after + step) for step, (before, after) in zip(op.strides, op.pads))  # Every tap counts.
    sums = g.mul(g.apply(replace(op, pads=roomy, counts_padding=True), powers), math.prod(kernel_shape))
    return channels_first(g, g.cast(g.elementwise("pow", sums, 1 / p), x.dtype))


@onnx_op("GlobalAveragePool", kind="mean")
@onnx_op("GlobalMaxPool", kind="max")
def global_pool(g: GraphBuilder, x: Value, *, kind: Kind) -> Value:
    return channels_first(g, g.reduce(kind, g.move_axis(x, 1, -1), range(1, x.rank - 1), keep=True))


@onnx_op("GlobalLpPool")
def global_lp_pool(g: GraphBuilder, x: Value, *, p: int = 2) -> Value:
    return g.cast(vector_norm(g, at_least_single(g, x), p, range(2, x.rank), keep=True), x.dtype)


@onnx_op("MaxUnpool")
def max_unpool(
    g: GraphBuilder,
    x: Value,
    indices: Value,
    output_shape: list[Dim] | None,
    *,
    kernel_shape: list[int],
    strides: list[int] | None,
    pads: list[int] | None,
) -> Value:
    """Puts each value back where a max pooling took it from."""
    if shapes_differ(indices.shape, x.shape):
        raise ShapeError(f"indices {indices.type} do not match {x.type}")
    steps, gaps, padding = geometry(x.shape[2:], kernel_shape, strides, None, pads)
    axes = zip(x.shape[2:], steps, extents(kernel_shape, gaps), padding)
    shape = output_shape or [*x.shape[:2], *((n - 1) * step + extent - sum(pair) for n, step, extent, pair in axes)]
    blank = g.full([dims.product(shape)], 0, x.dtype)
    return g.reshape(g.apply(ScatterElements(0), blank, *(g.reshape(z, [x.size]) for z in (indices, x))), shape)
