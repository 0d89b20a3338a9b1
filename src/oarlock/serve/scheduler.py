"""One model's queue and runs. Threads only decode and run. The rest happens on the event loop, and needs no lock."""

from __future__ import annotations

import asyncio
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field

from oarlock.engine.budget import Budget, MemoryLimit
from oarlock.serve.errors import Refusal
from oarlock.serve.limits import LARGEST_BATCH, Limits
from oarlock.serve.metrics import ModelMetrics
from oarlock.serve.models import Query, ServedModel
from oarlock.serve.protocol import Answer


@dataclass(eq=False)
class _Job:
    query: Query
    outcome: asyncio.Future[Answer]
    queued_at: float = field(default_factory=time.perf_counter)
    must_run_alone: bool = False
    run: _Run | None = None


@dataclass(eq=False)
class _Run:
    jobs: list[_Job]  # Those that it has yet to settle.
    budget: Budget
    started_at: float = field(default_factory=time.perf_counter)


class Scheduler:
    """Has at most `width` runs in flight, and the engine deals the cores among them.

    Nothing waits for a batch to fill: a run takes the first request, and those behind it that can share it. If a batch
    fails in any way, each of its requests runs again by itself, and so gets the answer that it would have had alone.
    """

    def __init__(
        self, model: ServedModel, limits: Limits, memory: MemoryLimit, metrics: ModelMetrics, width: int
    ) -> None:
        self.model, self._limits, self._memory, self._metrics, self._width = model, limits, memory, metrics, width
        self._loop = asyncio.get_running_loop()
        self._threads = ThreadPoolExecutor(width, "oarlock-run")
        self._decoders = ThreadPoolExecutor(width, "oarlock-decode")
        self._waiting: deque[_Job] = deque()
        self._running: set[_Run] = set()
        self._decoding = 0
        metrics.queue_length.set_function(lambda: self._decoding + len(self._waiting))
        metrics.running.set_function(lambda: len(self._running))

    @contextmanager
    def decoding(self, read: Callable[[Budget], Query], is_quick: bool) -> Iterator[asyncio.Future[Query]]:
        """Keeps a place in the queue for a request while it is read, which unless that is quick a thread does."""
        if self._decoding + len(self._waiting) >= self._limits.queue:
            raise Refusal(f"the model's queue is full, at {self._limits.queue} (--max-queue); try again later", 503)
        budget = Budget(self._memory)
        if is_quick:
            query = self._loop.create_future()
            query.set_result(read(budget))
            yield query
            return
        query = self._loop.run_in_executor(self._decoders, read, budget)
        self._decoding += 1
        try:
            yield query
        finally:
            self._decoding -= 1
            if query.cancel():
                budget.stop()

    @contextmanager
    def submitted(self, query: Query) -> Iterator[asyncio.Future[Answer]]:
        """Leaving early takes the request out of the queue, or stops its run if nobody else wants that."""
        job = _Job(query, self._loop.create_future())
        self._waiting.append(job)
        self._start_runs()
        try:
            yield job.outcome
        finally:
            if job.outcome.cancel():
                if job.run is None:
                    self._waiting.remove(job)
                elif all(other.outcome.done() for other in job.run.jobs):
                    job.run.budget.stop()

    def close(self) -> None:
        for run in self._running:
            run.budget.stop()
        self._threads.shutdown()
        self._decoders.shutdown()

    def _start_runs(self) -> None:
        while self._waiting and len(self._running) < self._width:
            self._start(_Run(self._next_batch(), Budget(self._memory)))

    def _next_batch(self) -> list[_Job]:
        first = self._waiting.popleft()
        batch, kind, rows, nbytes = [first], first.query.kind, first.query.rows, first.query.nbytes
        if kind is None or first.must_run_alone:
            return batch
        for job in self._waiting:
            if job.query.kind == kind and not job.must_run_alone:
                rows, nbytes = rows + job.query.rows, nbytes + job.query.nbytes
                if rows > self._limits.batch or nbytes > LARGEST_BATCH:
                    break
                batch.append(job)
        for job in batch[1:]:
            self._waiting.remove(job)
        return batch

    def _start(self, run: _Run) -> None:
        self._running.add(run)
        timer = self._loop.call_later(self._limits.seconds, self._time_out, run)

        def end(work: Future[list[Answer]]) -> None:
            timer.cancel()
            self._end(run, work)

        work = self._threads.submit(self.model.answer, [job.query for job in run.jobs], run.budget)
        work.add_done_callback(lambda work: self._loop.call_soon_threadsafe(end, work))
        self._metrics.batch_requests.observe(len(run.jobs))
        for job in run.jobs:
            job.run = run
            if not job.must_run_alone:
                self._metrics.queue_seconds.observe(run.started_at - job.queued_at)

    def _time_out(self, run: _Run) -> None:
        """The answer goes at once, though the run keeps its thread until it has stopped."""
        run.budget.stop()
        self._fail(run, Refusal(f"the run was stopped at the limit of {self._limits.seconds:g} s (--timeout)", 504))
        self._start_runs()

    def _end(self, run: _Run, work: Future[list[Answer]]) -> None:
        self._running.remove(run)
        self._metrics.run_seconds.observe(time.perf_counter() - run.started_at)
        if error := work.exception():
            self._fail(run, error)
        else:
            for job, answer in zip(run.jobs, work.result()):
                if not job.outcome.done():
                    job.outcome.set_result(answer)
        run.jobs = []
        self._start_runs()

    def _fail(self, run: _Run, error: BaseException) -> None:
        for job in reversed(run.jobs):
            if job.outcome.done():
                continue
            if len(run.jobs) == 1:
                job.outcome.set_exception(error)
            else:
                job.run, job.must_run_alone = None, True
                self._waiting.appendleft(job)
        run.jobs = []
