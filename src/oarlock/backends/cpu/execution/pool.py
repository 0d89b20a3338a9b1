"""Worker threads. They are ordinary Python threads, which enter the dispatcher without the GIL and park when idle."""

from __future__ import annotations

import atexit
import ctypes
import os
import sys
import threading
from functools import cache

from oarlock.backends.cpu.codegen.compiler import Compiler
from oarlock.backends.cpu.execution.dispatcher import CLOSED, RANGES, SPACING, THREADS, YIELD, Lead, Serve
from oarlock.backends.lowering.tensor import aligned_empty
from oarlock.ir.types import INT64

_LONGEST_WAIT = 10  # Seconds, at exit, for a run on a daemon thread.


class Pool:
    """Serves one run at a time. A run that finds it busy goes ahead on its own thread, with the same results."""

    def __init__(self, compiler: Compiler, threads: int) -> None:
        self.threads = threads
        self._lead = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 6)(compiler[Lead()].address)
        self._serve = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 2)(compiler[Serve()].address)
        self._reset()
        atexit.register(self._close)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def run(self, launches: int, count: int, bases: int, scratch: int, scratch_stride: int) -> None:
        if self.threads == 1 or not self._turn.acquire(blocking=False):
            self._lead(0, launches, count, bases, scratch, scratch_stride)
            return
        try:
            if not self._workers:
                self._start()
            self._wake()
            self._lead(self._address, launches, count, bases, scratch, scratch_stride)
        finally:
            self._turn.release()

    def _reset(self) -> None:
        self._turn = threading.RLock()  # If Ctrl-C lands just as it is taken, the main thread still gets its turns.
        self._workers: dict[threading.Thread, threading.Lock] = {}
        self._control = aligned_empty((RANGES + self.threads * SPACING,), INT64)
        self._control[:] = 0
        self._control[[THREADS, YIELD]] = self.threads, _yield_function()
        self._address = self._control.ctypes.data

    def _start(self) -> None:
        for index in range(1, self.threads):
            alarm = threading.Lock()
            alarm.acquire()  # So a worker whose start was interrupted never runs beside its replacement.
            worker = threading.Thread(target=self._work, args=(index, alarm), name=f"oarlock-{index}", daemon=True)
            try:
                worker.start()
            except RuntimeError:  # No more threads to be had: the others take over its tasks.
                return
            self._workers[worker] = alarm

    def _wake(self) -> None:
        for alarm in self._workers.values():
            if alarm.locked():
                alarm.release()

    def _work(self, index: int, alarm: threading.Lock) -> None:
        while alarm.acquire() and not self._control[CLOSED]:
            self._serve(self._address, index)

    def _close(self) -> None:
        """No worker may be in generated code when the interpreter unloads it."""
        if self._turn.acquire(timeout=_LONGEST_WAIT):  # Kept: any later run goes ahead alone, or finds no workers.
            self._control[CLOSED] = 1
            self._wake()
            for worker in self._workers:
                worker.join()


@cache
def pool_for(compiler: Compiler, threads: int) -> Pool:
    return Pool(compiler, threads)


def _yield_function() -> int:
    function = ctypes.windll.kernel32.SwitchToThread if sys.platform == "win32" else ctypes.CDLL(None).sched_yield  # type: ignore[attr-defined, unused-ignore]
    return ctypes.cast(function, ctypes.c_void_p).value or 0
