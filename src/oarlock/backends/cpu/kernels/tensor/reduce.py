"""Reductions. Long ones go in pieces of a fixed length, so that results do not depend on the number of threads."""

import itertools
import math
from functools import reduce
from typing import Any

import numpy as np

from oarlock.backends.cpu.codegen.arguments import Arguments, Double, Int, KernelBuilder, Pointer
from oarlock.backends.cpu.codegen.kernel import Kernel, Task
from oarlock.backends.cpu.codegen.pointwise import evaluate
from oarlock.backends.cpu.codegen.values import Lanes, Val
from oarlock.backends.cpu.kernels.common.folding import COMBINE, fold_row
from oarlock.backends.cpu.kernels.common.matrix import Strided
from oarlock.backends.cpu.kernels.registry import lowers
from oarlock.backends.cpu.launching.builder import LaunchBuilder
from oarlock.backends.lowering.axes import reduce_by_runs
from oarlock.backends.lowering.extents import broadcast_extents, ceil_div, least, most, product
from oarlock.backends.lowering.tensor import Tensor
from oarlock.backends.lowering.views import dense, reshape
from oarlock.immutable import immutable
from oarlock.ir.graph import Node
from oarlock.ir.ops.fused import Chain
from oarlock.ir.ops.reduction import Reduce
from oarlock.ir.recording import is_recorded
from oarlock.ir.types import FLOAT16, TensorType

_ROW_PIECE, _COLUMN_PIECE = 8192, 256  # Elements that one item adds up, along a row or down the columns.
_COLUMN_BLOCK = 1024  # So many totals stay in L1.


