"""A program op by op, in its file's own terms, for people to look at. It needs no op to be supported."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from oarlock.importers.source import RANDOM_STATE, Source
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Origin, Value
from oarlock.ir.types import ListType


@dataclass(frozen=True)
class Operation:
    origin: Origin
    reads: tuple[str, ...]
    writes: tuple[str, ...]
    attributes: Mapping[str, Any]
    within: str = ""  # The branch, loop or function that holds it.


@dataclass(frozen=True)
class Assignment:
    """A variable taking a value. An input or a weight has no origin, and comes before the first op that reads it."""

    name: str
    origin: Origin | None
    value: Value


def assignments(source: Source, g: GraphBuilder, read: Callable[[str], Value]) -> list[Assignment]:
    """Lowers the whole program, and gives every tensor outside branches and loops, each time that it is set."""
    found: list[Assignment] = []

    @cache
    def noted(name: str) -> Value:
        found.append(Assignment(name, None, read(name)))
        return found[-1].value

    for spec in source.inputs:
        noted(spec.name)
    source.lower_each_op(g, noted, found)
    return [item for item in found if item.name != RANDOM_STATE and not isinstance(item.value.type, ListType)]
