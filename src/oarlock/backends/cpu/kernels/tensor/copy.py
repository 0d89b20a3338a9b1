"""Copies between strided tensors."""

from dataclasses import replace
from typing import Any

import numpy as np

from oarlock.backends.cpu.codegen.arguments import Arguments, Int, KernelBuilder
from oarlock.backends.cpu.codegen.builder import Index
from oarlock.backends.cpu.codegen.kernel import Kernel, Task
from oarlock.backends.cpu.codegen.values import Lanes, Ptr, Val
from oarlock.backends.cpu.kernels.common.matrix import Matrix, Planes
from oarlock.backends.cpu.kernels.registry import lowers
from oarlock.backends.cpu.kernels.tensor.map import launch_map
from oarlock.backends.cpu.launching.builder import LaunchBuilder
from oarlock.backends.lowering import movement
from oarlock.backends.lowering.extents import ceil_div, fixed, least, product
from oarlock.backends.lowering.registry import on_anything
from oarlock.backends.lowering.tensor import Tensor, merge_axes
from oarlock.immutable import immutable
from oarlock.ir.ops.elementwise import Cast, Elementwise, Pointwise
from oarlock.ir.ops.fused import Chain, Number
from oarlock.ir.ops.movement import Overwrite, Pad

_STRIP = 64  # Rows of the result that a transposing copy fills together: whole cache lines of the source.


def square_side(lanes: int) -> int:
    return min(lanes, 8)


class TransposeArguments(Arguments):
    x: Matrix
    out: Matrix
    planes: Planes
    rows: Int  # Of the result, like the columns.
    columns: Int
    strips: Int  # In a plane.


@immutable
class TransposingCopy(Kernel[TransposeArguments]):
    """For 4-byte elements. An item is a strip of one plane."""

    def __str__(self) -> str:
        return "transpose"

    def emit(self, k: KernelBuilder, args: TransposeArguments, task: Task) -> None:
        with k.loop(task.first, task.end) as item:
            plane, strip = k.unravel(item, [args.strips])
            x, out = args.planes.starts(k, plane, [args.x.start, args.out.start])
            span = strip * _STRIP, k.minimum(args.rows, (strip + 1) * _STRIP)
            transpose(k, x, args.x.stride, out, args.out.stride, span, args.rows, args.columns)


def transpose(
    k: KernelBuilder, x: Ptr, x_stride: Val, out: Ptr, out_stride: Val, span: tuple[Index, Val], rows: Val, columns: Val
) -> None:
    """out[row, column] = x[column, row] for a span of the rows, a square at a time. The last squares overlap."""
    side = square_side(k.lanes)
    with k.loop(0, columns, side) as j, k.loop(*span, side) as i:
        row, column = k.minimum(i, rows - side), k.minimum(j, columns - side)
        vectors = [x[Lanes((column + n) * x_stride + row, side)] for n in range(side)]
        for n, vector in enumerate(_transposed(k, vectors)):
            out[Lanes((row + n) * out_stride + column, side)] = vector


def _transposed(k: KernelBuilder, vectors: list[Val]) -> list[Val]:
    """Interleaves single lanes, then pairs, within each 128 bits, and last the halves, as the hardware does best."""
    side = len(vectors)
    quads = range(0, side, 4)

    def mixed(a: Val, b: Val, picks: tuple[int, ...]) -> Val:
        return k.shuffle(a, b, [quad + pick % 4 + pick // 4 * side for quad in quads for pick in picks])

    result = []
    for a, b, c, d in (vectors[quad : quad + 4] for quad in quads):
        for singles in ((0, 4, 1, 5), (2, 6, 3, 7)):
            low, high = mixed(a, b, singles), mixed(c, d, singles)
            result += [mixed(low, high, (0, 1, 4, 5)), mixed(low, high, (2, 3, 6, 7))]
    if side == 4:
        return result
    halves = ([0, 1, 2, 3, 8, 9, 10, 11], [4, 5, 6, 7, 12, 13, 14, 15])
    return [k.shuffle(result[n], result[n + 4], picks) for picks in halves for n in range(4)]


def copy(b: LaunchBuilder, x: Tensor, out: Tensor) -> None:
    """out = x, with broadcasting."""
    x = x.broadcast(out.shape)
    loops, side = merge_axes(out.shape, [x.strides, out.strides]), square_side(b.target.lanes)
    along_x = next((loop for loop in loops[:-1] if loop[1][0] == 1 and loop[0] >= side), None)
    if not along_x or x.dtype.itemsize != 4 or loops[-1][0] < side or loops[-1][1][1] != 1 or 0 in out.shape:
        launch_map(b, None, [x], out)
        return
    loops.remove(along_x)
    (rows, (_, out_stride)), (columns, (x_stride, _)) = along_x, loops.pop()
    strips = ceil_div(rows, _STRIP)
    args = TransposeArguments(
        x=Matrix(start=x, stride=x_stride),
        out=Matrix(start=out, stride=out_stride),
        planes=Planes.of(loops),
        rows=rows,
        columns=columns,
        strips=strips,
    )
    items = strips * product([size for size, _ in loops])
    b.launch(TransposingCopy(), args, items, cycles=least(rows, _STRIP) * columns / 2)


@lowers(Overwrite, accepts=on_anything)
def overwrite(b: LaunchBuilder, op: Any, buffer: Tensor, update: Tensor) -> tuple[()]:
    copy(b, update, buffer.sliced(op.starts, op.sizes, op.steps))
    return ()


@lowers(Pad, accepts=on_anything)
def pad(b: LaunchBuilder, op: Any, x: Tensor, fill: Tensor) -> Tensor:
    """The few narrow channels of a first layer's image are put together in words, many pixels at a time."""
    *others, (before, _) = op.pads
    nbytes = b.result_shape[-1] * x.dtype.itemsize
    if op.mode != "constant" or x.dtype.itemsize > 2 or before or any(map(any, others)) or nbytes not in (4, 8):
        return movement.pad(b, op, x, fill)
    out, part, word = b.result(), np.dtype(f"u{x.dtype.itemsize}"), np.dtype(f"u{fixed(nbytes)}")
    channels = [x.view(x.shape[:-1], x.strides[:-1], n * x.strides[-1]) for n in range(fixed(x.shape[-1]))]
    parts = [replace(plane, dtype=part) for plane in [*channels, *[fill] * fixed(out.shape[-1] - len(channels))]]
    launch_map(b, joining(len(parts), word), parts, Tensor.over(out.buffer, word, out.shape[:-1]))
    return out


def joining(count: int, word: np.dtype) -> Chain:
    """The chain that makes a word of so many equal parts, lowest first."""
    steps: list[tuple[Pointwise, tuple[int | Number, ...]]] = [(Cast(word), (0,))]
    for n in range(1, count):
        total, place = count + len(steps) - 1, Number(1 << n * word.itemsize * 8 // count, word)
        steps += [(Cast(word), (n,)), (Elementwise("mul"), (total + 1, place)), (Elementwise("or"), (total, total + 2))]
    return Chain(tuple(steps), word)
