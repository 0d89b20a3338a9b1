"""A whole training run: its data, its steps, its log, and what it saves however it ends."""

import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import typer

import oarlock
from oarlock.cli import options
from oarlock.cli.arrays import Feed, with_dummies
from oarlock.cli.costs import Profile
from oarlock.cli.progress import working
from oarlock.cli.terminal import OutputFailed, duration, say, say_json, warn
from oarlock.cli.training.batches import Batches
from oarlock.cli.training.checkpoints import CheckpointFile, restore
from oarlock.cli.training.held_out import HeldOut, Run, tester
from oarlock.cli.training.job import Job
from oarlock.cli.training.log import progress_bar, summary
from oarlock.cli.training.rates import check_rates, set_rates
from oarlock.cli.training.samples import Samples
from oarlock.cli.training.signals import StopRequest
from oarlock.cli.training.trainer import Diverged, Trainer
from oarlock.cli.training.weights import WeightsFile
from oarlock.importers.source import RANDOM_STATE

_SIGNALLED = 128  # Plus the signal's number, as a shell reports it.
_PROFILE_REPEATS, _PROFILE_ROWS = 5, 40


class Loop:
    """Making one finds every fault that can be found before the first step."""

    def __init__(
        self, job: Job, main: oarlock.Program, startup: oarlock.Program | None, weights: WeightsFile | None = None
    ) -> None:
        self._job, self._weights, self._stop = job, weights, StopRequest()
        self._file = CheckpointFile(job.checkpoint, job.resume) if job.checkpoint else None
        placement = options.placement("cpu" if job.ray else job.device, job.precision, job.threads)
        executor = self._executor = oarlock.Executor(main, startup, seed=job.seed, **placement)
        self._names = job.fetch or [spec.name for spec in main.outputs]
        self._first = restore(executor.scope, job.resume) if job.resume else 0

        data = self._open(job.feed, shuffles=not job.no_shuffle) if job.feed else None
        fed, fed_nonzero = (data.names, data.nonzero) if data else (set(), set())
        rate_names = set_rates(executor, job.rates, fed)
        if self._first < job.steps:
            check_rates(executor, job.rates, fed, fed_nonzero)
        inputs = [spec for spec in main.inputs if spec.name not in rate_names]
        self._data = data or (with_dummies(inputs, {}, job.shapes) if job.shapes else {})
        self._schedule = job.schedule.rates(executor, fed) if job.schedule else lambda done: {}
        self._held_out = HeldOut(self._open(job.held_out, shuffles=False), self._names) if job.held_out else None
        self._report: dict[str, list[Any]] = {"log": [], **({"evaluations": []} if job.held_out else {})}
        self._seconds = 0.0  # Of the steps, their log and their checkpoints.

    def run(self) -> None:
        job, stop = self._job, self._stop
        if job.resume and not job.checkpoint and not self._weights and self._first < job.steps:
            warn(f"the steps after {self._first} will not be saved; to keep them, add --checkpoint {job.resume}")
        with self._workers() as (step, test):
            trainer = Trainer(self._executor, step, self._data, self._schedule, self._names, self._first)
            with stop.listening(), self._saving_at_the_end(trainer):
                self._take_steps(trainer, test)

        measured = None
        if job.profile and not stop.signal:
            batch = trainer.batch(trainer.done)
            measured = Profile.measure(
                lambda: self._executor.dry_run(batch, self._names), _PROFILE_REPEATS, job.threads
            )
        with _exit_status_of(stop):
            self._sum_up(trainer.done, measured)
        trainer.check_rate_rose()

    def _open(self, path: Path, shuffles: bool) -> Batches | Samples:
        """The seed is the scope's, so that a resumed run shuffles as its checkpoint's did."""
        source, size = self._executor._main._source, self._job.batch_size
        if size is None:
            return Batches(path, source)
        seed = int(self._executor.scope[RANDOM_STATE].view(np.uint64)[0])
        with working(f"reading {path}"):
            return Samples(path, source.variables, size, seed if shuffles else None)

    @contextmanager
    def _workers(self) -> Iterator[tuple[Run, Run]]:
        """What takes a step, and what tests one."""
        job = self._job
        if not job.workers:
            yield self._executor.run, tester(self._executor) if self._held_out else self._executor.run
            return
        from oarlock.batch.connection import connected
        from oarlock.parallel.staffing import Staffing
        from oarlock.parallel.team import Team

        staffing = Staffing(job.workers, options.devices(job.device), job.threads)
        staffing.check()
        # Ray reports a worker's death on standard output, where --json allows only its one object.
        with redirect_stdout(sys.stderr if job.json else sys.stdout), connected(job.address):
            from oarlock.parallel.crew import Crew

            with closing(Team(self._executor, Crew(staffing), warn, lambda: bool(self._stop.signal))) as team:
                with working("starting the workers"):
                    team.start()
                yield team.run, team.evaluate

    def _take_steps(self, trainer: Trainer, test: Run) -> None:
        job, stop = self._job, self._stop

        def is_due(every: int | None) -> bool:
            return trainer.done == job.steps or bool(every and trainer.done % every == 0)

        with progress_bar(self._first, job.steps, visible=not job.json) as show_progress:
            self._evaluate(trainer, test)
            while trainer.done < job.steps and not stop.signal:
                start = time.perf_counter()
                with stop.interruptible():
                    values = trainer.step()
                    show_progress(trainer.done, values)
                    if is_due(job.log_every):
                        trainer.check()
                        self._write("log", trainer.done, values)
                if self._file and is_due(job.checkpoint_every) and trainer.done < job.steps:
                    _save_on_the_way(trainer, self._file)
                self._seconds += time.perf_counter() - start
                if is_due(job.eval_every):
                    self._evaluate(trainer, test)

    def _evaluate(self, trainer: Trainer, test: Run) -> None:
        """A signal cuts it short, since it changes nothing."""
        if self._held_out:
            with self._stop.interruptible():
                trainer.check()
                if values := self._held_out.measure(test, lambda: bool(self._stop.signal)):
                    self._write("evaluations", trainer.done, values, "held out:  ")

    def _write(self, part: str, done: int, values: Feed, title: str = "") -> None:
        if self._job.json:
            self._report[part].append({"step": done, "values": values})
        else:
            say(f"step {done}  {title}{summary(values)}".rstrip())

    def _sum_up(self, done: int, measured: Profile | None) -> None:
        count, seconds = done - self._first, self._seconds
        if self._job.json:
            report = {"first_step": self._first + 1, "last_step": done, "seconds": seconds, **self._report}
            say_json(report | ({"profile": measured.as_json()} if measured else {}))
            return
        say(f"{count} steps in {duration(seconds)}" + (f", {duration(seconds / count)} a step" if count else ""))
        if measured:
            measured.show(_PROFILE_ROWS)

    @contextmanager
    def _saving_at_the_end(self, trainer: Trainer) -> Iterator[None]:
        """Saves the finished steps, whatever ends the run."""
        failure: BaseException | None = None
        try:
            yield
        except BaseException as error:
            failure = error
        try:
            trainer.check()
        except oarlock.OarlockError as error:
            failure = error  # It comes from an earlier step than any other failure.
        if trainer.done > self._first or not failure:  # A run that could not start leaves no file in the next's way.
            self._save(trainer, failure)
        if failure:
            with _exit_status_of(self._stop):
                raise failure

    def _save(self, trainer: Trainer, failure: BaseException | None) -> None:
        file, weights, is_early = self._file, self._weights, bool(failure or self._stop.signal)
        advice = "not saved"
        if file:
            if isinstance(failure, Diverged):
                file.step_aside("this run has diverged")
            file.save_last(trainer.scope, trainer.done)
            advice = f"continue with --resume {file.path} --checkpoint {file.path}"
        if weights and not is_early:
            weights.save(trainer.scope)
        elif weights and not file:
            advice = f"the weights so far are in {weights.save_unfinished(trainer.scope)}"
        if is_early:
            warn(f"stopped after step {trainer.done}; {advice}")


def _save_on_the_way(trainer: Trainer, file: CheckpointFile) -> None:
    """A failure does not end the run: that would lose its steps for certain, and the next save may succeed."""
    trainer.check()
    try:
        file.save(trainer.scope, trainer.done)
    except oarlock.FormatError as error:
        warn(f"step {trainer.done} is not saved: {error}")


@contextmanager
def _exit_status_of(stop: StopRequest) -> Iterator[None]:
    """Exits as the signal asks, if one came. It may well have closed the terminal or the pipe too, or ended Ray."""
    try:
        yield
    except (KeyboardInterrupt, OSError, OutputFailed, oarlock.DeviceError):
        if not stop.signal:
            raise
    if stop.signal:
        raise typer.Exit(_SIGNALLED + stop.signal)
