"""Where evaluation stands between two functions: which one comes next, on what, and what has been written."""

from __future__ import annotations

from collections.abc import Callable, Set
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, TypeAlias

from oarlock.formats.mindir.records import Function
from oarlock.importers.mindir.memory import Memory, now
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value

RETURN = None  # The target of a jump out of the function that was called. Its one argument is the result.

Target: TypeAlias = "Function | None"


@dataclass(frozen=True, eq=False)
class Closure:
    function: Function
    arguments: tuple[Any, ...] = ()
    born: int = field(default_factory=now)


@dataclass(frozen=True, eq=False)
class Choice:
    """One of two function values, by a condition that only a run can tell."""

    condition: Value
    then: Any
    otherwise: Any
    born: int = field(default_factory=now)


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

    def counts_in_python(self) -> bool:
        return any(type(item) is int for jump in self.jumps.values() for item in jump.arguments)

    def guard(self, g: GraphBuilder, target: Target) -> Value:
        guard = self.jumps[target].guard if target in self.jumps and len(self.jumps) > 1 else None
        return guard or g.constant(target in self.jumps)

    def goes_into(self, g: GraphBuilder, functions: Set[Function]) -> Value:
        guards = [self.guard(g, target) for target in self.jumps if target in functions]
        return reduce(lambda a, b: g.elementwise("or", a, b), guards) if guards else g.constant(False)
