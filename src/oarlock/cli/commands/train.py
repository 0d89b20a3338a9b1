"""`oarlock train`: the startup program once, and the main program many times."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

import oarlock
from oarlock.cli import options
from oarlock.cli.arrays import Feed, with_dummies
from oarlock.cli.costs import Profile
from oarlock.cli.terminal import OutputFailed, duration, say, say_json, warn
from oarlock.cli.training.batches import Batches
from oarlock.cli.training.checkpoints import CheckpointFile, restore
from oarlock.cli.training.log import progress_bar, summary
from oarlock.cli.training.rates import check_rates, parse_rates, set_rates
from oarlock.cli.training.signals import StopRequest
from oarlock.cli.training.trainer import Diverged, Trainer

_SIGNALLED = 128  # Plus the signal's number, as a shell reports it.
_PROFILE_REPEATS, _PROFILE_ROWS = 5, 40


def train(
    startup: Annotated[Path, typer.Argument(metavar="STARTUP", help="The program that initialises the variables.")],
    main: Annotated[Path, typer.Argument(metavar="MAIN", help="The program of one step.")],
    steps: Annotated[int, typer.Option(min=0, help="The step to stop after. Those before a --resume count.")],
    feed: Annotated[Path | None, typer.Option(help="A .npz file of batches, or a folder of such files.")] = None,
    fetch: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A variable to show. By default, the program's outputs.")
    ] = None,
    learning_rate: Annotated[
        list[str] | None, typer.Option(metavar="[NAME=]RATE", help="In place of the program's or the checkpoint's.")
    ] = None,
    log_every: Annotated[int, typer.Option(min=1, help="Steps between lines of the log.")] = 200,
    checkpoint: Annotated[Path | None, typer.Option(help="Save here when the run ends or is stopped.")] = None,
    checkpoint_every: Annotated[int | None, typer.Option(min=1, help="Also save every so many steps.")] = None,
    resume: Annotated[Path | None, typer.Option(help="Continue from this checkpoint.")] = None,
    seed: Annotated[int | None, typer.Option(help="For initialisers and dropout. By default, a new one.")] = None,
    profile: Annotated[bool, typer.Option("--profile", help="At the end, show where a step's time goes.")] = False,
    shape: options.Shape = None,
    device: options.Device = "cpu",
    precision: options.Precision = "fp32",
    threads: options.Threads = None,
    json: options.Json = False,
) -> None:
    """Run a startup program once and a main program many times."""
    shapes, rates = options.parse_shapes(shape), parse_rates(learning_rate)
    if checkpoint_every and not checkpoint:
        raise typer.BadParameter("it needs --checkpoint", param_hint="--checkpoint-every")
    if feed and shapes:
        raise typer.BadParameter("it makes dummy inputs, so it cannot go with --feed", param_hint="--shape")
    file = CheckpointFile(checkpoint, resume) if checkpoint else None
    program, placement = oarlock.load_program(main), options.placement(device, precision, threads)
    executor = oarlock.Executor(program, oarlock.load_program(startup), seed=seed, **placement)
    names = fetch or [spec.name for spec in program.outputs]
    batches = Batches(feed, program._source.variables) if feed else None
    first = restore(executor.scope, resume) if resume else 0
    fed, fed_nonzero = (batches.names, batches.nonzero) if batches else (set(), set())
    rate_names = set_rates(executor, rates, fed)
    if first < steps:
        check_rates(executor, rates, fed, fed_nonzero)
    dummies = with_dummies([x for x in program.inputs if x.name not in rate_names], {}, shapes) if shapes else {}
    trainer, stop = Trainer(executor, batches or dummies, names, first), StopRequest()
    if resume and not checkpoint and first < steps:
        warn(f"the steps after {first} will not be saved; to keep them, add --checkpoint {resume}")

    log: list[dict[str, Any]] = []

    def write_log(values: Feed) -> None:
        trainer.check()
        if json:
            log.append({"step": trainer.done, "values": values})
        else:
            say(f"step {trainer.done}  {summary(values)}".rstrip())

    start = time.perf_counter()
    with stop.listening(), _saving_at_the_end(trainer, file, stop):
        with progress_bar(first, steps, visible=not json) as show_progress:
            while trainer.done < steps and not stop.signal:
                with stop.interruptible():
                    values = trainer.step()
                    show_progress(trainer.done, values)
                    if trainer.done % log_every == 0 or trainer.done == steps:
                        write_log(values)
                if file and checkpoint_every and trainer.done % checkpoint_every == 0 and trainer.done < steps:
                    _save_on_the_way(trainer, file)
        seconds, done = time.perf_counter() - start, trainer.done

    measured = None
    if profile and not stop.signal:
        measured = Profile.measure(lambda: executor.dry_run(trainer.batch(done), names), _PROFILE_REPEATS, threads)
    with _exit_status_of(stop):
        if json:
            report = {"first_step": first + 1, "last_step": done, "seconds": seconds, "log": log}
            say_json(report | ({"profile": measured.as_json()} if measured else {}))
        else:
            each = f", {duration(seconds / (done - first))} a step" if done > first else ""
            say(f"{done - first} steps in {duration(seconds)}{each}")
            if measured:
                measured.show(_PROFILE_ROWS)
    trainer.check_rate_rose()


@contextmanager
def _saving_at_the_end(trainer: Trainer, file: CheckpointFile | None, stop: StopRequest) -> Iterator[None]:
    """Saves the finished steps, whatever ends the run."""
    first = trainer.done
    failure: BaseException | None = None
    try:
        yield
    except BaseException as error:
        failure = error
    try:
        trainer.check()
    except oarlock.OarlockError as error:
        failure = error  # It comes from an earlier step than any other failure.
    if trainer.done > first or not failure:  # A run that could not start leaves no file in the way of the next.
        if file and isinstance(failure, Diverged):
            file.step_aside("this run has diverged")
        if file:
            file.save_last(trainer.scope, trainer.done)
        if failure or stop.signal:
            advice = f"continue with --resume {file.path} --checkpoint {file.path}" if file else "not saved"
            warn(f"stopped after step {trainer.done}; {advice}")
    if failure:
        with _exit_status_of(stop):
            raise failure


def _save_on_the_way(trainer: Trainer, file: CheckpointFile) -> None:
    """A failure does not end the run: that would lose its steps for certain, and the next save may succeed."""
    trainer.check()
    try:
        file.save(trainer.scope, trainer.done)
    except oarlock.FormatError as error:
        warn(f"step {trainer.done} is not saved: {error}")


@contextmanager
def _exit_status_of(stop: StopRequest) -> Iterator[None]:
    """Exits as the signal asks, if one came. It may well have closed the terminal or the pipe too."""
    try:
        yield
    except (KeyboardInterrupt, OSError, OutputFailed):
        if not stop.signal:
            raise
    if stop.signal:
        raise typer.Exit(_SIGNALLED + stop.signal)
