"""Matrix products: blocks of the micro-kernel's tiles, each finished by the epilogue while it is in L1."""

from dataclasses import dataclass

import numpy as np

from oarlock.backends.cpu.codegen.arguments import Arguments, Closure, Flag, Int, IntPointer, KernelBuilder, Pointer
from oarlock.backends.cpu.codegen.kernel import Subroutine
from oarlock.backends.cpu.codegen.values import Lanes, Ptr, Val
from oarlock.backends.cpu.kernels.common.output import Epilogue, Output, OutputArguments
from oarlock.backends.cpu.kernels.common.prefetch import Prefetcher, Stream, StreamArguments, weights_step
from oarlock.backends.cpu.kernels.common.row_source import (
    RowRequest,
    RowSource,
    RowSubroutine,
    request_rows,
    scratch_floats,
)
from oarlock.backends.cpu.kernels.gemm.blocking import (
    GROUP,
    STRAGGLERS,
    BlockingArguments,
    choose_blocking,
    cycles_per_row,
)
from oarlock.backends.cpu.kernels.gemm.microkernel import OperandLayout, Rows, call_microkernel
from oarlock.backends.cpu.kernels.gemm.panels import PanelLayout, Panels, across_panel
from oarlock.backends.cpu.launching.builder import LaunchBuilder
from oarlock.backends.lowering.extents import Extent, Extents, ceil_div, extent
from oarlock.backends.lowering.tensor import Tensor
from oarlock.immutable import immutable
from oarlock.ir.types import FLOAT32, INT32, UINT8

_STRIP = 32  # The floats that the micro-kernel prefetches side by side.


class BatchStride(Arguments):
    """How far something moves for a step along each of a batch's two axes."""

    outer: Int
    inner: Int

    def offset(self, outer: Val, inner: Val) -> Val:
        return outer * self.outer + inner * self.inner


class LeftArguments(Arguments):
    is_made: Flag  # Whether the rows come from `source`, or else from `start`.
    source: Closure
    start: Pointer
    batch: BatchStride
    row_stride: Int
    depth_stride: Int
    line_stride: Int  # Whichever of those two is not 1.
    offsets: IntPointer  # Of each step of depth, for gathered rows.
    stream: StreamArguments


class RightArguments(Arguments):
    start: Pointer
    batch: BatchStride
    panels: Panels
    needs_packing: Flag  # Otherwise it is in panels already.
    row_stride: Int  # If it needs packing.
    prefetch_step: Int


class ResultArguments(Arguments):
    finish: Closure
    stride: Int  # In bytes.
    columns: Int
    batch_rows: BatchStride
    batch_columns: Int  # For a step along the inner axis, as from one head or group to the next.


class ScratchLayout(Arguments):
    """Offsets in floats. The scratch of the left operand's source comes first."""

    sums: Int
    panel: Int
    made_rows: Int


class GemmArguments(Arguments):
    left: LeftArguments
    right: RightArguments
    result: ResultArguments
    depth: Int
    inner_matrices: Int
    blocking: BlockingArguments
    scratch: ScratchLayout


@immutable
class _Block:
    """Some rows of the left operand, and where their results go."""

    left: Ptr
    rows: Val
    is_final: Val  # No block follows, so what lies past these weights, the next layer's, is worth prefetching.
    destination: Ptr
    output_row: Val  # Of the first result, as the epilogue's operands count them.
    output_column: Val


