"""How a matrix product is cut up, for the caches and for the threads."""

import math
from typing import Any, NamedTuple

from oarlock.backends.cpu.codegen.arguments import Arguments, Int
from oarlock.backends.cpu.kernels.common.row_source import RowSource
from oarlock.backends.cpu.kernels.gemm.panels import PanelLayout
from oarlock.backends.cpu.launching.builder import LaunchBuilder, items_per_task
from oarlock.backends.lowering.extents import Extent, Real, ceil_div, most, replayed, round_up
from oarlock.immutable import immutable

GROUP = 24  # Rows that go through the epilogue together: whole tiles of every height.
STRAGGLERS = 5  # Rows that join the last group, rather than make a tile of their own.

_BYTES_PER_CYCLE = 16  # From the last cache.
_L1_FLOATS = 4096  # Of a block, when the weights stay in L2.
_SHORT_BLOCK, _TALL_BLOCK = 96, 264  # Rows.
_ROWS_PER_READING = 3  # Reading a panel from the last cache costs as much as multiplying so many rows by it.
_REPEATED_SHARE = 25  # A task should be this many times as long as its row source's work, which other tasks repeat.


class BlockingArguments(Arguments):
    rows_per_chunk: Int
    rows_per_block: Int
    depth_per_block: Int
    panels_per_task: Int


class Blocking(NamedTuple):
    rows_per_chunk: Extent  # Rows that are made, or dealt to a thread, at once.
    rows_per_block: Extent  # Rows that stay in cache while every panel passes.
    depth_per_block: Extent
    panels_per_task: Extent
    sum_floats: Extent  # The scratch for sums that await the epilogue.

    @property
    def arguments(self) -> BlockingArguments:
        return BlockingArguments(
            rows_per_chunk=self.rows_per_chunk,
            rows_per_block=self.rows_per_block,
            depth_per_block=self.depth_per_block,
            panels_per_task=self.panels_per_task,
        )


@immutable
class _Product:
    """All that the choice depends on. The last six fields are those of the left operand's `RowSource`."""

    threads: int
    l2_floats: int
    panel_count: int
    panel_width: int
    padded_columns: int
    tile_rows: int
    cycles_per_row: float
    depth: int
    matrices: int
    is_launched: bool  # Otherwise it is a row source for another layer, and its caller shares out the work.
    rows: int
    stride: int
    multiple: int
    wanted_chunk: int
    source_cycles: float
    source_warm_up: float


def cycles_per_row(layout: PanelLayout, depth: Extent, rows: Extent) -> Real:
    """At two multiply-adds a cycle, with a few steps' worth for the epilogue, and a share of reading the weights."""
    reading = depth * layout.arithmetic.panel_dtype.itemsize * 2 * layout.lanes // (_BYTES_PER_CYCLE * most(rows, 1))
    return layout.padded * most(depth + 8, reading) / (2 * layout.lanes)


def choose_blocking(
    b: LaunchBuilder, layout: PanelLayout, depth: Extent, matrices: Extent, is_launched: bool, left: RowSource
) -> Blocking:
    machine = b.threads, b.target.l2_bytes // 4
    right = layout.count, layout.width, layout.padded, layout.rows, cycles_per_row(layout, depth, left.rows)
    source = left.rows, left.words, left.multiple, left.chunk, left.cycles, left.warm_up
    return Blocking(*_choose(*machine, *right, depth, matrices, is_launched, *source))


