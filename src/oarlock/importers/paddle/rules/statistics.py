"""Medians, modes and running extremes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from oarlock.importers.paddle.registry import paddle_op, pir
from oarlock.importers.paddle.rules.common import along, as_float
from oarlock.importers.paddle.rules.elementwise import is_nan
from oarlock.importers.paddle.rules.sorting import argsort, count_before
from oarlock.ir import dims
from oarlock.ir.builder import GraphBuilder, normal_axis
from oarlock.ir.graph import Value
from oarlock.ir.ops.indexing import GatherElements
from oarlock.ir.ops.reduction import Accumulate, ArgReduce
from oarlock.ir.types import INT64


@paddle_op("cummax", "-> out indices", function="maximum")
@paddle_op("cummin", "-> out indices", function="minimum")
def running_extreme(
    g: GraphBuilder, x: Value, *, function: Literal["maximum", "minimum"], axis: int = -1, dtype: np.dtype = INT64
) -> tuple[Value, Value]:
    """Of equal elements, the index is the latest one's."""
    axis = normal_axis(axis, x.rank)
    extremes = g.apply(Accumulate(function, axis), x)
    leads = g.elementwise("or", g.elementwise("eq", x, extremes), is_nan(g, x))
    places = g.where(leads, along(g, g.iota(x.shape[axis]), axis, x.rank), 0)
    return extremes, g.cast(g.apply(Accumulate("maximum", axis), places), dtype)


@paddle_op("logcumsumexp")
def logcumsumexp(
    g: GraphBuilder, x: Value, *, axis: int = -1, flatten: bool = False, exclusive: bool = False, reverse: bool = False
) -> Value:
    y = g.reshape(x, [x.size]) if flatten or not x.rank else x
    axis = 0 if flatten else normal_axis(axis, y.rank)
    flipped = [axis] if reverse else []
    y = g.flip(y, flipped)
    if exclusive:
        y = g.narrow(g.pad(y, [(int(n == axis), 0) for n in range(y.rank)], fill=-math.inf), axis, 0, y.shape[axis])
    y = g.flip(g.apply(Accumulate("logaddexp", axis), y), flipped)
    return y if flatten else g.reshape(y, x.shape)


@paddle_op("nanmedian", "-> Out MedianIndex", skips_nan=True)
@pir("median")
def median(
    g: GraphBuilder,
    x: Value,
    *,
    axis: Sequence[int] = (),
    keepdim: bool = False,
    mode: Literal["avg", "min"] = "avg",
    skips_nan: bool = False,
) -> tuple[Value, ...]:
    axes = sorted({normal_axis(n, x.rank) for n in axis}) or list(range(x.rank))
    kept = [n for n in range(x.rank) if n not in axes]
    shape = [1 if n in axes else dim for n, dim in enumerate(x.shape) if keepdim or n in kept]
    length = dims.product(x.shape[n] for n in axes)
    rows = g.reshape(g.transpose(x, kept + axes), (dims.product(x.shape[n] for n in kept), length))
    ordered, order = argsort(g, rows)  # NaN comes last.
    numbers = g.sub(length, g.reduce("sum", g.cast(is_nan(g, rows), INT64), [1], keep=True))

    def pick(source: Value, count: Value) -> Value:
        middle = g.elementwise("floordiv", g.maximum(count, 0), 2)
        place = middle if skips_nan else g.where(g.elementwise("lt", numbers, length), numbers, middle)
        return g.reshape(g.apply(GatherElements(1), source, place), shape)

    lower = pick(ordered, g.sub(numbers, 1))
    if mode == "min":
        return lower, pick(order, g.sub(numbers, 1))
    return (g.mul(g.add(as_float(g, lower), as_float(g, pick(ordered, numbers))), 0.5),)


@paddle_op("mode", "-> Out Indices")
def commonest(g: GraphBuilder, x: Value, *, axis: int = -1, keepdim: bool = False) -> tuple[Value, ...]:
    """The least of the commonest values, and the index where it last appears."""
    ordered, order = argsort(g, g.move_axis(x, axis, -1))
    before, through = (count_before(g, ordered, ordered, or_equal) for or_equal in (False, True))
    last = x.rank - 1
    end = g.sub(g.apply(GatherElements(last), through, g.apply(ArgReduce("max", last), g.sub(through, before))), 1)
    found = (g.move_axis(g.apply(GatherElements(last), part, end), -1, axis) for part in (ordered, order))
    return tuple(g.squeeze(part, [] if keepdim else [axis]) for part in found)
