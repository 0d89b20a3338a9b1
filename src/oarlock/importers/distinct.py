"""Finding distinct elements, by sorting."""

from __future__ import annotations

from oarlock.ir import dims
from oarlock.ir.builder import GraphBuilder, normal_axis
from oarlock.ir.dims import Symbol
from oarlock.ir.graph import Value
from oarlock.ir.ops.indexing import NonZero, ScatterElements
from oarlock.ir.ops.reduction import Scan, TopK
from oarlock.ir.types import INT64


def ranks_of(g: GraphBuilder, order: Value) -> Value:
    """The inverse of a permutation."""
    return g.apply(ScatterElements(0), order, order, g.iota(order.size))


def unique(g: GraphBuilder, x: Value, axis: int | None, is_sorted: bool) -> tuple[Value, Value, Value, Value]:
    """As NumPy's, with its index, inverse and counts. Unsorted, they are in the order in which they first appear."""
    x, along, rows = _rows(g, x, axis)
    order = g.iota(rows.shape[0])
    for column in reversed(range(g.fixed(rows.shape[1]))):  # Stable sorts from the last column are lexicographic.
        keys = g.gather(g.squeeze(g.narrow(rows, 1, column, 1), [1]), order, 0)
        order = g.gather(order, _sorted(g, keys)[1], 0)
    starts, groups, counts = _runs(g, g.gather(rows, order, 0))
    firsts, inverse = g.gather(order, starts, 0), g.gather(groups, ranks_of(g, order), 0)
    if not is_sorted:
        firsts, by_appearance = _sorted(g, firsts)
        inverse, counts = g.gather(ranks_of(g, by_appearance), inverse, 0), g.gather(counts, by_appearance, 0)
    return g.gather(x, firsts, along), firsts, inverse, counts


def unique_consecutive(g: GraphBuilder, x: Value, axis: int | None) -> tuple[Value, Value, Value]:
    """The first of each run of equal elements, which run each element is in, and each run's length."""
    x, along, rows = _rows(g, x, axis)
    starts, groups, counts = _runs(g, rows)
    return g.gather(x, starts, along), groups, counts


def _sorted(g: GraphBuilder, vector: Value) -> tuple[Value, ...]:
    return g.apply_all(TopK(vector.size, 0, largest=False), vector)


def _rows(g: GraphBuilder, x: Value, axis: int | None) -> tuple[Value, int, Value]:
    """`x`, flat if there is no axis; the axis; and a matrix with a row for each place along it."""
    if axis is None:
        x = g.reshape(x, [x.size])
    along = normal_axis(axis or 0, x.rank)
    front = g.move_axis(x, along, 0)
    return x, along, g.reshape(front, (front.shape[0], dims.product(front.shape[1:])))


def _runs(g: GraphBuilder, rows: Value) -> tuple[Value, Value, Value]:
    """Where each run of equal rows starts, which run each row is in, and each run's length."""
    count = rows.shape[0]
    before = g.narrow(g.pad(rows, [(1, 0), (0, 0)]), 0, 0, count)
    differs = g.reduce("max", g.elementwise("ne", rows, before), [1])
    is_first = g.elementwise("or", differs, g.elementwise("eq", g.iota(count), 0))
    starts = g.squeeze(g.apply(NonZero(Symbol()), is_first), [1])
    ends = g.narrow(g.pad(starts, [(0, 1)], fill=count), 0, 1, starts.size)
    return starts, g.sub(g.apply(Scan("sum", 0), g.cast(is_first, INT64)), 1), g.sub(ends, starts)
