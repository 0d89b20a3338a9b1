"""Reading the tiles of an image for Winograd's convolution, and telling which are unsafe for it."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Self

from oarlock.backends.cpu.codegen.arguments import Arguments, Int, KernelBuilder, Pointer
from oarlock.backends.cpu.codegen.builder import Index
from oarlock.backends.cpu.codegen.kernel import Subroutine
from oarlock.backends.cpu.codegen.values import Lanes, Ptr, Val
from oarlock.backends.cpu.kernels.conv.winograd_forms import Form, Side, as_plane
from oarlock.backends.cpu.kernels.conv.winograd_transforms import transform_pixels
from oarlock.backends.cpu.kernels.gemm.microkernel import Rows
from oarlock.backends.cpu.launching.builder import LaunchBuilder
from oarlock.backends.lowering.extents import Extents, round_up
from oarlock.backends.lowering.tensor import Tensor
from oarlock.immutable import immutable
from oarlock.ir.ops.linear import Conv
from oarlock.ir.types import BOOL, FLOAT32, INT32, INT64

_LARGEST_RATIO = 64  # Of a tile's largest value to a window's. Errors grow with it, from about 1e-6 of a result.
_HEADROOM = 2.0**24  # Values that overflow when multiplied by this could overflow in the transforms.
_ENTRIES = 8  # Of the table of a tile's pixels, written at once.


class Stage(Arguments):
    """Where a block's [position, tile, channel] lies, in scratch or in memory that tasks share."""

    start: Int
    position_stride: Int
    tile_stride: Int

    def tile(self, memory: Ptr, index: Index) -> Ptr:
        return memory + self.start + index * self.tile_stride

    def rows(self, first_tile: Ptr, position: Index) -> Rows:
        return Rows(first_tile + position * self.position_stride, self.tile_stride)


class GridAxis(Arguments):
    """One spatial axis of the input, and how the result's tiles lie along it."""

    size: Int
    stride: Int
    padding: Int  # Before the first pixel.
    dilation: Int
    tiles: Int

    def first_result(self, k: KernelBuilder, tile: Val, side: Side) -> Val:
        return tile + tile // self.dilation * self.dilation * (side.results - 1) if side.results > 1 else tile

    def centres(self, k: KernelBuilder, start: Val, side: Side) -> list[Val]:
        """Some pixels of the tile that starts there, such that each of its windows holds one that is in the image."""
        first = (k.maximum(-start, 0) + self.dilation - 1) // self.dilation
        last = k.maximum(self.size - 1 - start, 0) // self.dilation
        wanted = dict.fromkeys([min(side.length, side.results) - 1, side.results - 1])
        return [k.minimum(k.maximum(first, n), k.minimum(last, side.reach - 1)) for n in wanted]


