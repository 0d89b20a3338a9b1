"""Ops whose axis arrives as data. A graph's form depends on its axes, so such an op is built for each that fits."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from oarlock.errors import ShapeError, UnsupportedError
from oarlock.ir import flow
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value
from oarlock.ir.ops.control import Check
from oarlock.ir.types import INT64

_MOST_CHOICES = 128

Build = Callable[[GraphBuilder, Sequence[Value]], flow.Values]


def along_given_axes(
    g: GraphBuilder, tensors: Sequence[Value], rank: int, build: Build, *, adds_axes: bool
) -> flow.Values:
    """The results of an op whose axes are in `tensors`. `build` makes the op, with constants in their place.

    `rank` is the operand's. If the op adds axes, each of them counts those added before it.
    """
    parts = [g.cast(g.with_fixed_length(tensor), INT64) for tensor in tensors]
    given = g.concat(parts, 0)
    ranks = [rank + n + 1 if adds_axes else max(rank, 1) for n in range(g.fixed(given.size))]
    if math.prod(ranks) > _MOST_CHOICES:
        raise UnsupportedError(f"{len(ranks)} of its axes depend on data, which leaves too many ways to run it")
    given = g.where(g.elementwise("lt", given, 0), g.add(given, g.constant(ranks, INT64)), given)
    starts = np.cumsum([g.fixed(part.size) for part in parts[:-1]], dtype=int)

    def run(region: GraphBuilder, axes: tuple[int, ...]) -> flow.Values:
        return build(region, [region.constant(piece) for piece in np.split(np.array(axes, INT64), starts)])

    def result_ranks(axes: tuple[int, ...]) -> list[int] | None:
        try:
            return [x.rank for x in run(g.region(), axes) if x]
        except ShapeError:
            return None

    # A result's rank is fixed. It is higher only if an axis is named twice, or `squeeze` is given one that must stay.
    tried = {axes: found for axes in itertools.product(*map(range, ranks)) if (found := result_ranks(axes)) is not None}
    if not tried:
        raise ShapeError("its operands fit along no axis")
    choices = [axes for axes, found in tried.items() if found == min(tried.values())]
    is_chosen = g.reduce("min", g.elementwise("eq", g.constant(choices, INT64), given), [1])
    problem = "the axis that it is given is out of range, or does not fit its operands"
    g.emit(Check(problem), [g.reduce("max", is_chosen, [0])])

    def choose(region: GraphBuilder, first: int, end: int) -> flow.Values:
        if end - first == 1:
            return run(region, choices[first])
        middle = (first + end) // 2
        is_early = region.reduce("max", region.narrow(is_chosen, 0, first, middle - first), [0])
        return flow.branch(region, is_early, lambda r: choose(r, first, middle), lambda r: choose(r, middle, end))

    return choose(g, 0, len(choices))
