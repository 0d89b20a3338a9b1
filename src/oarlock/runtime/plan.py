"""A program lowered, rewritten and scheduled for one set of feeds and fetches."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from oarlock.backends.device import Device, Resident
from oarlock.errors import FormatError, InputError, ShapeError, UnsupportedError
from oarlock.importers.source import MissingOffsets, Source
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.constants import Held, Literal, Stored
from oarlock.ir.dims import Symbol
from oarlock.ir.graph import Value
from oarlock.ir.types import INT64, ListType, TensorType
from oarlock.packed import OFFSETS, Packed, offsets_name
from oarlock.passes.precision import FULL, Precision
from oarlock.passes.recipes import with_integers
from oarlock.passes.rewriter import apply_rewrites
from oarlock.runtime import log
from oarlock.runtime.cost import Meter
from oarlock.runtime.feeds import conform
from oarlock.runtime.schedule import Schedule
from oarlock.runtime.steps import Run
from oarlock.runtime.updates import Updates
from oarlock.runtime.variables import Variables, frozen, shared_form

# None is a size that the plan leaves free, and so is a name, which stands for one size wherever it occurs.
# An input whose contents are built into the plan has those in place of its shape.
FeedShapes = Mapping[str, tuple[int | str | None, ...] | Literal]


class Plan:
    """Variables that stay as they are become constants of the plan. Those in `changing` are read on every run."""

    def __init__(
        self,
        source: Source,
        feeds: FeedShapes,
        fetch: Sequence[str] | None,
        variables: Variables,
        changing: Collection[str],
        devices: Sequence[Device],
        precision: Precision = FULL,
    ) -> None:
        self._source, self._feeds, self._variables, self._changing = source, feeds, variables, changing
        self._takes_residents = any(device.has_memory for device in devices)
        self._folded: dict[str, Stored] = {}  # The entries that became constants.
        self._state: dict[str, tuple[int, ...]] = {}  # The shapes of the variables that became parameters.
        self._read: dict[str, Value] = {}
        self._named_sizes: dict[str, Symbol] = {}
        self._builder = GraphBuilder()
        try:
            lowered = source.lower(self._builder, self._value_of, fetch)
        except ShapeError as error:
            # With sizes that the file leaves free, the feed is to blame. Otherwise the file contradicts itself.
            free = any(OFFSETS in name or not _is_declared(source, name, x) for name, x in feeds.items())
            raise (InputError if free else FormatError)(f"{source.label}: {error}") from None
        except UnsupportedError as error:
            raise UnsupportedError(f"{source.label}: {error}") from None
        except MissingOffsets as error:
            raise MissingOffsets(f"{source.label}: {error}{_how_to_feed_offsets(source, feeds)}") from None

        written = {name: value for name, value in lowered.written.items() if value is not self._read.get(name)}
        offsets = [level for n in sorted(lowered.offsets) for level in lowered.offsets[n]]
        on_host = bool(devices) and not self._takes_residents
        updated = {name: self._read[name] for name in written if on_host and name in self._state}
        self._updates = Updates(self._builder, written, updated)
        graph = self._updates.finish([*lowered.fetched, *offsets])
        if any(isinstance(value.type, ListType) for value in graph.results):
            raise UnsupportedError(f"{source.label}: a tensor array cannot be fetched; stack it in the model")
        self.written = list(written)
        self._parameters = [(value.name, value.type) for value in graph.parameters]
        self._symbols = {dim for value in graph.parameters for dim in value.shape if isinstance(dim, Symbol)}
        self.fetched_types = [value.type for value in lowered.fetched]
        self.fetched_levels = [len(lowered.offsets.get(n, ())) for n in range(len(lowered.fetched))]
        self._offset_count = len(offsets)
        if any(value.dtype.kind == "f" for value in written.values()):
            devices = [device.for_training() for device in devices]
        elif precision.integers:
            graph = apply_rewrites(graph, [with_integers(precision.integers)])
        self.graph = devices[0].prepare(graph) if devices else graph
        self._schedule = Schedule(self.graph, devices, self._updates.result_count)
        self._is_logged = log.is_on()  # Asked once, so that runs pay nothing for a log that is off.
        if self._is_logged:
            log.describe_plan(source.label, graph, self.graph, devices)
        results = self.graph.results
        # Any other result may be a view of an input, a constant or another result, so the caller gets a copy.
        self._is_fresh = [x in self._schedule.fresh and x not in results[:n] for n, x in enumerate(results)]
        del self._builder, self._read

    def outdated_by(self) -> list[str]:
        """The variables that are no longer what this plan was made for."""
        find = self._variables.find
        is_whole = self._folded.items() <= self._variables.own.items()  # The usual case, without a loop in Python.
        replaced = [] if is_whole else [name for name, entry in self._folded.items() if find(name) is not entry]
        return replaced + [name for name, shape in self._state.items() if getattr(find(name), "shape", 0) != shape]

    def state(self) -> dict[str, Stored]:
        """The entries of the variables that each run reads afresh."""
        return {name: self._entry_of(name) for name in self._state}

    def run(
        self, feed: Mapping[str, np.ndarray], state: Mapping[str, Stored], meter: Meter | None = None
    ) -> tuple[list[Any], dict[str, Stored]]:
        """The fetched arrays, and the variables' new contents. It changes nothing, so threads may run it at once."""
        state = self._updates.prepared(state, self._conformed)
        arguments = [feed[name] if name in feed else self._argument(name, state[name]) for name, _ in self._parameters]
        run = Run(log.LoggingMeter() if self._is_logged and not meter and log.is_on() else meter)
        run.learn(self._symbols, (type_ for _, type_ in self._parameters), arguments)
        results = self._schedule(run, arguments)
        results = [x if is_fresh else _own(x) for x, is_fresh in zip(results, self._is_fresh)]
        count = len(self.fetched_types)
        if self._offset_count:
            self._attach_offsets(results, count)
        return results[:count], self._updates.entries(state, results[count:])

    def _attach_offsets(self, results: list[Any], count: int) -> None:
        """Takes the offsets, which follow the fetched arrays, out of `results`. An empty level is an absent one."""
        for n, depth in enumerate(self.fetched_levels):
            levels = [results.pop(count) for _ in range(depth)]
            if present := [level for level in levels if level.size]:
                results[n] = Packed(results[n], present)

    def _value_of(self, name: str) -> Value:
        declared = self._source.variables.get(name)
        name = declared.name if declared else name
        if name not in self._read:
            self._read[name] = self._fed(name) if name in self._feeds else self._from_scope(name)
        return self._read[name]

    def _fed(self, name: str) -> Value:
        if isinstance(fed := self._feeds[name], Literal):
            return self._builder.constant(fed.array)
        shape = tuple(size if isinstance(size, int) else self._free_size(size) for size in fed)
        declared = self._source.variables.get(name)  # A file need not declare offsets.
        return self._builder.parameter(TensorType(declared.dtype if declared else INT64, shape), name)

    def _free_size(self, name: str | None) -> Symbol:
        symbol = Symbol(of_input=True)
        return self._named_sizes.setdefault(name, symbol) if name else symbol

    def _from_scope(self, name: str) -> Value:
        entry = self._entry_of(name)
        if name in self._changing:
            self._state[name] = entry.shape
            array = self._as_declared(name, entry)
            return self._builder.parameter(TensorType(array.dtype, array.shape), name)
        self._folded[name] = entry
        # The entry itself is the weight's identity in the weight store, and a file's stays on disk until it is packed.
        is_from_file = entry is self._source.weights.get(name)  # Checked when the file was opened.
        fits = is_from_file or (self._fits(name, entry) and not isinstance(entry, Resident))
        return self._builder.stored(entry if fits else shared_form(entry, self._conformed(name, entry)), name)

    def _entry_of(self, name: str) -> Stored:
        if entry := self._variables.find(name):
            return entry
        if any(declared.name == name for declared in self._source.inputs):
            raise InputError(f"input {name!r} was not fed")
        raise InputError(f"variable {name!r} is not initialised: feed it, set it in the scope or run a startup program")

    def _fits(self, name: str, entry: Stored) -> bool:
        declared = self._source.variables.get(name)
        return not declared or (entry.dtype == declared.dtype and declared.shape in (None, entry.shape))

    def _argument(self, name: str, entry: Stored) -> np.ndarray | Resident:
        own_form = self._updates.argument(name, entry, self._conformed)
        return self._as_declared(name, entry) if own_form is None else own_form

    def _as_declared(self, name: str, entry: Stored) -> np.ndarray | Resident:
        """What a device left in its own memory stays there, unless it must be converted."""
        if self._takes_residents and isinstance(entry, Resident) and self._fits(name, entry):
            return entry
        if not isinstance(entry, Held):  # Read the file once, not on every run.
            entry, in_file = frozen(entry.read()), entry
            self._variables.exchange(name, in_file, entry)
        return self._conformed(name, entry)

    def _conformed(self, name: str, entry: Stored) -> np.ndarray:
        declared = self._source.variables.get(name)
        return conform(entry.read(), declared, "variable") if declared else entry.read()


def _is_declared(source: Source, name: str, shape: object) -> bool:
    return shape in (source.variables[name].shape, source.variables[name].named_shape)


def _how_to_feed_offsets(source: Source, feeds: FeedShapes) -> str:
    plain = [spec for spec in source.inputs if offsets_name(spec.name, 0) not in feeds]
    if not (names := [spec.name for spec in plain if spec.lod_level] or [spec.name for spec in plain]):
        return ""
    subject, key = " or ".join(map(repr, names)), offsets_name(names[0], 0)
    return f"; feed {subject} as oarlock.Packed(values, offsets), or give its offsets by set_lod or as {key!r}"


def _own(result: Any) -> np.ndarray | Resident:
    return result if isinstance(result, Resident) else np.array(result, order="C")
