"""Where evaluation stands between two functions, and how that is carried out of a branch or round a loop.

Whatever is the same on every path stays as it is, so weights remain constants and Python values remain known. The
rest becomes results of an `If` or state of a `While`.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence, Set
from dataclasses import dataclass
from functools import reduce
from typing import Any, TypeAlias

from oarlock.errors import UnsupportedError
from oarlock.formats.mindir.records import Function
from oarlock.importers.mindir.arguments import as_tensor
from oarlock.importers.mindir.memory import Cell, Memory, in_cells, now
from oarlock.ir import flow
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.dims import Expr
from oarlock.ir.graph import Value

RETURN = None  # The target of a jump out of the function that was called. Its one argument is the result.
_ABSENT = object()

Target: TypeAlias = "Function | None"
Leaves: TypeAlias = "dict[Hashable, Any]"  # By place: a written cell, a guard, or a target and indices into arguments.


@dataclass(frozen=True)
class Jump:
    arguments: tuple[Any, ...]
    guard: Value | None = None  # Whether it is the one taken. A jump with no rival needs none.


@dataclass(frozen=True)
class Outcome:
    """The run takes exactly one of the jumps. With none, it has failed."""

    jumps: dict[Target, Jump]
    memory: Memory

    def keeping(self, wanted: Callable[[Target], bool]) -> Outcome:
        return Outcome({target: jump for target, jump in self.jumps.items() if wanted(target)}, self.memory)

    def guard(self, g: GraphBuilder, target: Target) -> Value:
        guard = self.jumps[target].guard if target in self.jumps and len(self.jumps) > 1 else None
        return guard or g.constant(target in self.jumps)

    def goes_into(self, g: GraphBuilder, functions: Set[Function]) -> Value:
        guards = [self.guard(g, target) for target in self.jumps if target in functions]
        return reduce(lambda a, b: g.elementwise("or", a, b), guards) if guards else g.constant(False)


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
    first, second = (_leaves(region, side(region), start) for region, side in zip(regions, sides))
    layout = _Layout(first)
    layout.cover(g, second)
    pairs = [
        _matched(_tensor(regions[0], first, place), _tensor(regions[1], second, place)) for place in layout.varying
    ]
    return layout.outcome(flow.join(g, condition, regions, pairs))


def loop(
    g: GraphBuilder, entry: Outcome, cycle: Set[Function], turn: Callable[[GraphBuilder, Outcome], Outcome]
) -> Outcome:
    """The outcome of taking turns for as long as the jump leads into `cycle`."""
    start = now()
    first = _leaves(g, entry, start)
    layout = _Layout(first)

    def body(region: GraphBuilder, state: flow.Values) -> tuple[Value, flow.Values]:
        after = turn(region, layout.outcome(state).keeping(lambda target: target in cycle))
        leaves = _leaves(region, after, start)
        if layout.cover(g, leaves):
            raise _Widened
        changed = (_matched(old, _tensor(region, leaves, place))[1] for old, place in zip(state, layout.varying))
        return after.goes_into(region, cycle), list(changed)

    while True:  # Ends, because a layout only ever widens.
        try:
            state = flow.loop(g, entry.goes_into(g, cycle), [_tensor(g, first, p) for p in layout.varying], body)
        except _Widened:
            continue
        return layout.outcome(state).keeping(lambda target: target not in cycle)


class _Layout:
    """For each place, the leaf that every path so far agrees on, or else the fact that it varies."""

    def __init__(self, leaves: Leaves) -> None:
        self._fixed = dict(leaves)
        self.varying: dict[Hashable, bool] = {}  # Whether some path puts an older cell there.

    def cover(self, g: GraphBuilder, leaves: Leaves) -> bool:
        """Takes in one more path, and tells whether that changed anything."""
        before = len(self._fixed), dict(self.varying)
        for place in {**self._fixed, **leaves}:
            seen = [leaf for side in (self._fixed, leaves) if (leaf := _leaf(g, side, place)) is not _ABSENT]
            if place in self.varying or not _agree(seen):
                self.varying[place] = self.varying.get(place) or any(isinstance(leaf, Cell) for leaf in seen)
            self._fixed[place] = seen[0]
        return before != (len(self._fixed), self.varying)

    def outcome(self, values: flow.Values) -> Outcome:
        """Leaves out the jumps that still lack a value: no path has led to them yet."""
        leaves = {**self._fixed, **dict(zip(self.varying, values))}
        unset = {place[0] for place, value in zip(self.varying, values) if value is None and isinstance(place, tuple)}

        def item(place: tuple[Any, ...]) -> Any:
            if isinstance(leaf := leaves[place], _Length):
                return tuple(item((*place, n)) for n in range(leaf.count))
            return in_cells(leaf, is_shared=self.varying.get(place, False))

        guards = [place for place in leaves if isinstance(place, _Guard) and place.target not in unset]
        jumps = {guard.target: Jump(item((guard.target,)), leaves[guard]) for guard in guards}
        return Outcome(jumps, Memory({place: leaf for place, leaf in leaves.items() if isinstance(place, Cell)}))


def _leaves(g: GraphBuilder, outcome: Outcome, start: int) -> Leaves:
    """Cells made since `start` cannot outlive their region, so only their contents are taken."""

    def walk(place: tuple[Any, ...], item: Any) -> Iterator[tuple[Hashable, Any]]:
        if isinstance(item, tuple):
            yield place, _Length(len(item))
            for n, part in enumerate(item):
                yield from walk((*place, n), part)
        else:
            yield place, outcome.memory.read(g, item) if isinstance(item, Cell) and item.born > start else item

    leaves: Leaves = {cell: value for cell, value in outcome.memory.items() if cell.born < start}
    for target, jump in outcome.jumps.items():
        leaves[_Guard(target)] = outcome.guard(g, target)
        leaves.update(walk((target,), jump.arguments))
    return leaves


def _leaf(g: GraphBuilder, leaves: Leaves, place: Hashable) -> Any:
    if place in leaves:
        return leaves[place]
    if isinstance(place, Cell):
        return place.first(g)
    return g.constant(False) if isinstance(place, _Guard) else _ABSENT


def _agree(seen: Sequence[Any]) -> bool:
    a, b = seen[0], seen[-1]
    if len(seen) == 1 and isinstance(a, Value):
        return a.is_constant
    if len(seen) == 1 and isinstance(a, Expr):
        return all(symbol.of_input for symbol in a.symbols)
    if a is b or (type(a) is type(b) and a == b):
        return True
    if not all(isinstance(leaf, Cell | Value | Expr | int | float) for leaf in seen):
        kind = "sequences of different lengths" if isinstance(a, _Length) else "different values that are not tensors"
        raise Mismatch(f"the paths through a branch or a loop give {kind}")
    return False


def _tensor(g: GraphBuilder, leaves: Leaves, place: Hashable) -> Value | None:
    leaf = _leaf(g, leaves, place)
    if leaf is _ABSENT:
        return None
    written = Memory({cell: value for cell, value in leaves.items() if isinstance(cell, Cell)})
    return as_tensor(g, written.read(g, leaf))


def _matched(a: Value | None, b: Value | None) -> tuple[Value | None, Value | None]:
    if a and b and (a.dtype != b.dtype or (a.rank != b.rank and not a.size == b.size == 1)):
        raise Mismatch(f"one path through a branch or a loop gives {a.type} where another gives {b.type}")
    return a, b