@immutable
class Gemm(RowSubroutine[GemmArguments]):
    """Computes some rows of `left @ right`, for one matrix of the batch and one range of panels.

    It takes the left operand's rows a chunk at a time, from memory or from a row source, and multiplies each chunk a
    block at a time.
    """

    panel_dtype: np.dtype

    def emit_rows(self, k: KernelBuilder, args: GemmArguments, rows: RowRequest) -> None:
        left, result, blocking, end = args.left, args.result, args.blocking, rows.first + rows.count
        outer, inner = k.unravel(rows.matrix, [args.inner_matrices])
        first_panel = rows.part * blocking.panels_per_task
        panels = first_panel, k.minimum(first_panel + blocking.panels_per_task, args.right.panels.count)
        w, left_offset = (
            args.right.start.of(self.panel_dtype) + args.right.batch.offset(outer, inner),
            left.batch.offset(outer, inner),
        )
        output_row, made = result.batch_rows.offset(outer, inner), k.scratch + args.scratch.made_rows
        out, prefetcher = rows.destination.of(UINT8) + (output_row - rows.first) * result.stride, Prefetcher.idle(k)
        with k.loop(rows.first, end, blocking.rows_per_chunk) as first:
            count = k.minimum(end - first, blocking.rows_per_chunk)
            chunk = k.variable((left.start + left_offset + first * left.row_stride).address)
            with k.when(left.is_made):
                request_rows(k, left.source, first, count, made, rows.matrix)
                chunk.value = made.address
            with k.loop(0, count, blocking.rows_per_block) as within:
                row, height = first + within, k.minimum(count - within, blocking.rows_per_block)
                block = _Block(
                    left=Ptr.at(chunk.value, FLOAT32) + within * left.row_stride,
                    rows=height,
                    is_final=row + height >= end,
                    destination=out + row * result.stride,
                    output_row=output_row + row,
                    output_column=inner * result.batch_columns,
                )
                prefetcher.aim_at_input(left.stream, row + k.select(left.is_made, count, height), left_offset)
                self._multiply(k, args, block, w, panels, prefetcher)

    def _multiply(
        self,
        k: KernelBuilder,
        args: GemmArguments,
        block: _Block,
        w: Ptr,
        panels: tuple[Val, Val],
        prefetcher: Prefetcher,
    ) -> None:
        left, right, result, depth = args.left, args.right, args.result, args.depth
        depth_per_block, full = args.blocking.depth_per_block, right.panels.width
        with k.loop(0, k.maximum(depth, 1), depth_per_block) as start, k.loop(*panels) as panel:
            steps, column = k.minimum(depth - start, depth_per_block), panel * full
            is_last, (microkernel, width) = start + steps >= depth, right.panels.at(k, panel)
            columns, at = k.minimum(result.columns - column, width), k.variable(0)
            # After the last panel comes the first one's next stretch of depth, or its start, for the next block.
            moves_right = (panel + 1 < panels[1]) | (is_last & block.is_final)
            next_column = k.select(moves_right, column + full, panels[0] * full)
            next_start = k.select(moves_right, start, k.select(is_last, 0, start + steps))
            weights = k.variable((w + column * depth + start * width).address)
            if self.panel_dtype.itemsize == 4:
                with k.when(right.needs_packing):
                    packed = k.scratch + args.scratch.panel
                    _pack_panel(
                        k,
                        Rows(w.of(FLOAT32) + start * right.row_stride + column, right.row_stride),
                        steps,
                        columns,
                        Rows(packed, width),
                    )
                    weights.value = packed.address
            prefetcher.aim_at_weights((w + next_column * depth + next_start * full).address, right.prefetch_step)
            with k.while_(lambda: at.value < block.rows):
                row = at.value
                height = k.select(block.rows - row <= GROUP + STRAGGLERS, block.rows - row, GROUP)
                with k.when(right.needs_packing):  # Each group looks down one strip of what is packed next.
                    strip = row // GROUP * _STRIP
                    top = w + next_start * right.row_stride + next_column + k.minimum(strip, full)
                    prefetcher.aim_at_weights(top.address, k.select(strip < full, right.row_stride * 4, 0))
                # Sums that a later stretch of depth will add to each have a place; others reuse one.
                kept = k.select(depth_per_block < depth, (panel - panels[0]) * full * block.rows + row * width, 0)
                sums = Rows(k.scratch + args.scratch.sums + kept, width)
                operand = Rows(block.left + row * left.row_stride + start * left.depth_stride, left.line_stride)
                stretch, offsets = Ptr.at(weights.value, FLOAT32), left.offsets + start
                call_microkernel(k, microkernel, operand, stretch, sums, height, steps, start, offsets, prefetcher)
                with k.when(is_last):
                    place = (
                        block.output_row + row,
                        block.output_column + column,
                        block.destination + row * result.stride,
                    )
                    result.finish(k.scratch, sums.start, width, height, columns, *place)
                at.value = row + height


def _pack_panel(k: KernelBuilder, w: Rows, depth: Val, columns: Val, panel: Rows) -> None:
    for places in across_panel(k, columns):
        with k.loop(depth) as d:
            source, line = w.start + d * w.stride, panel.start + d * panel.stride
            for lanes in places:
                line[k.vector(lanes.start)] = source[lanes]


class FinishArguments(Arguments):
    output: OutputArguments
    corrections: Pointer  # For integer sums: what to add to each column, and then what to multiply it by.
    scales: Pointer


@immutable
class Finish(Subroutine[FinishArguments]):
    """Takes some rows of one panel's sums through an epilogue, and stores them."""

    epilogue: Epilogue
    is_integer: bool

    def emit(self, k: KernelBuilder, args: FinishArguments) -> None:
        sums, rows, columns = Rows(k.pointer_parameter(), k.int_parameter()), k.int_parameter(), k.int_parameter()
        first_row, first_column = k.int_parameter(), k.int_parameter()
        destination = k.pointer_parameter(self.epilogue.dtype)
        for places in across_panel(k, columns):
            in_output = [lanes + first_column for lanes in places]
            with k.loop(rows) as r:
                line = sums.start + r * sums.stride
                row = self.epilogue.row(k, args.output, first_row + r, destination + r * args.output.matrix.stride)
                for n, (place, lanes) in enumerate(zip(places, in_output)):
                    row.prefetch(lanes.start, GROUP, n * k.lanes)
                    total = line[k.vector(place.start)]
                    row[lanes] = self._scaled(k, args, total, lanes) if self.is_integer else total

    def _scaled(self, k: KernelBuilder, args: FinishArguments, total: Val, columns: Lanes) -> Val:
        exact = (total.bits_as(INT32) + args.corrections.of(INT32)[columns]).to(FLOAT32)
        with k.contracting():  # With the bias, if one follows.
            return exact * args.scales[columns]


