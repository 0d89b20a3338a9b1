"""One program on its devices, with the plans made for it so far."""

from __future__ import annotations

import time
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from oarlock.backends.device import Device
from oarlock.errors import InputError, OarlockError, UnsupportedError
from oarlock.importers.source import MissingOffsets, Source
from oarlock.ir.builder import NeedsFixedInputs, NeedsFixedSizes
from oarlock.ir.constants import Literal, Stored
from oarlock.locks import ForkSafeLock
from oarlock.packed import OFFSETS, Packed, misfit, offsets_name, repacked
from oarlock.passes.precision import FULL, Precision
from oarlock.runtime.cost import Cost, Meter
from oarlock.runtime.feeds import conform, unknown_name
from oarlock.runtime.lru_cache import LruCache
from oarlock.runtime.plan import FeedShapes, Plan
from oarlock.runtime.variables import ATOMIC, Variables

Fetch = tuple[str, ...] | None  # None is the model's own outputs.

_PLANS = 16
_EXHAUSTION = (MemoryError, RecursionError)


class Session:
    """Threads may run it at the same time. Only runs that write variables take turns.

    The variables in `changing` never become constants of a plan.
    """

    def __init__(
        self,
        source: Source,
        variables: Variables,
        devices: Sequence[Device],
        precision: Precision = FULL,
        changing: Iterable[str] = (),
    ) -> None:
        source.check_supported()
        self.source, self._variables, self.devices = source, variables, devices
        self.precision = precision
        self._plans: LruCache[Plan] = LruCache(_PLANS)
        self._needs_fixed_sizes: set[Hashable] = set()
        self._named_shapes = _named_shapes(source)
        self._fixed_inputs: frozenset[str] = frozenset()  # Those on whose contents the graph's form depends.
        self._changing = {*source.written, *changing}
        self._planning = ForkSafeLock()  # A run whose plan is ready never takes it.
        variables.update({name: weight for name, weight in source.weights.items() if not variables.find(name)})
        self._calibrated = variables.visible() if precision.integers else {}  # What a recipe's scales are for.

    def run(self, feed: Mapping[str, Any], fetch: Fetch) -> list[np.ndarray]:
        try:
            arrays = self.conformed(feed)
            plan, state = self._plan_and_state(arrays, fetch)
            if not plan.written:
                return plan.run(arrays, state)[0]
            with self._variables.turn(plan.written):
                plan, state = self._plan_and_state(arrays, fetch)  # Another run may have had its turn meanwhile.
                fetched, written = plan.run(arrays, state)
                self._variables.update(written)
            return fetched
        except _EXHAUSTION as error:
            raise self._exhausted(error) from None

    def dry_run(self, feed: Mapping[str, Any], fetch: Fetch) -> Cost:
        self.observe(feed, fetch)  # Compiling and packing are no part of a run's cost.
        start = time.perf_counter()
        self.observe(feed, fetch)
        seconds, meter = time.perf_counter() - start, Meter()
        self.observe(feed, fetch, meter)
        return Cost(seconds, meter.peak_bytes, tuple(meter.ops.values()))

    def observe(self, feed: Mapping[str, Any], fetch: Fetch, meter: Meter | None = None) -> Plan:
        """Runs the plan for this feed and gives it. No variable changes."""
        try:
            arrays = self.conformed(feed)
            plan, state = self._plan_and_state(arrays, fetch)
            plan.run(arrays, state, meter)
        except _EXHAUSTION as error:
            raise self._exhausted(error) from None
        return plan

    def release_memory(self) -> int:
        return sum(device.release_memory() for device in self.devices)

    def plan_ahead(self) -> Plan | None:
        """The plan for the model's own inputs and outputs, unless it depends on what they turn out to be."""
        shapes = {spec.name: spec.shape for spec in self.source.inputs if spec.shape is not None}
        if len(shapes) < len(self.source.inputs):
            return None
        shapes |= {offsets_name(x.name, n): (None,) for x in self.source.inputs for n in range(x.lod_level)}
        try:
            return self._general_plan({**shapes, **self._named_shapes}, None)
        except (MissingOffsets, NeedsFixedInputs):
            return None
        except _EXHAUSTION as error:
            raise self._exhausted(error) from None

    def plan_for(self, feed: Mapping[str, Any]) -> Plan:
        """The plan that `run` would take for this feed and the model's own outputs. Nothing is run."""
        try:
            return self._plan_and_state(self.conformed(feed), None)[0]
        except _EXHAUSTION as error:
            raise self._exhausted(error) from None

    def _exhausted(self, error: Exception) -> OarlockError:
        if isinstance(error, RecursionError):
            return UnsupportedError(f"{self.source.label} nests its blocks or its sizes too deeply for Python's stack")
        return InputError(f"{self.source.label} needs more memory for these inputs than there is")

    def conformed(self, feed: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """The feed under the file's own names, with the inputs that come from the scope. Offsets have names too."""
        arrays = {}
        for name, given in feed.items():
            declared = self.source.variables.get(name)
            if declared is None or OFFSETS in name or isinstance(given, Packed):
                arrays = self._with_offsets(feed)
                break
            arrays[declared.name] = conform(given, declared)
        for declared in self.source.inputs:
            if declared.name not in arrays and (entry := self._variables.find(declared.name)):
                arrays[declared.name] = conform(entry.read(), declared)
        return arrays

    def _with_offsets(self, feed: Mapping[str, Any]) -> dict[str, np.ndarray]:
        arrays = {}
        for name, given in repacked(feed).items():
            if OFFSETS in str(name):
                raise InputError(f"{name!r} holds offsets, but their values or the levels before them were not fed")
            if (declared := self.source.variables.get(name)) is None:
                raise unknown_name(name, "input", self.source.variables, (spec.name for spec in self.source.inputs))
            array = arrays[declared.name] = conform(given, declared)
            levels = given.levels if isinstance(given, Packed) else []
            if levels and (problem := misfit(levels, len(array)) if array.ndim else "a scalar has no rows"):
                raise InputError(f"input {name!r} does not fit its offsets: {problem}")
            arrays |= {offsets_name(declared.name, n): np.array(level, np.int64) for n, level in enumerate(levels)}
        return arrays

    def _plan_and_state(self, arrays: Mapping[str, np.ndarray], fetch: Fetch) -> tuple[Plan, dict[str, Stored]]:
        """A plan whose constants are the variables' contents at one moment, and the other variables at that moment."""
        declared = self.source.variables
        shapes: FeedShapes = {
            name: (name in declared and declared[name].shape) or (None,) * array.ndim for name, array in arrays.items()
        }
        if self._named_shapes and self._names_hold(arrays):
            shapes = {name: self._named_shapes.get(name, shape) for name, shape in shapes.items()}
        while True:
            fixed = {name: Literal(arrays[name].copy()) for name in self._fixed_inputs if name in arrays}
            try:
                if (plan := self._general_plan(shapes := {**shapes, **fixed}, fetch)) is None:
                    shapes = {**{name: array.shape for name, array in arrays.items()}, **fixed}
                    plan = self._plan(shapes, fetch)
            except NeedsFixedInputs as need:
                self._fix_inputs(need.names, arrays)
                continue
            with ATOMIC.current:
                if not (changed := plan.outdated_by()):
                    return plan, plan.state()
            with self._planning.current:
                self._changing.update(changed)  # What changed once, such as a learning rate, will again.
                self._plans.drop(_key(shapes, fetch), plan)

    def _names_hold(self, arrays: Mapping[str, np.ndarray]) -> bool:
        """Whether the sizes of one name are equal. Files use names loosely, so a feed need not keep to them."""
        sizes: dict[object, int] = {}
        return all(
            sizes.setdefault(label, size) == size
            for name, shape in self._named_shapes.items()
            if name in arrays
            for label, size in zip(shape, arrays[name].shape)
            if label is not None
        )

    def _fix_inputs(self, names: frozenset[str], arrays: Mapping[str, np.ndarray]) -> None:
        if unfed := sorted(names - arrays.keys()):
            raise UnsupportedError(f"{self.source.label}: the form of its graph depends on {unfed}, which change")
        with self._planning.current:
            self._fixed_inputs |= names

    def _general_plan(self, shapes: FeedShapes, fetch: Fetch) -> Plan | None:
        """The plan that serves all sizes, unless the graph's form depends on them."""
        if _key(shapes, fetch) not in self._needs_fixed_sizes:
            try:
                return self._plan(shapes, fetch)
            except NeedsFixedInputs:
                raise
            except NeedsFixedSizes:
                self._needs_fixed_sizes.add(_key(shapes, fetch))
        return None

    def _plan(self, shapes: FeedShapes, fetch: Fetch) -> Plan:
        key = _key(shapes, fetch)
        if plan := self._plans.get(key):
            return plan
        with self._planning.current:
            if plan := self._plans.get(key):
                return plan
            # Old scales would clip new weights. A layer whose weights are no constant stays float.
            find = self._variables.find
            self._changing.update(name for name, entry in self._calibrated.items() if find(name) is not entry)
            plan = Plan(self.source, shapes, fetch, self._variables, self._changing, self.devices, self.precision)
            return self._plans.put(key, plan)


def _named_shapes(source: Source) -> dict[str, tuple[int | str | None, ...]]:
    """The inputs' shapes with their sizes' names, if a name occurs twice. A plan can then tell that sizes are equal."""
    shapes = {spec.name: shape for spec in source.inputs if spec.size_names and (shape := spec.named_shape)}
    names = [size for shape in shapes.values() for size in shape if isinstance(size, str)]
    return shapes if len(set(names)) < len(names) else {}


def _key(shapes: FeedShapes, fetch: Fetch) -> Hashable:
    return frozenset(shapes.items()), fetch
