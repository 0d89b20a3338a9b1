"""Operators that trade an image's pixels for channels or for batch entries."""

from oarlock.importers.mindir.arguments import Dims, Ints, Option
from oarlock.importers.mindir.registry import mindir_op
from oarlock.importers.mindir.rules.padding import pad
from oarlock.importers.mindir.rules.windows import Window, on_image, per_axis
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.dims import product
from oarlock.ir.graph import Value


@mindir_op("DepthToSpace")
def depth_to_space(g: GraphBuilder, x: Value, block_size: int, format: Option = "NCHW") -> Value:
    def spread(image: Value) -> Value:
        n, h, w, c = image.shape
        blocks = g.reshape(image, (n, h, w, block_size, block_size, c // block_size**2))
        return g.reshape(g.move_axis(blocks, 3, 2), (n, h * block_size, w * block_size, blocks.shape[-1]))

    return on_image(g, x, 2, format, spread)


@mindir_op("SpaceToDepth")
def space_to_depth(g: GraphBuilder, x: Value, block_size: int, format: Option = "NCHW") -> Value:
    def collect(image: Value) -> Value:
        n, h, w, c = image.shape
        blocks = g.reshape(image, (n, h // block_size, block_size, w // block_size, block_size, c))
        return g.reshape(g.move_axis(blocks, 2, 3), (n, h // block_size, w // block_size, c * block_size**2))

    return on_image(g, x, 2, format, collect)


@mindir_op("PixelShuffle")
def pixel_shuffle(g: GraphBuilder, x: Value, factor: int) -> Value:
    *batch, c, h, w = x.shape
    blocks = g.transpose(g.reshape(x, (-1, factor, factor, h, w)), (0, 3, 1, 4, 2))
    return g.reshape(blocks, (*batch, c // factor**2, h * factor, w * factor))


@mindir_op("SpaceToBatchND")
def space_to_batch(g: GraphBuilder, x: Value, block_shape: Ints, paddings: Dims) -> Value:
    """The blocks span the last axes. Each place within a block gives a whole batch."""
    x, first = pad(g, x, paddings), x.rank - len(block_shape)
    counts = [size // block for size, block in zip(x.shape[first:], block_shape)]
    split = g.reshape(x, (*x.shape[:first], *(size for pair in zip(counts, block_shape) for size in pair)))
    order = *range(first + 1, split.rank, 2), *range(first), *range(first, split.rank, 2)
    return g.reshape(g.transpose(split, order), (x.shape[0] * product(block_shape), *x.shape[1:first], *counts))


@mindir_op("BatchToSpaceND BatchToSpaceNDV2")
def batch_to_space(g: GraphBuilder, x: Value, block_shape: Ints, crops: Dims) -> Value:
    axes, first = len(block_shape), x.rank - len(block_shape)
    leading = x.shape[0] // product(block_shape), *x.shape[1:first]
    split = g.reshape(x, (*block_shape, *leading, *x.shape[first:]))
    order = *range(axes, axes + first), *(axis for n in range(axes) for axis in (axes + first + n, n))
    whole = g.reshape(g.transpose(split, order), (*leading, *(n * b for n, b in zip(x.shape[first:], block_shape))))
    return pad(g, whole, tuple(-crop for crop in crops))


@mindir_op("ExtractImagePatches")
def patches(g: GraphBuilder, x: Value, ksizes: Ints, strides: Ints, rates: Ints, padding: Option = "valid") -> Value:
    """The result's channels are [*window, channels]."""
    window = Window(*(per_axis(numbers, 2) for numbers in (ksizes, strides, rates)))

    def collect(image: Value) -> Value:
        pads = window.pads(image.shape[1:-1], padding)
        taps = window.gather(g, image, pads, window.positions(image.shape[1:-1], pads), 0)
        return g.reshape(g.move_axis(taps, -1, -2), (*taps.shape[:-2], product(taps.shape[-2:])))

    return on_image(g, x, 2, "NCHW", collect)


@mindir_op("Im2Col")
def columns(
    g: GraphBuilder, x: Value, ksizes: Ints, dilations: Ints, pads: Ints, strides: Ints, padding_mode: Option = "pad"
) -> Value:
    """[batch, channels, taps, positions]"""
    window = Window(*(per_axis(numbers, 2) for numbers in (ksizes, strides, dilations)))
    sides = window.pads(x.shape[2:], padding_mode, pads)
    taps = window.gather(g, g.move_axis(x, 1, -1), sides, window.positions(x.shape[2:], sides), 0)
    return g.move_axis(g.reshape(taps, (x.shape[0], product(taps.shape[1:3]), *taps.shape[3:])), 1, -1)


@mindir_op("Im2ColExt")
def flat_columns(g: GraphBuilder, x: Value, kernel_size: Ints, dilation: Ints, padding: Ints, stride: Ints) -> Value:
    y = columns(g, g.with_rank(x, 4), kernel_size, dilation, padding, stride)
    return g.reshape(y, (*x.shape[:-3], product(y.shape[1:3]), y.shape[3]))
