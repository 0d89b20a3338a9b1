"""Matrix products: blocks of register tiles, each finished by the epilogue while it is in L1."""

from __future__ import annotations

from dataclasses import dataclass

from oarlock.backends.cpu.codegen.kernel import Kernel, KernelBuilder
from oarlock.backends.cpu.codegen.values import Ptr, Val
from oarlock.backends.cpu.execution.binder import Binder
from oarlock.backends.cpu.kernels.blocking import GROUP, STRAGGLERS, cut, cycles_per_row
from oarlock.backends.cpu.kernels.lookahead import Stream, aim_at_input, aim_at_weights, lookahead, weights_step
from oarlock.backends.cpu.kernels.panels import PanelLayout, across_panel, panel_at
from oarlock.backends.cpu.kernels.producers import Producer, drain, whole_lines
from oarlock.backends.cpu.kernels.sink import Epilogue, Sink
from oarlock.backends.cpu.kernels.tile import Lie
from oarlock.backends.lowering.tensor import LINE, Tensor
from oarlock.immutable import immutable
from oarlock.ir.types import FLOAT32, INT64

_STRIP = 32  # The floats that a tile prefetches side by side.


@immutable
class Gemm(Kernel):
    """A producer. Its index names a matrix in a batch with two axes, and a range of panels.

    It takes its rows a chunk at a time, from memory or from a producer, and multiplies each a block at a time.
    """

    def emit(self, k: KernelBuilder) -> None:
        count, index, destination = k.int_parameter(), k.int_parameter(), k.pointer_parameter()
        matrix, part = k.unravel(index, [k.size("parts")])
        outer, inner = k.unravel(matrix, [k.size("inners")])
        first_panel = part * k.size("panel_step")
        panels = first_panel, k.minimum(first_panel + k.size("panel_step"), k.size("panels"))

        def offset(name: str) -> Val:
            return outer * k.size(f"{name}_outer") + inner * k.size(f"{name}_inner")

        w, made, end = k.pointer("w") + offset("w"), k.scratch + k.size("made_start"), k.task + count
        sink_row, sink_column = offset("sink_row"), inner * k.size("sink_column_inner")
        out, ahead = destination + (sink_row - k.task) * k.size("out_stride"), lookahead(k)
        with k.loop(k.task, end, k.size("chunk")) as first:
            rows = k.minimum(end - first, k.size("chunk"))
            a = k.variable((k.pointer("a") + offset("a") + first * k.size("a_row")).address)
            with k.when(k.size("is_produced").differs(0)):
                k.closure("a")(k.scratch, first, rows, matrix, made)
                a.value = made.address
            with k.loop(0, rows, k.size("block")) as row:
                block, height = Ptr.at(a.value, FLOAT32) + row * k.size("a_row"), k.minimum(rows - row, k.size("block"))
                place = out + (first + row) * k.size("out_stride"), sink_row + first + row, sink_column
                read_at_once = k.select(k.size("is_produced").differs(0), rows, height)
                aim_at_input(k, ahead, first + row + read_at_once, offset("a"))
                self._block(k, ahead, block, w, height, first + row + height >= end, panels, *place)

    def _block(
        self,
        k: KernelBuilder,
        ahead: Ptr,
        a: Ptr,
        w: Ptr,
        rows: Val,
        is_final: Val,
        panels: tuple[Val, Val],
        out: Ptr,
        sink_row: Val,
        sink_column: Val,
    ) -> None:
        """`is_final` if no block follows, so that what lies past these weights, the next layer's, is prefetched."""
        depth, depth_block, full = k.sizes("depth depth_block width")
        with k.loop(0, k.maximum(depth, 1), depth_block) as start, k.loop(*panels) as panel:
            count, column = k.minimum(depth - start, depth_block), panel * full
            is_last, (tile, width) = start + count >= depth, panel_at(k, panel)
            columns, at = k.minimum(k.size("columns") - column, width), k.variable(0)
            # After the last panel comes the first one's next stretch of depth, or its start, for the next block.
            moves_right = (panel + 1 < panels[1]) | (is_last & is_final)
            next_column = k.select(moves_right, column + full, panels[0] * full)
            next_start = k.select(moves_right, start, k.select(is_last, 0, start + count))
            weights = _panel(k, w, start, count, column, columns, width)
            aim_at_weights(ahead, w + next_column * depth + next_start * full, k.size("ahead_step"))
            offsets = (k.pointer("offsets", INT64) + start).address
            stride = k.select(k.size("is_gathered").differs(0), offsets, k.size("a_stride"))
            with k.while_(lambda: at.value < rows):
                row = at.value
                height = k.select(rows - row <= GROUP + STRAGGLERS, rows - row, GROUP)
                with k.when(k.size("packs").differs(0)):  # Each group looks down one strip of what is packed next.
                    strip, w_stride = row // GROUP * _STRIP, k.size("w_stride")
                    top = w + next_start * w_stride + next_column + k.minimum(strip, full)
                    aim_at_weights(ahead, top, k.select(strip < full, w_stride * 4, 0))
                # Sums that a later stretch of depth will add to each have a place; others reuse one.
                kept = ((panel - panels[0]) * full * rows + row * width) * k.size("keeps_sums")
                sums = k.scratch + k.size("sums_start") + kept
                left = a + row * k.size("a_row") + start * k.size("a_depth")
                k.call(tile, left, stride, weights, count, sums, width, height, start, ahead)
                with k.when(is_last):
                    line = out + row * k.size("out_stride")
                    k.closure("finish")(sums, sink_row + row, height, width, sink_column + column, columns, line)
                at.value = row + height


