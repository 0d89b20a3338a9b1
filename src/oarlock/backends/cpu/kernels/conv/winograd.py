"""3x3 convolution by Winograd's minimal filtering, with 2.25 or 4 times fewer products.

The result is made in square tiles. A tile's pixels are transformed into as many *positions*, each position is a matrix
product over the channels, and the products are transformed back.

Every pixel of a tile then leaves its rounding error in every result, also where the result's window does not hold that
pixel. So a tile is computed directly unless its pixels are finite and of like size: an outlier, a NaN or the edge of a
mask stays in its own windows, and a window of zeros gives exactly zero.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from oarlock.backends.cpu.codegen import pointwise
from oarlock.backends.cpu.codegen.arguments import Arguments, Closure, Int, KernelBuilder, Pointer
from oarlock.backends.cpu.codegen.kernel import Kernel, Task
from oarlock.backends.cpu.codegen.target import Target
from oarlock.backends.cpu.codegen.values import Lanes, Ptr, Val
from oarlock.backends.cpu.kernels.common.matrix import Matrix
from oarlock.backends.cpu.kernels.common.output import Epilogue, Output, OutputArguments, OutputRow
from oarlock.backends.cpu.kernels.common.prefetch import Prefetcher, Stream, StreamArguments, weights_step
from oarlock.backends.cpu.kernels.conv.winograd_tiles import (
    GatherTile,
    Stage,
    TileGrid,
    TransformArguments,
    TransformTiles,
)
from oarlock.backends.cpu.kernels.conv.winograd_transforms import transform_products, transformed_filters
from oarlock.backends.cpu.kernels.gemm.microkernel import Rows, call_microkernel
from oarlock.backends.cpu.kernels.gemm.panels import PanelLayout, Panels, panel_layout
from oarlock.backends.cpu.launching.builder import LaunchBuilder
from oarlock.backends.lowering.extents import (
    Extent,
    Extents,
    ceil_div,
    extents,
    fixed,
    fixed_shape,
    least,
    most,
    replayed,
    round_up,
)
from oarlock.backends.lowering.tensor import Tensor
from oarlock.backends.lowering.views import with_dense_rows
from oarlock.immutable import immutable
from oarlock.ir.dims import Expr, is_static
from oarlock.ir.graph import Value
from oarlock.ir.op import Op
from oarlock.ir.ops.linear import Conv
from oarlock.ir.types import BOOL, FLOAT32

_USUAL_SIZE = 64  # Of an image whose size is free.
_MOST_TILES = 60  # In a task.
_BYTES_PER_CYCLE = 5  # What one busy core can expect of main memory.


class WinogradArguments(Arguments):
    transform: Closure
    gather: Closure
    grid: TileGrid
    tiles: Int
    tiles_per_task: Int
    inputs: Stage
    products: Stage
    w: Matrix  # A row has one position's panels.
    taps: Pointer  # The plain filters, in panels.
    panels: Panels
    panels_per_task: Int
    panel_tasks: Int
    channels: Int
    filters: Int
    out_height: Int
    out_width: Int
    output: OutputArguments
    stream: StreamArguments
    prefetch_step: Int


@immutable
class Winograd(Kernel[WinogradArguments]):
    """A task takes a block of tiles and a range of panels through all three stages."""

    side: int
    ragged: bool  # Whether the filters leave part of a vector over.
    epilogue: Epilogue
    pools: bool  # Whether it stores only the largest of each square of four results.

    def __str__(self) -> str:
        return f"winograd{self.side}"

    def emit(self, k: KernelBuilder, args: WinogradArguments, task: Task) -> None:
        (block, part), panels = k.unravel(task.first, [args.panel_tasks]), args.panels
        first, first_panel = block * args.tiles_per_task, part * args.panels_per_task
        count = k.minimum(args.tiles - first, args.tiles_per_task)
        end_panel = k.minimum(first_panel + args.panels_per_task, panels.count)
        first_column, is_unsafe = first_panel * panels.width, k.stack(_MOST_TILES, BOOL)
        end_column = k.select(end_panel < panels.count, end_panel * panels.width, args.filters)
        products = args.products.tiles(k).start + -first_column  # Scratch holds only this task's columns.

        args.transform(k.scratch, first, count, is_unsafe)
        self._multiply(k, args, first, count, (first_panel, end_panel), products)
        with k.loop(first_panel, end_panel) as panel, k.loop(count) as tile, k.when(is_unsafe[tile]):
            args.gather(k.scratch, first + tile, args.inputs.tiles(k).start)
            self._convolve_directly(k, args, panel, products + tile * args.products.tile_stride)
        with k.loop(count) as tile:
            place, own = args.grid.place(k, first + tile), products + tile * args.products.tile_stride
            with k.loop(first_column, end_column, k.lanes) as column:
                lanes = k.vector(column, end_column if self.ragged else None)
                self._finish(k, args, own + column, place, lanes, is_unsafe[tile])

    def _multiply(
        self, k: KernelBuilder, args: WinogradArguments, first: Val, count: Val, panels: tuple[Val, Val], products: Ptr
    ) -> None:
        span, prefetcher, panel_size = self.side + 2, Prefetcher.idle(k), args.panels.width * args.channels
        *_, next_corner = args.grid.corner(k, first + count, self.side)
        with k.loop(span) as row:  # Each row of positions fetches one line of the next block's pixels.
            prefetcher.aim_at_input(args.stream, 0, next_corner + row * args.grid.line_stride)
            with k.loop(row * span, (row + 1) * span) as position, k.loop(*panels) as panel:
                w, is_last = args.w.row(position), panel + 1 >= panels[1]
                following = k.select(is_last, args.w.stride + panels[0] * panel_size, (panel + 1) * panel_size)
                prefetcher.aim_at_weights((w + following).address, args.prefetch_step)
                out = Rows(products + position * args.products.position_stride, args.products.tile_stride)
                args.panels.multiply(k, panel, args.inputs.tiles(k, position), w, out, count, args.channels, prefetcher)

    def _convolve_directly(self, k: KernelBuilder, args: WinogradArguments, panel: Val, products: Ptr) -> None:
        """Puts one panel of a gathered tile's results in place of its products, laid out as the positions are."""
        (microkernel, width), column, span = args.panels.at(k, panel), panel * args.panels.width, self.side + 2
        pixels, depth, stride = args.inputs.tiles(k).start, args.channels, args.products.position_stride
        with k.loop(3) as row, k.loop(self.side) as line:
            windows = Rows(pixels + (line + row) * span * depth, depth)
            taps = args.taps + (column * 9 + row * 3 * width) * depth
            out = Rows(products + line * span * stride + column, stride)
            call_microkernel(k, microkernel, windows, taps, out, self.side, depth * 3, adds=row)

    def _finish(
        self, k: KernelBuilder, args: WinogradArguments, products: Ptr, place: list[Val], lanes: Lanes, is_direct: Val
    ) -> None:
        """Transforms one vector of a tile's products back, down and then across, and stores the results."""
        (image, down, across), span = place, self.side + 2
        height, width, stride = args.out_height, args.out_width, args.products.position_stride
        halfway = k.stack(self.side * span * k.lanes)
        with k.loop(span) as at:
            values = [(products + at * stride)[k.vector(stride * (n * span))] for n in range(span)]
            for n, value in enumerate(transform_products(k, values)):
                (halfway + at * k.lanes)[k.vector(n * span * k.lanes)] = value
        top, left = down * self.side, across * self.side

        def results(line: Val) -> Iterator[tuple[OutputRow, Val]]:
            out = self.epilogue.row(k, args.output, (image * height + top + line) * width + left)
            sums = [(halfway + line * span * k.lanes)[k.vector(n * k.lanes)] for n in range(span)]
            values = [k.variable(value) for value in transform_products(k, sums)]
            with k.when(is_direct):
                for n, value in enumerate(values):
                    value.value = products[k.vector((line * span + n) * stride)]
            for value in values:
                yield out, value.value
                out = out.next()

        if not self.pools:
            with k.loop(k.minimum(height - top, self.side)) as line:
                for n, (out, value) in enumerate(results(line)):
                    with k.when(left + n < width):
                        out[lanes] = value
            return
        with k.loop(0, k.minimum(height - top - 1, self.side), 2) as line:
            upper, lower = list(results(line)), list(results(line + 1))
            first = (image * (height >> 1) + (top + line >> 1)) * (width >> 1) + (left >> 1)
            for n in range(0, self.side, 2):
                with k.when(left + n + 1 < width):
                    square = [out.finished(lanes, value) for out, value in upper[n : n + 2] + lower[n : n + 2]]
                    lowest = k.constant(float(np.finfo(np.float32).min), FLOAT32)
                    args.output.matrix.row(first + n // 2)[lanes] = reduce(pointwise.maximum, square, lowest)


def suits_winograd(op: Conv, filters: Sequence[Any]) -> bool:
    return filters[:-2] == (3, 3) and (op.strides, op.dilations, op.groups) == ((1, 1), (1, 1), 1)


def best_tile_side(b: LaunchBuilder, op: Any, w: Tensor, shape: Extents) -> int:
    """The side of tile that should be fastest for a result of `shape`, or 0 for the direct way."""
    if not suits_winograd(op, w.shape) or not w.buffer.constant or w.dtype != FLOAT32:
        return 0
    if reduce(most, [pad for pair in op.pads for pad in pair]) > 2:  # A window of padding alone has no pixel to go by.
        return 0
    if w.size * 4 <= b.target.l2_bytes and not is_static(b.instance.node.outputs[0].shape[1:3]):
        shape = (1, _USUAL_SIZE, _USUAL_SIZE, shape[3])  # One choice serves every size, so a new one packs nothing.
    return fixed(_fastest_side(shape, w.shape[2], b.target.lanes))


def prefers_winograd(target: Target, op: Op, x: Value, w: Value, has_dots: bool) -> bool:
    """Whether Winograd in float32 should beat the direct way with 16-bit weights. In 16 bits it loses too much."""
    if not isinstance(op, Conv) or not suits_winograd(op, w.shape):
        return False
    images, height, width, _ = (
        usual if isinstance(n, Expr) else n for n, usual in zip(x.shape, (1, *[_USUAL_SIZE] * 3))
    )
    channels, filters = fixed_shape(extents(w.shape[2:]))
    layer = (images, height, width, filters), channels, target.lanes
    return winograd_cycles(*layer) < _cycles(*layer, 0, 2 if has_dots else 1, weight_bytes=2)


def winograd_cycles(shape: tuple[int, ...], channels: int, lanes: int) -> float:
    return min(_cycles(shape, channels, lanes, side) for side in (2, 4))


@replayed
def _fastest_side(shape: tuple[int, ...], channels: int, lanes: int) -> int:
    return min((0, 2, 4), key=partial(_cycles, shape, channels, lanes))


def _cycles(
    shape: tuple[int, ...], channels: int, lanes: int, side: int, per_word: int = 1, weight_bytes: int = 4
) -> float:
    images, height, width, filters = shape
    inward, outward = ceil_div(channels, lanes), ceil_div(filters, lanes)
    positions = (side + 2) ** 2 if side else 9
    tiles = images * (ceil_div(height, side) * ceil_div(width, side) if side else height * width)
    moving = positions * (4 * inward + 5 * outward + 2) if side else 9 * inward / per_word + outward
    arithmetic = tiles * (positions * channels * outward / (2 * per_word) + moving)
    streaming = positions * channels * outward * lanes * weight_bytes / _BYTES_PER_CYCLE
    return max(arithmetic, streaming) + min(arithmetic, streaming) / 4  # Prefetching hides most of the lesser.


def launch_winograd(b: LaunchBuilder, op: Any, x: Tensor, w: Tensor, output: Output, shape: Extents, side: int) -> None:
    """`shape` is that of the convolution. An output of another shape takes its 2x2 max pooling."""
    x, lanes, positions = with_dense_rows(b, x), b.target.lanes, (side + 2) ** 2
    (images, height, width, _), (channels, filters) = shape, fixed_shape(w.shape[2:])
    layout, (packed, taps, gains) = panel_layout(b.target, filters), transformed_filters(b, w, side)
    tiles = images * ceil_div(height, side) * ceil_div(width, side)
    tiles_per_task, panels_per_task = _task_shape(b.threads, b.target.l2_bytes, layout, tiles, packed.size)
    columns = least((panels_per_task - 1) * layout.width + most(layout.width, layout.last_width), layout.padded)
    inputs, input_floats = _stage(0, positions, tiles_per_task, channels)
    products, scratch_floats = _stage(input_floats, positions, tiles_per_task, columns)
    grid = TileGrid.of(b, op, x, shape, side)
    transform = TransformArguments(grid=grid, gains=gains, out=inputs)
    pixels, panel_tasks = Stream(x, tiles * side * (side + 2) * x.strides[2]), ceil_div(layout.count, panels_per_task)
    args = WinogradArguments(
        transform=b.closure(TransformTiles(side, channels % lanes != 0), transform),
        gather=b.closure(GatherTile(side), grid),
        grid=grid,
        tiles=tiles,
        tiles_per_task=tiles_per_task,
        inputs=inputs,
        products=products,
        w=Matrix.of(packed),
        taps=taps,
        panels=Panels.of(b, layout),
        panels_per_task=panels_per_task,
        panel_tasks=panel_tasks,
        channels=channels,
        filters=filters,
        out_height=height,
        out_width=width,
        output=output.arguments,
        stream=pixels.arguments(b, tiles, tiles_per_task, positions * channels * panels_per_task),
        prefetch_step=weights_step(ceil_div(tiles_per_task, layout.rows), layout.width),
    )
    kernel = Winograd(side, filters % lanes != 0, output.epilogue, bool(shape != output.tensor.shape))
    tasks, cycles = (
        ceil_div(tiles, tiles_per_task) * panel_tasks,
        tiles_per_task * columns * (positions * channels / lanes),
    )
    b.launch(kernel, args, tasks, cycles, 1, scratch_floats * 4)


def _stage(start: Extent, positions: int, tiles: Extent, channels: Extent) -> tuple[Stage, Extent]:
    """Its layout, and where it ends."""
    tile_stride = _odd_lines(channels)
    position_stride = _odd_lines(tiles * tile_stride)
    return Stage(
        start=start, position_stride=position_stride, tile_stride=tile_stride
    ), start + positions * position_stride


def _odd_lines(floats: Extent) -> Extent:
    """At least `floats`, in an odd number of cache lines, so that things this far apart fall in different sets."""
    return (ceil_div(floats, 16) | 1) * 16


@replayed
def _task_shape(threads: int, l2_bytes: int, layout: PanelLayout, tiles: int, weights: int) -> tuple[int, int]:
    """Tiles and panels in a task. Every block of tiles reads all the filters, so larger filters want larger blocks."""
    panels, tile_rows = fixed(layout.count), fixed(layout.rows)
    wanted = (
        12 // tile_rows * tile_rows if weights * 4 <= l2_bytes else 30 if weights * 4 <= 6 * l2_bytes else _MOST_TILES
    )
    blocks = ceil_div(tiles, wanted)
    if blocks >= threads:
        blocks = round_up(blocks, threads)
        return (wanted if blocks >= 8 * threads else ceil_div(tiles, blocks)), panels
    return ceil_div(tiles, blocks), ceil_div(panels, threads // math.gcd(threads, blocks))
