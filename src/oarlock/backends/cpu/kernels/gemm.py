"""Matrix products: blocks of register tiles, each finished by the epilogue while it is in L1."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from oarlock.backends.cpu.codegen.kernel import Kernel, KernelBuilder
from oarlock.backends.cpu.codegen.values import Ptr, Val
from oarlock.backends.cpu.execution.binder import Binder
from oarlock.backends.cpu.kernels.panels import PanelLayout, panel_at
from oarlock.backends.cpu.kernels.sink import Epilogue, Sink
from oarlock.backends.cpu.kernels.tile import PREFETCH_EVERY, prefetch_step, row_tiles
from oarlock.backends.lowering.tensor import Tensor

_ROW_MULTIPLE = 24  # Whole tiles of every height.
_TILE_FLOATS = 8 * 64


@dataclass(frozen=True)
class Gemm(Kernel):
    """A task is a range of rows by a range of panels, in one matrix of a batch with two axes.

    It goes through its rows a block at a time. The block of `a` is in memory, or a producer makes it in scratch.
    """

    vectors: int
    ragged: bool
    epilogue: Epilogue

    def __str__(self) -> str:
        return "gemm"

    def emit(self, k: KernelBuilder) -> None:
        outer, inner, row_task, panel_task = k.unravel(k.task, k.sizes("inners row_tasks panel_tasks"))
        first_row, first_panel = row_task * k.size("row_step"), panel_task * k.size("panel_step")
        end_row = k.minimum(first_row + k.size("row_step"), k.size("rows"))
        end_panel = k.minimum(first_panel + k.size("panel_step"), k.size("panels"))

        def offset(name: str) -> Val:
            return outer * k.size(f"{name}_outer") + inner * k.size(f"{name}_inner")

        a, w = k.pointer("a") + offset("a"), k.pointer("w") + offset("w")
        sink_row, sink_column = offset("sink_row"), inner * k.size("sink_column_inner")
        with k.loop(first_row, end_row, k.size("row_block")) as row:
            rows = k.minimum(end_row - row, k.size("row_block"))
            block = k.variable((a + row * k.size("a_row")).address)
            with k.when(k.size("is_produced").differs(0)):
                made = k.scratch + k.size("made_start")
                k.closure("a")(k.scratch + k.size("producer_start"), row, rows, outer * k.size("inners") + inner, made)
                block.value = made.address
            self._block(k, Ptr.at(block.value, a.dtype), w, rows, (first_panel, end_panel), sink_row + row, sink_column)

    def _block(
        self, k: KernelBuilder, a: Ptr, w: Ptr, rows: Val, panels: tuple[Val, Val], sink_row: Val, sink_column: Val
    ) -> None:
        depth, depth_block, ahead_step = k.sizes("depth depth_block ahead_step")
        full = self.vectors * k.lanes
        with k.loop(0, k.maximum(depth, 1), depth_block) as start:
            count = k.minimum(depth - start, depth_block)
            is_last = start + count >= depth
            with k.loop(*panels) as panel:
                tile, tallest, width = panel_at(k, panel)
                column = panel * full
                weights = w + column * depth + start * width
                # After the last panel comes the first one's next stretch of depth.
                following = k.select(
                    (panel + 1 < panels[1]) | is_last,
                    (column + full) * depth + start * full,
                    panels[0] * full * depth + (start + count) * full,
                )
                ahead = k.variable((w + following).address)
                columns = k.minimum(k.size("columns") - column, width)
                for row, height in row_tiles(k, rows, tallest):
                    # Sums that a later stretch of depth will add to each have a place; others reuse one.
                    sums = k.scratch + ((panel - panels[0]) * full * rows + row * width) * k.size("keeps_sums")
                    left = a + row * k.size("a_row") + start * k.size("a_depth")
                    k.call(
                        tile,
                        left,
                        k.size("a_stride"),
                        weights,
                        count,
                        sums,
                        width,
                        height,
                        start,
                        ahead.value,
                        ahead_step,
                    )
                    ahead.value += count * full * ahead_step // PREFETCH_EVERY
                    with k.when(is_last):
                        self._finish(k, sums, width, height, columns, sink_row + row, sink_column + column)

    def _finish(self, k: KernelBuilder, sums: Ptr, width: Val, rows: Val, columns: Val, row: Val, column: Val) -> None:
        full = self.vectors * k.lanes
        for is_full in k.either(columns.equals(full)):
            with k.loop(rows) as r:
                line, out = sums + r * width, self.epilogue.row(k, row + r)
                if is_full:
                    for lanes in map(k.vector, range(0, full, k.lanes)):
                        out[lanes + column] = line[lanes]
                else:
                    for lanes in k.across(columns, ragged=self.ragged):
                        out[lanes + column] = line[k.vector(lanes.start)]


@dataclass(slots=True)
class Produced:
    """A left-hand side that a closure makes: `f(scratch, first row, rows, index in the batch, destination)`."""

    closure: Tensor
    stride: int  # Floats between the rows that it writes.
    cycles_per_row: float
    row_multiple: int = 1
    scratch_bytes: int = 0


@dataclass(slots=True)
class Batch:
    """Two batch axes, and how far a step along each moves in the operands and in the sink."""

    outers: int = 1
    inners: int = 1
    a: tuple[int, ...] = (0, 0)
    w: tuple[int, ...] = (0, 0)
    sink_rows: tuple[int, int] = (0, 0)
    sink_columns: int = 0  # For a step along the inner axis.


_SINGLE = Batch()


def launch_gemm(
    b: Binder,
    a: Tensor | Produced,
    w: Tensor,
    layout: PanelLayout,
    rows: int,
    depth: int,
    sink: Sink,
    batch: Batch = _SINGLE,
) -> None:
    """sink = a @ w, for packed `w`. Of a tensor `a`, the last two axes are the matrix, and one of them is dense."""
    produced = a if isinstance(a, Produced) else None
    if isinstance(a, Produced):
        transposed, (a_row, a_depth) = False, (a.stride, 1)
    else:
        a_row, a_depth = a.strides[-2:]
        transposed = a_depth != 1 and depth > 1
    matrices = batch.outers * batch.inners
    depth_block = _depth_block(b, layout, depth)
    row_block, row_step, panel_step = _blocking(b, layout, matrices, rows, depth, depth_block, produced)
    keeps_sums = depth_block < depth
    made_start = row_block * (panel_step + 2) * layout.width if keeps_sums else _TILE_FLOATS
    producer_start = made_start + (-(-row_block * a_row // 16) * 16 + 16 if produced else 0)
    row_tasks, panel_tasks = -(-rows // row_step), -(-layout.count // panel_step)
    arguments: dict[str, Any] = layout.arguments(b, transposed)
    b.launch(
        Gemm(layout.vectors, layout.columns % layout.lanes != 0, sink.epilogue),
        matrices * row_tasks * panel_tasks,
        scratch_bytes=producer_start * 4 + (produced.scratch_bytes if produced else 0),
        a=produced.closure if produced else a,
        is_produced=produced is not None,
        made_start=made_start,
        producer_start=producer_start,
        a_row=a_row,
        a_depth=a_depth,
        a_stride=a_depth if transposed else a_row,
        a_outer=batch.a[0],
        a_inner=batch.a[1],
        w=w,
        w_outer=batch.w[0],
        w_inner=batch.w[1],
        sink_row_outer=batch.sink_rows[0],
        sink_row_inner=batch.sink_rows[1],
        sink_column_inner=batch.sink_columns,
        inners=batch.inners,
        rows=rows,
        row_tasks=row_tasks,
        row_step=row_step,
        row_block=row_block,
        columns=layout.columns,
        panel_tasks=panel_tasks,
        panel_step=panel_step,
        depth=depth,
        depth_block=depth_block,
        keeps_sums=keeps_sums,
        ahead_step=prefetch_step(-(-row_block // arguments["tile_rows"])),
        **arguments,
        **sink.arguments,
    )


def _depth_block(b: Binder, layout: PanelLayout, depth: int) -> int:
    """Long sums are cut, evenly, so that a block of `a` stays in L2. The cut never depends on rows or threads."""
    longest = 768 if layout.width <= 32 else 512
    return max(-(-depth // (-(-depth // longest) * 16)) * 16, 16) if depth else 16


def _blocking(
    b: Binder, layout: PanelLayout, matrices: int, rows: int, depth: int, depth_block: int, produced: Produced | None
) -> tuple[int, int, int]:
    """Rows in a block, rows in a task, and panels in a task."""
    l2_floats, weights = b.target.l2_bytes // 4, depth * layout.padded
    multiple = produced.row_multiple if produced and produced.row_multiple > 1 else _ROW_MULTIPLE
    if weights <= l2_floats // 4:  # They stay in L2, so short blocks cost nothing and keep both streams sequential.
        wanted = min(4096 // (depth + 1), 96)
    else:
        wanted = min(l2_floats * 3 // 4 // (max(depth_block, depth // 2) if produced else depth_block), 264)
    blocks = -(-rows // max(wanted // multiple * multiple, multiple))
    row_block = min(-(-rows // (blocks * multiple)) * multiple, rows)
    blocks = -(-rows // row_block)

    cycles = row_block * (weights / (2 * layout.lanes) + layout.padded / 2)
    if matrices * blocks >= 6 * b.threads:
        panel_step = layout.count if depth_block >= depth else min(layout.count, 256 // layout.width)
        return row_block, row_block * b.step(blocks, cycles * matrices**0.5), panel_step
    # Few blocks: threads share out the panels too. Each task repeats its producer's work, which limits their number.
    cuts = -(-layout.count // b.step(layout.count, cycles / layout.count))
    if produced:
        affordable = max(int(cycles / (25 * produced.cycles_per_row * row_block + 1)), 1)
        even = b.threads // math.gcd(b.threads, matrices * blocks)
        cuts = min(cuts, -(-affordable // even) * even)
    return row_block, row_block * (1 if cuts > 1 else b.step(blocks, cycles)), -(-layout.count // cuts)
