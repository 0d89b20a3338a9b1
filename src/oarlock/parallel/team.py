"""An executor's steps, taken by workers that may die.

The variables stay with the workers. The executor's scope gets entries that fetch them when they are read, and that
remember the step which made them. Steps repeat exactly, so new workers can always be brought to where the old were.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from oarlock.api.executor import Executor
from oarlock.errors import DeviceError
from oarlock.ir.constants import Stored
from oarlock.parallel.errors import WorkerLost
from oarlock.parallel.sharing import Deal
from oarlock.parallel.worker import Report
from oarlock.runtime.session import Session
from oarlock.runtime.variables import Variables, frozen

if TYPE_CHECKING:
    from oarlock.parallel.crew import Crew

Result = TypeVar("Result")
Arrays = dict[str, np.ndarray]

_ATTEMPTS = 3  # One batch may kill every worker that takes it.
_MOST_REMEMBERED = 32  # Steps, after which the variables are fetched and the steps forgotten.
_MOST_REMEMBERED_BYTES = 2**30  # Of their batches.


@dataclass(eq=False)
class _Step:
    """What it takes to do a step again, until its results have been fetched."""

    before: dict[str, Stored]
    feed: Arrays
    fetch: tuple[str, ...]
    written: dict[str, tuple[np.dtype, tuple[int, ...]]] = field(default_factory=dict)
    results: Arrays | None = None

    def history(self) -> list[_Step]:
        """The unfetched steps that led to this one, and then this one."""
        earlier = _unfetched(self.before)
        return [*earlier.history(), self] if earlier else [self]


@dataclass(frozen=True)
class _Remote:
    """A variable as a step left it."""

    team: Team
    step: _Step
    name: str
    dtype: np.dtype
    shape: tuple[int, ...]

    def read(self) -> np.ndarray:
        return self.team.results_of(self.step)[self.name]


def _unfetched(entries: Mapping[str, Stored]) -> _Step | None:
    """There is at most one, since every step writes the same variables."""
    return next((x.step for x in entries.values() if isinstance(x, _Remote) and x.step.results is None), None)


class Team:
    """`notify` gets a line for the user. While `is_ending` holds, workers that die are not replaced."""

    def __init__(
        self,
        executor: Executor,
        crew: Crew,
        notify: Callable[[str], None],
        is_ending: Callable[[], bool] = lambda: False,
    ) -> None:
        self._session, self._variables = executor._session, executor.scope._variables
        self.crew, self._notify, self._is_ending = crew, notify, is_ending
        self._held: dict[str, Stored] = {}  # What the workers have.
        self._has_given_up = self._has_warned = False

    def start(self) -> None:
        """Otherwise the first step does."""
        self._surviving(lambda: self._bring_to(self._variables.visible()))

    def run(self, feed: Mapping[str, np.ndarray], fetch: Sequence[str]) -> list[np.ndarray]:
        step = _Step(self._variables.visible(), self._session.conformed(feed), tuple(fetch))
        *earlier, _ = history = step.history()
        size = sum(x.nbytes for each in history for x in each.feed.values())
        if earlier and (len(earlier) >= _MOST_REMEMBERED or size > _MOST_REMEMBERED_BYTES):
            self.results_of(earlier[-1])
        report = self._surviving(lambda: self._take(step))
        self._variables.update(self._entries_of(step))
        return report.fetched

    def evaluate(self, feed: Mapping[str, np.ndarray], fetch: Sequence[str]) -> list[np.ndarray]:
        """As `run`, but in test mode, and no variable changes."""
        entries, arrays = self._variables.visible(), self._session.conformed(feed)

        def work() -> Report:
            self._bring_to(entries)
            return self.crew.run(Deal.of(arrays, self.crew.size), arrays, tuple(fetch), learns=False)

        return self._surviving(work).fetched

    def results_of(self, step: _Step) -> Arrays:
        def fetch() -> Arrays:
            self._bring_to(self._entries_of(step))
            return self.crew.read(list(step.written))

        if step.results is None:
            try:
                results = self._surviving(fetch)
            except DeviceError:
                results = self._take_here(step)
            step.results = {name: frozen(array).read() for name, array in results.items()}
            step.before, step.feed = {}, {}
        return step.results

    def close(self) -> None:
        self.crew.stop()

    def _surviving(self, work: Callable[[], Result]) -> Result:
        """Any failure ends all the workers, since those that wait in an exchange cannot be called back."""
        problem = "they could not be replaced"
        for attempt in range(0 if self._has_given_up else _ATTEMPTS):
            try:
                if not self.crew.actors:
                    self._held = dict(self._session.source.weights)
                    self.crew.start(self._session.source, self._session.precision)
                return work()
            except BaseException as error:
                self.crew.stop()
                if not isinstance(error, WorkerLost):
                    self._has_given_up = isinstance(error, DeviceError)
                    raise
                problem = str(error)
            if self._is_ending():
                break
            if attempt + 1 < _ATTEMPTS:
                self._notify("a worker was lost; starting new ones, which go on from the last finished step")
        self._has_given_up = True
        raise DeviceError(f"the workers were lost again and again, and may need more memory than they have: {problem}")

    def _bring_to(self, entries: Mapping[str, Stored]) -> None:
        step = _unfetched(entries)
        if step and step is not _unfetched(self._held):
            self._take(step)
        if changed := {name: entry for name, entry in entries.items() if self._held.get(name) != entry}:
            self.crew.assign({name: entry.read() for name, entry in changed.items()})
            self._held |= changed

    def _take(self, step: _Step) -> Report:
        self._bring_to(step.before)
        deal = Deal.of(step.feed, self.crew.size)
        report = self.crew.run(deal, step.feed, step.fetch, learns=True)
        step.written = report.written
        self._held |= self._entries_of(step)
        if self.crew.size > 1 and not self._has_warned and (report.bottleneck or not deal.inputs):
            self._has_warned = True
            cause = f"{report.bottleneck} needs the whole batch" if deal.inputs else "the batch has too few rows"
            self._notify(f"{cause}, so every worker repeats the others' work; the result is right, but comes no sooner")
        return report

    def _take_here(self, step: _Step) -> Arrays:
        """With no workers to be had, this process does their finished steps again, so that those can be saved."""
        history, variables = step.history(), Variables()
        variables.own = history[0].before.copy()
        session = Session(self._session.source, variables, self._session.devices, self._session.precision)
        for each in history:
            variables.update({name: entry for name, entry in each.before.items() if name not in step.written})
            session.run(each.feed, ())
        return {name: variables.own[name].read() for name in step.written}

    def _entries_of(self, step: _Step) -> dict[str, Stored]:
        return {name: _Remote(self, step, name, *type_) for name, type_ in step.written.items()}
