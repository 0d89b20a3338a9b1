"""Operators that make a tensor from sizes and numbers."""

from typing import Any

import numpy as np

from oarlock.importers.formulas import as_float, diagonals
from oarlock.importers.mindir.arguments import Dims, as_tensor
from oarlock.importers.mindir.registry import mindir_op
from oarlock.importers.mindir.rules.arithmetic import promoted
from oarlock.ir import dims
from oarlock.ir.builder import GraphBuilder, Operand, normal_axis
from oarlock.ir.dims import Dim
from oarlock.ir.graph import Value
from oarlock.ir.types import FLOAT32, FLOAT64, INT64


@mindir_op("FillV2 FillScalar FillTensor")
def fill(g: GraphBuilder, shape: Dims, value: Operand, dtype: np.dtype | None = None) -> Value:
    return g.full(shape, value, dtype or as_tensor(g, value).dtype)


@mindir_op("Fill")
def typed_fill(g: GraphBuilder, dtype: np.dtype, shape: Dims, value: Operand) -> Value:
    return g.full(shape, value, dtype)


@mindir_op("FullLike")
def fill_like(g: GraphBuilder, x: Value, value: Operand, dtype: np.dtype | None = None) -> Value:
    return g.full(x.shape, value, dtype or x.dtype)


@mindir_op("NewFull")
def new_fill(g: GraphBuilder, x: Value, shape: Dims, value: Operand, dtype: np.dtype | None = None) -> Value:
    return g.full(shape, value, dtype or x.dtype)


def _register_fill(value: int, sized: str, like: str, new: str, writes: str = "") -> None:
    @mindir_op(sized)
    def by_shape(g: GraphBuilder, shape: Dims, dtype: np.dtype = FLOAT32) -> Value:
        return g.full(shape, value, dtype)

    @mindir_op(like, writes=writes)
    def by_example(g: GraphBuilder, x: Value, dtype: np.dtype | None = None) -> Value:
        return fill_like(g, x, value, dtype)

    @mindir_op(new)
    def by_both(g: GraphBuilder, x: Value, shape: Dims, dtype: np.dtype | None = None) -> Value:
        return new_fill(g, x, shape, value, dtype)


_register_fill(0, "Zeros", "ZerosLike ZerosLikeExt", "NewZeros", writes="InplaceZero")
_register_fill(1, "Ones", "OnesLike OnesLikeExt", "NewOnes")


@mindir_op("Range")
def steps(g: GraphBuilder, start: Operand, limit: Operand, delta: Operand, maxlen: Any = None) -> Value:
    first, end, step = (g.reshape(x, ()) for x in promoted(g, start, limit, delta))
    if first.dtype.kind == "f":
        distance = g.div(g.sub(g.cast(end, FLOAT64), g.cast(first, FLOAT64)), g.cast(step, FLOAT64))
        (count,) = g.sizes(g.cast(g.elementwise("ceil", g.cast(distance, first.dtype)), INT64))
    else:
        (low,), (high,), (stride,) = map(g.sizes, (first, end, step))
        count = high - low if stride == 1 else dims.signed_ceil_div(high - low, stride)
    return g.add(g.mul(g.iota(dims.maximum(count, 0), first.dtype), step), first)


@mindir_op("Arange")
def typed_steps(g: GraphBuilder, start: Operand, end: Operand, step: Operand, dtype: np.dtype | None = None) -> Value:
    numbers = steps(g, start, end, step)
    return g.cast(numbers, dtype or numbers.dtype)


@mindir_op("LinSpace LinSpaceExt")
def evenly_spaced(g: GraphBuilder, start: Operand, stop: Operand, num: Dim, dtype: np.dtype | None = None) -> Value:
    first, last = (g.reshape(as_float(g, x), ()) for x in promoted(g, start, stop))
    step = g.div(g.sub(last, first), dims.maximum(num - 1, 1))
    return g.cast(g.add(g.mul(g.iota(num, first.dtype), step), first), dtype or first.dtype)


@mindir_op("Eye")
def eye(g: GraphBuilder, n: Dim, m: Dim, dtype: np.dtype = FLOAT32) -> Value:
    return g.cast(g.elementwise("eq", diagonals(g, n, m), 0), dtype)


@mindir_op("Diag")
def on_diagonal(g: GraphBuilder, x: Value) -> Value:
    is_diagonal = g.elementwise("eq", diagonals(g, x.size, x.size), 0)
    return g.reshape(g.where(is_diagonal, g.reshape(x, [x.size]), 0), x.shape * 2)


@mindir_op("Tril TrilExt")
def lower_triangle(g: GraphBuilder, x: Value, diagonal: Dim = 0) -> Value:
    return g.where(g.elementwise("le", diagonals(g, *x.shape[-2:]), diagonal), x, 0)


@mindir_op("Triu")
def upper_triangle(g: GraphBuilder, x: Value, diagonal: Dim = 0) -> Value:
    return g.where(g.elementwise("ge", diagonals(g, *x.shape[-2:]), diagonal), x, 0)


@mindir_op("OneHot OneHotExt")
def one_hot(g: GraphBuilder, indices: Value, depth: Dim, on: Value, off: Value, axis: int = -1) -> Value:
    """An index that is out of range gives a row of `off`."""
    axis = normal_axis(axis, indices.rank + 1)
    if depth == -1:
        (depth,) = g.sizes(g.add(g.reduce("max", indices, range(indices.rank)), 1))
    classes = g.reshape(g.iota(depth), (depth, *[1] * (indices.rank - axis)))
    return g.where(g.elementwise("eq", g.unsqueeze(g.cast(indices, INT64), axis), classes), on, off)
