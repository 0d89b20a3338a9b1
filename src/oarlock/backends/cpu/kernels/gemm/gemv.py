"""Products of single rows by a matrix that is read where it lies, since packing it would cost more than using it."""

from collections.abc import Sequence

from oarlock.backends.cpu.codegen.arguments import Arguments, Int, KernelBuilder, Pointer
from oarlock.backends.cpu.codegen.kernel import Kernel, Task
from oarlock.backends.cpu.codegen.values import Lanes, Ptr, Val
from oarlock.backends.cpu.kernels.common.matrix import Planes
from oarlock.backends.cpu.kernels.common.output import Epilogue, Output, OutputArguments
from oarlock.backends.cpu.kernels.gemm.microkernel import Rows
from oarlock.backends.cpu.launching.builder import LaunchBuilder
from oarlock.backends.lowering.extents import Extent, ceil_div, least, product
from oarlock.backends.lowering.tensor import Tensor, merge_axes
from oarlock.backends.lowering.views import dense, with_dense_rows
from oarlock.immutable import immutable

FEW_ROWS = 3  # Each reads the whole matrix.

_TOGETHER = 4  # Sums, so that no instruction waits for the one before.
_BLOCK = 256  # Columns in an item.


def as_right_operand(b: LaunchBuilder, w: Tensor) -> tuple[Tensor, bool]:
    """`w` or a copy, and whether it is its columns that are dense rather than its rows."""
    if w.strides[-2] == 1 and (w.strides[-1] != 1 or w.shape[-1] == 1):
        return w, True
    return (w if w.strides[-1] == 1 else dense(b, w)), False


def line_stride(w: Tensor, by_columns: bool) -> Extent:
    return w.strides[-1 if by_columns else -2]


def row_times_matrix(k: KernelBuilder, x: Ptr, w: Rows, by_columns: bool, depth: Val, columns: Val, out: Ptr) -> None:
    """out[columns] = x[depth] @ w[depth, columns]. It may write up to a vector past the end."""
    (_dot_products if by_columns else _weighted_rows)(k, x, w, depth, columns, out)


def _weighted_rows(k: KernelBuilder, x: Ptr, w: Rows, depth: Val, columns: Val, out: Ptr) -> None:
    for group in k.across_groups(columns, None, _TOGETHER):
        sums = [k.variable(k.zeros()) for _ in group]
        with k.loop(depth) as d:
            for total, lanes in zip(sums, group):
                total.value = k.fma(x[d], (w.start + d * w.stride)[lanes], total.value)
        for total, lanes in zip(sums, group):
            out[k.vector(lanes.start)] = total.value


def _dot_products(k: KernelBuilder, x: Ptr, w: Rows, depth: Val, columns: Val, out: Ptr) -> None:
    with k.loop(0, columns, _TOGETHER) as first:
        lines = [w.start + k.minimum(first + n, columns - 1) * w.stride for n in range(_TOGETHER)]
        sums = [k.variable(k.zeros()) for _ in lines]
        for lanes in k.across(depth):
            for total, line in zip(sums, lines):
                total.value = k.fma(x[lanes], line[lanes], total.value)
        out[Lanes(first, _TOGETHER)] = _totals(k, [total.value for total in sums])


def _totals(k: KernelBuilder, vectors: Sequence[Val]) -> Val:
    """The sum of each vector's lanes, side by side. Adding neighbours merges two vectors, or halves the last one."""
    while len(vectors) > 1 or vectors[0].lanes > _TOGETHER:
        width = vectors[0].lanes * min(len(vectors), 2)
        pairs = zip(vectors[::2], vectors[1::2] or vectors)
        vectors = [k.shuffle(a, b, range(0, width, 2)) + k.shuffle(a, b, range(1, width, 2)) for a, b in pairs]
    return vectors[0]


class GemvArguments(Arguments):
    x: Pointer
    w: Pointer
    rows: Planes  # Of every matrix of the batch, in order.
    line_stride: Int
    column_stride: Int
    depth: Int
    columns: Int
    blocks: Int
    output: OutputArguments


@immutable
class Gemv(Kernel[GemvArguments]):
    """An item is a block of one row of the result."""

    by_columns: bool
    epilogue: Epilogue

    def __str__(self) -> str:
        return "gemv"

    def emit(self, k: KernelBuilder, args: GemvArguments, task: Task) -> None:
        with k.loop(task.first, task.end) as item:
            row, block = k.unravel(item, [args.blocks])
            (x, w), first = args.rows.starts(k, row, [args.x, args.w]), block * _BLOCK
            count, matrix = (
                k.minimum(args.columns - first, _BLOCK),
                Rows(w + first * args.column_stride, args.line_stride),
            )
            row_times_matrix(k, x, matrix, self.by_columns, args.depth, count, k.scratch)
            out = self.epilogue.row(k, args.output, row)
            for lanes in k.across(count):
                out[lanes + first] = k.scratch[k.vector(lanes.start)]


def launch_gemv(b: LaunchBuilder, x: Tensor, w: Tensor, output: Output) -> None:
    (*batch, rows, columns), depth = output.tensor.shape, x.shape[-1]
    w, by_columns = as_right_operand(b, w)
    x, w = with_dense_rows(b, x).broadcast((*batch, rows, depth)), w.broadcast((*batch, depth, columns))
    args = GemvArguments(
        x=x,
        w=w,
        rows=Planes.of(merge_axes((*batch, rows), [x.strides[:-1], (*w.strides[:-2], 0)])),
        line_stride=line_stride(w, by_columns),
        column_stride=w.strides[-1],
        depth=depth,
        columns=columns,
        blocks=ceil_div(columns, _BLOCK),
        output=output.arguments,
    )
    items, cycles = product(batch) * rows * ceil_div(columns, _BLOCK), least(columns, _BLOCK) * (depth + 8) / 4
    b.launch(Gemv(by_columns, output.epilogue), args, items, cycles, scratch_bytes=4 * _BLOCK + 64)
