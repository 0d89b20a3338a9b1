"""Reductions. A long one with few results goes in pieces, which a second launch combines in a fixed order."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from oarlock.backends.cuda.codegen.code import Code, Index, tile_side
from oarlock.backends.cuda.codegen.pointwise import apply, filled, type_name, widened
from oarlock.backends.cuda.execution.binder import Binder
from oarlock.backends.cuda.kernels.gemm import parts_for
from oarlock.backends.cuda.kernels.registry import lowers
from oarlock.backends.lowering.axes import cube_shape, reduce_by_runs
from oarlock.backends.lowering.registry import on_anything
from oarlock.backends.lowering.tensor import Tensor
from oarlock.backends.lowering.views import reshape
from oarlock.ir.ops.reduction import ArgReduce, Reduce
from oarlock.ir.types import BOOL, FLOAT16, INT32, INT64, TensorType

_TILE = 2048
_LEAST_STEPS = 8  # In one piece.
_COMBINES = {"sum": ("add", "add"), "prod": ("mul", "mul"), "max": ("max", "larger"), "min": ("min", "smaller")}


def _accepts(op: Reduce, x: TensorType) -> bool:
    kinds = {"mean": "f", "sum": "fiu", "prod": "fiu"}.get(op.kind, "fiub")
    return x.dtype != FLOAT16 and x.dtype.kind in kinds and bool(op.axes)


class _Cube:
    """Tiles of [outer, length, inner], with the length down their rows and the results along their columns."""

    def __init__(self, b: Binder, x: Tensor) -> None:
        self.is_flipped = x.shape[2] == 1  # Each result comes from one row, so rows take the place of columns.
        self.x = x = x.transposed((2, 1, 0)) if self.is_flipped else x
        width = _TILE // tile_side(x.shape[1], 1, _TILE) if self.is_flipped else tile_side(x.shape[2], 1, 64)
        self.width = b.settled(("width", self.is_flipped), width)
        self.height = _TILE // self.width
        self.steps, self.column_tiles = -(-x.shape[1] // self.height), -(-x.shape[2] // self.width)
        self.dtype = INT32 if x.dtype == BOOL else widened(x.dtype)

    def start(self, k: Code, pieces: int = 1) -> None:
        k.grid(outer=self.x.shape[0], piece=pieces, column_tile=self.column_tiles)
        self.column = k.columns("column", "column_tile", self.width, k.size("columns", self.x.shape[2]))

    def load(self, k: Code, step: str) -> Index:
        """Sets `x`, and gives its places along the length."""
        place = k.rows("place", step, self.height, k.size("length", self.x.shape[1]))
        k.let("x", f"{k.load('x', self.x, Index('outer'), place, self.column)}.to({type_name(self.dtype)})")
        return place

    def store(self, k: Code, out: Tensor, y: str) -> None:
        out = out.transposed((2, 1, 0)) if self.is_flipped else out
        k.store("out", out, f"{y}[None, :]", Index("outer"), Index("piece"), self.column)


def _identity(kind: str, dtype: np.dtype) -> float:
    if kind in ("sum", "prod"):
        return kind == "prod"
    lowest, highest = (-math.inf, math.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return lowest if kind == "max" else highest


@lowers(Reduce, accepts=_accepts)
def reduce(b: Binder, op: Reduce, x: Tensor) -> Tensor:
    return reduce_by_runs(b, x, op.axes, partial(_reduce_middle, b, op.kind))


def _reduce_middle(b: Binder, kind: str, x: Tensor) -> Tensor:
    """[outer, length, inner] -> [outer, 1, inner]"""
    divisor, kind = (x.shape[1], "sum") if kind == "mean" else (None, kind)
    cube = _Cube(b, x)
    pieces = parts_for(b, max(cube.x.shape[0] * cube.column_tiles, 1), cube.steps, _LEAST_STEPS)
    if b.settled("split", pieces > 1):
        cube = _Cube(b, _fold(b, kind, cube, pieces, None))
    return _fold(b, kind, cube, 1, divisor)


def _fold(b: Binder, kind: str, cube: _Cube, pieces: int, divisor: int | None) -> Tensor:
    outer, _, inner = cube.x.shape[:: -1 if cube.is_flipped else 1]
    out, k = b.empty((outer, pieces, inner), widened(cube.x.dtype)), b.code("reduce")
    function, combine = _COMBINES[kind]
    cube.start(k, pieces)
    identity = _identity(kind, cube.dtype) if out.dtype != BOOL else kind == "min"
    k.let("totals", filled((cube.height, cube.width), identity, cube.dtype))
    share = k.integer("share", -(-cube.steps // pieces))
    with k.loop("step", f"piece * {share}", f"(piece + 1) * {share}") as step:
        place = cube.load(k, step)
        k.let("totals", f"tl.where({place.mask}, {apply(str, function, cube.dtype, 'totals', 'x')}, totals)")
    k.let("y", f"tl.reduce(totals, 0, {combine})")
    if kind in ("max", "min") and cube.dtype.kind == "f":  # Triton's reductions pass over NaN.
        k.let("y", "y + tl.reduce(tl.where(totals != totals, totals, 0.0), 0, add)")
    if divisor is not None:
        k.let("y", apply(str, "div", cube.dtype, "y", f"{k.integer('count', divisor)}.to({type_name(cube.dtype)})"))
    cube.store(k, out, "y")
    b.launch(k)
    return out


@lowers(ArgReduce, accepts=on_anything)
def arg_reduce(b: Binder, op: ArgReduce, x: Tensor) -> Tensor:
    """Finds the best value, and then the first place that holds it."""
    x = reshape(b, x, cube_shape(x.shape, op.axis))
    best, cube, k = _reduce_middle(b, op.kind, x), _Cube(b, x), b.code("locate")
    best, out = best.transposed((2, 1, 0)) if cube.is_flipped else best, b.result()
    cube.start(k)
    k.let("best", f"{k.load('best', best, Index('outer'), Index('piece'), cube.column)}.to({type_name(cube.dtype)})")
    k.let("firsts", filled((cube.height, cube.width), np.iinfo(INT64).max, INT64))
    with k.loop("step", k.integer("steps", cube.steps)) as step:
        place = cube.load(k, step)
        k.let("firsts", f"tl.where({place.mask} & ((x == best) | (x != x)), tl.minimum(firsts, {place}), firsts)")
    cube.store(k, reshape(b, out, (x.shape[0], 1, x.shape[2])), k.let("y", "tl.reduce(firsts, 0, smaller)"))
    b.launch(k)
    return out
