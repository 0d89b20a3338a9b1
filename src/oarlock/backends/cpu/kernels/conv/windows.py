"""The windows of an image as the rows of a matrix, which the micro-kernel gathers from where the pixels lie."""

from typing import Any

import numpy as np

from oarlock.backends.cpu.codegen.arguments import Arguments, Flag, Int, IntPointer, KernelBuilder, Pointer
from oarlock.backends.cpu.codegen.values import Ptr, Val
from oarlock.backends.cpu.kernels.common.matrix import Matrix
from oarlock.backends.cpu.kernels.common.prefetch import Stream
from oarlock.backends.cpu.kernels.common.row_source import RowRequest, RowSource, RowSubroutine, scratch_floats
from oarlock.backends.cpu.launching.builder import LaunchBuilder
from oarlock.backends.lowering.extents import Extent, Extents, least, most, product
from oarlock.backends.lowering.tensor import Tensor, dense_strides
from oarlock.backends.lowering.views import dense
from oarlock.immutable import immutable
from oarlock.ir.types import INT64

_MOST_PLANES = 8  # A channels-first image with more channels is worth making channels-last first.
_MOST_LINES = 8  # Of the result, in a chunk.


class LineCopy(Arguments):
    """How one line of the image goes into a padded line: in runs, each of some pieces that are dense in both."""

    sources: IntPointer  # The offset of each run.
    destinations: IntPointer
    runs: Int
    corner: Int  # The padding before the first run.
    pieces: Int  # In a run.
    piece_length: Int
    piece_stride: Int  # In the image. In the padded line, a run's pieces touch.


class WindowsArguments(Arguments):
    """A line is a step along the first spatial axis. Pitches are the strides of what the windows lie in."""

    x: Pointer
    group_stride: Int
    image_stride: Int
    line_stride: Int
    height: Int
    out_height: Int
    windows_per_line: Int
    window_offsets: IntPointer  # In bytes, within a line.
    hop: Int  # Lines from one window to the one below.
    reach: Int  # Lines from a window's first to its last, inclusive.
    dilation: Int
    above: Int  # Lines of padding.
    padded_height: Int
    is_padded: Flag
    image_pitch: Int
    line_pitch: Int
    line_copy: LineCopy
    padding: Matrix  # For each group, a pixel that stands for zeros, and on into a second.
    words_per_pixel: Int


@immutable
class Windows(RowSubroutine[WindowsArguments]):
    """Writes the address of each window, for whole lines of the result.

    If there is padding, the addresses are in a padded copy, in scratch, of the lines that those windows reach.
    """

    pads_with_zeros: bool  # Otherwise with the pixel that it is given.

    def emit_rows(self, k: KernelBuilder, args: WindowsArguments, rows: RowRequest) -> None:
        width, table = args.windows_per_line, rows.destination.of(INT64)
        first, end = rows.first // width, (rows.first + rows.count) // width
        x = args.x + rows.matrix * args.group_stride
        origin = k.variable(x.address)

        def top_line(out_line: Val) -> Val:
            """Of its windows, counted through all the padded images."""
            image, line = k.unravel(out_line, [args.out_height])
            return image * args.padded_height + line * args.hop

        with k.when(args.is_padded):
            top, bottom = top_line(first), top_line(end - 1)
            origin.value, done = (k.scratch + -top * args.line_pitch).address, k.variable(top)
            with k.loop(0, args.reach, args.dilation) as tap:  # A wide dilation leaves lines that no window reads.
                with k.loop(k.maximum(done.value, top + tap), bottom + tap + 1) as at:
                    self._copy_line(k, args, x, rows.matrix, at, k.scratch + (at - top) * args.line_pitch)
                done.value = bottom + tap + 1
        with k.loop(first, end) as at:
            image, line = k.unravel(at, [args.out_height])
            start = origin.value + (image * args.image_pitch + line * args.hop * args.line_pitch) * 4
            for lanes in k.across(width):
                (table + (at - first) * width)[k.vector(lanes.start)] = args.window_offsets[lanes] + start

    def _copy_line(self, k: KernelBuilder, args: WindowsArguments, x: Ptr, group: Val, index: Val, out: Ptr) -> None:
        """Writes whole vectors, in order, so that what spills over is overwritten."""
        (image, at), how = k.unravel(index, [args.padded_height]), args.line_copy
        line, done = at - args.above, k.variable(0)
        source = x + image * args.image_stride + line * args.line_stride

        def clear(end: Val) -> None:
            if self.pads_with_zeros:
                with k.loop(done.value, end, k.lanes) as gap:
                    out[k.vector(gap)] = k.zeros()
                return
            word, advance = k.variable(0), k.constant(k.lanes) % args.words_per_pixel
            with k.loop(done.value, end, k.lanes) as gap:
                out[k.vector(gap)], later = args.padding.row(group)[k.vector(word.value)], word.value + advance
                word.value = k.select(later < args.words_per_pixel, later, later - args.words_per_pixel)

        with k.when((line >= 0) & (line < args.height)), k.loop(how.runs) as run:
            start, place = source + how.sources[run], how.corner + how.destinations[run]
            clear(place)
            with k.loop(how.pieces) as n:
                piece, copy = start + n * how.piece_stride, out + place + n * how.piece_length
                for lanes in k.across(how.piece_length):
                    copy[k.vector(lanes.start)] = piece[lanes]
            done.value = place + how.pieces * how.piece_length
        clear(args.line_pitch)


