"""The process's cores, dealt among the runs in flight.

Each run is led by the thread that called it. The cores that no caller occupies go to worker threads, which are shared
out evenly. So a lone caller gets every core, and with as many callers as cores each has one. Workers are ordinary
Python threads, which enter the generated dispatcher without the GIL and sleep when they are not needed.
"""

from __future__ import annotations

import atexit
import ctypes
import os
import sys
import threading
from collections import defaultdict

from oarlock.engine.abi import ADDRESS_BITS, SEATS, SIZE, SPACING, YIELD
from oarlock.engine.cores import usable_cores
from oarlock.engine.memory import zeroed_pages

_LOOK_AGAIN = 0.005  # Seconds after which a worker with no post checks whether a core has come free.
_LONGEST_WAIT = 10  # Seconds, at exit, for a worker to finish its task.


class _Team:
    """The words through which one run's threads share its tasks. It is never freed: a late worker may still look."""

    def __init__(self, seats: int) -> None:
        self.seats = seats
        self.words = zeroed_pages(8 * (SEATS + seats * SPACING)).view("i8")
        self.words[[SIZE, YIELD]] = 1, _yield_function()
        self.address = self.words.ctypes.data


class _Worker:
    def __init__(self) -> None:
        self.post = ctypes.c_int64(0)  # The address of its team and the number of its seat there, or 0.
        self.thread: threading.Thread | None = None
        self.alarm = threading.Lock()  # It sleeps by taking this, and is woken by a release.
        self.alarm.acquire()

    def wake(self) -> None:
        if self.alarm.locked():
            self.alarm.release()


class ThreadPool:
    """`lead` and `serve` are the addresses of the dispatcher's two routines."""

    def __init__(self, lead: int, serve: int, cores: int | None = None) -> None:
        self.cores = cores or usable_cores()
        self._lead = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 6)(lead)
        self._serve = ctypes.CFUNCTYPE(None, ctypes.c_int64)(serve)
        self._reset()
        atexit.register(self.close)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    @property
    def runs_in_flight(self) -> int:
        return len(self._teams)

    def run(self, threads: int, launches: int, count: int, bases: int, scratch: int, scratch_stride: int) -> None:
        """Runs `count` launches on at most so many threads, each with scratch memory of its own."""
        caller = threading.get_ident()
        try:
            with self._lock:
                spare = self._spare_teams[threads]
                team = self._teams[caller] = spare.pop() if spare else self._new_team(threads)
                self._starts += 1
                self._deal()
            self._lead(team.address, launches, count, bases, scratch, scratch_stride)
        finally:
            # Its core is not dealt again here, since a busy caller is back within microseconds.
            with self._lock:
                if ended := self._teams.pop(caller, None):
                    self._spare_teams[threads].append(ended)

    def close(self) -> None:
        """Ends the workers. Later runs go ahead on their callers' threads."""
        with self._lock:
            self._is_closed = True
            for worker in self._workers:
                worker.post.value = 0
                worker.wake()
        for worker in self._workers:
            if worker.thread:
                worker.thread.join(_LONGEST_WAIT)

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._teams: dict[int, _Team] = {}  # Of the runs in flight, by their callers.
        self._all_teams: list[_Team] = []
        self._spare_teams: dict[int, list[_Team]] = defaultdict(list)  # By their seats.
        self._dealt_to: list[_Team] = []
        self._workers: list[_Worker] = []
        self._starts, self._is_closed = 0, False

    def _new_team(self, seats: int) -> _Team:
        self._all_teams.append(_Team(seats))
        return self._all_teams[-1]

    def _deal(self) -> None:
        """Gives each worker a post or none, and wakes those that have one. A team hears of it at its next launch."""
        if self._is_closed:
            return
        if (teams := list(self._teams.values())) != self._dealt_to:
            self._dealt_to, seats = [], max(team.seats for team in teams)
            free_cores = max(max(self.cores, seats) - len(teams), 0)
            posts = [(team, seat) for seat in range(1, seats) for team in teams if seat < team.seats][:free_cores]
            del posts[self._hire(len(posts)) :]
            sizes = dict.fromkeys(teams, 1) | {team: seat + 1 for team, seat in posts}
            for team, size in sizes.items():
                team.words[SIZE] = size
            words = [team.address | seat << ADDRESS_BITS for team, seat in posts]
            for worker, word in zip(self._workers, words + [0] * len(self._workers)):
                worker.post.value = word
            self._dealt_to = teams
        for worker in self._workers:
            if worker.post.value:
                worker.wake()

    def _hire(self, count: int) -> int:
        """Starts workers until there are `count`, or the system gives no more threads, and says how many there are."""
        while len(self._workers) < count:
            worker = _Worker()
            self._workers.append(worker)
            thread = threading.Thread(target=self._work, args=(worker, len(self._workers)), daemon=True)
            thread.name = f"oarlock-{len(self._workers)}"
            try:
                thread.start()
            except RuntimeError:
                self._workers.pop()
                break
            worker.thread = thread
        return len(self._workers)

    def _work(self, worker: _Worker, number: int) -> None:
        while not self._is_closed:
            # One worker is enough to notice that a caller has gone for good, so the later ones look less often.
            starts, timeout = self._starts, _LOOK_AGAIN * number if self._teams else -1
            if worker.alarm.acquire(timeout=timeout):
                self._serve(ctypes.addressof(worker.post))
                continue
            with self._lock:
                if self._teams and self._starts == starts:
                    self._deal()


def _yield_function() -> int:
    function = ctypes.windll.kernel32.SwitchToThread if sys.platform == "win32" else ctypes.CDLL(None).sched_yield  # type: ignore[attr-defined, unused-ignore]
    return ctypes.cast(function, ctypes.c_void_p).value or 0
