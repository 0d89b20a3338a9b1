"""Depthwise convolution: a vector of channels by several pixels, with a row of weights in registers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from oarlock.backends.cpu.codegen.kernel import Kernel, KernelBuilder
from oarlock.backends.cpu.codegen.values import Lanes, Ptr, Val
from oarlock.backends.cpu.execution.binder import Binder
from oarlock.backends.cpu.kernels.copy import copy
from oarlock.backends.cpu.kernels.gemm import Produced
from oarlock.backends.cpu.kernels.panels import read_constant
from oarlock.backends.cpu.kernels.sink import Epilogue, Sink
from oarlock.backends.lowering.tensor import Ints, Tensor
from oarlock.backends.lowering.views import dense
from oarlock.ir.ops.linear import Conv
from oarlock.ir.types import FLOAT32, INT64

_MOST_TAPS = 32  # They are unrolled.
_BAND = 8  # Lines that go together, so that the input rows which they share are read from L1.


@dataclass(frozen=True)
class Depthwise(Kernel):
    """A task is a range of output lines. Pixels are found through a table, where padding points at zeros."""

    taps: int  # Along a line, like the next two.
    stride: int
    dilation: int
    pixels: int
    ragged: bool
    epilogue: Epilogue
    produces: bool = False  # For a `Gemm`, which asks for whole lines.

    def __str__(self) -> str:
        return "depthwise"

    def emit(self, k: KernelBuilder) -> None:
        if self.produces:
            count, _, destination = k.int_parameter(), k.int_parameter(), k.pointer_parameter()
            first, end = k.task // k.size("out_width"), (k.task + count) // k.size("out_width")
            self._lines(k, first, end, destination + -k.task * k.size("out_stride"))
        else:
            self._lines(k, *k.share(k.size("lines")), k.pointer("out"))

    def _lines(self, k: KernelBuilder, first: Val, end: Val, out: Ptr) -> None:
        height, width, channels, span = k.sizes("out_height out_width channels span")
        at, table = k.variable(first), k.scratch.of(INT64)
        with k.while_(lambda: at.value < end):
            image, top = k.unravel(at.value, [height])
            count = k.minimum(k.minimum(end - at.value, height - top), _BAND)
            self._fill_table(k, table, image, top, count)
            with k.loop(0, width, self.pixels) as left, k.loop(0, channels, k.lanes) as channel:
                lanes = k.vector(channel, channels if self.ragged else None)
                with k.loop(count) as line:
                    corner = table + line * k.size("row_stride") * span + left * self.stride
                    sums = self._sums(k, corner, lanes, top + line)
                    index = (at.value + line) * width + left
                    row = self.epilogue.row(k, index, out + index * k.size("out_stride"))
                    for n, total in enumerate(sums):
                        with k.when(left + n < width):
                            row[lanes] = total
                        row = row.next()
            at.value += count

    def _fill_table(self, k: KernelBuilder, table: Ptr, image: Val, top: Val, lines: Val) -> None:
        span, hop = k.sizes("span row_stride")
        first = top * hop - k.size("above")
        end = k.minimum(first + (lines - 1) * hop + k.size("reach") + 1, k.size("height"))
        x, zeros = k.pointer("x") + image * k.size("image_stride"), k.pointer("zeros").address
        with k.loop(k.maximum(first, 0), end) as row, k.loop(0, span, 4) as entry:
            columns = k.integers(range(4), INT64) + (entry - k.size("before"))
            places = (x + row * k.size("line_stride") + (entry - k.size("before")) * k.size("pixel_stride")).address
            with k.at_entry():
                steps = k.integers(range(4), INT64) * (k.size("pixel_stride") * 4)
            inside = (columns >= 0) & (columns < k.size("width"))
            table[Lanes((row - first) * span + entry, 4)] = k.select(inside, steps + places, zeros)

    def _sums(self, k: KernelBuilder, corner: Ptr, lanes: Lanes, line: Val) -> list[Val]:
        sums = [k.variable(k.zeros()) for _ in range(self.pixels)]
        window_rows, hop = k.sizes("window_rows row_dilation")
        top, w = line * k.size("row_stride") - k.size("above"), k.pointer("w") + lanes.start * window_rows * self.taps
        with k.loop(window_rows) as r, k.when((top + r * hop >= 0) & (top + r * hop < k.size("height"))):
            weights = [(w + r * self.taps * k.lanes)[k.vector(tap * k.lanes)] for tap in range(self.taps)]
            entries = corner + r * hop * k.size("span")
            uses = sorted(
                (n * self.stride + t * self.dilation, n, t) for n in range(self.pixels) for t in range(self.taps)
            )
            loaded: dict[int, Val] = {}
            for column, n, tap in uses:
                if column not in loaded:
                    loaded[column] = Ptr.at(entries[column], FLOAT32)[lanes]
                sums[n].value = k.fma(loaded[column], weights[tap], sums[n].value)
        return [total.value for total in sums]


def _arguments(b: Binder, op: Any, x: Tensor, w: Tensor, size: Ints, pixels: int) -> tuple[dict[str, Any], int]:
    """The kernel's arguments, and the bytes of scratch that it needs."""
    x = x if x.strides[-1] == 1 else dense(b, x)
    (window_rows, taps, _, channels), (out_height, out_width) = w.shape, size
    reach = (window_rows - 1) * op.dilations[0]
    span = -(-((-(-out_width // pixels) * pixels - 1) * op.strides[1] + (taps - 1) * op.dilations[1] + 1) // 4) * 4
    arguments = {
        "x": x,
        "w": _packed(b, w),
        "zeros": b.weights.zeros(channels),
        "channels": channels,
        "height": x.shape[1],
        "width": x.shape[2],
        "image_stride": x.strides[0],
        "line_stride": x.strides[1],
        "pixel_stride": x.strides[2],
        "out_height": out_height,
        "out_width": out_width,
        "window_rows": window_rows,
        "row_stride": op.strides[0],
        "row_dilation": op.dilations[0],
        "reach": reach,
        "above": op.pads[0][0],
        "before": op.pads[1][0],
        "span": span,
    }
    return arguments, ((_BAND - 1) * op.strides[0] + reach + 1) * span * 8


def is_depthwise(op: Conv, x: Any, w: Any) -> bool:
    """Whether this kernel suits a convolution of these tensors, or types."""
    return len(w.shape) == 4 and op.groups == x.shape[-1] == w.shape[-1] != 1 and w.shape[1] in range(_MOST_TAPS + 1)


def _kernel(b: Binder, op: Any, w: Tensor, epilogue: Epilogue, produces: bool) -> Depthwise:
    width = b.instance.node.outputs[0].shape[2]  # As planned: a free size must not change the kernel.
    pixels = 7 if isinstance(width, int) and -width % 7 < -width % 8 else 8  # Seven suit 224-pixel networks.
    if w.shape[1] + pixels >= b.target.registers:
        pixels = 4
    ragged = w.shape[3] % b.target.lanes != 0
    return Depthwise(w.shape[1], op.strides[1], op.dilations[1], pixels, ragged, epilogue, produces)


def launch_depthwise(b: Binder, op: Conv, x: Tensor, w: Tensor, sink: Sink) -> None:
    (images, height, width, _), kernel = sink.tensor.shape, _kernel(b, op, w, sink.epilogue, produces=False)
    arguments, scratch_bytes = _arguments(b, op, x, w, (height, width), kernel.pixels)
    lines, cycles = images * height, width * w.size / b.target.lanes
    b.launch_over(kernel, lines, cycles, scratch_bytes=scratch_bytes, lines=lines, **arguments, **sink.arguments)


def depthwise_producer(
    b: Binder, op: Conv, x: Tensor, w: Tensor, size: Ints, epilogue: Epilogue, operands: dict[str, Any]
) -> Produced:
    kernel, channels = _kernel(b, op, w, epilogue, produces=True), w.shape[3]
    arguments, scratch_bytes = _arguments(b, op, x, w, size, kernel.pixels)
    stride = -(-channels // b.target.lanes) * b.target.lanes
    closure = b.closure(kernel, out_stride=stride, **arguments, **operands)
    return Produced(closure, stride, w.size / b.target.lanes, size[1], scratch_bytes)


def _packed(b: Binder, w: Tensor) -> Tensor:
    """Filters as [vector of channels, row, tap, lane]."""
    rows, taps, _, channels = w.shape
    lanes = b.target.lanes
    whole, shape = channels // lanes, (-(-channels // lanes), rows, taps, lanes)
    if constant := w.buffer.constant:

        def fill(packed: np.ndarray) -> None:
            padded = np.pad(read_constant(w), [(0, 0), (0, 0), (0, 0), (0, -channels % lanes)])
            packed[...] = padded.reshape(rows, taps, -1, lanes).transpose(2, 0, 1, 3)

        return b.weights.arranged(constant, ("depthwise", w.strides, w.offset), shape, fill)
    packed, step = b.empty(shape), w.strides[3]
    for first, count, width in ((0, whole, lanes), (whole, 1, channels % lanes)):
        part = w.view((count, rows, taps, width), (lanes * step, *w.strides[:2], step), first * lanes * step)
        copy(b, part, packed.narrowed(0, first, count).narrowed(3, 0, width))
    return packed
