"""Decides which of the values that several threads have put in a handle a reader means.

Paddle's handles hold one value, so a read gives the latest. That suits a program that passes one request at a time
between threads, but mixes up threads that each serve their own. Nothing in a call says which program is calling, so a
mailbox goes by what each caller has put and read, and refuses a read that could mean two values.

A caller's own values are kept in a context variable, and not in a thread-local. `asyncio.to_thread` copies the context,
which shows on whose behalf a pool's thread is working, and leaves nothing behind for that thread's next job.
"""

from __future__ import annotations

import itertools
import os
import threading
import time
import weakref
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

from oarlock.compat.inference.callers import Caller, current_caller

T = TypeVar("T")

_PATIENCE_SECONDS = 2.0  # A thread that serves itself reads what it has put well within this time.
_POLL_SECONDS = 0.0005

_clock = itertools.count()
_lock = threading.Lock()


def now() -> int:
    """A logical time, which orders the calls of all threads."""
    return next(_clock)


def deadline() -> float:
    """When a read that starts now stops waiting for other threads."""
    return time.monotonic() + _PATIENCE_SECONDS


class Ambiguous(Exception):
    """The read could mean the value of more than one request."""


@dataclass(eq=False)
class Entry(Generic[T]):
    """A value that was put. A run that failed leaves an entry without one."""

    value: T | None
    writer: Caller
    feeder: Caller  # Who fed the run that gave this result. For an input, the writer.
    began: int  # When its inputs had been fed.
    time: int
    unread_since: int  # Earlier than `time` if it replaced entries that nobody had read.
    requests: int  # How many may still come to read it. Those of the entries that it replaced count too.
    overlaps: bool  # Another caller's entry was unread when this was put.
    reads: int = 0
    parts_read: set[str] = field(default_factory=set)  # A result has one part for each output.
    is_read_by_writer: bool = False
    writers_hold: weakref.ref[_Hold[T]] | None = None
    result: weakref.ref[Entry] | None = None  # Of an input that another caller ran.

    @property
    def is_orphan(self) -> bool:
        """Its thread or job has ended, so only others can read it."""
        return self.writers_hold is None or self.writers_hold() is None


@dataclass(eq=False)
class _Hold(Generic[T]):
    """The entry that a caller last put or read. The tasks and jobs that it starts inherit this."""

    entry: Entry[T]
    caller: Caller
    since: int
    is_replaced: bool = False


_holds: ContextVar[weakref.WeakKeyDictionary[Mailbox, _Hold] | None] = ContextVar("oarlock_handles", default=None)


