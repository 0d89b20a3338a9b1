"""`oarlock train`: the startup program once, and the main program many times."""

import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import oarlock
from oarlock.cli import options
from oarlock.cli.arrays import Feed, with_dummies
from oarlock.cli.batches import Batches
from oarlock.cli.costs import Profile
from oarlock.cli.terminal import duration, printable, say, say_json, warn
from oarlock.formats.atomic import check_writable

STEPS_DONE = "@steps"  # The variable in which a checkpoint says how far its run had come.

_INTERRUPTED = 130
_PROFILE_REPEATS, _PROFILE_ROWS = 5, 40


def train(
    startup: Annotated[Path, typer.Argument(metavar="STARTUP", help="The program that initialises the variables.")],
    main: Annotated[Path, typer.Argument(metavar="MAIN", help="The program of one step.")],
    steps: Annotated[int, typer.Option(min=0, help="The step to stop after. Those before a --resume count.")],
    feed: Annotated[Path | None, typer.Option(help="A .npz file of batches, or a folder of such files.")] = None,
    fetch: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A variable to show. By default, the program's outputs.")
    ] = None,
    log_every: Annotated[int, typer.Option(min=1, help="Steps between lines of the log.")] = 200,
    checkpoint: Annotated[Path | None, typer.Option(help="Save here at the end, and on Ctrl-C.")] = None,
    checkpoint_every: Annotated[int | None, typer.Option(min=1, help="Also save every so many steps.")] = None,
    resume: Annotated[Path | None, typer.Option(help="Continue from this checkpoint.")] = None,
    seed: Annotated[int | None, typer.Option(help="For initialisers and dropout. By default, a new one.")] = None,
    profile: Annotated[bool, typer.Option("--profile", help="At the end, show where a step's time goes.")] = False,
    shape: options.Shape = None,
    device: options.Device = "cpu",
    precision: options.Precision = options.Precisions.fp32,
    threads: options.Threads = None,
    json: options.Json = False,
) -> None:
    """Run a startup program once and a main program many times."""
    shapes = options.parse_shapes(shape)
    if checkpoint:
        check_writable(checkpoint)  # Now, and not after hours of work.
    elif checkpoint_every:
        raise typer.BadParameter("it needs --checkpoint", param_hint="--checkpoint-every")
    if feed and shapes:
        raise typer.BadParameter("it makes dummy inputs, so it cannot go with --feed", param_hint="--shape")
    program, placement = oarlock.load_program(main), options.placement(device, precision, threads)
    executor = oarlock.Executor(program, oarlock.load_program(startup), seed=seed, **placement)
    names = fetch or [spec.name for spec in program.outputs]
    batches = Batches(feed, program.inputs) if feed else None
    dummies = with_dummies(program.inputs, {}, shapes) if shapes else {}
    done = first = _restore(executor.scope, resume) if resume else 0

    log: list[dict[str, Any]] = []
    start = time.perf_counter()
    with _deferred_interrupt() as interrupted:
        with _progress_bar(done, steps, visible=not json) as show_progress:
            while done < steps and not interrupted.is_set():
                values = _step(executor, batches, dummies, names, done)
                done += 1
                show_progress(done, values)
                if done % log_every == 0 or done == steps:
                    if json:
                        log.append({"step": done, "values": values})
                    else:
                        say(f"step {done}  {_summary(values)}".rstrip())
                if checkpoint and checkpoint_every and done % checkpoint_every == 0 and done < steps:
                    _save(executor.scope, checkpoint, done)
        seconds = time.perf_counter() - start
        if checkpoint:
            _save(executor.scope, checkpoint, done)

    measured = None
    if profile and not interrupted.is_set():
        batch = batches[done] if batches else dummies
        measured = Profile.measure(lambda: executor.dry_run(batch, names), _PROFILE_REPEATS, threads)
    if json:
        report = {"first_step": first + 1, "last_step": done, "seconds": seconds, "log": log}
        say_json(report | ({"profile": measured.as_json()} if measured else {}))
    else:
        each = f", {duration(seconds / (done - first))} a step" if done > first else ""
        say(f"{done - first} steps in {duration(seconds)}{each}")
        if measured:
            measured.show(_PROFILE_ROWS)
    if interrupted.is_set():
        warn(f"stopped after step {done}; " + (f"continue with --resume {checkpoint}" if checkpoint else "not saved"))
        raise typer.Exit(_INTERRUPTED)


def _step(executor: oarlock.Executor, batches: Batches | None, dummies: Feed, names: list[str], done: int) -> Feed:
    try:
        return dict(zip(names, executor.run(batches[done] if batches else dummies, names)))
    except oarlock.InputError as error:
        source = f", on {batches.origin(done)}" if batches else ""
        raise oarlock.InputError(f"step {done + 1}{source}: {error}") from None


def _save(scope: oarlock.Scope, path: Path, done: int) -> None:
    scope[STEPS_DONE] = done
    scope.save(path)


def _restore(scope: oarlock.Scope, path: Path) -> int:
    """How many steps are done. A checkpoint that was saved from Python does not say, and counts as none."""
    scope.load(path)
    done = np.asarray(scope.get(STEPS_DONE, 0))
    if done.shape or done.dtype.kind != "i" or done < 0:
        raise oarlock.FormatError(f"{path} has a variable {STEPS_DONE!r} that is not a number of steps")
    return int(done)


def _summary(values: Feed) -> str:
    return "  ".join(
        f"{name} {'' if array.size == 1 else 'mean '}{array.mean(dtype=np.float64) if array.size else np.nan:.6g}"
        for name, array in values.items()
    )


@contextmanager
def _deferred_interrupt() -> Iterator[threading.Event]:
    """The first Ctrl-C only sets the event. A second one stops at once, as a step may never end."""
    asked = threading.Event()

    def note(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        asked.set()

    previous = signal.signal(signal.SIGINT, note)
    try:
        yield asked
    finally:
        signal.signal(signal.SIGINT, previous)


@contextmanager
def _progress_bar(done: int, total: int, visible: bool) -> Iterator[Callable[[int, Feed], None]]:
    if not (visible and sys.stdout.isatty()):
        yield lambda done, values: None
        return
    from rich import progress

    columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn()
    text = progress.TextColumn("{task.description}", markup=False)
    with progress.Progress(*columns, text, transient=True, refresh_per_second=4) as bar:
        task = bar.add_task("", total=total, completed=done)
        yield lambda done, values: bar.update(task, completed=done, description=printable(_summary(values)))
