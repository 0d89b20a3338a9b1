"""An executable: launches and their arguments, for one set of shapes. A run is one native call."""

from __future__ import annotations

import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from oarlock.engine.abi import ARGUMENTS, FAULT, FAULT_INDEX, FAULT_SIZE, LAUNCH_WORDS
from oarlock.engine.budget import BUDGET
from oarlock.engine.contexts import CONTEXTS, RunContext
from oarlock.engine.results import ResultSpec
from oarlock.engine.threads import ThreadPool

_LONG_RUN = 5e8  # Cycles: about a fifth of a second on one core.
_SIGNAL_POLL = 0.1  # Seconds. On Windows, a signal does not end a wait.


class BadIndex(Exception):
    """A kernel met an index from data that is out of range."""

    def __init__(self, context: RunContext, executable: Executable, turn: int = 0) -> None:
        # A subroutine's arguments come just before those of the launch that calls it.
        self.launch = int(np.searchsorted(executable.launches[:, ARGUMENTS], context.bases[FAULT]))
        self.index, self.size, self.turn = int(context.bases[FAULT_INDEX]), int(context.bases[FAULT_SIZE]), turn


@dataclass(eq=False, slots=True)
class Executable:
    """It never changes, and all that a run writes is in the run's context. So threads can share it."""

    pool: ThreadPool
    threads: int  # The most that one run uses.
    launches: np.ndarray  # [launch, LAUNCH_WORDS]
    results: Sequence[ResultSpec]
    temporary_bytes: int  # At the start of the arena. Each thread's scratch memory follows.
    scratch_bytes: int
    cycles: float  # A rough estimate of the work.
    held: object  # Whatever the launches point into: their arguments, tables and weights.

    @property
    def arena_bytes(self) -> int:
        return self.temporary_bytes + self.scratch_bytes * self.threads

    def run(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The results, which are the caller's. The inputs must have the shapes that this was made for."""
        context = self.start(inputs)
        self.launch(context, 0, len(self.launches))
        return self.finish(context)

    def run_timed(self, inputs: Sequence[np.ndarray], counts: Sequence[int]) -> tuple[list[np.ndarray], list[float]]:
        """Also gives the seconds of each group of launches. `counts` says how many are in each."""
        context, first, seconds = self.start(inputs), 0, []
        for count in counts:
            start = time.perf_counter()
            self.launch(context, first, count)
            seconds.append(time.perf_counter() - start)
            first += count
        return self.finish(context), seconds

    def start(self, inputs: Sequence[np.ndarray]) -> RunContext:
        if budget := BUDGET.get():
            budget.need(self.arena_bytes + sum(spec.nbytes for spec in self.results))
        dense = [np.ascontiguousarray(x) for x in inputs]
        return CONTEXTS.take(self.arena_bytes, dense, self.results, self.pool.runs_in_flight)

    def launch(self, context: RunContext, first: int, count: int) -> None:
        if budget := BUDGET.get():
            budget.watch(context)
            self._dispatch(context, first, count)
            budget.watch(None)
            return
        if self.cycles < _LONG_RUN or threading.current_thread() is not threading.main_thread():
            self._dispatch(context, first, count)
            return
        # Python handles signals only in the main thread, and not during a native call. So that thread only waits.
        leader = threading.Thread(target=self._dispatch, args=(context, first, count), name="oarlock", daemon=True)
        try:
            leader.start()
            while leader.is_alive():
                leader.join(_SIGNAL_POLL)
        except BaseException as error:
            if isinstance(error, RuntimeError) and leader.ident is None:  # No more threads to be had.
                self._dispatch(context, first, count)
                return
            context.cancel()
            raise

    def _dispatch(self, context: RunContext, first: int, count: int) -> None:
        launches = self.launches.ctypes.data + first * LAUNCH_WORDS * 8
        scratch = context.arena.address + self.temporary_bytes
        self.pool.run(self.threads, launches, count, context.bases_address, scratch, self.scratch_bytes)

    def finish(self, context: RunContext) -> list[np.ndarray]:
        if context.has_bad_index:
            raise BadIndex(context, self)
        outputs = context.outputs
        CONTEXTS.give_back(context)
        return outputs