class TileGrid(Arguments):
    """Channels-last images, and how the result's tiles lie over them."""

    x: Pointer
    image_stride: Int
    down: GridAxis
    across: GridAxis
    channels: Int
    zeros: Pointer

    @classmethod
    def of(cls, b: LaunchBuilder, op: Conv, x: Tensor, size: Extents, form: Form) -> Self:
        """`size` is the result's height and width."""
        sides, pads, dilations = (form.down, form.across), as_plane(op.pads, (0, 0)), as_plane(op.dilations)
        down, across = (
            GridAxis(size=length, stride=stride, padding=pad, dilation=dilation, tiles=side.tiles(results, dilation))
            for length, stride, (pad, _), dilation, side, results in zip(
                as_plane(x.shape[1:-1]), as_plane(x.strides[1:-1], 0), pads, dilations, sides, size
            )
        )
        zeros = b.constants.zeros(x.shape[-1])
        return cls(x=x, image_stride=x.strides[0], down=down, across=across, channels=x.shape[-1], zeros=zeros)

    def place(self, k: KernelBuilder, tile: Val, form: Form) -> tuple[Val, Val, Val]:
        """A tile's image, and the line and column of its first result."""
        image, down, across = k.unravel(tile, [self.down.tiles, self.across.tiles])
        return image, self.down.first_result(k, down, form.down), self.across.first_result(k, across, form.across)

    def corner(self, k: KernelBuilder, tile: Val, form: Form) -> tuple[Val, Val, Val]:
        """The line and column of the first pixel that a tile reads, and that pixel's offset, even if it is padding."""
        image, line, column = self.place(k, tile, form)
        top, left = line - self.down.padding, column - self.across.padding
        return top, left, image * self.image_stride + top * self.down.stride + left * self.across.stride

    def pixels(self, k: KernelBuilder, tile: Val, form: Form) -> tuple[Val, Val, Callable[[Index, Index], Ptr]]:
        """The line and column of a tile's corner, and a way to find its pixels. Padding points at zeros."""
        (top, left, corner), width = self.corner(k, tile, form), round_up(form.across.reach, _ENTRIES)
        table, steps = k.stack(form.down.span * width, INT64), k.integers(range(width), INT64) * self.across.dilation
        inside = (steps + left >= 0) & (steps + left < self.across.size)
        with k.at_entry():
            offsets = k.integers(range(width), INT64) * (self.across.dilation * self.across.stride * 4)
        with k.loop(form.down.span) as row:
            lower = row * self.down.dilation
            places = offsets + (self.x + corner + lower * self.down.stride).address
            exists = inside & (top + lower >= 0) & (top + lower < self.down.size)
            table[Lanes(row * width, width)] = k.select(exists, places, self.zeros.address)
        return top, left, lambda row, column: Ptr.at(table[row * width + column], FLOAT32)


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

    form: Form
    ragged: bool  # Whether the channels leave part of a vector over.

    def emit(self, k: KernelBuilder, args: TransformArguments) -> None:
        first, count, is_unsafe = k.int_parameter(), k.int_parameter(), k.pointer_parameter(BOOL)
        first_tile, grid, down, across = k.pointer_parameter(), args.grid, self.form.down, self.form.across
        with k.loop(count) as tile:
            top, left, pixel = grid.pixels(k, first + tile, self.form)
            rows, columns = grid.down.centres(k, top, down), grid.across.centres(k, left, across)
            centres = [pixel(row, column) for row in rows for column in columns]
            peak, *centre_peaks = (k.variable(k.zeros(INT32)) for _ in range(len(centres) + 1))
            with k.loop(across.groups) as group, k.loop(0, grid.channels, k.lanes) as channel:
                lanes, shift = k.vector(channel, grid.channels if self.ragged else None), group * across.taps
                out = first_tile + tile * args.out.tile_stride + group * grid.channels + channel
                largest = self._transform(k, lambda row, n: pixel(row, shift + n)[lanes], out, args.out.position_stride)
                for total, x in zip([peak, *centre_peaks], [largest, *(centre[lanes] for centre in centres)]):
                    total.value = k.maximum(total.value, _magnitude(x * _HEADROOM * args.gains[lanes]))
            high, *lows = (total.value.fold(k.maximum).bits_as(FLOAT32) for total in [peak, *centre_peaks])
            is_unsafe[tile] = ~((high < math.inf) & (high <= reduce(k.minimum, lows) * _LARGEST_RATIO))

    def _transform(self, k: KernelBuilder, read: Callable[[int, int], Val], out: Ptr, stride: Val) -> Val:
        """One vector of channels. It gives the largest magnitude in each."""
        height, width, peaks = self.form.down.span, self.form.across.span, []
        halfway = k.stack(height * width * k.lanes)
        for row in range(height):
            values = [read(row, column) for column in range(width)]
            peaks.append(reduce(k.maximum, map(_magnitude, values)))
            for column, value in enumerate(transform_pixels(k, values)):
                if height == 1:
                    out[k.vector(stride * column)] = value
                else:
                    halfway[k.vector((column * height + row) * k.lanes)] = value
        if height > 1:
            with k.loop(width) as at:
                values = [(halfway + at * height * k.lanes)[k.vector(n * k.lanes)] for n in range(height)]
                for n, value in enumerate(transform_pixels(k, values)):
                    (out + at * stride)[k.vector(stride * (n * width))] = value
        return reduce(k.maximum, peaks).bits_as(FLOAT32)


@immutable
class GatherTile(Subroutine[TileGrid]):
    """Copies one tile's pixels into [line, column, channel]."""

    form: Form

    def emit(self, k: KernelBuilder, args: TileGrid) -> None:
        tile, out, width = k.int_parameter(), k.pointer_parameter(), self.form.across.reach
        *_, pixel = args.pixels(k, tile, self.form)
        with k.loop(self.form.down.span) as row, k.loop(width) as column:
            for lanes in k.across(args.channels):
                (out + (row * width + column) * args.channels)[lanes] = pixel(row, column)[lanes]
