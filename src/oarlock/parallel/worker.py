"""One worker: its copy of the variables, and the steps that it takes on its share of each batch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from oarlock.backends.device import Device
from oarlock.engine.cores import usable_cores
from oarlock.errors import OarlockError
from oarlock.importers.source import Source
from oarlock.parallel.cuts import Share
from oarlock.parallel.partition import Summation
from oarlock.parallel.sharing import Deal, Shared
from oarlock.passes.precision import Precision
from oarlock.runtime.devices import open_devices
from oarlock.runtime.lru_cache import LruCache
from oarlock.runtime.session import Session
from oarlock.runtime.variables import Variables, frozen
from oarlock.training.evaluation import Evaluation

_SESSIONS = 16  # There is one for each batch size.


class Report(NamedTuple):
    fetched: list[np.ndarray]
    written: dict[str, tuple[np.dtype, tuple[int, ...]]]
    bottleneck: str


class Worker:
    """The class of the Ray actors. `open` is apart from the constructor, so that its errors reach the driver."""

    def __init__(self, rank: int, workers: int) -> None:
        self._rank, self._workers = rank, workers
        self._variables = Variables()
        self._sessions: LruCache[Session] = LruCache(_SESSIONS)
        self._devices: list[Device] = []
        self.summation: Summation = lambda terms, number: terms

    def open(self, source: Source, device: str | Sequence[str], precision: Precision, threads: int) -> None:
        self._source, self._precision = source, precision
        self._devices = open_devices(device, precision, min(threads, usable_cores()))  # Ray counts hyperthreads too.
        self._variables.update(source.weights)

    def join(self, key: str) -> None:
        from oarlock.parallel.collective import Collective

        if self._workers > 1:
            self.summation = Collective(key, self._rank, self._workers).sum

    def assign(self, arrays: Mapping[str, np.ndarray]) -> None:
        self._variables.update({name: frozen(np.array(array)) for name, array in arrays.items()})

    def read(self, names: Sequence[str]) -> dict[str, np.ndarray]:
        return {name: self._variables.own[name].read() for name in names}

    def run(self, deal: Deal, feed: Mapping[str, np.ndarray], fetch: tuple[str, ...], learns: bool) -> Report | None:
        """All workers have the same to report, so only the first does."""
        session = self._sessions.get((deal, learns)) or self._sessions.put((deal, learns), self._session(deal, learns))
        try:
            fetched = session.run(feed, fetch)
        except OarlockError as error:
            error.__context__ = None  # It may hold a kernel's pointers, and Ray ends a worker whose error won't pickle.
            raise
        if self._rank:
            return None
        written = {name: (x.dtype, x.shape) for name, x in self._variables.own.items() if name in self._source.written}
        return Report(fetched, written, session.source.bottleneck if isinstance(session.source, Shared) else "")

    def _session(self, deal: Deal, learns: bool) -> Session:
        source = self._source if learns else Evaluation(self._source)
        if deal.inputs:
            source = Shared(source, deal, Share.of(deal.rows, self._rank, self._workers), self.summation)
        return Session(source, self._variables, self._devices, self._precision)
