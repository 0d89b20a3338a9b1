"""Convolution by Winograd's minimal filtering, with 1.5 to 4 times fewer products.

The result is made in tiles. A tile's pixels are transformed into as many *positions*, each position is a matrix
product over the channels, and the products are transformed back.

Every pixel of a tile then leaves its rounding error in every result, also where the result's window does not hold that
pixel. So a tile is computed directly unless its pixels are finite and of like size: an outlier, a NaN or the edge of a
mask stays in its own windows, and a window of zeros gives exactly zero.
"""

import itertools
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any, Literal

import numpy as np

from oarlock.backends.cpu.codegen import pointwise
from oarlock.backends.cpu.codegen.arguments import Arguments, Closure, Int, KernelBuilder, Pointer
from oarlock.backends.cpu.codegen.kernel import Kernel, Task
from oarlock.backends.cpu.codegen.values import Lanes, Ptr, Val
from oarlock.backends.cpu.kernels.common.matrix import Matrix
from oarlock.backends.cpu.kernels.common.output import Epilogue, Output, OutputArguments, OutputRow
from oarlock.backends.cpu.kernels.common.prefetch import Prefetcher, Stream, StreamArguments, weights_step
from oarlock.backends.cpu.kernels.conv.winograd_forms import Form, as_plane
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
from oarlock.ir.types import BOOL, FLOAT32

_FEWEST_TILES, _MOST_TILES = 14, 60  # In a task that reads many filters.
_TILES_PER_READING, _TRANSFORM = 4, 0.6  # The costs that `_task_shape` weighs.


class WinogradArguments(Arguments):
    transform: Closure
    gather: Closure
    grid: TileGrid
    tiles: Int
    tiles_per_task: Int
    inputs: Stage
    products: Stage
    memory: Pointer  # Of the stages, if each is a launch of its own.
    is_unsafe: Pointer  # For each tile, likewise.
    w: Matrix  # A row has one position's panels.
    taps: Pointer  # The plain filters, in panels.
    panels: Panels
    panels_per_task: Int
    panel_tasks: Int
    depth: Int  # Of each position's product: the channels of every group of taps.
    filters: Int
    out_height: Int
    out_width: Int
    output: OutputArguments
    stream: StreamArguments
    prefetch_step: Int


