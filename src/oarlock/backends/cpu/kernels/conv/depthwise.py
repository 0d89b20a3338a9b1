"""Depthwise convolution: a vector of channels by several pixels, with a row of weights in registers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.backends.cpu.codegen.arguments import Arguments, Closure, Flag, Int, KernelBuilder, Pointer
from oarlock.backends.cpu.codegen.kernel import Subroutine
from oarlock.backends.cpu.codegen.values import UINT64, Lanes, Ptr, Val
from oarlock.backends.cpu.kernels.common.output import Epilogue, Output, OutputArguments
from oarlock.backends.cpu.kernels.common.prefetch import Stream
from oarlock.backends.cpu.kernels.common.row_source import (
    RowRequest,
    RowSource,
    RowSubroutine,
    request_rows,
    scratch_floats,
)
from oarlock.backends.cpu.kernels.gemm.arithmetic import Quantization
from oarlock.backends.cpu.kernels.tensor.copy import copy
from oarlock.backends.cpu.launching.builder import LaunchBuilder
from oarlock.backends.cpu.launching.constants import fixed_view, read_constant
from oarlock.backends.lowering.extents import Extents, ceil_div, extent, fixed_shape, least, most, round_up
from oarlock.backends.lowering.tensor import Tensor
from oarlock.backends.lowering.views import with_dense_rows
from oarlock.immutable import immutable
from oarlock.ir.dims import is_static
from oarlock.ir.ops.linear import Conv
from oarlock.ir.types import FLOAT32, INT32, INT64, UINT8

_MOST_TAPS = 32  # They are unrolled.
_BAND = 8  # Lines that go together, so that the input rows which they share are read from L1.
_RING_BAND = 2  # Fewer, where those rows must first be made.
_CHUNK = 40_000  # Floats that it likes to make at once for another layer.
_AHEAD = 32  # Channels. Every pixel of the windows is a stream of its own, too many for the hardware to follow.
_ENTRIES = 8  # Of the table, written at once.


class LineGeometry(Arguments):
    """How windows go down an image, and the table of pixels that has an entry for each column that they reach."""

    height: Int  # Of the input.
    hop: Int  # Lines from one window to the one below.
    above: Int  # Lines of padding.
    table_start: Int  # In scratch.
    table_width: Int

    def table(self, k: KernelBuilder) -> Ptr:
        return (k.scratch + self.table_start).of(INT64)


class DepthwiseArguments(Arguments):
    find_pixels: Closure
    geometry: LineGeometry
    w: Pointer
    zero_point: Pointer  # Of each channel, for integers.
    window_rows: Int
    row_dilation: Int
    channels: Int
    out_height: Int
    out_width: Int
    lines_per_band: Int
    output: OutputArguments


@immutable
class Depthwise(RowSubroutine[DepthwiseArguments]):
    """Makes whole lines of the result. It finds its input through a table of pixels, where padding points at zeros."""

    taps: int  # Along a line, like the next two.
    stride: int
    dilation: int
    pixels: int  # Of the result, that are summed together.
    is_narrow: bool  # Whether the channels are less than a vector. Otherwise the last vector overlaps its neighbour.
    dtype: np.dtype  # Of the input, which is widened as it is loaded.
    epilogue: Epilogue

    def emit_rows(self, k: KernelBuilder, args: DepthwiseArguments, rows: RowRequest) -> None:
        height, width, channels, geometry = args.out_height, args.out_width, args.channels, args.geometry
        at, end = k.variable(rows.first // width), (rows.first + rows.count) // width
        out = rows.destination.of(self.epilogue.dtype) + -rows.first * args.output.matrix.stride
        with k.while_(lambda: at.value < end):
            image, top = k.unravel(at.value, [height])
            count = k.minimum(k.minimum(end - at.value, height - top), args.lines_per_band)
            args.find_pixels(k.scratch, image, top, count)
            with k.loop(0, width, self.pixels) as left, k.loop(0, channels, k.lanes) as channel:
                lanes = k.vector(0, channels) if self.is_narrow else k.vector(k.minimum(channel, channels - k.lanes))
                w = args.w + channel * args.window_rows * self.taps
                with k.loop(count) as line:
                    corner = geometry.table(k) + line * geometry.hop * geometry.table_width + left * self.stride
                    sums = self._sums(k, args, corner, w, lanes, top + line)
                    index = (at.value + line) * width + left
                    row = self.epilogue.row(k, args.output, index, out + index * args.output.matrix.stride)
                    for n, total in enumerate(sums):
                        with k.when(left + n < width):
                            row[lanes] = total
                        row = row.next()
            at.value += count

    def _sums(
        self, k: KernelBuilder, args: DepthwiseArguments, corner: Ptr, w: Ptr, lanes: Lanes, line: Val
    ) -> list[Val]:
        sums, geometry = [k.variable(k.zeros()) for _ in range(self.pixels)], args.geometry
        zero_point = args.zero_point.of(INT32)[lanes].to(FLOAT32) if self.dtype.kind in "iu" else None
        top = line * geometry.hop - geometry.above
        uses = sorted((n * self.stride + t * self.dilation, n, t) for n in range(self.pixels) for t in range(self.taps))
        with k.loop(args.window_rows) as r:
            down = r * args.row_dilation
            with k.when((top + down).bits_as(UINT64) < geometry.height.bits_as(UINT64)):  # Negative lines are huge.
                weights = [(w + r * self.taps * k.lanes)[k.vector(tap * k.lanes)] for tap in range(self.taps)]
                entries, loaded = corner + down * geometry.table_width, dict[int, Val]()
                for column, n, tap in uses:  # Each pixel is loaded once, for all the sums that it is part of.
                    if column not in loaded:
                        pixel = Ptr.at(entries[column], self.dtype)
                        loaded[column] = pixel[lanes].to(FLOAT32)
                        if zero_point is not None:
                            loaded[column] -= zero_point
                        if k.lanes > 4 and not self.is_narrow and self.dtype == FLOAT32:
                            (pixel + lanes.start + _AHEAD).prefetch(level=1)
                    sums[n].value = k.fma(loaded[column], weights[tap], sums[n].value)
        return [total.value for total in sums]


class PixelTableArguments(Arguments):
    geometry: LineGeometry
    is_made: Flag  # Whether the input comes from `source`, or else from `x`.
    source: Closure
    x: Pointer
    image_stride: Int  # In bytes, like the next two.
    line_stride: Int
    pixel_stride: Int
    width: Int
    before: Int  # Columns of padding.
    reach: Int  # Lines from a window's first to its last, inclusive.
    padding: Pointer  # A pixel that stands for zeros.
    ring_start: Int  # In scratch, where the last few lines from `source` are kept.
    ring_lines: Int
    cursor: Int  # The word of scratch that counts the lines made so far.


@immutable
class PixelTable(Subroutine[PixelTableArguments]):
    """Readies the input of some lines of one image's result, and writes the address of each of its pixels."""

    def emit(self, k: KernelBuilder, args: PixelTableArguments) -> None:
        image, first_line, lines, geometry = k.int_parameter(), k.int_parameter(), k.int_parameter(), args.geometry
        top = first_line * geometry.hop - geometry.above
        first, end = k.maximum(top, 0), k.minimum(top + (lines - 1) * geometry.hop + args.reach, geometry.height)
        x, earlier = k.variable((args.x.of(UINT8) + image * args.image_stride).address), k.variable(0)
        with k.when(args.is_made):
            x.value, earlier.value = (k.scratch + args.ring_start).address, image * geometry.height
            self._fill_ring(k, args, earlier.value + first, earlier.value + end)
        steps = k.integers(range(_ENTRIES), INT64)
        with k.at_entry():
            offsets = steps * args.pixel_stride
        with k.loop(first, end) as row:
            line = Ptr.at(x.value, UINT8) + (earlier.value + row) % args.ring_lines * args.line_stride
            with k.loop(0, geometry.table_width, _ENTRIES) as entry:
                column = entry - args.before
                inside = (steps + column >= 0) & (steps + column < args.width)
                places = k.select(inside, offsets + (line + column * args.pixel_stride).address, args.padding.address)
                geometry.table(k)[Lanes((row - top) * geometry.table_width + entry, _ENTRIES)] = places

    def _fill_ring(self, k: KernelBuilder, args: PixelTableArguments, first: Val, end: Val) -> None:
        cursor, ring = k.scratch.of(INT64) + args.cursor, (k.scratch + args.ring_start).of(UINT8)
        cursor[0] = k.maximum(cursor[0], first)
        with k.while_(lambda: cursor[0] < end):
            line = cursor[0]
            slot = line % args.ring_lines
            count = k.minimum(end - line, args.ring_lines - slot)
            request_rows(k, args.source, line * args.width, count * args.width, ring + slot * args.line_stride)
            cursor[0] = line + count