@dataclass(slots=True)
class Batch:
    """Two batch axes, and how far a step along each moves in the operands and in the output."""

    outers: Extent = 1
    inners: Extent = 1
    left: Extents = (0, 0)
    right: Extents = (0, 0)
    output_rows: Extents = (0, 0)
    output_columns: Extent = 0  # For a step along the inner axis.


_SINGLE = Batch()


def gemm(
    b: LaunchBuilder,
    left: Tensor | RowSource,
    right: Tensor,
    layout: PanelLayout,
    depth: Extent,
    output: Output,
    batch: Batch = _SINGLE,
    needs_packing: bool = False,
    rescaling: tuple[Tensor, Tensor] | None = None,
) -> RowSource:
    """output = left @ right. Of a tensor `left`, the last two axes are the matrix, and one of them is dense.

    `right` is in panels already, unless it `needs_packing`. Then it is one matrix with dense rows, and each task packs
    what it needs, in cache. Narrow operands come as words, and integer sums need their corrections and scales.
    """
    matrices, operand_layout = batch.outers * batch.inners, _layout_of(left, depth)
    if isinstance(left, RowSource):
        source, start = left, None
        row_stride, depth_stride = left.words, extent(int(operand_layout == "rows"))
    else:
        (row_stride, depth_stride), rows, start = left.strides[-2:], left.shape[-2], left
        stream = Stream(left, rows * depth * (row_stride == depth))
        source = RowSource(closure=None, name="", rows=rows, stride=0, cycles=0, stream=stream)
    blocking = choose_blocking(b, layout, depth, matrices, output.is_stored, source)
    sums_start = source.scratch_for(blocking.rows_per_chunk)
    panel_start = sums_start + scratch_floats(blocking.sum_floats)
    made_start = panel_start + scratch_floats(blocking.depth_per_block * 64) * needs_packing
    read_at_once = blocking.rows_per_chunk if source.closure else blocking.rows_per_block
    corrections, scales = rescaling or (None, None)
    finish = FinishArguments(output=output.arguments, corrections=corrections, scales=scales)
    args = GemmArguments(
        left=LeftArguments(
            is_made=start is None,
            source=source.closure,
            start=start,
            batch=_stride(batch.left),
            row_stride=row_stride,
            depth_stride=depth_stride,
            line_stride=depth_stride if operand_layout == "columns" else row_stride,
            offsets=source.offsets,
            stream=(source.stream or Stream(None)).arguments(
                b, source.rows, read_at_once, depth * blocking.panels_per_task
            ),
        ),
        right=RightArguments(
            start=right,
            batch=_stride(batch.right),
            panels=Panels.of(b, layout, operand_layout),
            needs_packing=needs_packing,
            row_stride=right.strides[-2] if needs_packing else 0,
            prefetch_step=weights_step(ceil_div(blocking.rows_per_block, layout.rows), layout.width),
        ),
        result=ResultArguments(
            finish=b.closure(Finish(output.epilogue, layout.arithmetic.is_integer), finish),
            stride=output.stride * output.epilogue.dtype.itemsize,
            columns=layout.columns,
            batch_rows=_stride(batch.output_rows),
            batch_columns=batch.output_columns,
        ),
        depth=depth,
        inner_matrices=batch.inners,
        blocking=blocking.arguments,
        scratch=ScratchLayout(sums=sums_start, panel=panel_start, made_rows=made_start),
    )
    parts = ceil_div(layout.count, blocking.panels_per_task)
    return RowSource(
        closure=b.closure(Gemm(layout.arithmetic.panel_dtype), args),
        name=f"{source.name} | gemm" if source.name else "gemm",
        rows=source.rows,
        stride=output.stride,
        dtype=output.epilogue.dtype,
        cycles=cycles_per_row(layout, depth, source.rows) + source.cycles * parts,
        multiple=source.multiple,
        chunk=blocking.rows_per_chunk,
        matrices=matrices,
        parts=parts,
        scratch=made_start + scratch_floats(blocking.rows_per_chunk * source.words),
        cursors=source.cursors,
        warm_up=source.warm_up,
    )


def _stride(steps: Extents) -> BatchStride:
    return BatchStride(outer=steps[0], inner=steps[1])


def _layout_of(left: Tensor | RowSource, depth: Extent) -> OperandLayout:
    if isinstance(left, RowSource):
        return "gathered" if left.offsets else "rows"
    return "columns" if left.strides[-1] != 1 and depth > 1 else "rows"
