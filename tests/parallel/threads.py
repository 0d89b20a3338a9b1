"""Workers in threads, whose sums go through memory. They are what the Ray actors are, without Ray."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from oarlock.parallel.cuts import Share
from oarlock.parallel.sharing import Deal
from oarlock.parallel.worker import Worker


class ThreadCrew:
    """A `Crew`. `failures` has an error for some calls, by number, which comes once the call has had its effect."""

    def __init__(self, size, failures=(), device="reference"):
        self.size, self.failures, self._device = size, dict(failures), device
        self.actors, self.calls = [], 0

    def start(self, source, precision):
        self._meeting, self._terms = threading.Barrier(self.size), [None] * self.size
        self.actors = [Worker(rank, self.size) for rank in range(self.size)]
        for rank, worker in enumerate(self.actors):
            worker.open(source, self._device, precision, 1)
            worker.summation = partial(self._sum, rank)
        self._answer(None)

    def stop(self):
        self.actors = []

    def assign(self, arrays):
        self._answer([worker.assign(arrays) for worker in self.actors])

    def read(self, names):
        """Every worker must have the same bits."""
        first, *others = (worker.read(names) for worker in self.actors)
        for other in others:
            assert [name for name in names if other[name].tobytes() != first[name].tobytes()] == []
        return self._answer(first)

    def run(self, deal, feed, fetch, learns):
        def work(rank):
            try:
                return self.actors[rank].run(deal, deal.hand(feed, Share.of(deal.rows, rank, self.size)), fetch, learns)
            except threading.BrokenBarrierError:
                return None
            except BaseException:
                self._meeting.abort()
                raise

        self.exchanged = []  # The sizes of what each exchange summed.
        with ThreadPoolExecutor(self.size) as pool:
            report, *_ = pool.map(work, range(self.size))
        return self._answer(report)

    def _answer(self, result):
        self.calls += 1
        if error := self.failures.get(self.calls - 1):
            raise error
        return result

    def _sum(self, rank, terms, number):
        self._terms[rank] = number, terms
        self._meeting.wait()
        assert {each for each, _ in self._terms} == {number}
        sums = [np.sum(arrays, 0) for arrays in zip(*(each for _, each in self._terms), strict=True)]
        if not rank:
            self.exchanged.append([x.size for x in terms])
        self._meeting.wait()
        return sums


class Threads:
    """A crew that starts from an executor's variables, and leaves them alone."""

    def __init__(self, executor, size, device="reference"):
        self._session, self._crew = executor._session, ThreadCrew(size, device=device)
        self._crew.start(self._session.source, self._session.precision)
        self._crew.assign({name: entry.read() for name, entry in executor.scope._variables.visible().items()})

    def run(self, feed, fetch=()):
        feed = self._session.conformed(feed)
        self.report = self._crew.run(Deal.of(feed, self._crew.size), feed, fetch, learns=True)
        self.exchanged = self._crew.exchanged
        return self.report.fetched

    def variables(self):
        return self._crew.read(list(self.report.written))
