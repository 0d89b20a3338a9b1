"""Reductions, scans and sorting."""

from typing import Any, Literal

import numpy as np

from oarlock.importers.formulas import as_float, count_before, log_sum_exp, running_extremes, scanned, vector_norm
from oarlock.importers.mindir.arguments import Ints
from oarlock.importers.mindir.registry import mindir_op
from oarlock.ir.builder import GraphBuilder, normal_axis
from oarlock.ir.dims import Dim, product
from oarlock.ir.graph import Value
from oarlock.ir.ops.indexing import GatherElements
from oarlock.ir.ops.reduction import ArgReduce, ReduceKind, Scan, TopK
from oarlock.ir.types import BOOL, INT64


def _axes(x: Value, axis: Ints) -> Ints:
    """None named means all. A 0-D tensor lets its missing axis be named."""
    return axis if axis and x.rank else tuple(range(x.rank))


def _accumulated(g: GraphBuilder, x: Value, dtype: np.dtype | None) -> Value:
    return g.cast(x, dtype or (x.dtype if x.dtype.kind == "f" else INT64))


def _register_reduction(kind: ReduceKind, names: str, mint_name: str = "", on_bools: bool = False) -> None:
    @mindir_op(names)
    def reduce(g: GraphBuilder, x: Value, axis: Ints = (), keep_dims: bool = False, skip_mode: bool = False) -> Value:
        x = g.cast(x, BOOL) if on_bools else x
        return x if skip_mode and not axis else g.reduce(kind, x, _axes(x, axis), keep_dims)

    @mindir_op(mint_name)
    def reduce_ext(
        g: GraphBuilder, x: Value, dim: Ints = (), keepdim: bool = False, dtype: np.dtype | None = None
    ) -> Value:
        return g.reduce(kind, _accumulated(g, x, dtype), _axes(x, dim), keepdim)


_register_reduction("sum", "ReduceSum", "SumExt")
_register_reduction("mean", "ReduceMean", "MeanExt")
_register_reduction("prod", "ReduceProd", "ProdExt")
_register_reduction("max", "ReduceMax Max")
_register_reduction("min", "ReduceMin Min")
_register_reduction("max", "ReduceAny Any AnyExt", on_bools=True)
_register_reduction("min", "ReduceAll", on_bools=True)


def _register_extreme(kind: Literal["max", "min"], index: str, index_ext: str, both: str, both_ext: str) -> None:
    def place(g: GraphBuilder, x: Value, axis: int, keep: bool) -> Value:
        x = g.with_rank(x, 1)
        found = g.apply(ArgReduce(kind, normal_axis(axis, x.rank)), x)
        return found if keep else g.squeeze(found, [axis])

    @mindir_op(index)
    def index_only(g: GraphBuilder, x: Value, axis: int = -1, output_type: np.dtype | None = None) -> Value:
        return g.cast(place(g, x, axis, False), output_type or np.int32)

    @mindir_op(index_ext)
    def index_only_ext(g: GraphBuilder, x: Value, dim: int | None = None, keepdim: bool = False) -> Value:
        if dim is None:
            return g.reshape(place(g, g.reshape(x, [x.size]), 0, False), (1,) * (x.rank * keepdim))
        return place(g, x, dim, keepdim)

    @mindir_op(both, ignores="dimension")
    def index_and_value(g: GraphBuilder, x: Value, axis: int = 0, keep_dims: bool = False) -> tuple[Value, Value]:
        return place(g, x, axis, keep_dims), g.reduce(kind, x, _axes(x, (axis,)), keep_dims)

    @mindir_op(both_ext)
    def value_and_index(g: GraphBuilder, x: Value, dim: int, keepdim: bool = False) -> tuple[Value, ...]:
        return index_and_value(g, x, dim, keepdim)[::-1]


_register_extreme("max", "Argmax", "ArgMaxExt", "ArgMaxWithValue", "MaxDim")
_register_extreme("min", "Argmin", "ArgMinExt", "ArgMinWithValue", "MinDim")


def _register_scan(kind: Literal["sum", "prod"], name: str, identity: int) -> None:
    @mindir_op(name)
    def scan(g: GraphBuilder, x: Value, axis: int, exclusive: bool = False, reverse: bool = False) -> Value:
        axis = normal_axis(axis, x.rank)
        return scanned(g, Scan(kind, axis), x, axis, exclusive, reverse, identity)


_register_scan("sum", "CumSum", 0)
_register_scan("prod", "CumProd", 1)


@mindir_op("CumsumExt")
def running_sum(g: GraphBuilder, x: Value, dim: int, dtype: np.dtype | None = None) -> Value:
    return g.apply(Scan("sum", normal_axis(dim, x.rank)), _accumulated(g, x, dtype))


