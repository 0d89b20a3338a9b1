"""The gradient of a convolution by its filters: a sum over every pixel of the batch.

The pixels are cut into pieces, whatever the number of threads. Each piece has its own sum, and those are added last.
"""

from typing import Any

from oarlock.backends.cpu.codegen.arguments import Arguments, Closure, Int, IntPointer, Ints, KernelBuilder, Pointer
from oarlock.backends.cpu.codegen.kernel import Kernel, Task
from oarlock.backends.cpu.kernels.common.row_source import request_rows, scratch_floats
from oarlock.backends.cpu.kernels.conv.windows import windows
from oarlock.backends.cpu.kernels.gemm.arithmetic import Arithmetic, in_pairs
from oarlock.backends.cpu.kernels.gemm.microkernel import Rows, call_microkernel
from oarlock.backends.cpu.kernels.gemm.packing import pack_slabs
from oarlock.backends.cpu.kernels.gemm.panels import Panels, panel_layout
from oarlock.backends.cpu.kernels.registry import lowers
from oarlock.backends.cpu.kernels.tensor.reduce import reduce_middle
from oarlock.backends.cpu.launching.builder import LaunchBuilder
from oarlock.backends.lowering.extents import ceil_div, least, most, product
from oarlock.backends.lowering.tensor import Tensor
from oarlock.backends.lowering.views import dense, reshape
from oarlock.immutable import immutable
from oarlock.ir.ops.linear import ConvFilterGrad
from oarlock.ir.types import INT64

_BLOCK = 96  # Pixels. So many rows of a panel stay in L1 while every tile of the filters uses them.
_TASKS = 16  # The pieces are cut to give about so many.
_PIECE_FLOATS = 1 << 15  # Of a depthwise piece, which each tap reads again from L2.


class FilterSumsArguments(Arguments):
    windows: Closure
    offsets: IntPointer  # Of each weight of a filter, within a window.
    weights_per_filter: Int
    dy: Pointer  # In panels, for each group.
    panels: Panels
    padded: Int  # The columns of all panels.
    groups: Int
    sums: Pointer  # [piece, group, weight, padded]
    pixels: Int
    pixels_per_piece: Int
    pixels_per_chunk: Int  # Their windows are found at once.
    table_start: Int  # Where in scratch those windows' addresses go.


@immutable
class FilterSums(Kernel[FilterSumsArguments]):
    """sums = transpose(windows) @ dy, for one piece, group and panel."""

    def __str__(self) -> str:
        return "filter gradient"

    def emit(self, k: KernelBuilder, args: FilterSumsArguments, task: Task) -> None:
        piece, group, panel = k.unravel(task.first, [args.groups, args.panels.count])
        (microkernel, width), rows = args.panels.at(k, panel), args.weights_per_filter
        column, first = panel * args.panels.width, piece * args.pixels_per_piece
        dy = args.dy + (group * args.padded + column) * args.pixels
        sums = Rows(args.sums + (piece * args.groups + group) * rows * args.padded + column, args.padded)
        end, table = k.minimum(first + args.pixels_per_piece, args.pixels), (k.scratch + args.table_start).of(INT64)
        with k.loop(first, end, args.pixels_per_chunk) as start:
            count = k.minimum(end - start, args.pixels_per_chunk)
            request_rows(k, args.windows, start, count, table, group)
            with k.loop(0, count, _BLOCK) as at:
                # The two tables of a gathered operand are simply added, so swapping them transposes it.
                left, depth, done = Rows(args.offsets, 0), k.minimum(count - at, _BLOCK), start + at - first
                call_microkernel(k, microkernel, left, dy + (start + at) * width, sums, rows, depth, done, table + at)


class DepthwiseSumsArguments(Arguments):
    x: Pointer  # [image, height, width, channel]
    height: Int
    width: Int
    channels: Int
    dy: Pointer  # [image, row, column, channel]
    rows: Int
    columns: Int
    row_stride: Int  # The convolution's.
    column_stride: Int
    taps: Ints  # For each: its offsets down and across the image, and the range of columns where it is inside.
    tap_count: Int
    lines: Int  # Rows of all images.
    lines_per_piece: Int
    sums: Pointer


