"""The windows of an image as the rows of a matrix, which the register tile gathers from where the pixels lie."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from oarlock.backends.cpu.codegen.kernel import Kernel, KernelBuilder
from oarlock.backends.cpu.codegen.values import Ptr, Val
from oarlock.backends.cpu.execution.binder import Binder
from oarlock.backends.cpu.kernels.lookahead import Stream
from oarlock.backends.cpu.kernels.producers import Producer, whole_lines
from oarlock.backends.lowering.tensor import Ints, Tensor, dense_strides
from oarlock.backends.lowering.views import dense
from oarlock.immutable import immutable
from oarlock.ir.recording import least, most
from oarlock.ir.types import INT64

_MOST_PLANES = 8  # A channels-first image with more channels is worth making channels-last first.
_MOST_LINES = 8


@immutable
class Windows(Kernel):
    """A producer of the addresses of windows, for whole lines. A line is a step along the first spatial axis.

    If there is padding, the addresses are in a padded copy of the lines that those windows reach.
    """

    def emit(self, k: KernelBuilder) -> None:
        count, group, table = k.int_parameter(), k.int_parameter(), k.pointer_parameter(INT64)
        pixels, height, hop, reach = k.sizes("pixels out_height hop reach")
        first, end = k.task // pixels, (k.task + count) // pixels
        x = k.pointer("x") + group * k.size("group_stride")
        origin = k.variable(x.address)
        with k.when(k.size("is_padded").differs(0)):
            (image, line), (last_image, last_line) = k.unravel(first, [height]), k.unravel(end - 1, [height])
            top = image * k.size("span") + line * hop
            origin.value = (k.scratch + -top * k.size("line_pitch")).address
            bottom, done = last_image * k.size("span") + last_line * hop, k.variable(top)
            with k.loop(0, reach, k.size("dilation")) as tap:  # A wide dilation leaves lines that no window reads.
                with k.loop(k.maximum(done.value, top + tap), bottom + tap + 1) as at:
                    self._copy_line(k, x, at, k.scratch + (at - top) * k.size("line_pitch"))
                done.value = bottom + tap + 1
        with k.loop(first, end) as at:
            image, line = k.unravel(at, [height])
            start = origin.value + (image * k.size("image_pitch") + line * hop * k.size("line_pitch")) * 4
            for lanes in k.across(pixels):
                (table + (at - first) * pixels)[k.vector(lanes.start)] = k.pointer("places", INT64)[lanes] + start

    def _copy_line(self, k: KernelBuilder, x: Ptr, index: Val, out: Ptr) -> None:
        """Writes whole vectors, in order, so that what spills over is overwritten."""
        image, at = k.unravel(index, [k.size("span")])
        line, done, piece = at - k.size("above"), k.variable(0), k.size("piece")
        source = x + image * k.size("image_stride") + line * k.size("line_stride")

        def clear(end: Val) -> None:
            with k.loop(done.value, end, k.lanes) as gap:
                out[k.vector(gap)] = k.zeros()

        with k.when((line >= 0) & (line < k.size("height"))), k.loop(k.size("run_count")) as run:
            start = source + k.pointer("sources", INT64)[run]
            place = k.size("corner") + k.pointer("destinations", INT64)[run]
            clear(place)
            with k.loop(k.size("pieces")) as n:
                for lanes in k.across(piece):
                    (out + place + n * piece)[k.vector(lanes.start)] = (start + n * k.size("piece_stride"))[lanes]
            done.value = place + k.size("pieces") * piece
        clear(k.size("line_pitch"))


def windows(b: Binder, op: Any, x: Tensor, window: Ints, positions: Ints) -> Producer:
    """The windows of a convolution's group, each [*window, channel]."""
    strides, dilations, channels = op.strides, op.dilations, x.shape[-1] // op.groups
    geometry = zip(x.shape[1:], positions, window, strides, dilations, op.pads)
    pads = [(p, most((count - 1) * s + (k - 1) * d + 1 - p - n, 0)) for n, count, k, s, d, (p, _) in geometry]
    while len(window) > 1 and x.shape[1] == 1 and pads[0] == (0, 0):  # One line would be one task.
        x = x.view(x.shape[:1] + x.shape[2:], x.strides[:1] + x.strides[2:])
        window, positions, strides, dilations, pads = window[1:], positions[1:], strides[1:], dilations[1:], pads[1:]
    is_planar = x.strides[-1] != 1 and x.shape[-1] > 1
    if is_planar and (channels > _MOST_PLANES or x.strides[-2] != 1):
        x, is_planar = dense(b, x), False
    pixels, reach = math.prod(positions[1:]), (window[0] - 1) * dilations[0] + 1
    span, is_padded = (positions[0] - 1) * strides[0] + reach, any(map(any, pads))
    steps, copying = _padded_lines(b, x.shape[2:-1], x.strides[2:], channels, pads[1:], is_planar)
    image_pitch, steps = (span * steps[0], steps) if is_padded else (x.strides[0], x.strides[1:])
    closure = b.closure(
        Windows(),
        x=x,
        group_stride=channels * x.strides[-1],
        image_stride=x.strides[0],
        line_stride=x.strides[1],
        height=x.shape[1],
        out_height=positions[0],
        pixels=pixels,
        hop=strides[0],
        reach=reach,
        dilation=dilations[0],
        above=pads[0][0],
        span=span,
        is_padded=is_padded,
        image_pitch=image_pitch,
        line_pitch=steps[0],
        places=b.table(_byte_offsets, positions[1:], tuple([n * step for n, step in zip(strides[1:], steps[1:])])),
        **copying,
    )
    offsets = b.table(_byte_offsets, (*window, channels), tuple([n * step for n, step in zip((*dilations, 1), steps)]))
    copied = steps[0] * is_padded
    lines = least(most(b.target.l2_bytes // (32 * strides[0] * copied + 1), 1), _MOST_LINES)
    cycles = 1 + copied * strides[0] / (pixels * 4)
    producer = Producer(closure, "windows", x.shape[0] * positions[0] * pixels, 2, cycles, pixels, lines * pixels)
    overlap = max(reach - strides[0], 0)  # More lines for each image that a chunk crosses into.
    producer.offsets, producer.scratch = offsets, whole_lines(copied * (reach + overlap))
    producer.scratch_per_row = copied * (strides[0] + overlap / positions[0]) / pixels
    producer.stream = Stream.of(x, reach - strides[0] - pads[0][0])
    return producer


def _padded_lines(
    b: Binder, size: Ints, strides: Ints, channels: int, pads: Any, is_planar: bool
) -> tuple[Ints, dict[str, Any]]:
    """The steps of a padded copy, along each spatial axis and the channels, and how to copy one line into it."""
    padded = tuple([before + n + after for n, (before, after) in zip(size, pads)])
    axes = [*zip(size, strides, [before for before, _ in pads]), (channels, strides[-1], 0)]
    if is_planar:
        line, plane, *inner = dense_strides((1, channels, *padded))
        steps, order = (line, *inner, plane), [len(size), *range(len(size))]
    else:
        steps, order = dense_strides((1, *padded, channels)), list(range(len(axes)))
    loops = [(axes[axis][0], axes[axis][1], steps[axis + 1]) for axis in order]
    corner = sum(before * step for (*_, before), step in zip(axes, steps[1:]))
    piece = loops.pop()[0] if loops[-1][1] == 1 or loops[-1][0] == 1 else 1
    pieces, piece_stride, _ = loops.pop() if loops and loops[-1][2] == piece else (1, piece, 0)
    if piece_stride == piece:
        pieces, piece = 1, pieces * piece
    counts, sources, places = (tuple([loop[n] for loop in loops]) for n in range(3))
    return steps, {
        "sources": b.table(_offsets, counts, sources),
        "destinations": b.table(_offsets, counts, places),
        "run_count": math.prod(counts),
        "corner": corner,
        "pieces": pieces,
        "piece": piece,
        "piece_stride": piece_stride,
    }


def _byte_offsets(counts: Ints, steps: Ints) -> np.ndarray:
    return _offsets(counts, steps) * 4


def _offsets(counts: Ints, steps: Ints) -> np.ndarray:
    offsets = np.zeros(1, INT64)
    for count, step in zip(counts, steps):
        offsets = np.add.outer(offsets, np.arange(count, dtype=INT64) * step).ravel()
    return offsets
