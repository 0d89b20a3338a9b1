"""A program's IR as imported and as planned, and the rewrites between the two. Nothing is run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from oarlock.backends.device import Device
from oarlock.errors import UnsupportedError
from oarlock.importers.source import RANDOM_STATE, Source
from oarlock.ir.builder import NeedsFixedSizes
from oarlock.ir.constants import Held, Stored
from oarlock.ir.graph import Graph
from oarlock.ir.types import is_possible
from oarlock.passes.log import Entry, logging_rewrites
from oarlock.runtime.plan import FeedShapes, Plan
from oarlock.runtime.variables import Variables


@dataclass(frozen=True)
class GraphView:
    imported: Graph
    planned: Graph
    rewrites: list[Entry]


def view_graphs(
    source: Source, devices: Sequence[Device], shapes: Mapping[str, tuple[int, ...]] | None
) -> GraphView | None:
    """As in a real plan, sizes stay free unless the graph's form depends on them. Without `shapes`, that gives None."""
    source.check_supported()
    declared: dict[str, tuple[int | None, ...]] = {}
    for spec in source.inputs:
        if spec.shape is not None:
            declared[spec.name] = spec.shape
        elif shapes is not None:
            declared[spec.name] = (None,) * len(shapes[spec.name])
        else:
            return None
    with suppress(NeedsFixedSizes):
        return _view(source, devices, declared)
    return None if shapes is None else _view(source, devices, shapes)


def _view(source: Source, devices: Sequence[Device], shapes: FeedShapes) -> GraphView:
    variables = Variables()
    try:
        unknown = _placeholders(source)
        variables.update({**source.weights, **unknown})
        changing = {*source.written, *unknown}
        imported = Plan(source, shapes, None, variables, changing, []).graph  # With no device, no pass runs.
        with logging_rewrites() as rewrites:
            return GraphView(imported, Plan(source, shapes, None, variables, changing, devices).graph, rewrites)
    except (MemoryError, RecursionError):
        raise UnsupportedError(f"{source.label} is too large, or nested too deeply, to plan") from None


def _placeholders(source: Source) -> dict[str, Stored]:
    """Zeros for the variables whose values did not come with the file. They become inputs, so no pass sees them."""
    found: dict[str, Stored] = {}
    for name in {*source.persistables, RANDOM_STATE} - source.weights.keys():
        if spec := source.variables.get(name):
            shape = tuple(1 if size is None else size for size in spec.shape or ())
            if is_possible(shape):
                found[name] = Held(np.zeros(shape, spec.dtype))
    return found
