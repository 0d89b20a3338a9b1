"""`oarlock train`: the startup program once, and the main program many times."""

from pathlib import Path
from typing import Annotated

import typer

import oarlock
from oarlock.cli import options
from oarlock.cli.training import job
from oarlock.cli.training.rates import parse_rates
from oarlock.cli.training.schedules import Decay, parse_schedule


def train(
    startup: Annotated[
        Path, typer.Argument(metavar="STARTUP", help="What initialises the variables, or - for nothing.")
    ],
    main: Annotated[Path, typer.Argument(metavar="MAIN", help="The program of one step.")],
    steps: job.Steps,
    address: job.Address = None,
    feed: Annotated[Path | None, job.FEED] = None,
    batch_size: job.BatchSize = None,
    no_shuffle: job.NoShuffle = False,
    fetch: job.Fetch = None,
    learning_rate: Annotated[
        list[str] | None, typer.Option(metavar="[NAME=]RATE", help="In place of the program's or the checkpoint's.")
    ] = None,
    schedule: job.Decaying = Decay.constant,
    warmup: job.Warmup = 0,
    decay_steps: job.DecaySteps = None,
    decay_factor: job.DecayFactor = None,
    held_out: job.HeldOutPath = None,
    eval_every: job.EvalEvery = None,
    log_every: job.LogEvery = 200,
    checkpoint: job.Checkpoint = None,
    checkpoint_every: job.CheckpointEvery = None,
    resume: job.Resume = None,
    seed: job.Seed = None,
    profile: job.Profile = False,
    ray: job.Ray = False,
    workers: job.Workers = None,
    shape: options.Shape = None,
    device: options.Device = "cpu",
    precision: options.Precision = "fp32",
    threads: job.Threads = None,
    json: options.Json = False,
) -> None:
    """Run a startup program once and a main program many times."""
    from oarlock.cli.training.loop import Loop  # Late, since other commands need none of it.

    asked = job.Job(
        steps=steps, feed=feed, shapes=options.parse_shapes(shape), batch_size=batch_size, no_shuffle=no_shuffle,
        rates=parse_rates(learning_rate), schedule=parse_schedule(schedule, warmup, decay_steps, decay_factor, steps),
        fetch=fetch, held_out=held_out, eval_every=eval_every, log_every=log_every, profile=profile, json=json,
        checkpoint=checkpoint, checkpoint_every=checkpoint_every, resume=resume, seed=seed,
        ray=ray, address=address, workers=workers, device=device, precision=precision, threads=threads,
    )  # fmt: skip
    Loop(asked, oarlock.load_program(main), None if str(startup) == "-" else oarlock.load_program(startup)).run()
