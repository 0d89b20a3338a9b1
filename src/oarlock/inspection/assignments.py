"""Every tensor of a program, under its file's name for it."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

from oarlock.importers.listing import Assignment
from oarlock.importers.source import RANDOM_STATE, Source
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value
from oarlock.ir.types import ListType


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
