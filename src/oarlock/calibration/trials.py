"""Running the samples in one mix of number types, to measure its error and its speed."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping, Sequence

import numpy as np

from oarlock.calibration.probes import Probe
from oarlock.importers.source import Source
from oarlock.passes.precision import FULL, Precision
from oarlock.runtime.devices import open_devices
from oarlock.runtime.session import Session
from oarlock.runtime.variables import Variables

Feed = Mapping[str, np.ndarray]

_TIMED_SAMPLES, _ROUNDS = 4, 5


class Trials:
    def __init__(self, source: Source, variables: Variables, threads: int | None) -> None:
        self._source, self._variables, self._threads = source, variables, threads
        self._probe = Probe(source, lambda survey: survey.measured)
        self._exact = self.session(self._probe)  # It also keeps the packed weights that the others share.
        self._wanted: dict[int, list[np.ndarray]] = {}

    def session(self, source: Source, precision: Precision = FULL) -> Session:
        return Session(source, self._variables, open_devices("cpu", precision, self._threads), precision)

    def error(self, precision: Precision, feeds: Sequence[Feed]) -> float:
        """The root of the mean square difference from float32 over the root of the mean square, for the worst value."""
        session, sums = self.session(self._probe, precision), []
        for feed in feeds:
            if id(feed) not in self._wanted:
                self._wanted[id(feed)] = self._exact.run(feed, None)
            sums.append(list(map(_squares, session.run(feed, None), self._wanted[id(feed)])))
        totals = np.sum(sums, 0).reshape(-1, 2)
        return max([math.sqrt(off / size) if size else math.inf if off else 0.0 for off, size in totals], default=0.0)

    def seconds(self, precisions: Sequence[Precision], feeds: Sequence[Feed]) -> list[float]:
        """Of the whole program. The mixes take turns, so that a busy machine slows them alike."""
        sessions, times = [self.session(self._source, precision) for precision in precisions], []
        for _ in range(1 + _ROUNDS):
            for session in sessions:
                start = time.perf_counter()
                for feed in feeds[:_TIMED_SAMPLES]:
                    session.observe(feed, None)
                times.append(time.perf_counter() - start)
        return np.reshape(times, (-1, len(sessions)))[1:].min(0).tolist()


def _squares(got: np.ndarray, wanted: np.ndarray) -> tuple[float, float]:
    """The sums of the squares of the differences and of the wanted values. Infinity or NaN must be matched exactly."""
    if not (finite := np.isfinite(wanted)).all():
        if not np.array_equal(got[~finite], wanted[~finite], equal_nan=True):
            return math.inf, 0.0
        got, wanted = got[finite], wanted[finite]
    with np.errstate(all="ignore"):
        off = float(np.square(got - wanted, dtype=np.float64).sum())
    return math.inf if math.isnan(off) else off, float(np.square(wanted, dtype=np.float64).sum())
