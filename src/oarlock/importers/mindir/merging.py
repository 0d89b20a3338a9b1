"""Carries outcomes out of a branch, or round a loop.

An outcome is taken apart into leaves, each at a place: a written cell, a jump's guard, or a path into a jump's
arguments. A leaf that every path agrees on stays as it is, so weights remain constants and Python values remain
known. The rest become results of an `If`, or state of a `While`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence, Set
from dataclasses import dataclass
from typing import Any

from oarlock.errors import UnsupportedError
from oarlock.formats.mindir.records import Function
from oarlock.importers.mindir.arguments import as_tensor
from oarlock.importers.mindir.conditions import chosen_size, is_input_size
from oarlock.importers.mindir.memory import Cell, Memory, in_cells, now
from oarlock.importers.mindir.outcomes import Choice, Closure, Jump, Outcome, Target
from oarlock.ir import flow
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.dims import Expr
from oarlock.ir.graph import Value

_ABSENT = object()


@dataclass(frozen=True)
class _Guard:
    target: Target


@dataclass(frozen=True)
class _Length:
    """The leaf that stands for a tuple, whose items are leaves of their own."""

    count: int


class Mismatch(UnsupportedError):
    """Two paths give values that no one tensor can stand for."""


class _Widened(Exception):
    """A loop's body changes more than was assumed."""


def branch(g: GraphBuilder, condition: Value, *sides: Callable[[GraphBuilder], Outcome]) -> Outcome:
    """The outcome of the first side if the condition holds, and of the second if not."""
    if condition.is_constant:
        return sides[0 if condition.array.item() else 1](g)
    start, regions = now(), (g.region(), g.region())
    first, second = (_Path(region, side(region), start) for region, side in zip(regions, sides))
    layout = _Layout(first)
    layout.cover(second)
    for place in list(layout.varying):
        sizes = first.leaf(place), second.leaf(place)
        if all(map(is_input_size, sizes)) and (size := chosen_size(g, condition, *sizes)) is not None:
            layout.settle(place, size)
    pairs = [_matched(first.tensor(place), second.tensor(place)) for place in layout.varying]
    return layout.outcome(flow.join(g, condition, regions, pairs))


def loop(
    g: GraphBuilder, entry: Outcome, cycle: Set[Function], turn: Callable[[GraphBuilder, Outcome], Outcome]
) -> Outcome:
    """The outcome of taking turns for as long as the jump leads into `cycle`."""
    start = now()
    first = _Path(g, entry, start)
    layout = _Layout(first)

    def body(region: GraphBuilder, state: flow.Values) -> tuple[Value, flow.Values]:
        after = turn(region, layout.outcome(state).keeping(lambda target: target in cycle))
        path = _Path(region, after, start)
        if layout.cover(path):
            raise _Widened
        changed = [_matched(old, path.tensor(place))[1] for old, place in zip(state, layout.varying)]
        return after.goes_into(region, cycle), changed

    while True:  # Ends, because a layout only ever widens.
        try:
            state = flow.loop(g, entry.goes_into(g, cycle), list(map(first.tensor, layout.varying)), body)
        except _Widened:
            continue
        return layout.outcome(state).keeping(lambda target: target not in cycle)


class _Path:
    """The leaves of one outcome. Cells made since `start` cannot outlive their region, so their contents stand in."""

    def __init__(self, g: GraphBuilder, outcome: Outcome, start: int) -> None:
        self._g, self._memory, self._start = g, outcome.memory, start
        self._cells: dict[tuple[Any, ...], Cell] = {}
        self.leaves: dict[Hashable, Any] = {cell: x for cell, x in outcome.memory.items() if cell.born < start}
        for target, jump in outcome.jumps.items():
            self.leaves[_Guard(target)] = outcome.guard(g, target)
            self._add((target,), jump.arguments)

    def _add(self, place: tuple[Any, ...], item: Any) -> None:
        self.leaves[place] = _Length(len(item)) if isinstance(item, tuple) else item
        if isinstance(item, tuple):
            for n, part in enumerate(item):
                self._add((*place, n), part)
        elif isinstance(item, Cell):
            self._cells[place] = item.whole
            if item.born > self._start:
                self.leaves[place] = self._memory.read(self._g, item)
        elif isinstance(item, Closure | Choice) and item.born > self._start:
            raise Mismatch("a branch or a loop gives a function, which is not supported")

    def leaf(self, place: Hashable) -> Any:
        if place in self.leaves:
            return self.leaves[place]
        if isinstance(place, Cell):
            return place.first(self._g)
        return self._g.constant(False) if isinstance(place, _Guard) else _ABSENT

    def tensor(self, place: Hashable) -> Value | None:
        leaf = self.leaf(place)
        return None if leaf is _ABSENT else as_tensor(self._g, self._memory.read(self._g, leaf))

    def sharing(self) -> set[tuple[Any, Any]]:
        """Each argument's place, paired with the older cells and other arguments that may have the same memory."""
        holders = defaultdict(list)
        for place, cell in self._cells.items():
            holders[place[0], cell].append(place)
        return {
            (place, other)
            for place, cell in self._cells.items()
            for same in (cell, *cell.aliases)
            for other in (*holders.get((place[0], same), ()), *[same] * (same.born < self._start))
            if other != place
        }


