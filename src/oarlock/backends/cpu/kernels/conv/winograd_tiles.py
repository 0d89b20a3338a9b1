"""Reading the tiles of an image for Winograd's convolution, and telling which are unsafe for it."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Self

from oarlock.backends.cpu.codegen.arguments import Arguments, Int, KernelBuilder, Pointer
from oarlock.backends.cpu.codegen.builder import Index
from oarlock.backends.cpu.codegen.kernel import Subroutine
from oarlock.backends.cpu.codegen.values import Lanes, Ptr, Val
from oarlock.backends.cpu.kernels.conv.winograd_transforms import transform_pixels
from oarlock.backends.cpu.kernels.gemm.microkernel import Rows
from oarlock.backends.cpu.launching.builder import LaunchBuilder
from oarlock.backends.lowering.extents import Extents, ceil_div, extent
from oarlock.backends.lowering.tensor import Tensor
from oarlock.immutable import immutable
from oarlock.ir.ops.linear import Conv
from oarlock.ir.types import BOOL, FLOAT32, INT32, INT64

_LARGEST_RATIO = 64  # Of a tile's largest value to a window's. Errors grow with it, from about 1e-6 of a result.
_HEADROOM = 2.0**24  # Values that overflow when multiplied by this could overflow in the transforms.
_TABLE_WIDTH = 8  # Entries for a row of a tile's pixels.


class Stage(Arguments):
    """Where a block's [position, tile, channel] lies, in scratch or in memory that tasks share."""

    start: Int
    position_stride: Int
    tile_stride: Int

    def tile(self, memory: Ptr, index: Index) -> Ptr:
        return memory + self.start + index * self.tile_stride

    def rows(self, first_tile: Ptr, position: Index) -> Rows:
        return Rows(first_tile + position * self.position_stride, self.tile_stride)


class TileGrid(Arguments):
    """Channels-last images, and how the result's tiles lie over them."""

    x: Pointer
    image_stride: Int
    line_stride: Int
    pixel_stride: Int
    height: Int
    width: Int
    channels: Int
    above: Int  # Padding, like the next.
    before: Int
    zeros: Pointer
    tiles_down: Int
    tiles_across: Int

    @classmethod
    def of(cls, b: LaunchBuilder, op: Conv, x: Tensor, result: Extents, side: int) -> Self:
        return cls(
            x=x,
            image_stride=x.strides[0],
            line_stride=x.strides[1],
            pixel_stride=x.strides[2],
            height=x.shape[1],
            width=x.shape[2],
            channels=x.shape[3],
            above=extent(op.pads[0][0]),
            before=extent(op.pads[1][0]),
            zeros=b.constants.zeros(x.shape[3]),
            tiles_down=ceil_div(result[1], side),
            tiles_across=ceil_div(result[2], side),
        )

    def place(self, k: KernelBuilder, tile: Val) -> list[Val]:
        """A tile's image, and how many tiles down and across it is."""
        return k.unravel(tile, [self.tiles_down, self.tiles_across])

    def corner(self, k: KernelBuilder, tile: Val, side: int) -> tuple[Val, Val, Val]:
        """The line and column of the first pixel that a tile reads, and that pixel's offset, even if it is padding."""
        image, down, across = self.place(k, tile)
        top, left = down * side - self.above, across * side - self.before
        return top, left, image * self.image_stride + top * self.line_stride + left * self.pixel_stride

    def pixels(self, k: KernelBuilder, tile: Val, side: int) -> tuple[Val, Val, Callable[[Index, Index], Ptr]]:
        """The line and column of a tile's corner, and a way to find its pixels. Padding points at zeros."""
        (top, left, corner), steps = self.corner(k, tile, side), k.integers(range(_TABLE_WIDTH), INT64)
        table, inside = k.stack((side + 2) * _TABLE_WIDTH, INT64), (steps + left >= 0) & (steps + left < self.width)
        with k.loop(side + 2) as row:
            places = steps * (self.pixel_stride * 4) + (self.x + corner + row * self.line_stride).address
            exists = inside & (top + row >= 0) & (top + row < self.height)
            table[Lanes(row * _TABLE_WIDTH, _TABLE_WIDTH)] = k.select(exists, places, self.zeros.address)
        return top, left, lambda row, column: Ptr.at(table[row * _TABLE_WIDTH + column], FLOAT32)


