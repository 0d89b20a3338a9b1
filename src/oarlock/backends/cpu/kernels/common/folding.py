"""Combining the elements of a row."""

from __future__ import annotations

import operator
from collections.abc import Callable

from oarlock.backends.cpu.codegen import pointwise
from oarlock.backends.cpu.codegen.builder import Builder
from oarlock.backends.cpu.codegen.values import Lanes, Val

Combine = Callable[[Val, Val], Val]

COMBINE: dict[str, Combine] = {
    "add": operator.add,
    "sum": operator.add,
    "mul": operator.mul,
    "prod": operator.mul,
    "max": pointwise.maximum,
    "min": pointwise.minimum,
}


def fold_row(k: Builder, count: Val, combine: Combine, start: Val, term: Callable[[Lanes], Val]) -> Val:
    """Combines `term` over a row. It keeps four totals, so that no instruction waits for the one before."""
    totals = [k.variable(start.splat(k.lanes)) for _ in range(4)]
    for group in k.across_groups(count, None, len(totals)):
        for total, lanes in zip(totals, group):
            total.value = combine(total.value, lanes.only(term(lanes), start))
    a, b, c, d = (total.value for total in totals)
    return combine(combine(a, b), combine(c, d)).fold(combine)
