"""Ops that pad or crop images, or move pixels between space and channels."""

from typing import Literal

import numpy as np

from oarlock.errors import ShapeError
from oarlock.importers.paddle.registry import legacy, paddle_op
from oarlock.importers.paddle.rules.common import Layout, channel_axis, from_channels_last, to_channels_last
from oarlock.ir import dims
from oarlock.ir.builder import GraphBuilder, Operand
from oarlock.ir.dims import Dim
from oarlock.ir.graph import Value
from oarlock.ir.ops.indexing import ScatterElements

PadMode = Literal["constant", "reflect", "edge", "replicate", "circular"]
_PAD_MODES = {"replicate": "edge", "circular": "wrap"}


def _pairs(paddings: list[Dim]) -> list[tuple[Dim, Dim]]:
    return list(zip(paddings[::2], paddings[1::2], strict=True))


@paddle_op("pad")
def pad(g: GraphBuilder, x: Value, pad_value: Operand = 0, *, paddings: list[Dim]) -> Value:
    return g.pad(x, _pairs(paddings), fill=pad_value)


@legacy("pad_constant_like")
def pad_like(g: GraphBuilder, x: Value, y: Value, *, pad_value: float = 0) -> Value:
    return g.pad(y, ((0, want - have) for want, have in zip(x.shape, y.shape, strict=True)), fill=pad_value)


@legacy("pad2d", "paddings=Paddings", last_axis_first=False)
@paddle_op("pad3d", "paddings=Paddings pad_value=value", last_axis_first=True)
def pad_image(
    g: GraphBuilder,
    x: Value,
    paddings: list[Dim],
    *,
    last_axis_first: bool,
    mode: PadMode = "constant",
    pad_value: float = 0,
    data_format: Layout = "NCHW",
) -> Value:
    pads = [(0, 0), *_pairs(paddings)[:: -1 if last_axis_first else 1]]
    pads.insert(channel_axis(x, data_format), (0, 0))
    if any(dims.is_negative(size) for pair in pads for size in pair):  # Negative padding crops.
        cuts = [[dims.maximum(-size, 0) for size in pair] for pair in pads]
        x = g.slice(x, {axis: (cut[0], x.shape[axis] - sum(cut), 1) for axis, cut in enumerate(cuts)})
        pads = [(dims.maximum(before, 0), dims.maximum(after, 0)) for before, after in pads]
    return g.pad(x, pads, _PAD_MODES.get(mode, mode), pad_value)


@legacy("crop", "offsets=Offsets")
def crop(g: GraphBuilder, x: Value, y: Value | None, *, shape: list[Dim] | None, offsets: list[Dim] | None) -> Value:
    """To the shape of `y`, or else to `shape`, where -1 stands for the whole batch."""
    sizes = y.shape if y else [have if want == -1 else want for have, want in zip(x.shape, shape or (), strict=True)]
    spans = zip(offsets or [0] * x.rank, sizes, [1] * x.rank, strict=True)
    return g.slice(x, dict(enumerate(spans)))


