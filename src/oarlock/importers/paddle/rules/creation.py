"""Ops that make tensors from numbers: constants, ranges and masks."""

from typing import Any

import numpy as np

from oarlock.errors import ShapeError
from oarlock.importers.complex_rules import takes_complex
from oarlock.importers.formulas import diagonals
from oarlock.importers.paddle.registry import legacy, paddle_op, pir
from oarlock.importers.paddle.rules.common import scalar
from oarlock.ir import dims
from oarlock.ir.builder import GraphBuilder, Operand
from oarlock.ir.dims import Dim, Symbol
from oarlock.ir.graph import Value
from oarlock.ir.ops.elementwise import Cast
from oarlock.ir.ops.indexing import NonZero
from oarlock.ir.ops.movement import Reshape
from oarlock.ir.types import FLOAT32, FLOAT64, INT64

_SHAPE = "shape=ShapeTensor|ShapeTensorList"


def _number(value: Any, dtype: np.dtype) -> Any:
    """Files hold integers as text or as doubles, and the double nearest to the largest int64 lies beyond it."""
    if isinstance(value, str):
        value = int(value) if value.lstrip("-").isdigit() else complex(value) if "j" in value else float(value)
    if dtype == INT64 and isinstance(value, int | float) and np.isfinite(float(value)):
        return min(max(int(value), -(2**63)), 2**63 - 1)
    return value


@legacy("fill_constant", f"{_SHAPE} tensor=ValueTensor")
@legacy("empty", _SHAPE)
@pir("full", "_")
@pir("empty", "shape")
@pir("full_with_tensor", "tensor shape")
@takes_complex
def full(
    g: GraphBuilder,
    tensor: Value | None,
    shape: list[Dim],
    *,
    value: Any = 0,
    str_value: str = "",
    dtype: np.dtype = FLOAT32,
) -> Value:
    return g.full(shape, tensor or _number(str_value or value, dtype), dtype)


@pir("full_", "output _=output")
def full_in_place(g: GraphBuilder, *, shape: list[Dim], value: Any, dtype: np.dtype = FLOAT32) -> Value:
    return full(g, None, shape, value=value, dtype=dtype)


@paddle_op("fill_any_like / full_like fill")
@paddle_op("fill_zeros_like fill_zeros_like2 / empty_like")
@takes_complex
def full_like(g: GraphBuilder, x: Value, value: Operand = 0, *, dtype: np.dtype | None) -> Value:
    dtype = x.dtype if dtype is None else dtype
    return g.full(x.shape, _number(value, dtype), dtype)


@legacy("fill_any")
def fill(g: GraphBuilder, x: Value, *, value: Operand | None, value_float: float = 0, value_int: int = 0) -> Value:
    """Before Paddle 2.6, the value is there once for floats and once for integers."""
    if value is None:
        value = value_float if x.dtype.kind in "fc" else value_int
    return full_like(g, x, value, dtype=None)


@paddle_op("fill_constant_batch_size_like / full_batch_size_like")
def full_batch_size_like(
    g: GraphBuilder,
    input: Value,
    *,
    shape: list[Dim],
    value: Any = 0,
    str_value: str = "",
    dtype: np.dtype = FLOAT32,
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
) -> Value:
    shape[output_dim_idx] = input.shape[input_dim_idx]
    return full(g, None, shape, value=value, str_value=str_value, dtype=dtype)


@pir("full_int_array")
def full_int_array(g: GraphBuilder, *, value: list[int], dtype: np.dtype = INT64) -> Value:
    return g.constant(value, dtype)


@paddle_op("assign_value")
@pir("assign_value_", "output _=output")
def assign_value(
    g: GraphBuilder,
    *,
    shape: list[int],
    dtype: np.dtype,
    values: Any = None,
    bool_values: Any = None,
    fp32_values: Any = None,
    fp64_values: Any = None,
    int8_values: Any = None,
    int32_values: Any = None,
    int64_values: Any = None,
) -> Value:
    listed = values or bool_values or fp32_values or fp64_values or int8_values or int32_values or int64_values or []
    return g.constant(np.reshape([_number(item, dtype) for item in listed] if dtype == INT64 else listed, shape), dtype)


def _whole(g: GraphBuilder, x: Value) -> Dim | None:
    """The whole number that a one-element tensor holds, if its dtype or origin says that it is one."""
    if x.is_constant:
        number = x.array.item()
        return int(number) if float(number).is_integer() else None
    if x.dtype.kind == "i":
        return g.sizes(x)[0]
    is_copy = x.produced_by(Reshape) or x.produced_by(Cast)
    return _whole(g, x.operands[0]) if is_copy else None


