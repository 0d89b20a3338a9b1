"""A program op by op, in its file's own terms, for people to look at. It needs no op to be supported."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from oarlock.immutable import immutable
from oarlock.ir.graph import Origin, Value


@immutable
class Operation:
    origin: Origin
    reads: tuple[str, ...]
    writes: tuple[str, ...]
    attributes: Mapping[str, Any]
    within: str = ""  # The branch, loop or function that holds it.


@immutable
class Assignment:
    """A variable taking a value. An input or a weight has no origin, and comes before the first op that reads it."""

    name: str
    origin: Origin | None
    value: Value
