"""What a predictor's handles hold, and how a run gets its inputs from them and leaves its results."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from oarlock.compat.errors import InputRuntimeError
from oarlock.compat.inference.callers import current_caller
from oarlock.compat.inference.mailbox import Ambiguous, Entry, Mailbox, deadline, now
from oarlock.packed import Packed, as_levels


class Contents(NamedTuple):
    array: np.ndarray | None = None  # Never written, and never shown to the client.
    announced_shape: tuple[int, ...] = (0,)
    lod: tuple[tuple[int, ...], ...] = ()

    @staticmethod
    def of(result: np.ndarray) -> Contents:
        return Contents(result.values, lod=as_levels(result.levels)) if isinstance(result, Packed) else Contents(result)


Results = dict[str, Contents]


class Exchange:
    def __init__(self, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        self.inputs = {name: Mailbox[Contents](is_input=True) for name in inputs}
        self.results = Mailbox[Results](is_input=False)
        self._outputs = outputs

    def run(self, predict: Callable[[list[np.ndarray]], list[np.ndarray]]) -> None:
        self.results.release()
        began = now()
        try:
            entries, fresh = self._read_inputs()
            arrays = predict([_fed_array(name, entry) for name, entry in entries.items()])
        except BaseException:
            self.results.put(None, is_new_request=False, began=began)  # An older result must not pass for this one's.
            raise
        feeders = {entry.writer for entry in fresh}
        feeder = feeders.pop() if len(feeders) == 1 else None
        began = max((entry.time for entry in fresh), default=began)
        results = {name: Contents.of(array) for name, array in zip(self._outputs, arrays)}
        result = self.results.put(results, bool(fresh), began, feeder)
        if result.feeder != result.writer:
            for entry in fresh:
                entry.result = weakref.ref(result)

    def read_results(self, name: str, consume: bool) -> Results:
        """The results of the run whose output `name` the caller means."""
        for mailbox in self.inputs.values():
            fed = mailbox.own()
            if fed and fed.result and (result := fed.result()) and fed.writer == current_caller():
                self.results.adopt(result)
        try:
            entry = self.results.read(deadline(), name, consume=consume)
        except Ambiguous:
            raise InputRuntimeError(
                f"cannot tell which run's {name!r} this thread wants: more than one could be meant, and one was made "
                "by another thread. Feed, run and fetch in one thread, or give each request a predictor.clone(). To "
                "fetch in another thread, fetch each run's result, a warm-up's too, before the next run"
            ) from None
        return entry.value if entry and entry.value else {}

    def _read_inputs(self) -> tuple[dict[str, Entry[Contents] | None], list[Entry[Contents]]]:
        """Each input's entry, and those among them that no run has used before."""
        has_fed = any(mailbox.has_own_unread() for mailbox in self.inputs.values())
        entries, fresh, ambiguous, until = {}, [], [], deadline()
        for name, mailbox in self.inputs.items():  # All are read even if one fails, so none waits for this run.
            try:
                entry = entries[name] = mailbox.read(until, has_fed=has_fed)
            except Ambiguous:
                ambiguous.append(name)
                continue
            if entry and entry.reads == 1:
                fresh.append(entry)
        if ambiguous:
            raise InputRuntimeError(
                f"cannot tell which array to run on: {ambiguous[0]!r} has been fed for more than one request, and not "
                "for this run in this thread. Feed, run and fetch in one thread, or give each request a "
                "predictor.clone()"
            )
        return entries, fresh


def _fed_array(name: str, entry: Entry[Contents] | None) -> np.ndarray:
    if entry is None or entry.value is None or entry.value.array is None:
        raise InputRuntimeError(f"{name!r} holds nothing: call its copy_from_cpu first")
    return Packed(entry.value.array, entry.value.lod) if entry.value.lod else entry.value.array
