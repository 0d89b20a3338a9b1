"""Limits on runs, for a caller that does not trust its inputs: how much memory they take, and a way to stop them."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Iterable
from contextvars import ContextVar
from typing import Self

import numpy as np

from oarlock.engine.contexts import RunContext

_FEWEST_SWEPT = 64  # Arrays.


class Stopped(Exception):
    """Another thread has stopped the run."""


class OverBudget(Exception):
    """The run would need `nbytes` of memory or more, which is past its limit."""

    def __init__(self, nbytes: int) -> None:
        self.nbytes = nbytes


class MemoryLimit:
    """The oldest run may take `nbytes`, and the others as much again between them.

    A run that does not fit beside the others waits for them. The oldest never waits, so neither can all.
    """

    def __init__(self, nbytes: int) -> None:
        self.nbytes = nbytes
        self._taken: dict[Budget, int] = {}  # Oldest first.
        self._changed = threading.Condition()

    def take(self, budget: Budget, nbytes: int) -> None:
        """Raises what a run has to `nbytes`, unless it is stopped meanwhile."""

        def fits() -> bool:
            oldest, *younger = self._taken
            return budget is oldest or nbytes + sum(self._taken[x] for x in younger if x is not budget) <= self.nbytes

        with self._changed:
            self._taken.setdefault(budget, 0)
            self._changed.wait_for(lambda: budget.is_stopped or fits())
            budget.check()
            self._taken[budget] = nbytes

    def give_back(self, budget: Budget) -> None:
        with self._changed:
            self._taken.pop(budget, None)
            self._changed.notify_all()

    def wake(self) -> None:
        with self._changed:
            self._changed.notify_all()


class Budget:
    """Governs what a thread runs inside `with budget:`. Any thread may `stop` it."""

    def __init__(self, memory: MemoryLimit) -> None:
        self.is_stopped = False
        self._memory, self._taken = memory, 0
        self._arrays: list[tuple[weakref.ref[np.ndarray], int]] = []  # What the run has made, with its bytes.
        self._held, self._sweep_at = 0, _FEWEST_SWEPT
        self._context: RunContext | None = None
        self._lock = threading.Lock()  # A context must not be cancelled once it may be another run's.

    def __enter__(self) -> Self:
        self._token = BUDGET.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        BUDGET.reset(self._token)
        self._memory.give_back(self)

    def stop(self) -> None:
        """The run raises `Stopped` once its kernels' current tasks, or its current NumPy op, have ended."""
        with self._lock:
            self.is_stopped = True
            if self._context:
                self._context.cancel()
        self._memory.wake()

    def check(self) -> None:
        if self.is_stopped:
            raise Stopped

    def watch(self, context: RunContext | None) -> None:
        """Names the context that native code is about to run in, or with None says that it has returned."""
        with self._lock:
            self.check()
            self._context = context

    def need(self, nbytes: int) -> None:
        """Comes before the run takes so many bytes more."""
        if self._held + nbytes > self._taken:
            self._sweep()
            if (total := self._held + nbytes) > self._memory.nbytes:
                raise OverBudget(total)
            if total > self._taken:
                self._taken = min(total + total // 8, self._memory.nbytes)  # So that slow growth rarely sweeps.
                self._memory.take(self, self._taken)
        self.check()

    def hold(self, arrays: Iterable[object]) -> None:
        """Counts new arrays for as long as they, or views of them, live."""
        for x in arrays:
            if isinstance(x, np.ndarray):
                self._arrays.append((weakref.ref(x.base if isinstance(x.base, np.ndarray) else x), x.nbytes))
                self._held += x.nbytes
        if len(self._arrays) > self._sweep_at:
            self._sweep()

    def _sweep(self) -> None:
        owners = {id(owner): (ref, nbytes) for ref, nbytes in reversed(self._arrays) if (owner := ref()) is not None}
        self._arrays = list(reversed(owners.values()))  # The first to use a block is the one that it was made for.
        self._held = sum(nbytes for _, nbytes in self._arrays)
        self._sweep_at = 2 * len(self._arrays) + _FEWEST_SWEPT


BUDGET: ContextVar[Budget | None] = ContextVar("budget", default=None)