@immutable
class DepthwiseSums(Kernel[DepthwiseSumsArguments]):
    """An item is one tap in one piece."""

    def __str__(self) -> str:
        return "depthwise filter gradient"

    def emit(self, k: KernelBuilder, args: DepthwiseSumsArguments, task: Task) -> None:
        channels = args.channels
        with k.loop(task.first, task.end) as item:
            piece, tap = k.unravel(item, [args.tap_count])
            down, across, first_column, end_column = (args.taps[tap * 4 + n] for n in range(4))
            first = piece * args.lines_per_piece
            for group in k.across_groups(channels, None, 4):
                totals = [k.variable(k.zeros()) for _ in group]
                with k.loop(first, k.minimum(first + args.lines_per_piece, args.lines)) as line:
                    image, row = k.unravel(line, [args.rows])
                    at = row * args.row_stride + down
                    x = args.x + ((image * args.height + at) * args.width + across) * channels
                    dy = args.dy + line * args.columns * channels
                    with k.when((at >= 0) & (at < args.height)), k.loop(first_column, end_column) as column:
                        pixel, gradient = x + column * args.column_stride * channels, dy + column * channels
                        for total, lanes in zip(totals, group):
                            total.value = k.fma(pixel[lanes], gradient[lanes], total.value)
                for total, lanes in zip(totals, group):
                    (args.sums + item * channels)[lanes] = total.value


@lowers(ConvFilterGrad)
def filter_gradient(b: LaunchBuilder, op: ConvFilterGrad, x: Tensor, dy: Tensor) -> Tensor:
    shape = b.result_shape
    if not dy.size or not x.size:
        return b.constants.zeros(1).view(shape, (0,) * len(shape))
    is_depthwise = len(op.window) == 2 and op.groups == x.shape[-1] == dy.shape[-1] > 1
    return reshape(b, (_depthwise if is_depthwise else _as_products)(b, op, dense(b, x), dy), shape)


def _total(b: LaunchBuilder, sums: Tensor) -> Tensor:
    """Adds up the first axis."""
    pieces, *shape = sums.shape
    flat = reshape(b, sums, (1, pieces, product(shape)))
    return reshape(b, reduce_middle(b, "sum", flat) if pieces > 1 else flat, tuple(shape))


def _as_products(b: LaunchBuilder, op: ConvFilterGrad, x: Tensor, dy: Tensor) -> Tensor:
    """In bfloat16, a word holds the same pixel of two images."""
    arithmetic, x, dy = Arithmetic(x.dtype, dy.dtype), in_pairs(b, x, 0), in_pairs(b, dy, 0)
    pixels, filters = product(dy.shape[:-1]), dy.shape[-1] // op.groups
    rows, layout = product(op.window) * x.shape[-1] // op.groups, panel_layout(b.target, filters, arithmetic)
    packed = pack_slabs(b, reshape(b, dy, (pixels, op.groups, filters)).transposed((1, 0, 2)), [0], arithmetic)
    wanted_pieces = ceil_div(_TASKS, op.groups * layout.count)
    source = windows(b, op, x, op.window, dy.shape[1:-1])
    chunk = most(2 * _BLOCK // source.multiple, 1) * source.multiple
    piece = most(ceil_div(pixels, wanted_pieces * chunk), 2) * chunk
    sums = b.empty((ceil_div(pixels, piece), op.groups, rows, layout.padded))
    args = FilterSumsArguments(
        windows=source.closure,
        offsets=source.offsets,
        weights_per_filter=rows,
        dy=packed,
        panels=Panels.of(b, layout, "gathered"),
        padded=layout.padded,
        groups=op.groups,
        sums=sums,
        pixels=pixels,
        pixels_per_piece=piece,
        pixels_per_chunk=chunk,
        table_start=source.scratch_for(chunk),
    )
    scratch_bytes = (source.scratch_for(chunk) + scratch_floats(chunk * source.stride)) * 4
    cycles = piece * rows * layout.vectors / 2
    b.launch(FilterSums(), args, sums.shape[0] * op.groups * layout.count, cycles, 1, scratch_bytes)
    return _total(b, sums).narrowed(2, 0, filters).transposed((1, 0, 2))


def _depthwise(b: LaunchBuilder, op: Any, x: Tensor, dy: Tensor) -> Tensor:
    (_, height, width, channels), (batch, rows, columns, _) = x.shape, dy.shape
    downs, acrosses = ([t * d - pad for t in range(n)] for n, d, (pad, _) in zip(op.window, op.dilations, op.pads))
    hop = op.strides[1]
    taps = [(i, j, most(-(j // hop), 0), least((width - 1 - j) // hop + 1, columns)) for i in downs for j in acrosses]
    piece = most(_PIECE_FLOATS // (columns * channels), 4)
    sums = b.empty((ceil_div(batch * rows, piece), len(taps), channels))
    args = DepthwiseSumsArguments(
        x=x,
        height=height,
        width=width,
        channels=channels,
        dy=dense(b, dy),
        rows=rows,
        columns=columns,
        row_stride=op.strides[0],
        column_stride=hop,
        taps=[word for tap in taps for word in tap],
        tap_count=len(taps),
        lines=batch * rows,
        lines_per_piece=piece,
        sums=sums,
    )
    cycles = least(piece, batch * rows) * columns * (channels / b.target.lanes + 1)
    b.launch(DepthwiseSums(), args, sums.shape[0] * len(taps), cycles)
    return _total(b, sums)