def windows(
    b: LaunchBuilder, op: Any, x: Tensor, window: tuple[int, ...], positions: Extents, padding: Tensor | None = None
) -> RowSource:
    """The windows of a convolution's group, each [*window, channel]. The padding is zeros, unless it is given."""
    strides, dilations, channels = op.strides, op.dilations, x.shape[-1] // op.groups
    geometry = zip(x.shape[1:], positions, window, strides, dilations, op.pads)
    pads = [(p, most((count - 1) * s + (k - 1) * d + 1 - p - n, 0)) for n, count, k, s, d, (p, _) in geometry]
    while len(window) > 1 and x.shape[1] == 1 and pads[0] == (0, 0):  # One line would be one task.
        x = x.view(x.shape[:1] + x.shape[2:], x.strides[:1] + x.strides[2:])
        window, positions, strides, dilations, pads = window[1:], positions[1:], strides[1:], dilations[1:], pads[1:]
    is_planar = bool(x.strides[-1] != 1 and x.shape[-1] > 1)
    if is_planar and (channels > _MOST_PLANES or x.strides[-2] != 1):
        x, is_planar = dense(b, x), False
    width, hop, reach = product(positions[1:]), strides[0], (window[0] - 1) * dilations[0] + 1
    padded_height, is_padded = (positions[0] - 1) * hop + reach, any(map(any, pads))
    pitches, line_copy = _padded_lines(b, x.shape[2:-1], x.strides[2:], channels, pads[1:], is_planar)
    image_pitch, pitches = (padded_height * pitches[0], pitches) if is_padded else (x.strides[0], x.strides[1:])
    args = WindowsArguments(
        x=x,
        group_stride=channels * x.strides[-1],
        image_stride=x.strides[0],
        line_stride=x.strides[1],
        height=x.shape[1],
        out_height=positions[0],
        windows_per_line=width,
        window_offsets=b.table(_offsets, positions[1:], tuple([4 * n * p for n, p in zip(strides[1:], pitches[1:])])),
        hop=hop,
        reach=reach,
        dilation=dilations[0],
        above=pads[0][0],
        padded_height=padded_height,
        is_padded=is_padded,
        image_pitch=image_pitch,
        line_pitch=pitches[0],
        line_copy=line_copy,
        padding=Matrix(start=padding, stride=padding.strides[0] // 4 if padding else 0),
        words_per_pixel=channels,
    )
    copied = pitches[0] * is_padded  # Floats, for each line.
    overlap = max(reach - hop, 0)  # More lines for each image that a chunk crosses into.
    return RowSource(
        closure=b.closure(Windows(padding is None), args),
        name="windows",
        rows=x.shape[0] * positions[0] * width,
        stride=2,  # An address.
        cycles=1 + copied * hop / (width * 4),
        multiple=width,
        chunk=width * least(most(b.target.l2_bytes // (32 * hop * copied + 1), 1), _MOST_LINES),
        scratch=scratch_floats(copied * (reach + overlap)),
        scratch_per_row=copied * (hop + overlap / positions[0]) / width,
        offsets=b.table(_offsets, (*window, channels), tuple([4 * n * p for n, p in zip((*dilations, 1), pitches)])),
        stream=Stream.of(x, reach - hop - pads[0][0]),
    )


def _padded_lines(
    b: LaunchBuilder, size: Extents, strides: Extents, channels: Extent, pads: Any, is_planar: bool
) -> tuple[Extents, LineCopy]:
    """The strides of a padded copy, along each spatial axis and the channels, and how to copy one line into it."""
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
    return steps, LineCopy(
        sources=b.table(_offsets, counts, sources),
        destinations=b.table(_offsets, counts, places),
        runs=product(counts),
        corner=corner,
        pieces=pieces,
        piece_length=piece,
        piece_stride=piece_stride,
    )


def _offsets(counts: tuple[int, ...], steps: tuple[int, ...]) -> np.ndarray:
    """Of every place in a nest of loops."""
    offsets = np.zeros(1, INT64)
    for count, step in zip(counts, steps):
        offsets = np.add.outer(offsets, np.arange(count, dtype=INT64) * step).ravel()
    return offsets
