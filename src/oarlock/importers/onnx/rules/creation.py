"""Tensors made from attributes and sizes."""

import numpy as np

from oarlock.errors import ShapeError
from oarlock.importers.formulas import diagonals
from oarlock.importers.onnx.arguments import require
from oarlock.importers.onnx.registry import onnx_op
from oarlock.ir import dims
from oarlock.ir.builder import GraphBuilder, normal_axis
from oarlock.ir.dims import Dim
from oarlock.ir.graph import Value
from oarlock.ir.types import FLOAT32, FLOAT64, INT64


@onnx_op("Constant")
def constant(
    g: GraphBuilder,
    *,
    value: Value | None,
    sparse_value: Value | None,
    value_int: Value | None,
    value_float: Value | None,
    value_ints: Value | None,
    value_floats: Value | None,
) -> Value:
    integers = value_ints and g.cast(value_ints, INT64)  # An empty list does not show its dtype.
    given = [x for x in (value, sparse_value, value_int, value_float, integers, value_floats) if x]
    if len(given) != 1:
        raise ShapeError(f"it must have one value, but has {len(given)}")
    return given[0]


@onnx_op("ConstantOfShape")
def constant_of_shape(g: GraphBuilder, shape: list[Dim], *, value: Value | None) -> Value:
    return g.full(shape, value or 0, value.dtype if value else FLOAT32)


@onnx_op("Range", ignores="stash_type")
def arange(g: GraphBuilder, start: Value, limit: Value, delta: Value) -> Value:
    first, end, step = (g.reshape(x, ()) for x in (start, limit, delta))
    require(g, g.elementwise("ne", step, 0), "a range's step cannot be 0")
    if start.dtype.kind == "f":
        turns = g.div(g.cast(g.sub(end, first), FLOAT64), g.cast(step, FLOAT64))
        (count,) = g.sizes(g.cast(g.elementwise("ceil", turns), INT64))
    else:
        (a,), (b,), (c,) = (g.sizes(g.cast(x, INT64)) for x in (first, end, step))
        count = dims.ceil_div(b - a, c) if dims.is_nonnegative(c) else dims.signed_ceil_div(b - a, c)
    return g.add(g.mul(g.iota(dims.maximum(count, 0), step.dtype), step), first)


@onnx_op("EyeLike")
def eye_like(g: GraphBuilder, x: Value, *, dtype: np.dtype | None, k: int = 0) -> Value:
    rows, columns = x.shape
    return g.cast(g.elementwise("eq", diagonals(g, rows, columns), k), dtype or x.dtype)


@onnx_op("Trilu")
def triangle(g: GraphBuilder, x: Value, k: Value | None, *, upper: bool = True) -> Value:
    kept = g.elementwise("ge" if upper else "le", diagonals(g, x.shape[-2], x.shape[-1]), g.full((), k or 0, INT64))
    return g.where(kept, x, 0)


@onnx_op("OneHot")
def one_hot(g: GraphBuilder, indices: Value, depth: Dim, values: Value, *, axis: int = -1) -> Value:
    axis, indices = normal_axis(axis, indices.rank + 1), g.cast(indices, INT64)
    places = g.where(g.elementwise("lt", indices, 0), g.add(indices, depth), indices)
    classes = g.reshape(g.iota(depth), (depth, *[1] * (indices.rank - axis)))
    off, on = (g.reshape(x, ()) for x in g.split(values, 0, [1, 1]))
    return g.where(g.elementwise("eq", g.unsqueeze(places, axis), classes), on, off)
