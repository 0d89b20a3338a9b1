"""Reordering a beam search's cache in place. Beams share all but their last few tokens, so little has to move."""

from typing import Any

import numpy as np

from oarlock.backends.cpu.codegen.arguments import Arguments, Int, IntPointer, KernelBuilder, Pointer
from oarlock.backends.cpu.codegen.kernel import Kernel, Task
from oarlock.backends.cpu.codegen.values import Lanes, Val
from oarlock.backends.cpu.kernels.common.matrix import Matrix
from oarlock.backends.cpu.kernels.registry import lowers
from oarlock.backends.cpu.launching.builder import LaunchBuilder
from oarlock.backends.lowering.extents import product
from oarlock.backends.lowering.registry import on_anything
from oarlock.backends.lowering.tensor import Tensor
from oarlock.backends.lowering.views import dense
from oarlock.engine.memory import LINE
from oarlock.immutable import immutable
from oarlock.ir.ops.indexing import Reorder
from oarlock.ir.types import INT64, UINT8

_PIECE = 1024  # Bytes of each beam that move together.


class PlanArguments(Arguments):
    order: Pointer
    writers: Matrix
    beams: Int
    length: Int
    moves: IntPointer  # [beam, 2]: its source, and the first token in which that differs from it.


@immutable
class PlanMoves(Kernel[PlanArguments]):
    index_dtype: np.dtype
    wraps: bool

    def __str__(self) -> str:
        return "reorder"

    def emit(self, k: KernelBuilder, args: PlanArguments, task: Task) -> None:
        with k.loop(args.beams) as beam:
            source = k.checked_index(args.order.of(self.index_dtype)[beam], args.beams, self.wraps)
            own, other, same = args.writers.row(beam, INT64), args.writers.row(source, INT64), k.variable(args.length)

            def differ(token: Val) -> Val:
                return (token >= 0) & own[k.maximum(token, 0)].differs(other[k.maximum(token, 0)])

            with k.while_(lambda: differ(same.value - 1)):
                same.value -= 1
            args.moves[beam * 2], args.moves[beam * 2 + 1] = source, same.value


class MoveArguments(Arguments):
    buffer: Pointer
    moves: IntPointer
    beams: Int
    length: Int
    beam_bytes: Int
    plane_bytes: Int
    token_bytes: Int


@immutable
class MoveTokens(Kernel[MoveArguments]):
    """An item is one plane, such as a head, of every beam. A piece of each source is read before any is written."""

    def __str__(self) -> str:
        return "reorder"

    def emit(self, k: KernelBuilder, args: MoveArguments, task: Task) -> None:
        moves, end, first = args.moves, args.length * args.token_bytes, k.variable(args.length)
        with k.loop(args.beams) as beam:
            first.value = k.minimum(first.value, moves[beam * 2 + 1])
        with k.loop(task.first, task.end) as plane, k.loop(first.value * args.token_bytes, end, _PIECE) as start:
            piece, count = args.buffer.of(UINT8) + plane * args.plane_bytes + start, k.minimum(end - start, _PIECE)
            for is_reading in (True, False):
                with k.loop(args.beams) as beam, k.when(moves[beam * 2 + 1] * args.token_bytes < start + count):
                    held, row = k.scratch.of(UINT8) + beam * _PIECE, moves[beam * 2] if is_reading else beam
                    pointers = held, piece + row * args.beam_bytes
                    to, source = pointers if is_reading else pointers[::-1]
                    with k.loop(0, count & -LINE, LINE) as at:
                        to[Lanes(at, LINE)] = source[Lanes(at, LINE)]
                    for lanes in k.across(count & -LINE, count):
                        to[lanes] = source[lanes]


@lowers(Reorder, accepts=on_anything)
def reorder(b: LaunchBuilder, op: Any, buffer: Tensor, order: Tensor, writers: Tensor) -> tuple[()]:
    if not (beams := buffer.shape[0]):
        return ()
    moves = b.empty((beams, 2), INT64)
    plan = PlanArguments(order=dense(b, order), writers=Matrix.of(writers), beams=beams, length=op.length, moves=moves)
    b.launch(PlanMoves(order.dtype, op.wraps), plan, 1, cycles=20 * beams)
    for x, axis in ((buffer, op.axis), (writers, 1)):
        token_bytes = product(x.shape[axis + 1 :]) * x.dtype.itemsize
        args = MoveArguments(
            buffer=x,
            moves=moves,
            beams=beams,
            length=op.length,
            beam_bytes=x.strides[0] * x.dtype.itemsize,
            plane_bytes=x.shape[axis] * token_bytes,
            token_bytes=token_bytes,
        )
        b.launch(MoveTokens(), args, product(x.shape[1:axis]), beams * token_bytes, scratch_bytes=beams * _PIECE)
    return ()