@paddle_op("pixel_shuffle", "factor=upscale_factor")
def pixel_shuffle(g: GraphBuilder, x: Value, *, factor: int = 1, data_format: Layout = "NCHW") -> Value:
    x = to_channels_last(g, x, data_format)
    n, h, w, c = x.shape
    blocks = g.transpose(g.reshape(x, (n, h, w, c // factor**2, factor, factor)), (0, 1, 4, 2, 5, 3))
    return from_channels_last(g, g.reshape(blocks, (n, h * factor, w * factor, c // factor**2)), data_format)


@paddle_op("pixel_unshuffle", "factor=downscale_factor")
def pixel_unshuffle(g: GraphBuilder, x: Value, *, factor: int = 1, data_format: Layout = "NCHW") -> Value:
    x = to_channels_last(g, x, data_format)
    n, h, w, c = x.shape
    blocks = g.transpose(g.reshape(x, (n, h // factor, factor, w // factor, factor, c)), (0, 1, 3, 5, 2, 4))
    return from_channels_last(g, g.reshape(blocks, (n, h // factor, w // factor, c * factor**2)), data_format)


@legacy("space_to_depth")
def space_to_depth(g: GraphBuilder, x: Value, *, blocksize: int = 2) -> Value:
    """Darknet's `reorg`. It moves channels into space, and only then takes the shape that its name promises."""
    (n, c, h, w), side = x.shape, blocksize
    if side < 2 or any(dims.differ(rest, 0) for rest in (c % side**2, h % side, w % side)):
        raise ShapeError(f"{x.type} does not make blocks of {side}")
    blocks = g.transpose(g.reshape(x, (n, side, side, c // side**2, h, w)), (0, 3, 4, 1, 5, 2))
    return g.reshape(blocks, (n, c * side**2, h // side, w // side))


@paddle_op("shuffle_channel channel_shuffle", "groups=group")
def channel_shuffle(g: GraphBuilder, x: Value, *, groups: int = 1, data_format: Layout = "NCHW") -> Value:
    x = to_channels_last(g, x, data_format)
    grouped = g.reshape(x, (*x.shape[:-1], groups, x.shape[-1] // groups))
    return from_channels_last(g, g.reshape(g.move_axis(grouped, -1, -2), x.shape), data_format)


@paddle_op("temporal_shift")
def temporal_shift(
    g: GraphBuilder, x: Value, *, seg_num: int, shift_ratio: float = 0.25, data_format: Layout = "NCHW"
) -> Value:
    """The first channels come from the frame before, and as many more from the frame after."""
    x = to_channels_last(g, x, data_format)
    channels = x.shape[-1]
    first, second = (dims.scale_dim(channels, np.float32(shift_ratio).item() * n) for n in (1, 2))
    clips = g.reshape(x, (x.shape[0] // seg_num, seg_num, *x.shape[1:]))
    padded = g.pad(clips, ((1, 1) if axis == 1 else (0, 0) for axis in range(clips.rank)))
    parts = g.split(padded, -1, [first, second - first, channels - second])
    shifted = g.concat([g.narrow(part, 1, start, seg_num) for part, start in zip(parts, (0, 2, 1))], -1)
    return from_channels_last(g, g.reshape(shifted, x.shape), data_format)


@paddle_op("unfold", "-> Y")
def unfold(
    g: GraphBuilder, x: Value, *, kernel_sizes: list[int], strides: list[int], paddings: list[int], dilations: list[int]
) -> Value:
    top, left, bottom, right = paddings
    x = g.pad(x, [(0, 0), (0, 0), (top, bottom), (left, right)])
    geometry = list(zip(x.shape[2:], kernel_sizes, strides, dilations, strict=True))
    counts = [(size - (k - 1) * d - 1) // s + 1 for size, k, s, d in geometry]
    if any(dims.is_negative(count - 1) for count in counts):
        raise ShapeError(f"a padded image of {list(x.shape[2:])} is too small for a window of {kernel_sizes}")
    for axis, count, (_, k, s, d) in zip((2, 4), counts, geometry):  # Each axis becomes [tap, position].
        x = g.gather(x, g.add(g.unsqueeze(g.mul(g.iota(k), d), 1), g.mul(g.iota(count), s)), axis, wraps=False)
    patches = g.move_axis(x, 4, 3)
    return g.reshape(patches, (x.shape[0], dims.product(patches.shape[1:4]), dims.product(counts)))


@paddle_op("fold", "-> Y")
def fold(
    g: GraphBuilder,
    x: Value,
    *,
    output_sizes: list[int],
    kernel_sizes: list[int],
    strides: list[int],
    paddings: list[int],
    dilations: list[int],
) -> Value:
    """Adds each element to the pixel that `unfold` would take it from. Pixels count from 1, and 0 is the padding."""
    pixels = dims.product(output_sizes)
    numbers = g.reshape(g.add(g.iota(pixels), 1), (1, 1, *output_sizes))
    places = unfold(g, numbers, kernel_sizes=kernel_sizes, strides=strides, paddings=paddings, dilations=dilations)
    planes = x.shape[0], x.shape[1] // places.shape[1]
    terms = g.reshape(x, (*planes, places.size))
    targets = g.broadcast(g.reshape(places, [-1]), terms.shape)
    sums = g.apply(ScatterElements(2, "add"), g.full((*planes, pixels + 1), 0, x.dtype), targets, terms)
    return g.reshape(g.narrow(sums, 2, 1, pixels), (*planes, *output_sizes))
