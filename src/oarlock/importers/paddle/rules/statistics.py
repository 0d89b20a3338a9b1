"""Medians, modes, histograms and running extremes."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from oarlock.importers.formulas import as_float, count_before, is_nan, running_extremes, scanned
from oarlock.importers.paddle.registry import paddle_op, pir
from oarlock.importers.paddle.rules.sorting import argsort
from oarlock.ir import dims
from oarlock.ir.builder import GraphBuilder, normal_axis
from oarlock.ir.graph import Value
from oarlock.ir.ops.indexing import GatherElements, ScatterElements
from oarlock.ir.ops.reduction import Accumulate, ArgReduce
from oarlock.ir.types import FLOAT32, INT64


@paddle_op("cummax", "-> out indices", function="maximum")
@paddle_op("cummin", "-> out indices", function="minimum")
def running_extreme(
    g: GraphBuilder, x: Value, *, function: Literal["maximum", "minimum"], axis: int = -1, dtype: np.dtype = INT64
) -> tuple[Value, Value]:
    extremes, places = running_extremes(g, function, x, axis)
    return extremes, g.cast(places, dtype)


@paddle_op("logcumsumexp")
def logcumsumexp(
    g: GraphBuilder, x: Value, *, axis: int = -1, flatten: bool = False, exclusive: bool = False, reverse: bool = False
) -> Value:
    y = g.reshape(x, [x.size]) if flatten or not x.rank else x
    axis = 0 if flatten else normal_axis(axis, y.rank)
    empty = float(np.finfo(y.dtype).min)  # Paddle's logarithm of an empty sum.
    y = scanned(g, Accumulate("logaddexp", axis), y, axis, exclusive, reverse, empty)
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


@paddle_op("histogram", "x=X")
def histogram(
    g: GraphBuilder,
    x: Value,
    weight: Value | None,
    *,
    bins: int = 100,
    min: float = 0,
    max: float = 0,
    density: bool = False,
) -> Value:
    """If `min` and `max` are equal, the range is the data's. The last bin includes its end."""
    x = g.reshape(x, [x.size])
    low, high = (g.constant(bound, x.dtype) for bound in (min, max))
    if min == max:
        low, high = g.reduce("min", x, [0]), g.reduce("max", x, [0])
        margin = g.cast(g.elementwise("eq", low, high), x.dtype)
        low, high = g.sub(low, margin), g.add(high, margin)
    is_inside = g.elementwise("and", g.elementwise("ge", x, low), g.elementwise("le", x, high))
    places = g.div(g.mul(g.sub(g.where(is_inside, x, low), low), bins), g.sub(high, low))
    terms = g.reshape(g.cast(weight, FLOAT32), x.shape) if weight else g.full(x.shape, 1, FLOAT32 if density else INT64)
    start = g.full([bins], 0, terms.dtype)
    places = g.minimum(g.cast(places, INT64), bins - 1)
    counts = g.apply(ScatterElements(0, "add"), start, places, g.where(is_inside, terms, 0))
    if not density:
        return counts
    return g.div(counts, g.mul(g.reduce("sum", counts, [0]), g.div(g.cast(g.sub(high, low), FLOAT32), bins)))
