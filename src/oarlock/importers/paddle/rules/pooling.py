"""Pooling, in two and three dimensions."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from oarlock.errors import ShapeError
from oarlock.importers.paddle.frame import Context
from oarlock.importers.paddle.registry import paddle_op
from oarlock.importers.paddle.rules.common import PADDLE_2, Layout, along, from_channels_last, to_channels_last
from oarlock.importers.paddle.rules.convolution import Padding, window_pads
from oarlock.ir import dims
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.dims import Dim
from oarlock.ir.graph import Value
from oarlock.ir.ops.indexing import GatherElements, ScatterElements
from oarlock.ir.ops.pooling import AdaptivePool, Pool
from oarlock.ir.ops.reduction import ArgReduce
from oarlock.ir.types import INT32

PoolingType = Literal["max", "avg"]


def pooling_op(
    image: Value,
    pooling_type: PoolingType,
    kernel_size: Sequence[Dim],
    strides: Sequence[int] = (),
    paddings: Sequence[int] = (),
    padding_algorithm: Padding = "EXPLICIT",
    *,
    global_pooling: bool = False,
    adaptive: bool = False,
    ceil_mode: bool = False,
    exclusive: bool = True,
) -> Pool | AdaptivePool:
    """The op that Paddle's attributes describe, for a channels-last image."""
    kind: Literal["max", "mean"] = "max" if pooling_type == "max" else "mean"
    lengths = image.shape[1:-1]
    ones = (1,) * len(lengths)
    if adaptive:  # `global_pooling` makes the kernel as large as the image, and here the kernel is the result's size.
        return AdaptivePool(kind, lengths if global_pooling else tuple(kernel_size))
    if global_pooling:
        return AdaptivePool(kind, ones)
    strides = tuple(strides) or ones
    if not len(kernel_size) == len(strides) == len(lengths) or min(strides) < 1:
        raise ShapeError(f"a window of {list(kernel_size)} with strides {list(strides)} does not fit {image.type}")
    pads = window_pads(lengths, kernel_size, strides, paddings, padding_algorithm)
    axes = zip(lengths, kernel_size, strides, pads)
    size = tuple(_positions(n, k - sum(pad) - (s - 1 if ceil_mode else 0), s) for n, k, s, pad in axes)
    counts_padding = kind == "mean" and not exclusive
    if counts_padding:  # Paddle's kernel is told only the padding before, and counts as much after.
        pads = tuple((before, before) for before, _ in pads)
    return Pool(strides, ones, pads, kind, tuple(kernel_size), size, counts_padding)


def _positions(length: Dim, reach: Dim, stride: int) -> Dim:
    """(length - reach) / stride + 1, dividing as C does: a window slightly larger than the image still fits once."""
    slack = length - reach
    if stride == 1 or dims.is_nonnegative(1 - reach):
        return slack // stride + 1
    return dims.div_toward_zero(slack, stride) + 1


def pooled(g: GraphBuilder, op: Pool | AdaptivePool, image: Value) -> Value:
    if isinstance(op, AdaptivePool) and op.size == (1,) * (image.rank - 2):
        return g.reduce(op.kind, image, range(1, image.rank - 1), keep=True)
    return g.apply(op, image)


@paddle_op("pool2d pool3d", "x kernel_size kernel_size=ksize")
def pool(
    g: GraphBuilder,
    context: Context,
    x: Value,
    *,
    pooling_type: PoolingType,
    kernel_size: Sequence[Dim] = (),
    strides: Sequence[int] = (),
    paddings: Sequence[int] = (),
    padding_algorithm: Padding = "EXPLICIT",
    global_pooling: bool = False,
    adaptive: bool = False,
    ceil_mode: bool = False,
    exclusive: bool = True,
    data_format: Layout = "NCHW",
) -> Value:
    image = to_channels_last(g, x, data_format)
    modes = {"global_pooling": global_pooling, "adaptive": adaptive, "ceil_mode": ceil_mode, "exclusive": exclusive}
    op = pooling_op(image, pooling_type, kernel_size, strides, paddings, padding_algorithm, **modes)
    if isinstance(op, Pool) and op.counts_padding and context.version < PADDLE_2:
        op = _over_whole_windows(op, image)
    return from_channels_last(g, pooled(g, op, image), data_format)


def _over_whole_windows(op: Pool, image: Value) -> Pool:
    """Paddle 1 divides by the whole window even where it hangs over the padding, so the padding grows to cover it."""
    axes = zip(image.shape[1:-1], op.size, op.strides, op.window, op.pads)
    pads = tuple((before, dims.maximum((size - 1) * s + k - before - n, 0)) for n, size, s, k, (before, _) in axes)
    return replace(op, pads=pads)