@immutable
class Winograd(Kernel[WinogradArguments]):
    """A task takes a block of tiles and a range of panels through all three stages, or through the first or last."""

    form: Form
    stages: Literal["all", "first", "last"]
    ragged: bool = False  # Whether the filters leave part of a vector over.
    epilogue: Epilogue = Epilogue()
    pools: bool = False  # Whether it stores only the largest of each square of four results.

    def __str__(self) -> str:
        return str(self.form)

    def emit(self, k: KernelBuilder, args: WinogradArguments, task: Task) -> None:
        (block, part), panels = k.unravel(task.first, [args.panel_tasks]), args.panels
        first, first_panel = block * args.tiles_per_task, part * args.panels_per_task
        count = k.minimum(args.tiles - first, args.tiles_per_task)
        end_panel = k.minimum(first_panel + args.panels_per_task, panels.count)
        first_column = first_panel * panels.width
        end_column = k.select(end_panel < panels.count, end_panel * panels.width, args.filters)
        if self.stages == "all":  # Scratch holds only this task's tiles and columns.
            inputs, products = args.inputs.tile(k.scratch, 0), args.products.tile(k.scratch, 0) + -first_column
            is_unsafe = k.stack(_MOST_TILES, BOOL)
        else:
            inputs, products = args.inputs.tile(args.memory, first), args.products.tile(args.memory, first)
            is_unsafe = args.is_unsafe.of(BOOL) + first

        if self.stages != "last":
            args.transform(k.scratch, first, count, is_unsafe, inputs)
        if self.stages == "first":
            return
        if self.stages == "all":
            self._multiply(k, args, first, count, (first_panel, end_panel), inputs, products)
        with k.loop(first_panel, end_panel) as panel, k.loop(count) as tile, k.when(is_unsafe[tile]):
            args.gather(k.scratch, first + tile, k.scratch)
            self._convolve_directly(k, args, panel, products + tile * args.products.tile_stride)
        with k.loop(count) as tile:
            place, own = args.grid.place(k, first + tile, self.form), products + tile * args.products.tile_stride
            with k.loop(first_column, end_column, k.lanes) as column:
                lanes = k.vector(column, end_column if self.ragged else None)
                self._finish(k, args, own + column, place, lanes, is_unsafe[tile])

    def _multiply(
        self, k: KernelBuilder, args: WinogradArguments, first: Val, count: Val, panels: tuple[Val, Val], *stages: Ptr
    ) -> None:
        span, prefetcher, panel_size = self.form.across.span, Prefetcher.idle(k), args.panels.width * args.depth
        *_, next_corner = args.grid.corner(k, first + count, self.form)
        with k.loop(self.form.down.span) as row:  # Each row of positions fetches one line of the next block's pixels.
            prefetcher.aim_at_input(args.stream, 0, next_corner + row * args.grid.down.dilation * args.grid.down.stride)
            with k.loop(row * span, (row + 1) * span) as position, k.loop(*panels) as panel:
                w, is_last = args.w.row(position), panel + 1 >= panels[1]
                following = k.select(is_last, args.w.stride + panels[0] * panel_size, (panel + 1) * panel_size)
                prefetcher.aim_at_weights((w + following).address, args.prefetch_step)
                left, out = args.inputs.rows(stages[0], position), args.products.rows(stages[1], position)
                args.panels.multiply(k, panel, left, w, out, count, args.depth, prefetcher)

    def _convolve_directly(self, k: KernelBuilder, args: WinogradArguments, panel: Val, products: Ptr) -> None:
        """Puts one panel of a gathered tile's results in place of its products, laid out as the positions are."""
        (microkernel, width), column = args.panels.at(k, panel), panel * args.panels.width
        down, across, channels, stride = (
            self.form.down,
            self.form.across,
            args.grid.channels,
            args.products.position_stride,
        )
        with k.loop(down.length) as row, k.loop(down.results) as line:
            windows = Rows(k.scratch + (line + row) * across.reach * channels, channels)
            taps = args.taps + (column * down.length + row * width) * across.length * channels
            out = Rows(products + line * across.span * stride + column, stride)
            call_microkernel(k, microkernel, windows, taps, out, across.results, channels * across.length, adds=row)

    def _finish(
        self,
        k: KernelBuilder,
        args: WinogradArguments,
        products: Ptr,
        place: Sequence[Val],
        lanes: Lanes,
        is_direct: Val,
    ) -> None:
        """Transforms one vector of a tile's products back, down and then across, and stores the results."""
        (image, top, left), down, across, span = place, self.form.down, self.form.across, self.form.across.span
        height, width, stride = args.out_height, args.out_width, args.products.position_stride
        line_step, column_step = args.grid.down.dilation, args.grid.across.dilation
        halfway = k.stack(down.results * span * k.lanes)
        if down.span > 1:
            with k.loop(span) as at:
                values = [(products + at * stride)[k.vector(stride * (n * span))] for n in range(down.span)]
                for n, value in enumerate(transform_products(k, values, down.results)):
                    (halfway + at * k.lanes)[k.vector(n * span * k.lanes)] = value

        def results(line: Val) -> Iterator[tuple[OutputRow, Val]]:
            out = self.epilogue.row(k, args.output, (image * height + top + line * line_step) * width + left)
            source, step = (halfway + line * span * k.lanes, k.lanes) if down.span > 1 else (products, stride)
            sums = [source[k.vector(step * n)] for n in range(span)]
            values = [k.variable(value) for value in transform_products(k, sums, across.results)]
            with k.when(is_direct):
                for n, value in enumerate(values):
                    value.value = products[k.vector((line * span + n) * stride)]
            for value in values:
                yield out, value.value
                out = out.next(column_step)

        if not self.pools:
            with k.loop(down.results) as line, k.when(top + line * line_step < height):
                for n, (out, value) in enumerate(results(line)):
                    with k.when(left + column_step * n < width):
                        out[lanes] = value
            return
        with k.loop(0, k.minimum(height - top - 1, down.results), 2) as line:
            upper, lower = list(results(line)), list(results(line + 1))
            first = (image * (height >> 1) + (top + line >> 1)) * (width >> 1) + (left >> 1)
            for n in range(0, across.results, 2):
                with k.when(left + n + 1 < width):
                    square = [out.finished(lanes, value) for out, value in upper[n : n + 2] + lower[n : n + 2]]
                    lowest = k.constant(float(np.finfo(np.float32).min), FLOAT32)
                    args.output.matrix.row(first + n // 2)[lanes] = reduce(pointwise.maximum, square, lowest)


@immutable
class WinogradProducts(Kernel[WinogradArguments]):
    """The middle stage alone. An item is one panel of one position, for all tiles, so no two read the same filters."""

    form: Form

    def __str__(self) -> str:
        return str(self.form)

    def emit(self, k: KernelBuilder, args: WinogradArguments, task: Task) -> None:
        inputs, products = args.inputs.tile(args.memory, 0), args.products.tile(args.memory, 0)
        prefetcher, panel_size = Prefetcher.idle(k), args.panels.width * args.depth
        with k.loop(task.first, task.end) as item:
            position, panel = k.unravel(item, [args.panels.count])
            w, left, out = (
                args.w.row(position),
                args.inputs.rows(inputs, position),
                args.products.rows(products, position),
            )
            prefetcher.aim_at_weights((w + (panel + 1) * panel_size).address, args.prefetch_step)
            args.panels.multiply(k, panel, left, w, out, args.tiles, args.depth, prefetcher)


def launch_winograd(
    b: LaunchBuilder, op: Any, x: Tensor, w: Tensor, output: Output, shape: Extents, form: Form
) -> None:
    """`shape` is that of the convolution. An output of another shape takes its 2x2 max pooling."""
    x, lanes, positions, size = with_dense_rows(b, x), b.target.lanes, form.positions, as_plane(shape[1:-1])
    channels, filters = fixed_shape(w.shape[-2:])
    layout, (packed, taps, gains) = panel_layout(b.target, filters), transformed_filters(b, w, form)
    tiles, depth = shape[0] * form.tiles(size, as_plane(op.dilations)), channels * form.across.groups
    tiles_per_task, panels_per_task = _task_shape(b.threads, b.target.l2_bytes, layout, tiles, packed.size)
    # With many threads for few tiles, each would read most of the filters. They then share out the positions instead.
    is_staged = bool(packed.size * 4 > b.target.l2_bytes and tiles_per_task < least(tiles, _FEWEST_TILES))
    if is_staged:
        tiles_per_task, panels_per_task = ceil_div(tiles, 4 * b.threads), layout.count
    held = tiles if is_staged else tiles_per_task
    columns = least((panels_per_task - 1) * layout.width + most(layout.width, layout.last_width), layout.padded)
    inputs, input_floats = _stage(0, positions, held, depth - channels + round_up(channels, lanes))
    products, floats = _stage(input_floats, positions, held, columns)
    grid = TileGrid.of(b, op, x, size, form)
    transform = TransformArguments(grid=grid, gains=gains, out=inputs)
    pixels, panel_tasks = (
        Stream(x, tiles * form.across.results * form.down.span * x.strides[-2]),
        ceil_div(layout.count, panels_per_task),
    )
    args = WinogradArguments(
        transform=b.closure(TransformTiles(form, channels % lanes != 0), transform),
        gather=b.closure(GatherTile(form), grid),
        grid=grid,
        tiles=tiles,
        tiles_per_task=tiles_per_task,
        inputs=inputs,
        products=products,
        memory=b.empty((floats,)) if is_staged else None,
        is_unsafe=b.empty((tiles,), BOOL) if is_staged else None,
        w=Matrix.of(packed),
        taps=taps,
        panels=Panels.of(b, layout),
        panels_per_task=panels_per_task,
        panel_tasks=panel_tasks,
        depth=depth,
        filters=filters,
        out_height=size[0],
        out_width=size[1],
        output=output.arguments,
        stream=pixels.arguments(b, tiles, tiles_per_task, positions * depth * panels_per_task),
        prefetch_step=weights_step(ceil_div(held, layout.rows), layout.width),
    )
    tasks, pools = ceil_div(tiles, tiles_per_task) * panel_tasks, bool(shape != output.tensor.shape)
    kernel = Winograd(form, "last" if is_staged else "all", filters % lanes != 0, output.epilogue, pools)
    if not is_staged:
        b.launch(kernel, args, tasks, tiles_per_task * columns * (positions * depth / lanes), 1, floats * 4)
        return
    moving = tiles_per_task * positions * 5 / lanes  # Cycles, for each channel.
    b.launch(Winograd(form, "first"), args, tasks, moving * depth, 1)
    b.launch(WinogradProducts(form), args, positions * layout.count, tiles * depth * layout.vectors / 2)
    b.launch(kernel, args, tasks, moving * filters, 1, positions * depth * 4)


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
    if round_up(blocks, threads) >= 8 * threads:
        return wanted, panels

    def duration(shape: tuple[int, int]) -> float:
        """In products of one tile by one vector of filters. Every task transforms its tiles, and reads its filters."""
        own_tiles, own_panels = shape
        rounds = ceil_div(ceil_div(tiles, own_tiles) * ceil_div(panels, own_panels), threads)
        return rounds * ((own_tiles + _TILES_PER_READING) * own_panels * fixed(layout.vectors) + own_tiles * _TRANSFORM)

    shares = dict.fromkeys(ceil_div(panels, parts) for parts in range(1, min(panels, threads) + 1))
    sizes = dict.fromkeys(ceil_div(tiles, count) for count in range(blocks, blocks + threads))
    return min(itertools.product(sizes, shares), key=duration)