@replayed
def _choose(*fields: Any) -> tuple[int, ...]:
    p = _Product(*fields)
    # Long sums are cut, evenly, so that a block stays in L2. That cut never depends on rows or threads, so nor do sums.
    longest = 768 if p.panel_width <= 32 else 512
    depth = ceil_div(p.depth, ceil_div(p.depth, longest) * 16) * 16 if p.depth else 16
    if p.depth * p.padded_columns <= p.l2_floats // 4:  # Short blocks then cost nothing, and read and write in order.
        block = max(min(_L1_FLOATS // (p.depth + 1), _SHORT_BLOCK) // GROUP, 1) * GROUP
    else:
        block = max(min(p.l2_floats * 3 // 4 // max(depth, p.stride * 2), _TALL_BLOCK), GROUP)
    chunk = _for_every_thread(p, _rows_per_chunk(p, block), depth < p.depth)
    if block > _SHORT_BLOCK or chunk <= 2 * block:  # Equal blocks, rather than a short last one.
        block = ceil_div(chunk, ceil_div(chunk, block) * p.tile_rows) * p.tile_rows
    keeps_sums = depth < p.depth
    panels = _panels_per_task(p, chunk, keeps_sums)
    return (
        chunk,
        block,
        depth,
        panels,
        block * (panels + 2) * p.panel_width if keeps_sums else (GROUP + STRAGGLERS) * 64,
    )


def _rows_per_chunk(p: _Product, block: int) -> int:
    whole = p.multiple if p.multiple > 1 else p.tile_rows
    chunks = ceil_div(p.rows, max(max(block, p.wanted_chunk) // whole, 1) * whole)
    # Threads that share out the rows keep their own activations from layer to layer, but each reads all the weights.
    weights_are_light = p.depth * p.padded_columns * p.threads <= 3 * p.rows * (p.depth + p.padded_columns)
    panels_divide = p.panel_count % p.threads == 0 or p.panel_count >= 4 * p.threads
    tall = 16 if p.threads <= 2 else 2 * GROUP  # Many short chunks would spend their time on reading the weights.
    if p.is_launched and p.matrices == 1 and (weights_are_light or (not panels_divide and p.rows >= tall * p.threads)):
        chunks = round_up(chunks, p.threads)
    if p.rows < chunks * _SHORT_BLOCK and chunks == p.threads:  # Equal shares then matter more than whole tiles.
        whole = p.multiple
    return ceil_div(p.rows, chunks * whole) * whole


def _for_every_thread(p: _Product, chunk: int, keeps_sums: bool) -> int:
    """A shorter chunk, if the tasks would otherwise leave threads idle. Each chunk reads the weights again."""
    chunks = ceil_div(p.rows, chunk)
    if not p.is_launched or p.threads == 1 or p.matrices * chunks >= 6 * p.threads:
        return chunk

    def duration(rows: int) -> int:
        panels = _panels_per_task(p, rows, keeps_sums)
        tasks = p.matrices * ceil_div(p.rows, rows) * ceil_div(p.panel_count, panels)
        return ceil_div(tasks, p.threads) * (rows + _ROWS_PER_READING) * panels

    counts = range(chunks + 1, min(chunks + p.threads, p.rows // p.tile_rows) + 1)
    shorter = dict.fromkeys(ceil_div(p.rows, count * p.multiple) * p.multiple for count in counts)
    best = min(shorter, key=duration, default=chunk)
    return best if duration(best) < 0.9 * duration(chunk) else chunk


def _panels_per_task(p: _Product, chunk: int, keeps_sums: bool) -> int:
    chunks, panels = p.matrices * ceil_div(p.rows, chunk), p.panel_count
    if not p.is_launched:
        return panels
    if chunks >= 6 * p.threads or p.threads == 1:  # The rows alone go round.
        return min(panels, 256 // p.panel_width) if keeps_sums and not p.source_cycles else panels
    parts = ceil_div(panels, items_per_task(p.threads, panels, p.cycles_per_row * chunk / panels))
    if p.source_cycles:  # Each part makes the same rows again.
        affordable = max(int(p.cycles_per_row / (_REPEATED_SHARE * (p.source_cycles + p.source_warm_up / chunk))), 1)
        parts = min(parts, round_up(affordable, p.threads // math.gcd(p.threads, chunks)))
    return ceil_div(panels, parts)