def is_depthwise(op: Conv, filters: Sequence[Any]) -> bool:
    """Whether this kernel suits a convolution with filters of this shape."""
    return filters[2:] == (1, op.groups) and op.groups != 1 and is_static(filters) and bool(filters[1] <= _MOST_TAPS)


def ring_lines(op: Any, window_rows: int) -> int:
    """How many lines of its input it keeps, when a row source makes them."""
    return (_RING_BAND - 1) * op.strides[0] + (window_rows - 1) * op.dilations[0] + 1


def depthwise(
    b: LaunchBuilder,
    op: Any,
    x: Tensor | RowSource,
    image: Extents,
    w: Tensor,
    quantization: Quantization | None,
    output: Output,
) -> RowSource:
    """`image` is the shape of the input."""
    output.tensor.buffer.overwrites = None  # Overlapping vectors would read an operand after writing over it.
    (window_rows, taps, _, channels), (images, out_height, out_width, _) = fixed_shape(w.shape), output.tensor.shape
    pixels = 4 if taps + 8 >= b.target.registers else _pixels(b)
    reach, hop = (window_rows - 1) * op.dilations[0] + 1, op.strides[0]
    columns = (round_up(out_width, pixels) - 1) * op.strides[1] + (taps - 1) * op.dilations[1] + 1
    rows, cycles = images * out_height * out_width, (w.size + 12 * channels) / b.target.lanes
    made = RowSource(
        closure=None,
        name="depthwise",
        rows=rows,
        stride=output.stride,
        dtype=output.epilogue.dtype,
        cycles=cycles,
        multiple=out_width,
    )
    strides: Extents
    if isinstance(x, RowSource):
        band, ring, strides = _RING_BAND, extent(ring_lines(op, window_rows)), (0, image[2] * x.stride, x.stride)
        cursor, ring_start = x.scratch // 2, x.scratch + 16
        table_start = ring_start + scratch_floats(ring * image[2] * x.words)
        made.name, made.cursors = f"{x.name} | depthwise", (*x.cursors, cursor)
        made.cycles += x.cycles * x.rows / rows
        made.warm_up = x.warm_up + max(reach - hop, 0) * image[2] * x.cycles
    else:
        x = with_dense_rows(b, x)
        band, ring, strides, cursor, ring_start, table_start = _BAND, image[1], x.strides, 0, 0, 0
        made.stream = Stream.of(x, reach - hop - op.pads[0][0])
    table_width = round_up(columns, _ENTRIES)
    made.scratch = table_start + scratch_floats(((band - 1) * hop + reach) * table_width * 2)
    made.chunk = out_width * (1 if output.is_stored else least(most(_CHUNK // (out_width * channels), 1), band))
    geometry = LineGeometry(
        height=image[1], hop=hop, above=op.pads[0][0], table_start=table_start, table_width=table_width
    )
    table = PixelTableArguments(
        geometry=geometry,
        is_made=isinstance(x, RowSource),
        source=x.closure if isinstance(x, RowSource) else None,
        x=None if isinstance(x, RowSource) else x,
        image_stride=strides[0] * x.dtype.itemsize,
        line_stride=strides[1] * x.dtype.itemsize,
        pixel_stride=strides[2] * x.dtype.itemsize,
        width=image[2],
        before=op.pads[1][0],
        reach=reach,
        padding=quantization.padding(b, x.dtype, 1) if quantization else b.constants.zeros(channels),
        ring_start=ring_start,
        ring_lines=ring,
        cursor=cursor,
    )
    args = DepthwiseArguments(
        find_pixels=b.closure(PixelTable(), table),
        geometry=geometry,
        w=_packed(b, fixed_view(w) if w.buffer.constant else w, quantization),
        zero_point=quantization.zero_point if quantization else None,
        window_rows=window_rows,
        row_dilation=op.dilations[0],
        channels=channels,
        out_height=out_height,
        out_width=out_width,
        lines_per_band=band,
        output=output.arguments,
    )
    kernel = Depthwise(
        taps, op.strides[1], op.dilations[1], pixels, channels < b.target.lanes, x.dtype, output.epilogue
    )
    made.closure = b.closure(kernel, args)
    return made


def _pixels(b: LaunchBuilder) -> int:
    """Seven suit 224-pixel networks. The width is as planned, since a free size must not change the kernel."""
    width = b.instance.node.outputs[0].shape[2]
    return 7 if isinstance(width, int) and width % 7 == 0 else 8


def _packed(b: LaunchBuilder, w: Tensor, quantization: Quantization | None) -> Tensor:
    """Filters as [vector of channels, row, tap, lane], in float32. Integers are multiplied by their scales."""
    (rows, taps, _, channels), lanes = fixed_shape(w.shape), b.target.lanes
    shape, width = (ceil_div(channels, lanes), rows, taps, lanes), min(channels, lanes)
    if w.buffer.constant:

        def fill(packed: np.ndarray) -> None:
            picks = np.arange(0, channels, lanes).clip(0, channels - width)[:, None] + np.arange(width)
            filters = read_constant(w) * read_constant(quantization.scale) if quantization else read_constant(w)
            packed[..., :width] = filters[:, :, 0, picks].transpose(2, 0, 1, 3)

        return b.constants.packed(
            w, ("depthwise", lanes, quantization and quantization.scale.buffer.constant), shape, fill
        )
    packed, step, last = b.empty(shape), w.strides[3], shape[0] - 1
    for first, count, channel in ((0, last, 0), (last, 1, channels - width)):
        part = w.view((count, rows, taps, width), (lanes * step, *w.strides[:2], step), channel * step)
        copy(b, part, packed.narrowed(0, first, count).narrowed(3, 0, width))
    return packed