def _panel(k: KernelBuilder, w: Ptr, start: Val, count: Val, column: Val, columns: Val, width: Val) -> Val:
    """The address of a stretch of a panel: in `w`, or in scratch if it must first be packed."""
    address = k.variable((w + column * k.size("depth") + start * width).address)
    with k.when(k.size("packs").differs(0)):
        packed = k.scratch + k.size("panel_start")
        for places in across_panel(k, columns):
            with k.loop(count) as d:
                source, line = w + (start + d) * k.size("w_stride") + column, packed + d * width
                for lanes in places:
                    line[k.vector(lanes.start)] = source[lanes]
        address.value = packed.address
    return address.value


@immutable
class Finish(Kernel):
    """A closure that takes some rows of one panel's sums through an epilogue."""

    epilogue: Epilogue

    def emit(self, k: KernelBuilder) -> None:
        rows, width, column, columns = (k.int_parameter() for _ in range(4))
        out = k.pointer_parameter()
        for places in across_panel(k, columns):
            in_sink = [lanes + column for lanes in places]
            with k.loop(rows) as r:
                sums, row = k.scratch + r * width, self.epilogue.row(k, k.task + r, out + r * k.size("out_stride"))
                for n, (place, lanes) in enumerate(zip(places, in_sink)):
                    if n * k.lanes * 4 % LINE == 0:
                        row.prefetch(lanes.start, GROUP)
                    row[lanes] = sums[k.vector(place.start)]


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
    b: Binder, a: Tensor | Producer, w: Tensor, layout: PanelLayout, depth: int, sink: Sink, batch: Batch = _SINGLE
) -> None:
    drain(b, gemm(b, a, w, layout, depth, sink, batch), sink.arguments["out"])


def gemm(
    b: Binder,
    a: Tensor | Producer,
    w: Tensor,
    layout: PanelLayout,
    depth: int,
    sink: Sink,
    batch: Batch = _SINGLE,
    packs: bool = False,
) -> Producer:
    """sink = a @ w. Of a tensor `a`, the last two axes are the matrix, and one of them is dense.

    `w` is packed already. Or else it is one matrix with dense rows, and each task `packs` what it needs, in cache.
    """
    matrices, lie = batch.outers * batch.inners, _lie(a, depth)
    if isinstance(a, Producer):
        before, a_row, a_depth = a, a.stride, int(lie == "rows")
    else:
        a_row, a_depth = a.strides[-2:]
        before = Producer(a, "", a.shape[-2], stride=0, cycles=0)  # Rows in memory cost nothing to make.
        before.stream = Stream(a, before.rows * depth * (a_row == depth))
    left = before.rows, before.stride, before.multiple, before.chunk, before.cycles, before.warm_up
    depth_block, chunk, block, panel_step, sums = cut(
        b.threads, b.target.l2_bytes, layout, depth, matrices, sink.is_stored, left
    )
    parts = -(-layout.count // panel_step)
    sums_start = before.scratch_for(chunk)
    panel_start = sums_start + whole_lines(sums)
    made_start = panel_start + whole_lines(depth_block * 64) * packs
    closure = b.closure(
        Gemm(),
        a=before.closure,
        is_produced=before is a,
        is_gathered=lie == "gathered",
        offsets=before.offsets or w,
        a_row=a_row,
        a_depth=a_depth,
        a_stride=a_depth if lie == "columns" else a_row,
        a_outer=batch.a[0],
        a_inner=batch.a[1],
        w=w,
        packs=packs,
        w_stride=w.strides[-2] if packs else 0,
        panel_start=panel_start,
        w_outer=batch.w[0],
        w_inner=batch.w[1],
        finish=b.closure(Finish(sink.epilogue), **sink.arguments),
        out_stride=sink.arguments["out_stride"],
        sink_row_outer=batch.sink_rows[0],
        sink_row_inner=batch.sink_rows[1],
        sink_column_inner=batch.sink_columns,
        inners=batch.inners,
        chunk=chunk,
        block=block,
        columns=layout.columns,
        parts=parts,
        panel_step=panel_step,
        depth=depth,
        depth_block=depth_block,
        keeps_sums=depth_block < depth,
        sums_start=sums_start,
        made_start=made_start,
        ahead_step=weights_step(-(-block // layout.rows), layout.width),
        **(before.stream or Stream(w, 0)).arguments(
            b, before.rows, chunk if before is a else block, depth * panel_step
        ),
        **layout.arguments(b, lie),
    )
    return Producer(
        closure,
        f"{before.name} | gemm" if before.name else "gemm",
        before.rows,
        sink.arguments["out_stride"],
        cycles_per_row(layout, depth) + before.cycles * parts,
        before.multiple,
        chunk,
        made_start + whole_lines(chunk * before.stride),
        before.marks,
        before.warm_up,
        matrices=matrices,
        parts=parts,
    )


def _lie(a: Tensor | Producer, depth: int) -> Lie:
    if isinstance(a, Producer):
        return "gathered" if a.offsets else "rows"
    return "columns" if a.strides[-1] != 1 and depth > 1 else "rows"
