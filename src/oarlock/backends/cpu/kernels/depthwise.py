"""Depthwise convolution: a vector of channels by several pixels, with a row of weights in registers."""

from __future__ import annotations

from typing import Any

import numpy as np

from oarlock.backends.cpu.codegen.kernel import Kernel, KernelBuilder
from oarlock.backends.cpu.codegen.values import UINT64, Lanes, Ptr, Val
from oarlock.backends.cpu.execution.binder import Binder
from oarlock.backends.cpu.kernels.copy import copy
from oarlock.backends.cpu.kernels.lookahead import Stream
from oarlock.backends.cpu.kernels.packing import read_constant
from oarlock.backends.cpu.kernels.producers import Producer, whole_lines
from oarlock.backends.cpu.kernels.sink import Epilogue, Sink
from oarlock.backends.lowering.tensor import Ints, Tensor
from oarlock.backends.lowering.views import dense
from oarlock.immutable import immutable
from oarlock.ir.dims import Shape
from oarlock.ir.ops.linear import Conv
from oarlock.ir.recording import least, most
from oarlock.ir.types import FLOAT32, INT64

_MOST_TAPS = 32  # They are unrolled.
_BAND = 8  # Lines that go together, so that the input rows which they share are read from L1.
_RING_BAND = 2  # Fewer, where those rows must first be made.
_CHUNK = 40_000  # Floats that it likes to make at once for another layer.
_AHEAD = 32  # Channels. Every pixel of the windows is a stream of its own, too many for the hardware to follow.
_ENTRIES = 8  # Of the table, written at once.


