"""Reductions. A long one with few results is split into parts, which a second launch combines in a fixed order."""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from oarlock.backends.cuda.codegen.builder import KernelBuilder
from oarlock.backends.cuda.codegen.maths import Combine, fold, full, is_nan, minimum, where
from oarlock.backends.cuda.codegen.pointwise import apply
from oarlock.backends.cuda.codegen.values import Index, Val, in_range, widened
from oarlock.backends.cuda.kernels.common.splitting import count_parts
from oarlock.backends.cuda.kernels.common.tiling import tile_side
from oarlock.backends.cuda.kernels.registry import lowers
from oarlock.backends.cuda.launching.builder import LaunchBuilder
from oarlock.backends.lowering.axes import cube_shape, reduce_by_runs
from oarlock.backends.lowering.extents import ceil_div, fixed_shape
from oarlock.backends.lowering.registry import on_anything
from oarlock.backends.lowering.tensor import Tensor
from oarlock.backends.lowering.views import reshape
from oarlock.ir.ops.reduction import ArgReduce, Reduce
from oarlock.ir.types import BOOL, FLOAT16, INT32, INT64, TensorType

_TILE_ELEMENTS = 2048
_LEAST_STEPS = 8  # In one part.
_COMBINES: dict[str, tuple[str, Combine]] = {  # Between two tiles, and within one.
    "sum": ("add", "add"),
    "prod": ("mul", "mul"),
    "max": ("max", "larger"),
    "min": ("min", "smaller"),
}


class _Results(NamedTuple):
    """The results that one task computes, as an index into [outer, parts, inner]."""

    outer: Index
    part: Index
    column: Index


class _Cube:
    """A tensor of [outer, length, inner], cut into tiles. A tile has a column for each result, and steps down them."""

    def __init__(self, b: LaunchBuilder, x: Tensor) -> None:
        self.shape = fixed_shape(x.shape)
        self._is_flipped = x.shape[2] == 1  # With nothing after the reduced axis, the columns run along `outer`.
        self._x = self.oriented(x)
        self._outer, self._length, self._columns = fixed_shape(self._x.shape)
        if self._is_flipped:
            width = _TILE_ELEMENTS // tile_side(self._length, 1, _TILE_ELEMENTS)
        else:
            width = tile_side(self._columns, 1, 64)
        self._width = b.first_choice(("width", self._is_flipped), width)
        self._height = _TILE_ELEMENTS // self._width
        self.tile_shape = self._height, self._width
        self.steps = ceil_div(self._length, self._height)
        self.tiles = self._outer * ceil_div(self._columns, self._width)
        self.result_dtype = widened(x.dtype)
        self.dtype = INT32 if x.dtype == BOOL else self.result_dtype  # Of the arithmetic.

    def oriented(self, x: Tensor) -> Tensor:
        """A tensor of three axes, in the order that the tiles have them."""
        return x.transposed((2, 1, 0)) if self._is_flipped else x

    def grid(self, k: KernelBuilder, parts: int = 1) -> _Results:
        outer, part, tile = k.grid(outer=self._outer, part=parts, column_tile=ceil_div(self._columns, self._width))
        column = k.columns("column", tile, self._width, k.size("columns", self._columns))
        return _Results(Index(outer), Index(part), column)

    def load(self, k: KernelBuilder, results: _Results, step: Val) -> tuple[Val, Index]:
        """A step's tile, and its positions along the reduced axis."""
        position = k.rows("position", step, self._height, k.size("length", self._length))
        return k.let("x", k.load("x", self._x, results.outer, position, results.column).to(self.dtype)), position

    def store(self, k: KernelBuilder, out: Tensor, y: Val, results: _Results) -> None:
        k.store("out", self.oriented(out), y.as_row(), *results)


def _accepts(op: Reduce, x: TensorType) -> bool:
    kinds = {"mean": "f", "sum": "fiu", "prod": "fiu"}.get(op.kind, "fiub")
    return x.dtype != FLOAT16 and x.dtype.kind in kinds and bool(op.axes)


@lowers(Reduce, accepts=_accepts)
def reduce(b: LaunchBuilder, op: Reduce, x: Tensor) -> Tensor:
    return reduce_by_runs(b, x, op.axes, partial(_reduce_middle, b, op.kind))


def _reduce_middle(b: LaunchBuilder, kind: str, x: Tensor) -> Tensor:
    """[outer, length, inner] -> [outer, 1, inner]"""
    cube = _Cube(b, x)
    divisor, kind = (cube.shape[1], "sum") if kind == "mean" else (None, kind)
    parts = count_parts(b, max(cube.tiles, 1), cube.steps, _LEAST_STEPS)
    if b.first_choice("split", parts > 1):
        cube = _Cube(b, _reduce_parts(b, kind, cube, parts))
    return _reduce_parts(b, kind, cube, 1, divisor)


def _reduce_parts(b: LaunchBuilder, kind: str, cube: _Cube, parts: int, divisor: int | None = None) -> Tensor:
    """[outer, length, inner] -> [outer, parts, inner]"""
    out, k = b.empty((cube.shape[0], parts, cube.shape[2]), cube.result_dtype), b.kernel("reduce")
    function, combine = _COMBINES[kind]
    results = cube.grid(k, parts)
    identity = _identity(kind, cube.dtype) if out.dtype != BOOL else kind == "min"
    totals = k.variable("totals", full(cube.tile_shape, identity, cube.dtype))
    part, steps_per_part = results.part.value, k.integer("steps_per_part", ceil_div(cube.steps, parts))
    with k.loop("step", part * steps_per_part, (part + 1) * steps_per_part) as step:
        x, position = cube.load(k, results, step)
        totals.value = where(in_range(position), apply(k, function, cube.dtype, totals.value, x), totals.value)
    y = k.let("y", fold(totals.value, 0, combine))
    if kind in ("max", "min") and cube.dtype.kind == "f":  # The fold passed over NaN, so add it back.
        y = k.let("y", y + fold(where(is_nan(totals.value), totals.value, 0.0), 0, "add"))
    if divisor is not None:
        y = k.let("y", apply(k, "div", cube.dtype, y, k.integer("divisor", divisor).to(cube.dtype)))
    cube.store(k, out, y, results)
    b.launch(k)
    return out


def _identity(kind: str, dtype: np.dtype) -> float:
    if kind in ("sum", "prod"):
        return kind == "prod"
    lowest, highest = (-math.inf, math.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return lowest if kind == "max" else highest


@lowers(ArgReduce, accepts=on_anything)
def arg_reduce(b: LaunchBuilder, op: ArgReduce, x: Tensor) -> Tensor:
    """Finds the best value, and then the first position that holds it."""
    x = reshape(b, x, cube_shape(x.shape, op.axis))
    best_values, cube = _reduce_middle(b, op.kind, x), _Cube(b, x)
    out, k = b.result(), b.kernel("locate")
    results = cube.grid(k)
    best = k.let("best", k.load("best", cube.oriented(best_values), *results).to(cube.dtype))
    firsts = k.variable("firsts", full(cube.tile_shape, np.iinfo(INT64).max, INT64))
    with k.loop("step", k.integer("steps", cube.steps)) as step:
        tile, position = cube.load(k, results, step)
        is_best = in_range(position) & (tile.equals(best) | is_nan(tile))
        firsts.value = where(is_best, minimum(firsts.value, position.value), firsts.value)
    cube.store(k, reshape(b, out, best_values.shape), k.let("y", fold(firsts.value, 0, "smaller")), results)
    b.launch(k)
    return out
