"""Branches and loops whose variables may have offsets. Each level is one more value for `ir.flow` to carry."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from oarlock.errors import UnsupportedError
from oarlock.importers.paddle.lod import NO_LOD, Carried, Lod
from oarlock.ir import flow
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value
from oarlock.ir.ops.control import EmptyList
from oarlock.ir.types import BOOL, INT64, VARIES, ListType
from oarlock.packed import MOST_LEVELS

Branch: TypeAlias = "Callable[[GraphBuilder], Sequence[Carried]]"
LoopBody: TypeAlias = "Callable[[GraphBuilder, Sequence[Carried]], tuple[Value, Sequence[Carried]]]"


class _Deeper(Exception):
    """A loop's body gave some state more levels than the loop carries."""


def branch(g: GraphBuilder, condition: Value, then: Branch, otherwise: Branch) -> list[Carried]:
    condition = g.cast(condition, BOOL)
    if condition.is_constant and condition.size == 1:
        return list((then if condition.array.item() else otherwise)(g))
    regions = g.region(), g.region()
    sides = then(regions[0]), otherwise(regions[1])
    depths = [max(len(a.levels), len(b.levels)) for (_, a), (_, b) in zip(*sides, strict=True)]
    pairs = zip(*(_flat(region, side, depths) for region, side in zip(regions, sides)))
    return _gathered(flow.join(g, condition, regions, list(pairs)), depths, [*sides[0], *sides[1]])


def loop(g: GraphBuilder, condition: Value, state: Sequence[Carried], body: LoopBody) -> list[Carried]:
    depths = [len(lod.levels) for _, lod in state]

    def turn(region: GraphBuilder, before: flow.Values) -> tuple[Value, flow.Values]:
        again, after = body(region, _gathered(before, depths, state))
        if (needed := [max(depth, len(lod.levels)) for depth, (_, lod) in zip(depths, after, strict=True)]) != depths:
            depths[:] = needed
            raise _Deeper
        return again, _flat(region, after, depths)

    while max(depths, default=0) <= MOST_LEVELS:
        try:
            return _gathered(flow.loop(g, condition, _flat(g, state, depths), turn), depths, state)
        except _Deeper:
            continue
    raise UnsupportedError(f"the loop gives a variable more than {MOST_LEVELS} levels of offsets")


def with_depth(g: GraphBuilder, x: Value, lod: Lod, depth: int) -> tuple[Value, ...]:
    """The levels of `x`, after as many absent ones as make up `depth`."""
    if len(lod.levels) == depth:
        return lod.levels
    is_list = isinstance(x.type, ListType)
    absent = g.apply(EmptyList(ListType(INT64, (VARIES,)))) if is_list else g.constant(np.zeros(0, INT64))
    return (absent,) * (depth - len(lod.levels)) + lod.levels


def _flat(g: GraphBuilder, variables: Sequence[Carried], depths: Sequence[int]) -> list[Value | None]:
    flat: list[Value | None] = []
    for (x, lod), depth in zip(variables, depths):
        flat += [x, *(with_depth(g, x, lod, depth) if x else [None] * depth)]
    return flat


def _gathered(flat: flow.Values, depths: Sequence[int], originals: Sequence[Carried]) -> list[Carried]:
    """The opposite of `_flat`. Offsets that are still those of one of the `originals` need no new check."""
    known, values, variables = {lod.levels: lod for _, lod in originals} | {(): NO_LOD}, iter(flat), []
    for depth in depths:
        x, *slots = (next(values) for _ in range(1 + depth))
        levels = tuple(level for level in slots if level and level.shape != (0,))
        variables.append((x, known.get(levels) or Lod(levels)))
    return variables
