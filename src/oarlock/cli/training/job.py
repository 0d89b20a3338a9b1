"""The options that `train` and `finetune` share, and what they ask for."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from oarlock.cli.options import Shapes
from oarlock.cli.training.rates import Rates
from oarlock.cli.training.schedules import Decay, Schedule

Steps = Annotated[int, typer.Option(min=0, help="The step to stop after. Those before a --resume count.")]
FEED = typer.Option(help="A .npz file of batches, or with --batch-size of samples; or a folder of such files.")
BatchSize = Annotated[int | None, typer.Option(min=1, help="Cut plain samples into batches of this many.")]
NoShuffle = Annotated[bool, typer.Option("--no-shuffle", help="Take the samples in order, in every epoch.")]
Fetch = Annotated[
    list[str] | None, typer.Option(metavar="NAME", help="A variable to show. By default, the program's outputs.")
]
Decaying = Annotated[Decay, typer.Option(help="How the learning rate falls after any warm-up.")]
Warmup = Annotated[int, typer.Option(min=0, help="Steps over which the learning rate rises to its peak.")]
DecaySteps = Annotated[
    int | None, typer.Option(min=1, help="The cosine's length, by default --steps; or the steps between drops.")
]
DecayFactor = Annotated[float | None, typer.Option(help="What each drop multiplies the rate by: 0.1 by default.")]
HeldOutPath = Annotated[
    Path | None, typer.Option("--eval", help="Held-out data, in the form of --feed, to measure at the start and end.")
]
EvalEvery = Annotated[int | None, typer.Option(min=1, help="Also measure it every so many steps.")]
LogEvery = Annotated[int, typer.Option(min=1, help="Steps between lines of the log.")]
Checkpoint = Annotated[Path | None, typer.Option(help="Save here when the run ends or is stopped.")]
CheckpointEvery = Annotated[int | None, typer.Option(min=1, help="Also save every so many steps.")]
Resume = Annotated[Path | None, typer.Option(help="Continue from this checkpoint.")]
Seed = Annotated[int | None, typer.Option(help="For initialisers, dropout and shuffling. By default, a new one.")]
Profile = Annotated[bool, typer.Option("--profile", help="At the end, show where a step's time goes.")]
Address = Annotated[str | None, typer.Argument(metavar="ADDRESS", help="After --ray: a cluster's HOST:PORT, or auto.")]
Ray = Annotated[bool, typer.Option("--ray", help="Train on Ray: at ADDRESS, or else on this machine.")]
Workers = Annotated[int | None, typer.Option(min=1, help="With --ray: how many workers share each batch.")]
Threads = Annotated[int | None, typer.Option(min=1, help="By default, all the cores. With --ray, for each worker.")]


@dataclass(frozen=True, kw_only=True)
class Job:
    steps: int
    feed: Path | None
    shapes: Shapes
    batch_size: int | None
    no_shuffle: bool
    fetch: list[str] | None
    rates: Rates
    schedule: Schedule | None
    held_out: Path | None
    eval_every: int | None
    log_every: int
    checkpoint: Path | None
    checkpoint_every: int | None
    resume: Path | None
    seed: int | None
    profile: bool
    ray: bool
    address: str | None
    workers: int | None
    device: str
    precision: str
    threads: int | None
    json: bool

    def __post_init__(self) -> None:
        needs = [
            ("--checkpoint-every", self.checkpoint_every, "--checkpoint", self.checkpoint),
            ("--batch-size", self.batch_size, "--feed", self.feed),
            ("--no-shuffle", self.no_shuffle, "--batch-size", self.batch_size),
            ("--eval-every", self.eval_every, "--eval", self.held_out),
            ("ADDRESS", self.address, "--ray", self.ray),
            ("--workers", self.workers, "--ray", self.ray),
            ("--ray", self.ray, "--workers", self.workers),
        ]
        for option, is_given, other, has_other in needs:
            if is_given and not has_other:
                raise typer.BadParameter(f"it needs {other}", param_hint=option)
        if self.feed and self.shapes:
            raise typer.BadParameter("it makes dummy inputs, so it cannot go with --feed", param_hint="--shape")
        if self.profile and self.ray:
            raise typer.BadParameter("it measures this process, so it cannot go with --ray", param_hint="--profile")
