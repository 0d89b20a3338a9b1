"""Run contexts: what one run writes to. Every model in the process borrows them from one pool."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from oarlock.engine.abi import ARENA, FAULT, FIRST_ARRAY, STOPPED
from oarlock.engine.memory import PATIENCE, SLACK, Block
from oarlock.engine.results import ResultPool, ResultSpec
from oarlock.locks import ForkSafeLock


class RunContext:
    """An arena for temporaries and each thread's scratch, and the `bases` that kernels find their tensors by."""

    def __init__(self, arena_bytes: int) -> None:
        self.arena = Block(arena_bytes)
        self.inputs: Sequence[np.ndarray] = ()  # Held here, since an abandoned run outlives its caller's frame.
        self.outputs: list[np.ndarray] = []
        self._make_bases(FIRST_ARRAY)

    def point_at(self, inputs: Sequence[np.ndarray], outputs: list[np.ndarray]) -> None:
        """Also clears the record of a fault."""
        self.inputs, self.outputs = inputs, outputs
        if (end := FIRST_ARRAY + len(inputs) + len(outputs)) > len(self.bases):
            self._make_bases(end)
        self.bases[ARENA:end] = [self.arena.address, 0, 0, 0, 0, *[x.ctypes.data for x in (*inputs, *outputs)]]

    def cancel(self) -> None:
        """Makes the run skip every task that it has not started."""
        self.bases[FAULT] = STOPPED

    @property
    def has_bad_index(self) -> bool:
        return bool(self.bases[FAULT] > STOPPED)

    def _make_bases(self, count: int) -> None:
        self.bases = np.zeros(count, np.int64)
        self.bases_address = self.bases.ctypes.data


class ContextPool:
    """Keeps the contexts that recent runs needed, and lets the others go.

    A context that is never given back, as after Ctrl-C, is simply freed.
    """

    def __init__(self) -> None:
        self._idle: list[RunContext] = []
        self._results = ResultPool()
        self._runs = 0  # The clock by which memory ages.
        self._last_overlap = -PATIENCE  # The last run that started beside another.
        self._lock = ForkSafeLock()

    def take(
        self, arena_bytes: int, inputs: Sequence[np.ndarray], results: Sequence[ResultSpec], others: int
    ) -> RunContext:
        """A context with fresh `outputs`, for a run that starts while so many `others` are in flight."""
        with self._lock.current:
            self._runs += 1
            if others:
                self._last_overlap = self._runs
            if self._runs % 64 == 0:
                self._idle = [context for context in self._idle if not context.arena.is_stale(self._runs)]
                self._results.forget_stale(self._runs)
            context = self._best_fit(arena_bytes) or self._new(arena_bytes)
            context.arena.use(arena_bytes, self._runs)
            outputs = self._results.allocate(results, self._runs, others + 1)
        context.point_at(inputs, outputs)
        return context

    def give_back(self, context: RunContext) -> None:
        """Beside the largest arena, little is kept idle: callers who each met one large input keep one among them."""
        context.inputs, context.outputs = (), []
        with self._lock.current:
            if context.arena.is_stale(self._runs):
                return
            self._idle.append(context)
            if len(self._idle) > 1:
                self._idle.sort(key=lambda idle: idle.arena.touched)
                while sum(idle.arena.touched for idle in self._idle[:-1]) > SLACK:
                    del self._idle[-2]

    def release(self) -> int:
        """Gives the system the large blocks that no run is using, and says how many bytes that was.

        Small ones stay, since some clients ask for this after every run.
        """
        with self._lock.current:
            freed = self._results.release()
            while sum(idle.arena.touched for idle in self._idle) > SLACK:
                freed += self._idle.pop().arena.touched
            return freed

    def _best_fit(self, nbytes: int) -> RunContext | None:
        # Beside other callers, a small run leaves a large arena alone, or a large run would have to make a second.
        is_shared = self._runs - self._last_overlap < PATIENCE
        for n, context in enumerate(self._idle):  # Smallest first.
            if nbytes <= context.arena.nbytes and not (is_shared and context.arena.touched > 2 * nbytes + SLACK):
                return self._idle.pop(n)
        return None

    def _new(self, nbytes: int) -> RunContext:
        """It replaces the largest arena that is too small, and has room for sizes to creep up."""
        if outgrown := [n for n, context in enumerate(self._idle) if context.arena.nbytes < nbytes]:
            del self._idle[outgrown[-1]]
        return RunContext(nbytes + nbytes // 4)


CONTEXTS = ContextPool()