@paddle_op("lp_pool2d", "x kernel_size kernel_size=KernelSizeTensor|KernelSizeTensorList _=exclusive")
def lp_pool(
    g: GraphBuilder,
    x: Value,
    *,
    kernel_size: Sequence[Dim],
    norm_type: float,
    pooling_type: Literal["lp", "max"] = "lp",
    strides: Sequence[int] = (),
    paddings: Sequence[int] = (),
    padding_algorithm: Padding = "EXPLICIT",
    global_pooling: bool = False,
    adaptive: bool = False,
    ceil_mode: bool = False,
    data_format: Layout = "NCHW",
) -> Value:
    """Paddle takes no absolute values, so an infinite norm is a plain max pooling."""
    image = to_channels_last(g, x, data_format)
    kind: PoolingType = "max" if norm_type == math.inf or pooling_type == "max" else "avg"
    modes = {"global_pooling": global_pooling, "adaptive": adaptive, "ceil_mode": ceil_mode}
    op = pooling_op(image, kind, kernel_size, strides, paddings, padding_algorithm, **modes)
    if kind == "max":
        return from_channels_last(g, pooled(g, op, image), data_format)
    sums = pooled(g, op, g.elementwise("pow", image, norm_type))
    for axis, length in enumerate(image.shape[1:-1]):  # Undoes the mean's division.
        first, end, _ = _windows(g, op, axis, length)
        pixels = g.sub(g.minimum(end, length), g.maximum(first, 0))
        sums = g.mul(sums, along(g, g.cast(pixels, x.dtype), axis + 1, x.rank))
    return from_channels_last(g, g.elementwise("pow", sums, g.div(g.constant(1, x.dtype), norm_type)), data_format)


@paddle_op("max_pool2d_with_index max_pool3d_with_index", "kernel_size=ksize -> Out Mask")
def max_pool_with_index(
    g: GraphBuilder,
    x: Value,
    *,
    kernel_size: Sequence[Dim] = (),
    strides: Sequence[int] = (),
    paddings: Sequence[int] = (),
    global_pooling: bool = False,
    adaptive: bool = False,
    ceil_mode: bool = False,
) -> tuple[Value, Value]:
    image = g.move_axis(x, 1, -1)
    modes = {"global_pooling": global_pooling, "adaptive": adaptive, "ceil_mode": ceil_mode}
    op = pooling_op(image, "max", kernel_size, strides, paddings, "EXPLICIT", **modes)
    return g.move_axis(pooled(g, op, image), -1, 1), g.move_axis(g.cast(largest_pixels(g, op, image), INT32), -1, 1)


@paddle_op("unpool unpool3d", "x indices output_size paddings=padding _=unpooling_type")
def unpool(
    g: GraphBuilder,
    x: Value,
    indices: Value,
    *,
    ksize: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
    output_size: Sequence[Dim] = (),
    data_format: Literal["NCHW", "NCDHW"] = "NCHW",
) -> Value:
    """Puts each value back at the pixel that a max pooling took it from."""
    planes, lengths = x.shape[:2], x.shape[2:]
    size = [(n - 1) * s - 2 * pad + k for n, k, s, pad in zip(lengths, ksize, strides, paddings, strict=True)]
    size = [dims.if_negative(given, own, given) for given, own in zip(output_size[-len(size) :] or size, size)]
    places, values = (g.reshape(z, (*planes, dims.product(lengths))) for z in (indices, x))
    blank = g.full((*planes, dims.product(size)), 0, x.dtype)
    return g.reshape(g.apply(ScatterElements(2), blank, places, values), (*planes, *size))


def largest_pixels(g: GraphBuilder, op: Pool | AdaptivePool, image: Value) -> Value:
    """For each result of a max pooling, the row-major number of the first pixel in its window that holds it."""
    batch, *lengths, channels = image.shape
    count = len(lengths)
    numbers = g.constant(0, "int64")  # Ends as [*size, *window].
    for axis, length in enumerate(lengths):
        first, end, taps = _windows(g, op, axis, length)
        first, end = (along(g, bound, axis, 2 * count) for bound in (first, end))
        places = g.add(first, along(g, g.iota(taps), count + axis, 2 * count))
        inside = g.clip(g.minimum(places, g.sub(end, 1)), 0, length - 1)  # Seeing a pixel twice changes nothing.
        numbers = g.add(g.mul(numbers, length), inside)
    windows, taps = dims.product(op.size), dims.product(numbers.shape[count:])
    numbers = g.reshape(numbers, (windows, taps))
    values = g.gather(g.reshape(image, (batch, dims.product(lengths), channels)), numbers, 1)
    choices = g.broadcast(g.unsqueeze(numbers, -1), values.shape)
    best = g.apply(GatherElements(2), choices, g.apply(ArgReduce("max", 2), values))
    return g.reshape(best, (batch, *op.size, channels))


def _windows(g: GraphBuilder, op: Pool | AdaptivePool, axis: int, length: Dim) -> tuple[Value, Value, Dim]:
    """Where each window along a spatial axis starts and ends, and a bound on their lengths."""
    size = op.size[axis]
    if isinstance(op, Pool):
        first = g.sub(g.mul(g.iota(size), op.strides[axis]), op.pads[axis][0])
        return first, g.add(first, op.window[axis]), op.window[axis]
    scaled = g.mul(g.iota(size), length)
    first, end = (g.elementwise("floordiv", top, size) for top in (scaled, g.add(scaled, length + size - 1)))
    return first, end, dims.ceil_div(length, size) + 1
