"""Element-wise chains over strided, broadcast operands. A copy is the chain with no steps."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from oarlock.backends.cpu.codegen.arguments import Arguments, Int, KernelBuilder, Pointer
from oarlock.backends.cpu.codegen.kernel import Kernel, Task
from oarlock.backends.cpu.codegen.pointwise import evaluate
from oarlock.backends.cpu.codegen.values import Lanes, Ptr, Val
from oarlock.backends.cpu.kernels.common.matrix import Planes
from oarlock.backends.cpu.kernels.registry import lowers
from oarlock.backends.cpu.launching.builder import LaunchBuilder, items_per_task
from oarlock.backends.lowering.extents import ceil_div, least, product, replayed, round_up
from oarlock.backends.lowering.lifetimes import overwrite_if_dead
from oarlock.backends.lowering.registry import on_anything
from oarlock.backends.lowering.tensor import Loop, Tensor, merge_axes
from oarlock.immutable import immutable
from oarlock.ir.ops.fused import Chain
from oarlock.ir.types import INT64

Access = Literal["dense", "repeated", "strided"]  # How an operand's elements lie along the innermost loop.


class MapOperand(Arguments):
    start: Pointer
    row_stride: Int
    column_stride: Int


class MapArguments(Arguments):
    tensors: tuple[MapOperand, ...]  # The last is the result.
    planes: Planes
    rows: Int  # In a plane.
    all_rows: Int
    columns: Int
    rows_per_task: Int
    columns_per_task: Int
    column_tasks: Int


@immutable
class Map(Kernel[MapArguments]):
    """Loops over planes, then rows, then columns."""

    chain: Chain | None
    tensors: tuple[tuple[np.dtype, Access], ...]
    columns: int = 0  # If they are few enough to be one short vector.

    def __str__(self) -> str:
        return "map" if self.chain else "copy"

    def emit(self, k: KernelBuilder, args: MapArguments, task: Task) -> None:
        row_task, column_task = k.unravel(task.first, [args.column_tasks])
        first_column = column_task * args.columns_per_task
        end_column = k.minimum(first_column + args.columns_per_task, args.columns)
        at = k.variable(row_task * args.rows_per_task)
        end = k.minimum(at.value + args.rows_per_task, args.all_rows)
        tensors = [args.tensors[n].start.of(dtype) for n, (dtype, _) in enumerate(self.tensors)]
        with k.while_(lambda: at.value < end):
            plane, first_row = k.unravel(at.value, [args.rows])
            end_row = k.minimum(first_row + end - at.value, args.rows)
            starts = args.planes.starts(k, plane, tensors)
            with k.loop(first_row, end_row) as row:
                lines = [start + row * args.tensors[n].row_stride for n, start in enumerate(starts)]
                self._row(k, args, lines, first_column, end_column)
            at.value += end_row - first_row

    def _row(self, k: KernelBuilder, args: MapArguments, lines: list[Ptr], first: Val, end: Val) -> None:
        accesses, last = [access for _, access in self.tensors], len(lines) - 1
        repeated = {n: lines[n][0] for n in range(last) if accesses[n] == "repeated"}

        def places(n: int, lanes: Lanes) -> Val:
            return (k.integers(range(k.lanes), INT64) + lanes.start) * args.tensors[n].column_stride

        def read(n: int, lanes: Lanes) -> Val:
            if accesses[n] == "strided":
                return lines[n].gather(places(n, lanes), lanes.mask)
            return repeated[n] if n in repeated else lines[n][lanes]

        for lanes in [Lanes(first, self.columns)] if self.columns else k.across(first, end):
            operands = [read(n, lanes) for n in range(last)]
            result = evaluate(k, self.chain, operands) if self.chain else operands[0]
            if accesses[last] == "dense":
                lines[last][lanes] = result
            else:
                lines[last].scatter(places(last, lanes), result, lanes.mask)


def launch_map(b: LaunchBuilder, chain: Chain | None, operands: Sequence[Tensor], out: Tensor) -> None:
    """out = chain(*operands), with broadcasting."""
    if 0 in out.shape:
        return
    tensors = [*[x.broadcast(out.shape) for x in operands], out]
    loops = merge_axes(out.shape, [x.strides for x in tensors]) or [(1, (1,) * len(tensors))]
    lanes = _put_long_loops_inside(loops, b.target.lanes)
    columns, column_strides = loops.pop()
    rows, row_strides = loops.pop() if loops else (1, column_strides)
    accesses: list[Access] = ["dense" if n == 1 else "repeated" if n == 0 else "strided" for n in column_strides]
    cycles = (len(chain.steps) if chain else 0) / b.target.lanes + len(tensors) / 4 + 2 * accesses.count("strided")
    all_rows = rows * product([size for size, _ in loops])
    rows_per_task, columns_per_task = _task_shape(b.threads, all_rows, columns, cycles)
    column_tasks = ceil_div(columns, columns_per_task)
    walked = zip(tensors, row_strides, column_strides)
    args = MapArguments(
        tensors=tuple([MapOperand(start=x, row_stride=down, column_stride=across) for x, down, across in walked]),
        planes=Planes.of(loops),
        rows=rows,
        all_rows=all_rows,
        columns=columns,
        rows_per_task=rows_per_task,
        columns_per_task=columns_per_task,
        column_tasks=column_tasks,
    )
    dtypes = [x.dtype if chain else bits_of(x.dtype) for x in tensors]
    kernel = Map(chain, tuple(zip(dtypes, accesses)), lanes if lanes < b.target.lanes else 0)
    tasks = ceil_div(all_rows, rows_per_task) * column_tasks
    b.launch(kernel, args, tasks, least(rows_per_task, all_rows) * columns_per_task * cycles, per_task=1)


def bits_of(dtype: np.dtype) -> np.dtype:
    """Kernels that only move elements are shared by all dtypes of one size."""
    return np.dtype(f"i{dtype.itemsize}")


def _put_long_loops_inside(loops: list[Loop], full: int) -> int:
    """Reorders the loops if the innermost could not fill a vector, and gives the lanes to use."""
    lanes = full
    if len(loops) > 1 and loops[-1][0] in (2, 4) and all(step in (0, 1) for step in loops[-1][1]):
        lanes = 2 if loops[-1][0] == 2 else 4  # Short dense rows go in short vectors.
    elif loops[-1][0] < 4 and (long := [loop for loop in loops if loop[0] >= 16]):
        loops.remove(long[-1])
        loops.append(long[-1])
    if lanes < full and loops[-2][0] < 8 and (long := [loop for loop in loops if loop[0] >= 8]):
        loops.remove(long[-1])
        loops.insert(-1, long[-1])
    return lanes


@replayed
def _task_shape(threads: int, rows: int, columns: int, cycles: float) -> tuple[int, int]:
    """The rows and the columns in a task. Rows are cut only where there are too few to go round."""
    rows_per_task = items_per_task(threads, rows, cycles * columns + 4)
    is_cut = rows < 4 * threads and rows_per_task == 1
    return rows_per_task, round_up(items_per_task(threads, columns, cycles), 64) if is_cut else columns


@lowers(Chain, accepts=on_anything)
def chain(b: LaunchBuilder, op: Chain, *operands: Tensor) -> Tensor:
    out = b.destination or b.result()
    overwrite_if_dead(out, operands)
    launch_map(b, op, operands, out)
    return out
