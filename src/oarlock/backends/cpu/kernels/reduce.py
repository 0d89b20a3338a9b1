"""Reductions. Long ones go in pieces of a fixed length, so that results do not depend on the number of threads."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce as fold_left

import numpy as np

from oarlock.backends.cpu.codegen import pointwise
from oarlock.backends.cpu.codegen.kernel import Kernel, KernelBuilder
from oarlock.backends.cpu.codegen.values import Lanes, Val
from oarlock.backends.cpu.execution.binder import Binder
from oarlock.backends.cpu.kernels.registry import lowers
from oarlock.backends.lowering.axes import reduce_by_runs
from oarlock.backends.lowering.tensor import Tensor
from oarlock.backends.lowering.views import dense
from oarlock.ir.ops.reduction import Reduce
from oarlock.ir.types import FLOAT16, TensorType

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


@dataclass(frozen=True)
class _Reduction(Kernel):
    kind: str
    dtype: np.dtype

    def __str__(self) -> str:
        return "reduce"

    def finished(self, k: KernelBuilder, total: Val) -> Val:
        return total / k.number("divisor", self.dtype) if self.dtype.kind == "f" else total


@dataclass(frozen=True)
class ReduceRows(_Reduction):
    """[outer, length] -> [outer, pieces]"""

    def emit(self, k: KernelBuilder) -> None:
        with k.loop(*k.share(k.size("items"))) as item:
            outer, piece = k.unravel(item, [k.size("pieces")])
            x = k.pointer("x", self.dtype) + outer * k.size("outer_stride") + piece * _ROW_PIECE
            count = k.minimum(k.size("length") - piece * _ROW_PIECE, _ROW_PIECE)
            start = k.constant(neutral(self.kind, self.dtype), self.dtype)
            total = fold_row(k, count, _COMBINE[self.kind], start, x.__getitem__)
            k.pointer("out", self.dtype)[item] = self.finished(k, total)


@dataclass(frozen=True)
class ReduceColumns(_Reduction):
    """[outer, length, columns] -> [outer, pieces, columns]. It reads row after row, and keeps its totals in L1."""

    def emit(self, k: KernelBuilder) -> None:
        combine, totals, stride = _COMBINE[self.kind], k.scratch.of(self.dtype), k.size("stride")
        with k.loop(*k.share(k.size("items"))) as item:
            outer, piece, block = k.unravel(item, k.sizes("pieces blocks"))
            first, column = piece * _COLUMN_PIECE, block * _COLUMN_BLOCK
            x = k.pointer("x", self.dtype) + outer * k.size("outer_stride") + first * stride + column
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


def reduce_middle(b: Binder, kind: str, x: Tensor) -> Tensor:
    """[outer, length, columns] -> [outer, 1, columns]"""
    outer, length, columns = x.shape
    divisor, kind = (float(length), "sum") if kind == "mean" else (1.0, kind)
    if x.strides[1 if columns == 1 else 2] != 1:
        x = dense(b, x)
    piece = _ROW_PIECE if columns == 1 else _COLUMN_PIECE
    kernel = (ReduceRows if columns == 1 else ReduceColumns)(kind, x.dtype)
    while True:
        pieces, blocks = max(-(-length // piece), 1), -(-columns // _COLUMN_BLOCK)
        out, items = b.empty((outer, pieces, columns), x.dtype), outer * pieces * blocks
        b.launch_over(
            kernel,
            items,
            min(length, piece) * min(columns, _COLUMN_BLOCK) / 4 + 30,
            scratch_bytes=_COLUMN_BLOCK * 8,
            x=x,
            out=out,
            items=items,
            outer_stride=x.strides[0],
            stride=x.strides[1],
            length=length,
            columns=columns,
            pieces=pieces,
            blocks=blocks,
            divisor=divisor if pieces == 1 else 1.0,
        )
        if pieces == 1:
            return out
        x, length = out, pieces
