"""A program's IR as imported and as planned, and the rewrites between the two. Nothing is run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from oarlock.backends.device import Device
from oarlock.errors import UnsupportedError
from oarlock.importers.source import RANDOM_STATE, Source
from oarlock.ir.constants import Held, Stored
from oarlock.ir.graph import Graph
from oarlock.ir.types import is_possible
from oarlock.passes.log import Entry, logging_rewrites
from oarlock.passes.precision import FULL, Precision
from oarlock.runtime.plan import Plan
from oarlock.runtime.session import Session
from oarlock.runtime.variables import Variables


@dataclass(frozen=True)
class GraphView:
    imported: Graph
    planned: Graph
    rewrites: list[Entry]


def view_graphs(
    source: Source, devices: Sequence[Device], precision: Precision, feed: Mapping[str, np.ndarray] | None
) -> GraphView | None:
    """Sizes stay free unless the graph's form depends on them. Without a `feed`, that gives None."""
    try:
        unknown = _placeholders(source)
    except MemoryError:
        raise UnsupportedError(f"{source.label} is too large to plan") from None

    def plan(devices: Sequence[Device], precision: Precision) -> Plan | None:
        variables = Variables()
        variables.update(unknown)
        session = Session(source, variables, devices, precision, changing=unknown)
        return session.plan_ahead() if feed is None else session.plan_for(feed)

    imported = plan([], FULL)  # With no device and no recipe, no pass runs.
    with logging_rewrites() as rewrites:
        planned = plan(devices, precision)
    return GraphView(imported.graph, planned.graph, rewrites) if imported and planned else None


def _placeholders(source: Source) -> dict[str, Stored]:
    """Zeros for the variables whose values did not come with the file. They become inputs, so no pass sees them."""
    found: dict[str, Stored] = {}
    for name in {*source.persistables, RANDOM_STATE} - source.weights.keys():
        if spec := source.variables.get(name):
            shape = tuple(1 if size is None else size for size in spec.shape or ())
            if is_possible(shape):
                found[name] = Held(np.zeros(shape, spec.dtype))
    return found
