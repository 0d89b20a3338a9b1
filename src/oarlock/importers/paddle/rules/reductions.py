"""Reductions, norms and running totals."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from oarlock.formats.paddle.program import numpy_dtype
from oarlock.importers.complex_rules import takes_complex
from oarlock.importers.formulas import log_sum_exp, scanned, vector_norm
from oarlock.importers.paddle.frame import Context
from oarlock.importers.paddle.registry import paddle_op
from oarlock.ir.builder import GraphBuilder, normal_axis
from oarlock.ir.graph import Value
from oarlock.ir.ops.reduction import ArgReduce, ReduceKind, Scan
from oarlock.ir.types import BOOL, INT64

_NAMES = "x axis axis=AxisTensor|AxisTensorList|dim keepdim=keep_dim dtype=out_dtype _=in_dtype"


def reduced_axes(x: Value, axis: Sequence[int], reduce_all: bool = False) -> list[int]:
    """No axes means all of them. A 0-D tensor accepts 0 and -1, and has nothing to reduce."""
    if reduce_all or not axis or not x.rank:
        return list(range(x.rank))
    return sorted({normal_axis(one, x.rank) for one in axis})


@paddle_op("reduce_sum / sum", _NAMES, kind="sum")
@paddle_op("reduce_mean mean / mean mean_all", _NAMES, kind="mean")
@paddle_op("reduce_prod / prod", _NAMES, kind="prod")
@paddle_op("reduce_max reduce_amax / max amax", _NAMES, kind="max")
@paddle_op("reduce_min reduce_amin / min amin", _NAMES, kind="min")
@takes_complex
def reduce(
    g: GraphBuilder,
    op: Context,
    x: Value,
    *,
    kind: ReduceKind,
    axis: Sequence[int] = (),
    keepdim: bool = False,
    reduce_all: bool = False,
    dtype: np.dtype | None = None,
) -> Value:
    if dtype is None and x.dtype.kind not in "fc":  # Whether integers widen depends on the version.
        dtype = numpy_dtype(op.declared().dtype or x.dtype.name)
    x = g.convert(x, x.dtype if dtype is None else dtype)
    if x.dtype == BOOL:
        kind = "min" if kind in ("min", "prod") else "max"
    return g.reduce(kind, x, reduced_axes(x, axis, reduce_all), keepdim)


@paddle_op("reduce_any / any", _NAMES + " _=out_dtype", kind="max")
@paddle_op("reduce_all / all", _NAMES + " _=out_dtype", kind="min")
def reduce_truth(
    g: GraphBuilder,
    x: Value,
    *,
    kind: ReduceKind,
    axis: Sequence[int] = (),
    keepdim: bool = False,
    reduce_all: bool = False,
) -> Value:
    return g.reduce(kind, g.cast(x, BOOL), reduced_axes(x, axis, reduce_all), keepdim)


@paddle_op("logsumexp")
def logsumexp(
    g: GraphBuilder, x: Value, *, axis: Sequence[int] = (), keepdim: bool = False, reduce_all: bool = False
) -> Value:
    return log_sum_exp(g, x, reduced_axes(x, axis, reduce_all), keepdim)


@paddle_op("p_norm", "_=epsilon")
@paddle_op("l1_norm", porder=1.0, asvector=True)
@paddle_op("frobenius_norm", _NAMES + " asvector=reduce_all _=out_dtype", axis=())
def p_norm(
    g: GraphBuilder,
    x: Value,
    *,
    porder: float = 2.0,
    axis: Sequence[int] = (-1,),
    keepdim: bool = False,
    asvector: bool = False,
) -> Value:
    return vector_norm(g, x, porder, reduced_axes(x, axis, asvector), keepdim)


@paddle_op("dist")
def distance(g: GraphBuilder, x: Value, y: Value, *, p: float = 2.0) -> Value:
    difference = g.sub(x, y)
    return vector_norm(g, difference, p, range(difference.rank))


@paddle_op("squared_l2_norm")
def squared_l2_norm(g: GraphBuilder, x: Value) -> Value:
    return g.reshape(g.reduce("sum", g.mul(x, x), range(x.rank)), [1])


@paddle_op("clip_by_norm")
def clip_by_norm(g: GraphBuilder, x: Value, *, max_norm: float) -> Value:
    return g.mul(x, g.div(max_norm, g.maximum(vector_norm(g, x, 2, range(x.rank)), max_norm)))


@paddle_op("arg_max / argmax", "x axis", kind="max")
@paddle_op("arg_min / argmin", "x axis", kind="min")
def arg_reduce(
    g: GraphBuilder,
    x: Value,
    *,
    kind: Literal["max", "min"],
    axis: int = -1,
    keepdims: bool = False,
    flatten: bool = False,
    dtype: np.dtype = INT64,
) -> Value:
    if flatten or not x.rank:
        index = g.apply(ArgReduce(kind, 0), g.reshape(x, [x.size]))
        return g.cast(g.reshape(index, [1] * x.rank if keepdims else []), dtype)
    index = g.apply(ArgReduce(kind, normal_axis(axis, x.rank)), x)
    return g.cast(index if keepdims else g.squeeze(index, [axis]), dtype)


@paddle_op("cumsum", "x axis", kind="sum")
@paddle_op("cumprod", "axis=dim", kind="prod")
@takes_complex
def scan(
    g: GraphBuilder,
    x: Value,
    *,
    kind: Literal["sum", "prod"],
    axis: int = -1,
    flatten: bool = False,
    exclusive: bool = False,
    reverse: bool = False,
) -> Value:
    y = g.reshape(x, [x.size]) if flatten or not x.rank else x
    axis = 0 if flatten else normal_axis(axis, y.rank)
    y = scanned(g, Scan(kind, axis), y, axis, exclusive, reverse, empty=int(kind == "prod"))
    return y if flatten else g.reshape(y, x.shape)
