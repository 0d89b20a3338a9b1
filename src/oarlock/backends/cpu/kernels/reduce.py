"""Reductions. Long ones go in pieces of a fixed length, so that results do not depend on the number of threads."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable
from functools import reduce as fold_left
from typing import Any

import numpy as np

from oarlock.backends.cpu.codegen import pointwise
from oarlock.backends.cpu.codegen.kernel import Kernel, KernelBuilder
from oarlock.backends.cpu.codegen.values import Lanes, Val
from oarlock.backends.cpu.execution.binder import Binder
from oarlock.backends.cpu.kernels.registry import lowers
from oarlock.backends.lowering.axes import reduce_by_runs
from oarlock.backends.lowering.tensor import Tensor
from oarlock.backends.lowering.views import dense, reshape
from oarlock.immutable import immutable
from oarlock.ir.graph import Node
from oarlock.ir.ops.fused import Chain
from oarlock.ir.ops.reduction import Reduce
from oarlock.ir.recording import is_recorded, least, most
from oarlock.ir.types import FLOAT16, TensorType, broadcast_shapes

Combine = Callable[[Val, Val], Val]
_COMBINE: dict[str, Combine] = {
    "sum": operator.add,
    "prod": operator.mul,
    "max": pointwise.maximum,
    "min": pointwise.minimum,
}
_ROW_PIECE, _COLUMN_PIECE = 8192, 256
_COLUMN_BLOCK = 1024


def neutral(kind: str, dtype: np.dtype) -> float:
    if kind in ("sum", "prod") or dtype.kind == "b":
        return int(kind in ("prod", "min"))
    low, high = (-math.inf, math.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return low if kind == "max" else high


def fold_row(k: KernelBuilder, count: Val, combine: Combine, start: Val, term: Callable[[Lanes], Val]) -> Val:
    """Combines `term` over a row, in four independent vectors."""
    totals = [k.variable(start.splat(k.lanes)) for _ in range(4)]
    for group in k.across_groups(count, None, len(totals)):
        for total, lanes in zip(totals, group):
            total.value = combine(total.value, lanes.only(term(lanes), start))
    a, b, c, d = (total.value for total in totals)
    return combine(combine(a, b), combine(c, d)).fold(combine)


@immutable
class _Reduction(Kernel):
    kind: str
    dtype: np.dtype

    def __str__(self) -> str:
        return "reduce"

    def finished(self, k: KernelBuilder, total: Val) -> Val:
        return total / k.number("divisor", self.dtype) if self.dtype.kind == "f" else total


@immutable
class ReduceRows(_Reduction):
    """[outer, length] -> [outer, pieces]. With a chain, it reduces that function of several operands."""

    chain: Chain | None = None
    operands: tuple[tuple[np.dtype, bool], ...] = ()  # Each one's dtype, and whether it varies along a row.

    def emit(self, k: KernelBuilder) -> None:
        with k.loop(*k.share(k.size("items"))) as item:
            outer, piece = k.unravel(item, [k.size("pieces")])
            rows = [
                (k.pointer(f"x{n}", dtype) + outer * k.size(f"outer_stride{n}") + piece * (_ROW_PIECE * varies), varies)
                for n, (dtype, varies) in enumerate(self.operands or [(self.dtype, True)])
            ]

            def term(lanes: Lanes) -> Val:
                values = [row[lanes if varies else 0] for row, varies in rows]
                return pointwise.evaluate(k, self.chain, values).splat(k.lanes) if self.chain else values[0]

            count = k.minimum(k.size("length") - piece * _ROW_PIECE, _ROW_PIECE)
            start = k.constant(neutral(self.kind, self.dtype), self.dtype)
            k.pointer("out", self.dtype)[item] = self.finished(k, fold_row(k, count, _COMBINE[self.kind], start, term))


@immutable
class ReduceColumns(_Reduction):
    """[outer, length, columns] -> [outer, pieces, columns]. It reads row after row, and keeps its totals in L1."""

    def emit(self, k: KernelBuilder) -> None:
        combine, totals, stride = _COMBINE[self.kind], k.scratch.of(self.dtype), k.size("stride")
        with k.loop(*k.share(k.size("items"))) as item:
            outer, piece, block = k.unravel(item, k.sizes("pieces blocks"))
            first, column = piece * _COLUMN_PIECE, block * _COLUMN_BLOCK
            x = k.pointer("x0", self.dtype) + outer * k.size("outer_stride0") + first * stride + column
            rows = k.minimum(k.size("length") - first, _COLUMN_PIECE)
            columns = k.minimum(k.size("columns") - column, _COLUMN_BLOCK)
            with k.loop(0, columns, k.lanes) as at:
                totals[k.vector(at)] = neutral(self.kind, self.dtype)
            for start, stop, count in ((0, rows & -8, 8), (rows & -8, rows, 1)):
                with k.loop(start, stop, count) as row:
                    lines = [x + (row + n) * stride for n in range(count)]
                    for lanes in k.across(columns):
                        place = k.vector(lanes.start)
                        totals[place] = combine(totals[place], fold_left(combine, [line[lanes] for line in lines]))
            out = k.pointer("out", self.dtype) + (outer * k.size("pieces") + piece) * k.size("columns") + column
            for lanes in k.across(columns):
                out[lanes] = self.finished(k, totals[k.vector(lanes.start)])


def _accepts(op: Reduce, x: TensorType) -> bool:
    kinds = {"mean": "f", "sum": "fiu", "prod": "fiu"}.get(op.kind, "fiub")
    return x.dtype != FLOAT16 and x.dtype.kind in kinds and bool(op.axes)


@lowers(Reduce, accepts=_accepts)
def reduce(b: Binder, op: Reduce, x: Tensor) -> Tensor:
    return reduce_by_runs(b, x, op.axes, lambda cube: reduce_middle(b, op.kind, cube))


def can_map(first: Node, second: Node) -> bool:
    """Whether a chain can be worked out as it is reduced: along the last axes, which no operand is stretched over."""
    x, op = second.inputs[0], second.op
    if not isinstance(first.op, Chain) or not isinstance(op, Reduce) or not op.axes:
        return False
    kept = x.rank - len(op.axes)
    tails = {(), x.shape[kept:], (1,) * len(op.axes)}
    return op.axes == tuple(range(kept, x.rank)) and all(y.shape[kept:] in tails for y in first.inputs)


def mapped(b: Binder, op: Any, *operands: Tensor) -> Tensor:
    shape: Any = broadcast_shapes(*[x.shape for x in operands])
    result: Any = b.instance.outputs[0].shape
    cubes = [
        reshape(b, x.broadcast(shape), (math.prod(result), math.prod(shape) // math.prod(result), 1)) for x in operands
    ]
    cubes = [x if x.strides[1] in (0, 1) else dense(b, x) for x in cubes]
    return reshape(b, _reduce(b, op.second.kind, op.first.dtype, cubes, op.first), result)


def reduce_middle(b: Binder, kind: str, x: Tensor) -> Tensor:
    """[outer, length, columns] -> [outer, 1, columns]"""
    return _reduce(b, kind, x.dtype, [x if x.strides[1 if x.shape[2] == 1 else 2] == 1 else dense(b, x)])


def _reduce(b: Binder, kind: str, dtype: np.dtype, operands: list[Tensor], chain: Chain | None = None) -> Tensor:
    outer, length, columns = operands[0].shape
    divisor, kind = (length * 1.0, "sum") if kind == "mean" else (1.0, kind)
    piece = _ROW_PIECE if columns == 1 else _COLUMN_PIECE
    plain = (ReduceRows if columns == 1 else ReduceColumns)(kind, dtype)
    kernel = (
        ReduceRows(kind, dtype, chain, tuple([(x.dtype, bool(x.strides[1])) for x in operands])) if chain else plain
    )
    # A recording cannot know how many passes it will need. One that finds a single piece changes nothing.
    spare = 2 * (is_recorded(length) and columns != 1)
    for done in itertools.count():
        pieces, blocks = most(-(-length // piece), 1), -(-columns // _COLUMN_BLOCK)
        is_last = done >= spare and pieces == 1
        out, items = b.empty((outer, pieces, columns), dtype), outer * pieces * blocks
        arguments: dict[str, Any] = {}
        for n, x in enumerate(operands):
            arguments[f"x{n}"], arguments[f"outer_stride{n}"] = x, x.strides[0]
        b.launch_over(
            kernel,
            items,
            least(length, piece) * least(columns, _COLUMN_BLOCK) / 4 + 30,
            scratch_bytes=_COLUMN_BLOCK * 8,
            out=out,
            items=items,
            stride=x.strides[1],
            length=length,
            columns=columns,
            pieces=pieces,
            blocks=blocks,
            divisor=divisor if is_last else 1.0,
            **arguments,
        )
        if is_last:
            break
        kernel, operands, length = plain, [out], pieces
    return out