class Mailbox(Generic[T]):
    """The values of one input of a predictor, or the results of its runs."""

    def __init__(self, is_input: bool) -> None:
        self._is_input = is_input
        self._latest: Entry[T] | None = None
        self._unread: list[Entry[T]] = []
        self._has_handed_over = False  # An entry's first reader was not its writer.
        self._refusals = 0  # Requests that came for one of the unread entries, and got an error.

    def own(self) -> Entry[T] | None:
        """What this caller last put or read, unless work that it started has replaced that."""
        hold = self._hold()
        return hold.entry if hold and not hold.is_replaced else None

    def has_own_unread(self) -> bool:
        return self.own() in self._unread

    def put(
        self, value: T | None, is_new_request: bool = True, began: int | None = None, feeder: Caller | None = None
    ) -> Entry[T]:
        caller, hold = current_caller(), self._hold()
        with _lock:
            moment = now()
            unread_since, requests = moment, int(is_new_request)
            if hold and (old := hold.entry) in self._unread and caller.is_worker and old.writer == caller:
                unread_since, requests = old.unread_since, requests + old.requests
            if hold:
                self._give_up(hold)
            self._merge_orphans()
            began = moment if began is None else began
            entry = Entry(value, caller, feeder or caller, began, moment, unread_since, requests, bool(self._unread))
            entry.writers_hold = weakref.ref(self._keep(entry, caller))
            self._latest = entry
            if value is not None or requests:
                self._unread.append(entry)
        return entry

    def adopt(self, entry: Entry[T]) -> None:
        """Makes a result that another thread made from this caller's inputs its own."""
        hold = self._hold()
        if hold is None or hold.entry.time < entry.time:
            with _lock:
                if hold:
                    self._give_up(hold)
                self._keep(entry, current_caller()).since = entry.time

    def release(self) -> None:
        """Lets go of a value that this caller has put and read, so that its next one can take the memory."""
        hold = self._hold()
        if hold and hold.entry.is_read_by_writer and hold.entry.writer == current_caller():
            emptied = replace(hold.entry, value=None)
            with _lock:
                self._latest = emptied if self._latest is hold.entry else self._latest
                hold.entry = emptied

    def glance(self) -> Entry[T] | None:
        """The entry that a read would give, if that is plain at once."""
        try:
            with _lock:
                return self._choose("", current_caller(), now(), has_fed=True, may_wait=False)
        except Ambiguous:
            return None

    def read(self, until: float, part: str = "", has_fed: bool = False, consume: bool = True) -> Entry[T] | None:
        """`has_fed` says that the caller has fed some input for the run that reads this one."""
        caller, asked = current_caller(), now()
        while True:
            with _lock:
                try:
                    entry = self._choose(part, caller, asked, has_fed, may_wait=time.monotonic() < until)
                except _NotYetKnown:
                    pass
                except Ambiguous:
                    self._refusals += consume
                    self._settle_refusals()
                    raise
                else:
                    if entry and consume:
                        self._mark_read(entry, part, caller)
                    return entry
            time.sleep(_POLL_SECONDS)

    # Choosing an entry.

    def _choose(self, part: str, caller: Caller, asked: int, has_fed: bool, may_wait: bool) -> Entry[T] | None:
        hold = self._hold()
        if self._latest is None or self._is_one_thread(caller, hold):
            return self._latest
        if hold is None or hold.is_replaced:
            return self._only_candidate()
        own = hold.entry
        is_unread = own in self._unread if self._is_input else part not in own.parts_read
        if own is self._latest or (is_unread and self._is_input):
            return own
        if hold.caller.is_main and not caller.is_main:  # Inherited from the program's set-up: no request of this one.
            return self._only_candidate(ignoring=own)
        has_served_itself = own.writer == hold.caller and (own.is_read_by_writer or not own.reads)
        if not is_unread and not has_served_itself:  # This caller passes requests on, and that one is over.
            if not self._is_input and self._latest.began < hold.since:
                raise Ambiguous
            return self._only_candidate()

        rivals = self._rivals(hold, caller, asked, has_fed)
        if not rivals:
            return own
        # A rival's writer may be about to read it, which would show that each of the two serves itself.
        if may_wait and any(x in self._unread and not x.is_orphan and x.writer.thread != caller.thread for x in rivals):
            raise _NotYetKnown
        if is_unread:
            is_handed_over = caller.is_main and all(x.is_orphan for x in rivals)
        else:
            is_among_peers = caller.is_worker and any(x.writer.is_worker and x.feeder == x.writer for x in rivals)
            is_handed_over = not is_among_peers or (self._has_handed_over and not self._is_input)
        if not is_handed_over:
            raise Ambiguous
        return self._only_candidate(ignoring=own)

    def _is_one_thread(self, caller: Caller, hold: _Hold[T] | None) -> bool:
        """The tasks of one thread see one value, as on Paddle."""
        entries = (self._latest, hold and hold.entry, *self._unread)
        return not caller.is_worker and all(x.writer.thread == caller.thread for x in entries if x)

    def _rivals(self, hold: _Hold[T], caller: Caller, asked: int, has_fed: bool) -> list[Entry[T]]:
        """The later entries that may have been made on this caller's behalf."""

        def is_rival(entry: Entry[T]) -> bool:
            if entry.is_read_by_writer or not hold.since < entry.began or asked < entry.unread_since:
                return False
            if self._is_input:
                return not (has_fed and entry.writer.is_worker)  # Workers may each keep a constant of their own.
            if entry.value is None:
                return not caller.is_worker  # One worker's bad request must not fail another's.
            return not (caller.task and entry.feeder.task and entry.feeder not in (caller, entry.writer))

        return [entry for entry in dict.fromkeys((*self._unread, self._latest)) if entry and is_rival(entry)]

    def _only_candidate(self, ignoring: Entry[T] | None = None) -> Entry[T] | None:
        """The latest entry, provided that no other request can be the reader's."""
        latest, unread = self._latest, [entry for entry in self._unread if entry is not ignoring]
        assert latest
        if unread:
            is_alone = unread == [latest] and latest.requests <= 1 and not self._refusals
        else:
            is_alone = not latest.overlaps or latest.value is None
        if not is_alone:
            raise Ambiguous
        return latest

    # Bookkeeping.

    def _hold(self) -> _Hold[T] | None:
        holds = _holds.get()
        return holds.get(self) if holds else None

    def _keep(self, entry: Entry[T], caller: Caller) -> _Hold[T]:
        holds = weakref.WeakKeyDictionary(_holds.get())  # A copy, since other contexts may share the old one.
        hold = holds[self] = _Hold(entry, caller, now())
        _holds.set(holds)
        return hold

    def _give_up(self, hold: _Hold[T]) -> None:
        hold.is_replaced = True
        if hold.entry in self._unread:
            self._unread.remove(hold.entry)

    def _mark_read(self, entry: Entry[T], part: str, caller: Caller) -> None:
        hold = self._hold()
        if hold and hold.entry is entry:
            entry.is_read_by_writer |= caller == entry.writer and not entry.reads
        else:
            if hold and hold.entry in self._unread:
                self._unread.remove(hold.entry)
            self._keep(entry, caller)
        if entry in self._unread:
            self._unread.remove(entry)
            self._has_handed_over |= caller != entry.writer
            if not self._unread:
                entry.overlaps &= entry.is_read_by_writer  # Handed over alone, it is safe to read again.
            self._settle_refusals()
        entry.reads += 1
        entry.parts_read.add(part)

    def _settle_refusals(self) -> None:
        """Once every waiting request has had its error, the next one starts afresh."""
        if self._refusals and self._refusals >= sum(max(entry.requests, 1) for entry in self._unread):
            for entry in self._unread:
                entry.overlaps = True
            self._unread, self._refusals = [], 0

    def _merge_orphans(self) -> None:
        """Of several orphans none can be chosen, so only their number is needed, and not their memory."""
        orphans = [entry for entry in self._unread if entry.is_orphan and not entry.feeder.is_live_task]
        for older, newer in itertools.pairwise(orphans):
            newer.requests += older.requests
            self._unread.remove(older)


class _NotYetKnown(Exception):
    """What another thread does next decides the read."""


def _unlock_in_child() -> None:
    """A thread that held the lock at a fork does not exist in the child."""
    global _lock
    _lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_in_child)