def _register_running_extreme(function: Literal["maximum", "minimum"], names: str) -> None:
    @mindir_op(names)
    def running(g: GraphBuilder, x: Value, axis: int | None, *, dim: int = 0) -> tuple[Value, Value]:
        return running_extremes(g, function, x, dim if axis is None else axis)  # Release 2.0 says `dim`.


_register_running_extreme("maximum", "Cummax")
_register_running_extreme("minimum", "Cummin CumminExt")


@mindir_op("CountNonZero")
def count_nonzero(g: GraphBuilder, x: Value, dims: Ints = ()) -> Value:
    return g.reduce("sum", g.cast(g.cast(x, BOOL), INT64), _axes(x, dims))


@mindir_op("SearchSorted")
def search_sorted(
    g: GraphBuilder, x: Value, values: Value, sorter: Value | None = None, dtype: np.dtype = INT64, right: bool = False
) -> Value:
    ordered = g.apply(GatherElements(x.rank - 1), x, sorter) if sorter else x
    rows = g.cast(values if x.rank > 1 else g.reshape(values, [values.size]), x.dtype)
    return g.cast(g.reshape(count_before(g, ordered, rows, right), values.shape), dtype)


@mindir_op("VarMean")
def variance_and_mean(
    g: GraphBuilder, x: Value, dim: Ints = (), correction: int = 1, keepdim: bool = False
) -> tuple[Value, Value]:
    axes = _axes(x, dim)
    deviation = g.sub(x, g.reduce("mean", x, axes, keep=True))
    freedom = product(x.shape[axis] for axis in axes) - correction
    variance = g.div(g.reduce("sum", g.mul(deviation, deviation), axes, keepdim), freedom)
    return variance, g.reduce("mean", x, axes, keepdim)


@mindir_op("StdMean ReduceStd")
def deviation_and_mean(
    g: GraphBuilder, x: Value, axis: Ints = (), unbiased: int = 1, keep_dims: bool = False
) -> tuple[Value, Value]:
    variance, mean = variance_and_mean(g, x, axis, unbiased, keep_dims)
    return g.elementwise("sqrt", variance), mean


@mindir_op("Var")
def variance(g: GraphBuilder, x: Value, dim: Ints = (), correction: int = 1, keepdim: bool = False) -> Value:
    return variance_and_mean(g, x, dim, correction, keepdim)[0]


@mindir_op("Std")
def deviation(g: GraphBuilder, x: Value, dim: Ints = (), correction: int = 1, keepdim: bool = False) -> Value:
    return deviation_and_mean(g, x, dim, correction, keepdim)[0]


@mindir_op("Norm LinalgVectorNorm")
def norm(
    g: GraphBuilder, x: Value, p: float = 2, dim: Ints = (), keepdim: bool = False, dtype: np.dtype | None = None
) -> Value:
    return vector_norm(g, g.cast(x, dtype) if dtype else as_float(g, x), p, _axes(x, dim), keepdim)


@mindir_op("Cdist")
def distances(g: GraphBuilder, x: Value, y: Value, p: float = 2) -> Value:
    return norm(g, g.sub(g.unsqueeze(x, -2), g.unsqueeze(y, -3)), p, (-1,))


@mindir_op("LpNorm")
def floored_norm(
    g: GraphBuilder, x: Value, axis: Ints = (), p: float = 2, keep_dims: bool = False, epsilon: float = 1e-12
) -> Value:
    return g.maximum(norm(g, x, p, axis, keep_dims), epsilon)


@mindir_op("LpNormV2")
def floored_norm_v2(
    g: GraphBuilder, x: Value, p: float, dim: Ints = (), keepdim: bool = False, epsilon: float = 0
) -> Value:
    return floored_norm(g, x, dim, p, keepdim, epsilon)


@mindir_op("LogSumExp")
def logsumexp(g: GraphBuilder, x: Value, dim: Ints = (), keepdim: bool = False) -> Value:
    return log_sum_exp(g, x, _axes(x, dim), keepdim)


@mindir_op("TopK TopkExt")
def top_k(
    g: GraphBuilder, x: Value, k: Dim, dim: int = -1, largest: bool = True, sorted: Any = True
) -> tuple[Value, ...]:
    """Sorted results serve for unsorted ones too."""
    return g.apply_all(TopK(k, normal_axis(dim, x.rank), largest), x)


@mindir_op("Sort SortExt")
def sort(g: GraphBuilder, x: Value, axis: int = -1, descending: bool = False, stable: Any = True) -> tuple[Value, ...]:
    return top_k(g, x, x.shape[axis], axis, descending)


@mindir_op("ArgSort")
def sorting_order(g: GraphBuilder, x: Value, dim: int = -1, descending: bool = False, stable: Any = True) -> Value:
    return sort(g, x, dim, descending)[1]