def _magnitude(x: Val) -> Val:
    """As an integer that orders like the float, with NaN above infinity."""
    return x.bits_as(INT32) & 0x7FFFFFFF


class TransformArguments(Arguments):
    grid: TileGrid
    gains: Pointer  # Each channel's largest weight. A channel counts for as much as the filters make of it.
    out: Stage


@immutable
class TransformTiles(Subroutine[TransformArguments]):
    """Transforms a range of tiles, across and then down, and marks those that are unsafe."""

    side: int
    ragged: bool  # Whether the channels leave part of a vector over.

    def emit(self, k: KernelBuilder, args: TransformArguments) -> None:
        first, count, is_unsafe = k.int_parameter(), k.int_parameter(), k.pointer_parameter(BOOL)
        first_tile = k.pointer_parameter()
        grid, stride, span = args.grid, args.out.position_stride, self.side + 2
        halfway = k.stack(span * span * k.lanes)
        with k.loop(count) as tile:
            top, left, pixel = grid.pixels(k, first + tile, self.side)
            centres = [pixel(*place) for place in self._centres(k, grid, top, left)]
            peak, *centre_peaks = (k.variable(k.zeros(INT32)) for _ in range(len(centres) + 1))
            with k.loop(0, grid.channels, k.lanes) as channel:
                lanes, peaks = k.vector(channel, grid.channels if self.ragged else None), []
                for row in range(span):
                    values = [pixel(row, column)[lanes] for column in range(span)]
                    peaks.append(reduce(k.maximum, map(_magnitude, values)))
                    for column, value in enumerate(transform_pixels(k, values)):
                        halfway[k.vector((column * span + row) * k.lanes)] = value
                largest = [reduce(k.maximum, peaks).bits_as(FLOAT32), *(centre[lanes] for centre in centres)]
                for total, x in zip([peak, *centre_peaks], largest):
                    total.value = k.maximum(total.value, _magnitude(x * _HEADROOM * args.gains[lanes]))
                out = first_tile + tile * args.out.tile_stride + channel
                with k.loop(span) as at:
                    values = [(halfway + at * span * k.lanes)[k.vector(n * k.lanes)] for n in range(span)]
                    for n, value in enumerate(transform_pixels(k, values)):
                        (out + at * stride)[k.vector(stride * (n * span))] = value
            high, *lows = (total.value.fold(k.maximum).bits_as(FLOAT32) for total in [peak, *centre_peaks])
            is_unsafe[tile] = ~((high < math.inf) & (high <= reduce(k.minimum, lows) * _LARGEST_RATIO))

    def _centres(self, k: KernelBuilder, grid: TileGrid, top: Val, left: Val) -> list[tuple[Val, Val]]:
        """The rows and columns of some pixels of the image, such that every window of the tile holds one of them."""
        middle = (2, 3) if self.side == 4 else (2,)
        rows = [k.minimum(grid.height - 1 - top, n) for n in middle]
        columns = [k.minimum(grid.width - 1 - left, n) for n in middle]
        return [(row, column) for row in rows for column in columns]


@immutable
class GatherTile(Subroutine[TileGrid]):
    """Copies one tile's pixels into [line, column, channel]."""

    side: int

    def emit(self, k: KernelBuilder, args: TileGrid) -> None:
        tile, out, span = k.int_parameter(), k.pointer_parameter(), self.side + 2
        *_, pixel = args.pixels(k, tile, self.side)
        with k.loop(span) as row, k.loop(span) as column:
            for lanes in k.across(args.channels):
                (out + (row * span + column) * args.channels)[lanes] = pixel(row, column)[lanes]