@paddle_op("range / arange")
def arange(g: GraphBuilder, start: Value, end: Value, step: Value, *, dtype: np.dtype | None) -> Value:
    dtype = start.dtype if dtype is None else dtype
    if step.is_constant and not step.array.any():
        raise ShapeError("a range's step cannot be 0")
    first, last, stride = (_whole(g, x) for x in (start, end, step))
    exact = INT64 if dtype.kind != "f" and first is not None and stride is not None else FLOAT64
    if first is None or last is None or stride is None:
        ratio = g.div(g.sub(scalar(g, end, start.dtype), g.reshape(start, ())), scalar(g, step, start.dtype))
        (length,) = g.sizes(g.cast(g.elementwise("ceil", g.cast(ratio, FLOAT64)), INT64))
    else:
        divide = dims.ceil_div if dims.is_nonnegative(stride) else dims.signed_ceil_div
        length = divide(last - first, stride)
    counts = g.iota(dims.maximum(length, 0), dtype if (first, stride) == (0, 1) else exact)
    if (first, stride) == (0, 1):
        return counts
    return g.cast(g.add(g.mul(counts, scalar(g, step, exact)), scalar(g, start, exact)), dtype)


@pir("range_v2")
def closed_range(g: GraphBuilder, start: Value, end: Value, step: Value, *, dtype: np.dtype) -> Value:
    """Unlike `arange`, it includes its end."""
    first, last, stride = (scalar(g, x, dtype) for x in (start, end, step))
    (steps,) = g.sizes(g.cast(g.div(g.sub(last, first), stride), INT64))
    return g.add(g.mul(g.iota(steps + 1, dtype), stride), first)


@paddle_op("linspace")
def linspace(g: GraphBuilder, start: Value, stop: Value, num: Dim, *, dtype: np.dtype | None) -> Value:
    dtype = start.dtype if dtype is None else dtype
    first, last = (g.cast(scalar(g, x, dtype), FLOAT64) for x in (start, stop))
    step, counts = g.div(g.sub(last, first), dims.maximum(num - 1, 1)), g.iota(num, FLOAT64)
    rising, falling = g.add(first, g.mul(counts, step)), g.sub(last, g.mul(g.sub(num - 1, counts), step))
    is_early = g.elementwise("lt", counts, dims.maximum(num // 2, 1))  # Counting from both ends makes both exact.
    return g.cast(g.where(is_early, rising, falling), dtype)


@paddle_op("logspace")
def logspace(g: GraphBuilder, start: Value, stop: Value, num: Dim, base: Value, *, dtype: np.dtype) -> Value:
    powers = linspace(g, g.cast(start, dtype), g.cast(stop, dtype), num, dtype=FLOAT64)
    return g.cast(g.elementwise("pow", g.cast(scalar(g, base, dtype), FLOAT64), powers), dtype)


@paddle_op("eye")
@takes_complex
def eye(g: GraphBuilder, num_rows: Dim, num_columns: Dim = -1, *, dtype: np.dtype = FLOAT32) -> Value:
    columns = dims.if_negative(num_columns, num_rows, num_columns)
    return g.cast(g.elementwise("eq", diagonals(g, num_rows, columns), 0), dtype)


@paddle_op("tril_indices", "-> out", test="le")
@paddle_op("triu_indices", "rows=row cols=col -> out", test="ge")
def triangle_indices(
    g: GraphBuilder, *, rows: int, cols: int, test: str, offset: int = 0, dtype: np.dtype = INT64
) -> Value:
    places = g.apply(NonZero(Symbol()), g.elementwise(test, diagonals(g, rows, cols), offset))
    return g.cast(g.transpose(places, (1, 0)), dtype)


@paddle_op("one_hot_v2 / one_hot", "depth=depth_tensor")
def one_hot(
    g: GraphBuilder, x: Value, depth: Dim, *, dtype: np.dtype = FLOAT32, allow_out_of_range: bool = False
) -> Value:
    if depth == -1:
        (depth,) = g.sizes(g.add(g.reduce("max", x, range(x.rank)), 1))
    classes = g.iota(depth)
    labels = g.cast(x, INT64) if allow_out_of_range else g.gather(classes, x, 0, wraps=False)  # Checks each one.
    return g.cast(g.elementwise("eq", g.unsqueeze(labels, -1), classes), dtype)


@legacy("one_hot", "depth=depth_tensor")
def one_hot_of_column(
    g: GraphBuilder, x: Value, depth: Dim, *, dtype: np.dtype = FLOAT32, allow_out_of_range: bool = False
) -> Value:
    return one_hot(g, g.squeeze(x, [-1]), depth, dtype=dtype, allow_out_of_range=allow_out_of_range)


@paddle_op("sequence_mask", "maxlen=MaxLenTensor -> Y")
def sequence_mask(g: GraphBuilder, x: Value, maxlen: Dim = -1, *, out_dtype: np.dtype = INT64) -> Value:
    if dims.is_negative(maxlen):
        (maxlen,) = g.sizes(g.cast(g.reduce("max", x, range(x.rank)), INT64))
    return g.cast(g.elementwise("lt", g.iota(maxlen, x.dtype), g.unsqueeze(x, -1)), out_dtype)