class _Layout:
    """For each place, the leaf that every path so far agrees on, or else the fact that it varies."""

    def __init__(self, first: _Path) -> None:
        self._first, self._leaves, self._sharing = first, dict(first.leaves), first.sharing()
        self.varying: list[Hashable] = []

    def cover(self, path: _Path) -> bool:
        """Takes in one more path, and tells whether that changed anything."""
        before = dict(self._leaves), list(self.varying), set(self._sharing)
        self._sharing |= path.sharing()
        for place in {**self._leaves, **path.leaves}:
            seen = [self._leaves[place] if place in self._leaves else self._first.leaf(place), path.leaf(place)]
            seen = [leaf for leaf in seen if leaf is not _ABSENT]
            if isinstance(place, Cell) and None in seen:  # What it holds cannot be told, so there is nothing to carry.
                self.settle(place, None)
                continue
            self._leaves[place] = seen[0]
            if place not in self.varying and not _agree(seen):
                self.varying.append(place)
        return before != (self._leaves, self.varying, self._sharing)

    def settle(self, place: Hashable, leaf: Any) -> None:
        self._leaves[place], self.varying = leaf, [other for other in self.varying if other != place]

    def outcome(self, values: flow.Values) -> Outcome:
        """Leaves out the jumps that still lack a value: no path has led to them yet."""
        leaves = {**self._leaves, **dict(zip(self.varying, values))}
        unset = {place[0] for place, value in zip(self.varying, values) if value is None and isinstance(place, tuple)}
        made = {place: in_cells(x) for place, x in leaves.items() if isinstance(place, tuple) and isinstance(x, Value)}
        for place, other in self._sharing:
            if place in made and (alias := other if isinstance(other, Cell) else made.get(other)):
                made[place].may_be(alias)

        def item(place: tuple[Any, ...]) -> Any:
            if isinstance(leaf := leaves[place], _Length):
                return tuple(item((*place, n)) for n in range(leaf.count))
            return made.get(place, leaf)

        guards = [place for place in leaves if isinstance(place, _Guard) and place.target not in unset]
        jumps = {guard.target: Jump(item((guard.target,)), leaves[guard]) for guard in guards}
        return Outcome(jumps, Memory({place: leaf for place, leaf in leaves.items() if isinstance(place, Cell)}))


def _agree(seen: Sequence[Any]) -> bool:
    """A leaf that only one path has may stay, unless it belongs to that path's region."""
    a, b = seen[0], seen[-1]
    if len(seen) == 1 and isinstance(a, Value):
        return a.is_constant
    if len(seen) == 1 and isinstance(a, Expr):
        return is_input_size(a)
    if a is b or (type(a) is type(b) and a == b):
        return True
    if not all(isinstance(leaf, Cell | Value | Expr | int | float) for leaf in seen):
        kind = "sequences of different lengths" if isinstance(a, _Length) else "different values that are not tensors"
        raise Mismatch(f"the paths through a branch or a loop give {kind}")
    return False


def _matched(a: Value | None, b: Value | None) -> tuple[Value | None, Value | None]:
    if a and b and (a.dtype != b.dtype or (a.rank != b.rank and not a.size == b.size == 1)):
        raise Mismatch(f"one path through a branch or a loop gives {a.type} where another gives {b.type}")
    return a, b
