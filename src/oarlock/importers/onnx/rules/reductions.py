"""Reductions, running totals and ranking."""

import math
from typing import Literal, get_args

import numpy as np

from oarlock.importers import distinct, formulas
from oarlock.importers.onnx.registry import onnx_op
from oarlock.ir import dims
from oarlock.ir.builder import GraphBuilder, normal_axis
from oarlock.ir.dims import Dim
from oarlock.ir.graph import Value
from oarlock.ir.ops.reduction import Accumulate, ArgReduce, Scan, TopK
from oarlock.ir.types import FLOAT64

Kind = Literal["Sum", "Mean", "Prod", "Max", "Min", "L1", "L2", "SumSquare", "LogSum", "LogSumExp"]


def reduce(
    g: GraphBuilder,
    x: Value,
    axes: list[int] | None,
    *,
    kind: Kind,
    keepdims: bool = True,
    noop_with_empty_axes: bool = False,
) -> Value:
    """With `noop_with_empty_axes`, no axes means that each element is reduced alone: a norm still drops its sign."""
    along = sorted({normal_axis(axis, x.rank) for axis in axes or range(0 if noop_with_empty_axes else x.rank)})
    if kind == "Prod" and along == [0] and x.rank == 1 and (sizes := g.known_elements(x)) is not None:
        y = g.size_tensor([dims.product(sizes)], x.dtype)
    else:
        y = g.cast(_reduced(g, kind, x, along), x.dtype)
    return y if keepdims else g.squeeze(y, along)


for _kind in get_args(Kind):
    onnx_op(f"Reduce{_kind}", kind=_kind)(reduce)


def _reduced(g: GraphBuilder, kind: Kind, x: Value, axes: list[int]) -> Value:
    def total(terms: Value) -> Value:
        return g.reduce("sum", terms, axes, keep=True)

    real = formulas.as_float(g, x, FLOAT64) if kind in ("L2", "LogSum", "LogSumExp") else x
    match kind:
        case "Sum":
            return total(x)
        case "Mean" | "Prod":
            return g.reduce("mean" if kind == "Mean" else "prod", x, axes, keep=True)
        case "Max":
            return g.reduce("max", _never_empty(g, x, axes, lowest=True), axes, keep=True)
        case "Min":
            return g.reduce("min", _never_empty(g, x, axes, lowest=False), axes, keep=True)
        case "L1":
            return total(g.elementwise("abs", x))
        case "L2":
            return formulas.vector_norm(g, real, 2, axes, keep=True)
        case "SumSquare":
            return total(g.mul(x, x))
        case "LogSum":
            return g.elementwise("log", total(real))
        case "LogSumExp":
            return formulas.log_sum_exp(g, _never_empty(g, real, axes, lowest=True), axes, keep=True)


def _never_empty(g: GraphBuilder, x: Value, axes: list[int], lowest: bool) -> Value:
    """`x`, with its dtype's lowest or highest number added along each axis that is empty, or that data may empty."""
    if x.dtype.kind == "b":
        return x
    bounds = (-math.inf, math.inf) if x.dtype.kind == "f" else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    at_risk = [size == 0 or not all(symbol.of_input for symbol in dims.symbols_in(size)) for size in x.shape]
    pads = ((0, int(axis in axes and at_risk[axis])) for axis in range(x.rank))
    return g.pad(x, pads, fill=bounds[not lowest])


@onnx_op("ArgMax", kind="max")
@onnx_op("ArgMin", kind="min")
def arg_reduce(
    g: GraphBuilder,
    x: Value,
    *,
    kind: Literal["max", "min"],
    axis: int = 0,
    keepdims: bool = True,
    select_last_index: bool = False,
) -> Value:
    axis = normal_axis(axis, x.rank)
    index = g.apply(ArgReduce(kind, axis), g.flip(x, [axis] if select_last_index else []))
    index = g.sub(x.shape[axis] - 1, index) if select_last_index else index
    return index if keepdims else g.squeeze(index, [axis])


@onnx_op("CumSum", kind="sum")
@onnx_op("CumProd", kind="prod")
def cumulative(
    g: GraphBuilder,
    x: Value,
    axis: int,
    *,
    kind: Literal["sum", "prod"],
    exclusive: bool = False,
    reverse: bool = False,
) -> Value:
    axis = normal_axis(axis, x.rank)
    return formulas.scanned(g, Scan(kind, axis), x, axis, exclusive, reverse, empty=int(kind == "prod"))


@onnx_op("LogCumSumExp")
def log_cumulative_sum_exp(g: GraphBuilder, x: Value, *, axis: int = 0) -> Value:
    return g.apply(Accumulate("logaddexp", normal_axis(axis, x.rank)), x)


@onnx_op("TopK", ignores="sorted")
def top_k(g: GraphBuilder, x: Value, k: Dim, *, axis: int = -1, largest: bool = True) -> tuple[Value, ...]:
    return g.apply_all(TopK(k, normal_axis(axis, x.rank), largest), x)


@onnx_op("Unique")
def unique(g: GraphBuilder, x: Value, *, axis: int | None, sorted: bool = True) -> tuple[Value, ...]:
    return distinct.unique(g, x, axis, sorted)