@immutable
class Depthwise(Kernel):
    """A producer of whole lines. Pixels are found through a table, where padding points at zeros.

    Its own input is a tensor, or the last few lines from another producer, which it keeps in a ring.
    """

    taps: int  # Along a line, like the next two.
    stride: int
    dilation: int
    pixels: int
    is_narrow: bool  # Whether the channels are less than a vector. Otherwise the last vector overlaps its neighbour.
    epilogue: Epilogue

    def emit(self, k: KernelBuilder) -> None:
        rows, _, destination = k.int_parameter(), k.int_parameter(), k.pointer_parameter()
        height, width, channels, span = k.sizes("out_height out_width channels span")
        at, end = k.variable(k.task // width), (k.task + rows) // width
        out, table = destination + -k.task * k.size("out_stride"), (k.scratch + k.size("table_start")).of(INT64)
        with k.while_(lambda: at.value < end):
            image, top = k.unravel(at.value, [height])
            count = k.minimum(k.minimum(end - at.value, height - top), k.size("band"))
            k.closure("lines")(k.scratch, top, count, image)
            with k.loop(0, width, self.pixels) as left, k.loop(0, channels, k.lanes) as channel:
                lanes = k.vector(0, channels) if self.is_narrow else k.vector(k.minimum(channel, channels - k.lanes))
                w = k.pointer("w") + channel * k.size("window_rows") * self.taps
                with k.loop(count) as line:
                    corner = table + line * k.size("row_stride") * span + left * self.stride
                    sums = self._sums(k, corner, w, lanes, top + line)
                    index = (at.value + line) * width + left
                    row = self.epilogue.row(k, index, out + index * k.size("out_stride"))
                    for n, total in enumerate(sums):
                        with k.when(left + n < width):
                            row[lanes] = total
                        row = row.next()
            at.value += count

    def _sums(self, k: KernelBuilder, corner: Ptr, w: Ptr, lanes: Lanes, line: Val) -> list[Val]:
        sums = [k.variable(k.zeros()) for _ in range(self.pixels)]
        window_rows, hop = k.sizes("window_rows row_dilation")
        top = line * k.size("row_stride") - k.size("above")
        with k.loop(window_rows) as r, k.when((top + r * hop).bits_as(UINT64) < k.size("height").bits_as(UINT64)):
            weights = [(w + r * self.taps * k.lanes)[k.vector(tap * k.lanes)] for tap in range(self.taps)]
            entries = corner + r * hop * k.size("span")
            uses = sorted(
                (n * self.stride + t * self.dilation, n, t) for n in range(self.pixels) for t in range(self.taps)
            )
            loaded: dict[int, Val] = {}
            for column, n, tap in uses:
                if column not in loaded:
                    pixel = Ptr.at(entries[column], FLOAT32)
                    loaded[column] = pixel[lanes]
                    if k.lanes > 4 and not self.is_narrow:
                        (pixel + lanes.start + _AHEAD).prefetch(level=1)
                sums[n].value = k.fma(loaded[column], weights[tap], sums[n].value)
        return [total.value for total in sums]


@immutable
class PixelTable(Kernel):
    """A closure that readies the input of some lines of one image, and writes the address of each pixel."""

    def emit(self, k: KernelBuilder) -> None:
        lines, image = k.int_parameter(), k.int_parameter()
        span, hop, height, pixel_stride = k.sizes("span row_stride height pixel_stride")
        top = k.task * hop - k.size("above")
        first, end = k.maximum(top, 0), k.minimum(top + (lines - 1) * hop + k.size("reach"), height)
        x, skipped = k.variable((k.pointer("x") + image * k.size("image_stride")).address), k.variable(0)
        with k.when(k.size("is_produced").differs(0)):
            x.value, skipped.value = (k.scratch + k.size("ring_start")).address, image * height
            self._produce(k, Ptr.at(x.value, FLOAT32), skipped.value + first, skipped.value + end)
        table, steps = (k.scratch + k.size("table_start")).of(INT64), k.integers(range(_ENTRIES), INT64)
        with k.loop(first, end) as row:
            line = Ptr.at(x.value, FLOAT32) + (skipped.value + row) % k.size("ring") * k.size("line_stride")
            with k.at_entry():
                offsets = steps * (pixel_stride * 4)
            with k.loop(0, span, _ENTRIES) as entry:
                column = entry - k.size("before")
                inside = (steps + column >= 0) & (steps + column < k.size("width"))
                places = k.select(inside, offsets + (line + column * pixel_stride).address, k.pointer("zeros").address)
                table[Lanes((row - top) * span + entry, _ENTRIES)] = places

    def _produce(self, k: KernelBuilder, ring: Ptr, first: Val, end: Val) -> None:
        mark, (size, width) = k.scratch.of(INT64) + k.size("mark"), k.sizes("ring width")
        mark[0] = k.maximum(mark[0], first)
        with k.while_(lambda: mark[0] < end):
            line = mark[0]
            count = k.minimum(end - line, size - line % size)
            k.closure("x")(k.scratch, line * width, count * width, 0, ring + line % size * k.size("line_stride"))
            mark[0] = line + count


def is_depthwise(op: Conv, filters: Shape) -> bool:
    """Whether this kernel suits a convolution with filters of this shape."""
    return filters[2:] == (1, op.groups) and op.groups != 1 and filters[1] in range(_MOST_TAPS + 1)


def ring_lines(op: Any, window_rows: int) -> int:
    return (_RING_BAND - 1) * op.strides[0] + (window_rows - 1) * op.dilations[0] + 1


def depthwise(b: Binder, op: Any, x: Tensor | Producer, image: Ints, w: Tensor, sink: Sink) -> Producer:
    """`image` is the shape of the input."""
    sink.tensor.buffer.heir_of = None  # Overlapping vectors would read an operand after writing over it.
    (window_rows, taps, _, channels), (images, out_height, out_width, _) = w.shape, sink.tensor.shape
    pixels = 4 if taps + 8 >= b.target.registers else _pixels(b)
    reach, hop = (window_rows - 1) * op.dilations[0] + 1, op.strides[0]
    span = (-(-out_width // pixels) * pixels - 1) * op.strides[1] + (taps - 1) * op.dilations[1] + 1
    span = -(-span // _ENTRIES) * _ENTRIES
    rows, cycles = images * out_height * out_width, (w.size + 12 * channels) / b.target.lanes
    producer = Producer(w, "depthwise", rows, sink.arguments["out_stride"], cycles, out_width)
    if isinstance(x, Producer):
        band, ring, strides = _RING_BAND, ring_lines(op, window_rows), (0, image[2] * x.stride, x.stride)
        ring_start = x.scratch + 16
        table_start = ring_start + whole_lines(ring * strides[1])
        producer.name, producer.marks = f"{x.name} | depthwise", (*x.marks, x.scratch // 2)
        producer.cycles += x.cycles * x.rows / rows
        producer.warm_up = x.warm_up + max(reach - hop, 0) * image[2] * x.cycles
    else:
        x = x if x.strides[-1] == 1 else dense(b, x)
        band, ring, strides, ring_start, table_start = _BAND, image[1], (x.strides[0], x.strides[1], x.strides[2]), 0, 0
        producer.stream = Stream.of(x, reach - hop - op.pads[0][0])
    producer.scratch = table_start + whole_lines(((band - 1) * hop + reach) * span * 2)
    producer.chunk = out_width * (1 if sink.is_stored else least(most(_CHUNK // (out_width * channels), 1), band))
    geometry = {"height": image[1], "row_stride": hop, "above": op.pads[0][0], "span": span, "table_start": table_start}
    lines = b.closure(
        PixelTable(),
        x=x.closure if isinstance(x, Producer) else x,
        is_produced=isinstance(x, Producer),
        image_stride=strides[0],
        line_stride=strides[1],
        pixel_stride=strides[2],
        ring=ring,
        ring_start=ring_start,
        mark=producer.marks[-1] if producer.marks else 0,
        zeros=b.weights.zeros(channels),
        width=image[2],
        reach=reach,
        before=op.pads[1][0],
        **geometry,
    )
    producer.closure = b.closure(
        Depthwise(taps, op.strides[1], op.dilations[1], pixels, channels < b.target.lanes, sink.epilogue),
        lines=lines,
        w=_packed(b, w),
        channels=channels,
        out_height=out_height,
        out_width=out_width,
        window_rows=window_rows,
        row_dilation=op.dilations[0],
        band=band,
        **geometry,
        **sink.arguments,
    )
    return producer


def _pixels(b: Binder) -> int:
    """Seven suit 224-pixel networks. The width is as planned, since a free size must not change the kernel."""
    width = b.instance.node.outputs[0].shape[2]
    return 7 if isinstance(width, int) and width % 7 == 0 else 8


def _packed(b: Binder, w: Tensor) -> Tensor:
    """Filters as [vector of channels, row, tap, lane]."""
    (rows, taps, _, channels), lanes = w.shape, b.target.lanes
    shape, width = (-(-channels // lanes), rows, taps, lanes), min(channels, lanes)
    if constant := w.buffer.constant:

        def fill(packed: np.ndarray) -> None:
            picks = np.arange(0, channels, lanes).clip(0, channels - width)[:, None] + np.arange(width)
            packed[..., :width] = read_constant(w)[:, :, 0, picks].transpose(2, 0, 1, 3)

        return b.weights.arranged(constant, ("depthwise", w.shape, w.strides, w.offset), shape, fill)
    packed, step, last = b.empty(shape), w.strides[3], shape[0] - 1
    for first, count, channel in ((0, last, 0), (last, 1, channels - width)):
        part = w.view((count, rows, taps, width), (lanes * step, *w.strides[:2], step), channel * step)
        copy(b, part, packed.narrowed(0, first, count).narrowed(3, 0, width))
    return packed
