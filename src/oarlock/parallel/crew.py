"""The Ray actors of one run, which start together and end together. Import it once Ray is connected."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import ray
from ray.exceptions import RayError, RayTaskError

from oarlock.errors import DeviceError, OarlockError
from oarlock.importers.source import Source
from oarlock.parallel.cuts import Share
from oarlock.parallel.errors import WorkerLost
from oarlock.parallel.sharing import Deal
from oarlock.parallel.staffing import Staffing
from oarlock.parallel.worker import Report, Worker
from oarlock.passes.precision import Precision

_STARTING_SECONDS = 600  # A cluster may have to grow first.


class Crew:
    """After any error it is of no more use, since some of its workers may be waiting for the one that failed."""

    def __init__(self, staffing: Staffing) -> None:
        self._staffing, self.size = staffing, staffing.workers
        self.actors: list[Any] = []

    def start(self, source: Source, precision: Precision) -> None:
        staffing = self._staffing
        try:
            threads, needs = staffing.reservation([node["Resources"] for node in ray.nodes() if node["Alive"]])
            actor, shipment = ray.remote(**needs)(Worker), ray.put(source)
            for rank in range(staffing.workers):
                self.actors.append(actor.remote(rank, staffing.workers))
        except RayError as error:
            raise WorkerLost(_last_line(error)) from None
        opening = [actor.open.remote(shipment, staffing.device, precision, threads) for actor in self.actors]
        if ray.wait(opening, num_returns=len(opening), timeout=_STARTING_SECONDS)[1]:
            raise DeviceError(f"the Ray cluster found no room for {staffing.workers} workers that each need {needs}")
        _results(opening)
        key = os.urandom(16).hex()
        _results([actor.join.remote(key) for actor in self.actors])

    def assign(self, arrays: Mapping[str, np.ndarray]) -> None:
        shipment = ray.put(arrays)
        _results([actor.assign.remote(shipment) for actor in self.actors])

    def read(self, names: Sequence[str]) -> dict[str, np.ndarray]:
        """The arrays are copied, since Ray's own memory goes when Ray does."""
        return {name: np.array(x) for name, x in _results([self.actors[0].read.remote(names)])[0].items()}

    def run(self, deal: Deal, feed: Mapping[str, np.ndarray], fetch: tuple[str, ...], learns: bool) -> Report:
        hands = (deal.hand(feed, Share.of(deal.rows, rank, self.size)) for rank in range(self.size))
        report = _results([actor.run.remote(deal, hand, fetch, learns) for actor, hand in zip(self.actors, hands)])[0]
        return report._replace(fetched=list(map(np.array, report.fetched)))

    def stop(self) -> None:
        while self.actors:
            with suppress(RayError):
                ray.kill(self.actors.pop())


def _results(calls: list[Any]) -> list[Any]:
    """Raises the first failure as soon as it comes, for the other calls may then never end."""
    results, pending = {}, calls
    try:
        while pending:
            (done,), pending = ray.wait(pending)
            results[done] = ray.get(done)
    except RayTaskError as error:
        if isinstance(error.cause, OarlockError | WorkerLost):
            raise error.cause from None
        raise DeviceError(f"a worker failed: {_last_line(error)}") from None
    except RayError as error:
        raise WorkerLost(_last_line(error)) from None
    return [results[call] for call in calls]


def _last_line(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[-1]
