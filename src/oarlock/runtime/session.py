"""One program on its devices, with the plans made for it so far."""

from __future__ import annotations

import os
import threading
import time
import weakref
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from oarlock.backends.device import Device
from oarlock.errors import InputError, OarlockError, UnsupportedError
from oarlock.importers.source import Source
from oarlock.ir.builder import NeedsFixedSizes
from oarlock.runtime.cost import Cost, Meter
from oarlock.runtime.feeds import conform, unknown_name
from oarlock.runtime.plan import FeedShapes, Plan
from oarlock.runtime.recent import Recent
from oarlock.runtime.variables import Variables

Fetch = tuple[str, ...] | None  # None is the model's own outputs.

_PLANS = 16
_EXHAUSTION = (MemoryError, RecursionError)


class Session:
    """Runs take turns, because they share an arena and may write the same variables."""

    def __init__(self, source: Source, variables: Variables, devices: Sequence[Device]) -> None:
        source.check_supported()
        self.source, self._variables, self._devices = source, variables, devices
        self._plans: Recent[Plan] = Recent(_PLANS)
        self._needs_fixed_sizes: set[Hashable] = set()
        self._changing = set(source.written)
        self._lock = threading.RLock()
        _sessions.add(self)
        variables.update({name: weight for name, weight in source.weights.items() if not variables.find(name)})

    def run(self, feed: Mapping[str, Any], fetch: Fetch) -> list[np.ndarray]:
        try:
            arrays = self._conformed(feed)
            with self._lock:
                fetched, written = self._plan_for(arrays, fetch).run(arrays)
                self._variables.update(written)
        except _EXHAUSTION as error:
            raise self._exhausted(error) from None
        return fetched

    def dry_run(self, feed: Mapping[str, Any], fetch: Fetch) -> Cost:
        meter = Meter()
        with self.planned(feed, fetch) as (plan, arrays):
            plan.run(arrays)  # Compiling and packing are no part of a run's cost.
            start = time.perf_counter()
            plan.run(arrays)
            seconds = time.perf_counter() - start
            plan.run(arrays, meter)
        return Cost(seconds, meter.peak_bytes, tuple(meter.ops.values()))

    @contextmanager
    def planned(self, feed: Mapping[str, Any], fetch: Fetch) -> Iterator[tuple[Plan, dict[str, np.ndarray]]]:
        """A turn at the plan for this feed, with the arrays to run it on. Running it changes no variable."""
        try:
            arrays = self._conformed(feed)
            with self._lock:
                yield self._plan_for(arrays, fetch), arrays
        except _EXHAUSTION as error:
            raise self._exhausted(error) from None

    def plan_ahead(self) -> Plan | None:
        """The plan for the model's own inputs and outputs, unless it depends on their sizes."""
        shapes = {spec.name: spec.shape for spec in self.source.inputs if spec.shape is not None}
        try:
            return self._general_plan(shapes, None) if len(shapes) == len(self.source.inputs) else None
        except _EXHAUSTION as error:
            raise self._exhausted(error) from None

    def _exhausted(self, error: Exception) -> OarlockError:
        if isinstance(error, RecursionError):
            return UnsupportedError(f"{self.source.label} nests its blocks or its sizes too deeply for Python's stack")
        return InputError(f"{self.source.label} needs more memory for these inputs than there is")

    def _conformed(self, feed: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """The feed under the file's own names, with the inputs that come from the scope."""
        arrays = {}
        for name, given in feed.items():
            if (declared := self.source.variables.get(name)) is None:
                raise unknown_name(name, "input", self.source.variables, (spec.name for spec in self.source.inputs))
            arrays[declared.name] = conform(given, declared)
        for declared in self.source.inputs:
            if declared.name not in arrays and (entry := self._variables.find(declared.name)):
                arrays[declared.name] = conform(entry.read(), declared)
        return arrays

    def _plan_for(self, arrays: Mapping[str, np.ndarray], fetch: Fetch) -> Plan:
        declared = self.source.variables
        general = {name: declared[name].shape or (None,) * array.ndim for name, array in arrays.items()}
        return self._general_plan(general, fetch) or self._plan({n: array.shape for n, array in arrays.items()}, fetch)

    def _general_plan(self, shapes: FeedShapes, fetch: Fetch) -> Plan | None:
        key = frozenset(shapes.items()), fetch
        if key not in self._needs_fixed_sizes:
            try:
                return self._plan(shapes, fetch)
            except NeedsFixedSizes:
                self._needs_fixed_sizes.add(key)
        return None

    def _plan(self, shapes: FeedShapes, fetch: Fetch) -> Plan:
        key = frozenset(shapes.items()), fetch
        if plan := self._plans.get(key):
            if not (changed := plan.outdated_by()):
                return plan
            self._changing.update(changed)  # What changed once, such as a learning rate, will again.
            self._plans.drop(key)
        return self._plans.put(key, Plan(self.source, shapes, fetch, self._variables, self._changing, self._devices))


_sessions: weakref.WeakSet[Session] = weakref.WeakSet()


def _unlock_in_child() -> None:
    """A thread that held a lock at the fork does not exist in the child."""
    for session in _sessions:
        session._lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_in_child)
