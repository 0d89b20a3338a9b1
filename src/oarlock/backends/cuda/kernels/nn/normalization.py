"""Softmax and normalisation along the last axis. A row that fits in one tile is read once, and stays in registers."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from oarlock.backends.cuda.codegen.maths import Combine, divide, exp, fold, full, log, maximum, sqrt, where
from oarlock.backends.cuda.codegen.values import Index, Like, Val, in_range
from oarlock.backends.cuda.kernels.common.output import Output
from oarlock.backends.cuda.kernels.common.tiling import tile_side
from oarlock.backends.cuda.kernels.registry import lowers
from oarlock.backends.cuda.launching.builder import LaunchBuilder
from oarlock.backends.lowering.extents import ceil_div, fixed, product
from oarlock.backends.lowering.tensor import Tensor
from oarlock.ir.ops.reduction import Normalize, Softmax, SoftmaxFactors
from oarlock.ir.types import FLOAT32, TensorType

_WIDEST = 4096
_LEAST_ELEMENTS = 1024  # In a tile, so that short rows share a task.

Elementwise = Callable[[Val], Val]


class _Rows:
    """Starts a kernel in which each task has some whole rows of `x`."""

    def __init__(self, b: LaunchBuilder, name: str, x: Tensor) -> None:
        rows, length = product(x.shape[:-1]), fixed(x.shape[-1])
        self._width = b.first_choice("width", tile_side(length, 1 if b.is_static(length) else 128, _WIDEST))
        self._x, self._height = x, max(_LEAST_ELEMENTS // self._width, 1)
        self.k = k = b.kernel(name, warps=8 if self._width == _WIDEST else 4)
        (row_tile,) = k.grid(row_tile=ceil_div(rows, self._height))
        self.row = k.rows("row", row_tile, self._height, k.integer("rows", rows)).over(len(x.shape) - 1)
        self.length = k.size("length", length)
        self._whole = self._load(0) if b.is_static(length) and length <= self._width else None

    @contextmanager
    def tiles(self) -> Iterator[tuple[Val, Index]]:
        """A loop along the rows, which gives each tile's elements and its columns."""
        if self._whole:
            yield self._whole
            return
        with self.k.loop("tile", self.k.integer("tiles", ceil_div(self._x.shape[-1], self._width))) as tile:
            yield self._load(tile)

    def sum(self, term: Elementwise) -> Val:
        return self._reduce(term, 0, operator.add, "add")

    def max(self) -> Val:
        return self._reduce(lambda x: x, -math.inf, maximum, "larger")

    def write(self, output: Output, result: Elementwise) -> None:
        with self.tiles() as (x, column):
            output.write(self.k, self.k.let("y", result(x)), self.row, column)

    def _reduce(self, term: Elementwise, identity: float, between: Callable[[Val, Val], Val], within: Combine) -> Val:
        """Combines the terms first `between` tiles, and then `within` the one that is left."""
        totals = self.k.variable("totals", full((self._height, self._width), identity))
        with self.tiles() as (x, column):
            totals.value = where(in_range(column), between(totals.value, term(x)), totals.value)
        return self.k.let("total", fold(totals.value, 1, within).as_column())

    def _load(self, tile: Like) -> tuple[Val, Index]:
        column = self.k.columns("column", tile, self._width, self.length)
        return self.k.load("x", self._x, self.row, column), column


def _is_along_rows(op: Softmax | Normalize, x: TensorType) -> bool:
    return x.dtype == FLOAT32 and (op.axes if isinstance(op, Normalize) else (op.axis,)) == (x.rank - 1,)


def _peak_and_total(rows: _Rows) -> tuple[Val, Val]:
    """The peak passes over NaN, but the total does not."""
    peak = rows.max()
    return peak, rows.sum(lambda x: exp(x - peak))


@lowers(Softmax, accepts=_is_along_rows, takes_epilogue=True)
def softmax(b: LaunchBuilder, op: Softmax, logits: Tensor) -> Tensor:
    output, rows = Output(b), _Rows(b, op.name.lower(), logits)
    peak, total = _peak_and_total(rows)
    rows.write(output, lambda x: x - peak - log(total) if op.log else exp(x - peak) / total)
    b.launch(rows.k)
    return output.tensor


@lowers(SoftmaxFactors)
def softmax_factors(b: LaunchBuilder, op: SoftmaxFactors, logits: Tensor) -> tuple[Tensor, Tensor]:
    weights, scales, rows = b.result(0), b.result(1), _Rows(b, "softmax_factors", logits)
    k, (peak, total) = rows.k, _peak_and_total(rows)
    k.store("scales", scales.view(scales.shape[:-1], scales.strides[:-1]), 1.0 / total, rows.row)
    with rows.tiles() as (x, column):
        k.store("weights", weights, exp(x - peak), rows.row, column)
    b.launch(k)
    return weights, scales


@lowers(Normalize, accepts=_is_along_rows, takes_epilogue=True)
def normalize(b: LaunchBuilder, op: Normalize, features: Tensor) -> Tensor:
    output, rows = Output(b), _Rows(b, "normalize", features)
    k, length = rows.k, rows.length.to(FLOAT32)
    mean = k.let("mean", divide(rows.sum(lambda x: x), length))
    variance = rows.sum(lambda x: (x - mean) * (x - mean)) / length
    scale = k.let("scale", 1.0 / sqrt(variance + k.number("epsilon", op.epsilon)))
    rows.write(output, lambda x: (x - mean) * scale)
    b.launch(k)
    return output.tensor
