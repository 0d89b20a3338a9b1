"""The gradient of a convolution by its filters: a sum over every pixel of the batch.

The pixels are cut into pieces, whatever the number of threads. Each piece has its own sum, and those are added last.
"""

from __future__ import annotations

import math
from typing import Any

from oarlock.backends.cpu.codegen.kernel import Kernel, KernelBuilder
from oarlock.backends.cpu.execution.binder import Binder
from oarlock.backends.cpu.kernels.lookahead import lookahead
from oarlock.backends.cpu.kernels.packing import pack
from oarlock.backends.cpu.kernels.panels import panel_at, panel_layout
from oarlock.backends.cpu.kernels.producers import whole_lines
from oarlock.backends.cpu.kernels.reduce import reduce_middle
from oarlock.backends.cpu.kernels.registry import lowers
from oarlock.backends.cpu.kernels.windows import windows
from oarlock.backends.lowering.tensor import Tensor
from oarlock.backends.lowering.views import dense, reshape
from oarlock.immutable import immutable
from oarlock.ir.ops.linear import ConvFilterGrad
from oarlock.ir.types import INT64

_BLOCK = 96  # Pixels. So many rows of a panel stay in L1 while every tile of the filters uses them.
_TASKS = 16
_PIECE_FLOATS = 1 << 15  # Of a depthwise piece, which each tap reads again from L2.


@immutable
class FilterSums(Kernel):
    """sums = transpose(windows) @ dy, for one piece, group and panel."""

    def __str__(self) -> str:
        return "filter gradient"

    def emit(self, k: KernelBuilder) -> None:
        pixels, rows, padded, groups = k.sizes("pixels rows padded groups")
        piece, group, panel = k.unravel(k.task, [groups, k.size("panels")])
        tile, width = panel_at(k, panel)
        column, first = panel * k.size("width"), piece * k.size("piece")
        dy = k.pointer("dy") + (group * padded + column) * pixels
        sums = k.pointer("sums") + (piece * groups + group) * rows * padded + column
        end, table = k.minimum(first + k.size("piece"), pixels), (k.scratch + k.size("table_start")).of(INT64)
        with k.loop(first, end, k.size("chunk")) as start:
            count = k.minimum(end - start, k.size("chunk"))
            k.closure("windows")(k.scratch, start, count, group, table)
            with k.loop(0, count, _BLOCK) as at:
                block, depth = dy + (start + at) * width, k.minimum(count - at, _BLOCK)
                operands = k.pointer("offsets"), (table + at).address, block, depth
                k.call(tile, *operands, sums, padded, rows, start + at - first, lookahead(k))


@immutable
class DepthwiseSums(Kernel):
    """An item is one tap in one piece. A tap's entry has its offsets in the image, and the columns that it reaches."""

    def __str__(self) -> str:
        return "depthwise filter gradient"

    def emit(self, k: KernelBuilder) -> None:
        channels, height, width = k.sizes("channels height width")
        with k.loop(*k.share(k.size("items"))) as item:
            piece, tap = k.unravel(item, [k.size("tap_count")])
            down, across, first_column, end_column = (k.table("taps")[tap * 4 + n] for n in range(4))
            first = piece * k.size("piece")
            for group in k.across_groups(channels, None, 4):
                totals = [k.variable(k.zeros()) for _ in group]
                with k.loop(first, k.minimum(first + k.size("piece"), k.size("lines"))) as line:
                    image, row = k.unravel(line, [k.size("rows")])
                    at = row * k.size("row_stride") + down
                    x = k.pointer("x") + ((image * height + at) * width + across) * channels
                    dy = k.pointer("dy") + line * k.size("columns") * channels
                    with k.when((at >= 0) & (at < height)), k.loop(first_column, end_column) as column:
                        pixel, gradient = x + column * k.size("column_stride") * channels, dy + column * channels
                        for total, lanes in zip(totals, group):
                            total.value = k.fma(pixel[lanes], gradient[lanes], total.value)
                for total, lanes in zip(totals, group):
                    (k.pointer("sums") + item * channels)[lanes] = total.value


@lowers(ConvFilterGrad)
def filter_gradient(b: Binder, op: ConvFilterGrad, x: Tensor, dy: Tensor) -> Tensor:
    shape: Any = b.instance.outputs[0].shape
    if not dy.size or not x.size:
        return b.weights.zeros(1).view(shape, (0,) * len(shape))
    is_depthwise = len(op.window) == 2 and op.groups == x.shape[-1] == dy.shape[-1] > 1
    return reshape(b, (_depthwise if is_depthwise else _as_products)(b, op, dense(b, x), dy), shape)


def _total(b: Binder, sums: Tensor) -> Tensor:
    """Adds up the first axis."""
    pieces, *shape = sums.shape
    flat = reshape(b, sums, (1, pieces, math.prod(shape)))
    return reshape(b, reduce_middle(b, "sum", flat) if pieces > 1 else flat, tuple(shape))


def _as_products(b: Binder, op: ConvFilterGrad, x: Tensor, dy: Tensor) -> Tensor:
    pixels, filters = math.prod(dy.shape[:-1]), dy.shape[-1] // op.groups
    rows, layout = math.prod(op.window) * x.shape[-1] // op.groups, panel_layout(b.target, filters)
    packed = pack(b, reshape(b, dy, (pixels, op.groups, filters)).transposed((1, 0, 2)))
    cuts = -(-_TASKS // (op.groups * layout.count))
    taps = windows(b, op, x, op.window, dy.shape[1:-1])
    chunk = max(2 * _BLOCK // taps.multiple, 1) * taps.multiple
    piece = max(-(-pixels // (cuts * chunk)), 2) * chunk
    sums = b.empty((-(-pixels // piece), op.groups, rows, layout.padded))
    b.launch(
        FilterSums(),
        sums.shape[0] * op.groups * layout.count,
        (taps.scratch_for(chunk) + whole_lines(chunk * taps.stride)) * 4,
        windows=taps.closure,
        offsets=taps.offsets,
        table_start=taps.scratch_for(chunk),
        chunk=chunk,
        dy=packed,
        sums=sums,
        pixels=pixels,
        piece=piece,
        rows=rows,
        groups=op.groups,
        padded=layout.padded,
        **layout.arguments(b, "gathered"),
    )
    return _total(b, sums).narrowed(2, 0, filters).transposed((1, 0, 2))


def _depthwise(b: Binder, op: Any, x: Tensor, dy: Tensor) -> Tensor:
    (_, height, width, channels), (batch, rows, columns, _) = x.shape, dy.shape
    downs, acrosses = (range(-pad, n * d - pad, d) for n, d, (pad, _) in zip(op.window, op.dilations, op.pads))
    hop = op.strides[1]
    taps = [(i, j, max(-(j // hop), 0), min((width - 1 - j) // hop + 1, columns)) for i in downs for j in acrosses]
    piece = max(_PIECE_FLOATS // (columns * channels), 4)
    sums = b.empty((-(-batch * rows // piece), len(taps), channels))
    items = sums.shape[0] * len(taps)
    b.launch_over(
        DepthwiseSums(),
        items,
        min(piece, batch * rows) * columns * (channels / b.target.lanes + 1),
        x=x,
        dy=dense(b, dy),
        sums=sums,
        items=items,
        taps=[word for tap in taps for word in tap],
        tap_count=len(taps),
        piece=piece,
        lines=batch * rows,
        rows=rows,
        columns=columns,
        height=height,
        width=width,
        channels=channels,
        row_stride=op.strides[0],
        column_stride=hop,
    )
    return _total(b, sums)
