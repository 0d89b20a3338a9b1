"""Element-wise chains over strided, broadcast operands. A copy is the chain with no steps."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from oarlock.backends.cpu.codegen.kernel import Kernel, KernelBuilder
from oarlock.backends.cpu.codegen.pointwise import evaluate
from oarlock.backends.cpu.codegen.values import Lanes, Ptr, Val
from oarlock.backends.cpu.execution.binder import Binder, task_step
from oarlock.backends.cpu.kernels.registry import lowers
from oarlock.backends.lowering.registry import on_anything
from oarlock.backends.lowering.tensor import Tensor, merge_axes
from oarlock.immutable import immutable
from oarlock.ir.ops.fused import Chain
from oarlock.ir.recording import replayed
from oarlock.ir.types import INT64

Walk = Literal["unit", "same", "strided"]  # How an operand moves along the innermost loop.


@immutable
class Map(Kernel):
    """Loops over planes of any rank, then rows, then columns. The last of `tensors` is the result."""

    chain: Chain | None
    tensors: tuple[tuple[np.dtype, Walk], ...]
    columns: int = 0  # If they are few enough to be one short vector.

    def __str__(self) -> str:
        return "map" if self.chain else "copy"

    def emit(self, k: KernelBuilder) -> None:
        rows, columns, column_step = k.sizes("rows columns column_step")
        row_task, column_task = k.unravel(k.task, [k.size("column_tasks")])
        first_column = column_task * column_step
        end_column = k.minimum(first_column + column_step, columns)
        at = k.variable(row_task * k.size("row_step"))
        end = k.minimum(at.value + k.size("row_step"), k.size("all_rows"))
        with k.while_(lambda: at.value < end):
            plane, first_row = k.unravel(at.value, [rows])
            end_row = k.minimum(first_row + end - at.value, rows)
            starts = plane_starts(k, plane, [dtype for dtype, _ in self.tensors])
            with k.loop(first_row, end_row) as row:
                lines = [start + row * k.size(f"row{n}") for n, start in enumerate(starts)]
                self._row(k, lines, first_column, end_column)
            at.value += end_row - first_row

    def _row(self, k: KernelBuilder, lines: list[Ptr], first: Val, end: Val) -> None:
        walks, last = [walk for _, walk in self.tensors], len(lines) - 1
        same = {n: lines[n][0] for n in range(last) if walks[n] == "same"}

        def places(n: int, lanes: Lanes) -> Val:
            return (k.integers(range(k.lanes), INT64) + lanes.start) * k.size(f"column{n}")

        for lanes in [Lanes(first, self.columns)] if self.columns else k.across(first, end):
            operands = [
                same[n]
                if n in same
                else line[lanes]
                if walks[n] == "unit"
                else line.gather(places(n, lanes), lanes.mask)
                for n, line in enumerate(lines[:last])
            ]
            result = evaluate(k, self.chain, operands) if self.chain else operands[0]
            if walks[last] == "unit":
                lines[last][lanes] = result
            else:
                lines[last].scatter(places(last, lanes), result, lanes.mask)


def plane_starts(k: KernelBuilder, plane: Val, dtypes: Sequence[np.dtype]) -> list[Ptr]:
    """Where a plane starts in each tensor. The table has, innermost first, each loop's length and its steps."""
    table, rest = k.table("planes"), k.variable(plane)
    offsets = [k.variable(0) for _ in dtypes]
    with k.loop(0, k.size("plane_words"), len(dtypes) + 1) as entry:
        rest.value, index = k.unravel(rest.value, [table[entry]])
        for n, offset in enumerate(offsets):
            offset.value += index * table[entry + n + 1]
    return [k.pointer(f"x{n}", dtype) + offset.value for n, (dtype, offset) in enumerate(zip(dtypes, offsets))]


def plane_arguments(loops: Sequence[tuple[int, Sequence[int]]], tensors: Sequence[Tensor]) -> dict[str, object]:
    table = [word for size, steps in reversed(loops) for word in (size, *steps)]
    return {"planes": table, "plane_words": len(table), **{f"x{n}": x for n, x in enumerate(tensors)}}


def launch_map(b: Binder, chain: Chain | None, operands: Sequence[Tensor], out: Tensor) -> None:
    """out = chain(*operands), with broadcasting."""
    if 0 in out.shape:
        return
    tensors = [*[x.broadcast(out.shape) for x in operands], out]
    loops = merge_axes(out.shape, [x.strides for x in tensors]) or [(1, (1,) * len(tensors))]
    lanes = b.target.lanes
    if len(loops) > 1 and loops[-1][0] in (2, 4) and all(step in (0, 1) for step in loops[-1][1]):
        lanes = 2 if loops[-1][0] == 2 else 4  # Short dense rows go in short vectors.
    elif loops[-1][0] < 4 and (long := [loop for loop in loops if loop[0] >= 16]):  # Too short to fill a vector.
        loops.remove(long[-1])
        loops.append(long[-1])
    if lanes < b.target.lanes and loops[-2][0] < 8 and (long := [loop for loop in loops if loop[0] >= 8]):
        loops.remove(long[-1])
        loops.insert(-1, long[-1])
    columns, column_steps = loops.pop()
    rows, row_steps = loops.pop() if loops else (1, column_steps)
    walks: list[Walk] = ["unit" if step == 1 else "same" if step == 0 else "strided" for step in column_steps]
    cycles = (len(chain.steps) if chain else 0) / b.target.lanes + len(tensors) / 4 + 2 * walks.count("strided")
    all_rows = rows * math.prod([size for size, _ in loops])
    row_step, column_step = _steps(b.threads, all_rows, columns, cycles)
    column_tasks = -(-columns // column_step)
    arguments = plane_arguments(loops, tensors)
    for n, (row, column) in enumerate(zip(row_steps, column_steps)):
        arguments[f"row{n}"], arguments[f"column{n}"] = row, column
    # Copies of one width share a kernel.
    dtypes = [x.dtype if chain else np.dtype(f"i{x.dtype.itemsize}") for x in tensors]
    b.launch(
        Map(chain, tuple(zip(dtypes, walks)), lanes if lanes < b.target.lanes else 0),
        -(-all_rows // row_step) * column_tasks,
        rows=rows,
        all_rows=all_rows,
        row_step=row_step,
        columns=columns,
        column_step=column_step,
        column_tasks=column_tasks,
        **arguments,  # type: ignore[arg-type]
    )


@replayed
def _steps(threads: int, rows: int, columns: int, cycles: float) -> tuple[int, int]:
    """Rows and columns in a task."""
    row_step = task_step(threads, rows, cycles * columns + 4)
    is_cut = rows < 4 * threads and row_step == 1
    return row_step, -(-task_step(threads, columns, cycles) // 64) * 64 if is_cut else columns


def overwrite_if_dead(out: Tensor, operands: Sequence[Tensor], also_read: Sequence[Tensor] = ()) -> None:
    """Lets `out` take the place of an operand that is read element for element, if nothing reads that later."""
    for x in operands:
        if x.shape == out.shape and x.buffer.nbytes == out.buffer.nbytes and x.fills_buffer and out.fills_buffer:
            others = [other for other in operands if other is not x] + list(also_read)
            if x.buffer.base is None and not any(other.buffer is x.buffer for other in others):
                out.buffer.heir_of = x.buffer
                return


@lowers(Chain, accepts=on_anything)
def chain(b: Binder, op: Chain, *operands: Tensor) -> Tensor:
    out = b.destination or b.result()
    overwrite_if_dead(out, operands)
    launch_map(b, op, operands, out)
    return out
