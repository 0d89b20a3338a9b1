"""Running a model so that every variable of its file is an output."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from oarlock.api.model import Model
from oarlock.importers.source import Lowered, Source, Tapped
from oarlock.inspection.assignments import assignments
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Origin, Value
from oarlock.runtime.session import Session


@dataclass(frozen=True)
class Variable:
    name: str
    origin: Origin | None  # None for an input or a weight.
    array: np.ndarray


class _EveryVariable(Tapped):
    """A program whose outputs are its variables, from the `first` on. Ops before that are free to fuse."""

    def __init__(self, source: Source, first: int) -> None:
        super().__init__(source)
        self._first = first
        self.taps: list[tuple[str, Origin | None]] = []

    def lower(self, g: GraphBuilder, read: Callable[[str], Value], fetch: Sequence[str] | None) -> Lowered:
        found = assignments(self.tapped, g, read)[self._first :]
        self.taps = [(item.name, item.origin) for item in found]
        return Lowered([item.value for item in found])


def trace(
    model: Model, feed: Mapping[str, np.ndarray], *, on_reference: bool = False, first: int = 0
) -> list[Variable]:
    """The variables in program order. The model's own state stays as it is."""
    tapped = _EveryVariable(model._session.source, first)
    devices = [] if on_reference else model._session.devices
    arrays = Session(tapped, model.scope._variables, devices, model._session.precision).run(feed, None)
    return [Variable(name, origin, array) for (name, origin), array in zip(tapped.taps, arrays, strict=True)]


def outputs(model: Model, feed: Mapping[str, np.ndarray], *, on_reference: bool = False) -> list[Variable]:
    """As `predict` computes them, but the model's state stays as it is."""
    variables = model.scope._variables
    with variables.provisionally():
        session = model._session
        arrays = (Session(session.source, variables, [], session.precision) if on_reference else session).run(
            feed, None
        )
    return [Variable(spec.name, None, array) for spec, array in zip(model.outputs, arrays)]