def _neutral(kind: str, dtype: np.dtype) -> float:
    if kind in ("sum", "prod") or dtype.kind == "b":
        return int(kind in ("prod", "min"))
    low, high = (-math.inf, math.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return low if kind == "max" else high


class ReduceArguments(Arguments):
    """A cube [outer, length, columns] becomes [outer, pieces, columns]."""

    operands: tuple[Strided, ...]
    out: Pointer
    length: Int
    columns: Int
    pieces: Int
    column_blocks: Int
    divisor: Double


@immutable
class _Reduction(Kernel[ReduceArguments]):
    kind: str
    dtype: np.dtype

    def __str__(self) -> str:
        return "reduce"

    def finished(self, args: ReduceArguments, total: Val) -> Val:
        return total / args.divisor.to(self.dtype) if self.dtype.kind == "f" else total


@immutable
class ReduceRows(_Reduction):
    """For one column, whose elements are dense. With a chain, it reduces that function of several operands."""

    chain: Chain | None = None
    operands: tuple[tuple[np.dtype, bool], ...] = ()  # Each one's dtype, and whether it varies along a row.

    def emit(self, k: KernelBuilder, args: ReduceArguments, task: Task) -> None:
        with k.loop(task.first, task.end) as item:
            outer, piece = k.unravel(item, [args.pieces])
            rows = [
                (args.operands[n].at(k, outer, dtype=dtype) + piece * (_ROW_PIECE * varies), varies)
                for n, (dtype, varies) in enumerate(self.operands or [(self.dtype, True)])
            ]

            def term(lanes: Lanes) -> Val:
                values = [row[lanes if varies else 0] for row, varies in rows]
                return evaluate(k, self.chain, values).splat(k.lanes) if self.chain else values[0]

            count = k.minimum(args.length - piece * _ROW_PIECE, _ROW_PIECE)
            start = k.constant(_neutral(self.kind, self.dtype), self.dtype)
            args.out.of(self.dtype)[item] = self.finished(args, fold_row(k, count, COMBINE[self.kind], start, term))


@immutable
class ReduceColumns(_Reduction):
    """It reads row after row, and keeps a block of columns' totals in scratch."""

    input_dtype: np.dtype

    def emit(self, k: KernelBuilder, args: ReduceArguments, task: Task) -> None:
        combine, totals, stride = COMBINE[self.kind], k.scratch.of(self.dtype), args.operands[0].strides[1]
        with k.loop(task.first, task.end) as item:
            outer, piece, block = k.unravel(item, [args.pieces, args.column_blocks])
            first, column = piece * _COLUMN_PIECE, block * _COLUMN_BLOCK
            x = args.operands[0].at(k, outer, first, dtype=self.input_dtype) + column
            rows = k.minimum(args.length - first, _COLUMN_PIECE)
            columns = k.minimum(args.columns - column, _COLUMN_BLOCK)
            with k.loop(0, columns, k.lanes) as at:
                totals[k.vector(at)] = _neutral(self.kind, self.dtype)
            for start, stop, count in ((0, rows & -8, 8), (rows & -8, rows, 1)):
                with k.loop(start, stop, count) as row:
                    lines = [x + (row + n) * stride for n in range(count)]
                    for lanes in k.across(columns):
                        place = k.vector(lanes.start)
                        totals[place] = combine(
                            totals[place], reduce(combine, [line[lanes].to(self.dtype) for line in lines])
                        )
            out = args.out.of(self.dtype) + (outer * args.pieces + piece) * args.columns + column
            for lanes in k.across(columns):
                out[lanes] = self.finished(args, totals[k.vector(lanes.start)])


def _accepts(op: Reduce, x: TensorType) -> bool:
    kinds = {"mean": "f", "sum": "fiu", "prod": "fiu"}.get(op.kind, "fiub")
    return x.dtype != FLOAT16 and x.dtype.kind in kinds and bool(op.axes)


@lowers(Reduce, accepts=_accepts)
def reduction(b: LaunchBuilder, op: Reduce, x: Tensor) -> Tensor:
    return reduce_by_runs(b, x, op.axes, lambda cube: reduce_middle(b, op.kind, cube))


def can_reduce_chain(first: Node, second: Node) -> bool:
    """Whether a chain can be worked out as it is reduced: along the last axes, which no operand is stretched over."""
    x, op = second.inputs[0], second.op
    if not isinstance(first.op, Chain) or not isinstance(op, Reduce) or not op.axes:
        return False
    kept = x.rank - len(op.axes)
    tails = {(), x.shape[kept:], (1,) * len(op.axes)}
    return op.axes == tuple(range(kept, x.rank)) and all(y.shape[kept:] in tails for y in first.inputs)


def reduce_chain(b: LaunchBuilder, op: Any, *operands: Tensor) -> Tensor:
    shape = broadcast_extents(*[x.shape for x in operands])
    result = b.result_shape
    cube = product(result), product(shape) // product(result), 1
    cubes = [reshape(b, x.broadcast(shape), cube) for x in operands]
    cubes = [x if x.strides[1] in (0, 1) else dense(b, x) for x in cubes]
    return reshape(b, _reduce(b, op.second.kind, op.first.dtype, cubes, op.first), result)


def reduce_middle(b: LaunchBuilder, kind: str, x: Tensor) -> Tensor:
    """[outer, length, columns] -> [outer, 1, columns]"""
    return _reduce(
        b, kind, b.instance.outputs[0].dtype, [x if x.strides[1 if x.shape[2] == 1 else 2] == 1 else dense(b, x)]
    )


def _reduce(b: LaunchBuilder, kind: str, dtype: np.dtype, operands: list[Tensor], chain: Chain | None = None) -> Tensor:
    outer, length, columns = operands[0].shape
    divisor, kind = (length * 1.0, "sum") if kind == "mean" else (1.0, kind)
    piece = _ROW_PIECE if columns == 1 else _COLUMN_PIECE
    plain = ReduceRows(kind, dtype) if columns == 1 else ReduceColumns(kind, dtype, dtype)
    kinds = tuple([(x.dtype, bool(x.strides[1])) for x in operands]) if chain else ()
    kernel = ReduceRows(kind, dtype, chain, kinds) if chain else plain
    if operands[0].dtype != dtype and not chain:  # Narrow numbers, which the first pass widens.
        kernel, plain = (ReduceColumns(kind, dtype, x) for x in (operands[0].dtype, dtype))
        piece = _COLUMN_PIECE
    # A recording cannot know how many passes later shapes will need. One that finds a single piece changes nothing.
    spare_passes = 2 * (is_recorded(length) and columns != 1)
    for done in itertools.count():
        pieces, blocks = most(ceil_div(length, piece), 1), ceil_div(columns, _COLUMN_BLOCK)
        is_last = done >= spare_passes and pieces == 1
        out = b.empty((outer, pieces, columns), dtype)
        args = ReduceArguments(
            operands=tuple(map(Strided.of, operands)),
            out=out,
            length=length,
            columns=columns,
            pieces=pieces,
            column_blocks=blocks,
            divisor=divisor if is_last else 1.0,
        )
        cycles = least(length, piece) * least(columns, _COLUMN_BLOCK) / 4 + 30
        b.launch(kernel, args, outer * pieces * blocks, cycles, scratch_bytes=_COLUMN_BLOCK * 8)
        if is_last:
            break
        kernel, operands, length = plain, [out], pieces
    return out
