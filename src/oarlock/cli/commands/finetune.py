"""`oarlock finetune`: `train`, on the programs that `oarlock.trainable` makes of an inference model."""

from pathlib import Path
from typing import Annotated

import typer

import oarlock
from oarlock.cli import options
from oarlock.cli.terminal import warn
from oarlock.cli.training import job
from oarlock.cli.training.schedules import Decay, parse_schedule


def finetune(
    path: options.ModelPath,
    steps: job.Steps,
    feed: Annotated[Path, typer.Option(help="As for train, or a folder of images with a sub-folder for each class.")],
    address: job.Address = None,
    loss: Annotated[
        str, typer.Option(metavar="NAME", help="cross_entropy, binary_cross_entropy, squared, l1 or ctc.")
    ] = "cross_entropy",
    optimizer: Annotated[str, typer.Option(metavar="NAME", help="sgd, momentum, adam or adamw.")] = "adamw",
    only: Annotated[
        list[str] | None, typer.Option(metavar="PATTERN", help="The weights to train, such as 'fc*'. By default, all.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Write the tuned weights: a .pdiparams, or a whole .mindir or .onnx."),
    ] = None,
    scores: Annotated[
        str | None, typer.Option(metavar="NAME", help="What the loss is on. By default, the first output of floats.")
    ] = None,
    class_axis: Annotated[int | None, typer.Option(help="The scores' axis of classes, if no softmax shows it.")] = None,
    blank: Annotated[int, typer.Option(help="For ctc: the class that stands for no character.")] = 0,
    batch_size: job.BatchSize = None,
    no_shuffle: job.NoShuffle = False,
    fetch: job.Fetch = None,
    learning_rate: Annotated[
        float | None, typer.Option(metavar="RATE", help="By default 0.001, or the checkpoint's.")
    ] = None,
    weight_decay: Annotated[float | None, typer.Option(help="By default 0.01 for adamw, and else 0.")] = None,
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
    prepare: options.Prepare = None,
    labels: options.Labels = None,
    params: options.Params = None,
    device: options.Device = "cpu",
    precision: options.Precision = "fp32",
    threads: job.Threads = None,
    json: options.Json = False,
) -> None:
    """Train an inference model on inputs and their labels."""
    # Late, since other commands need none of it.
    from oarlock.cli.training.files import npz_files
    from oarlock.cli.training.loop import Loop
    from oarlock.cli.training.samples import holds_images
    from oarlock.cli.training.weights import WeightsFile
    from oarlock.training.finetuning import Step

    asked = job.Job(
        steps=steps, feed=feed, shapes={}, batch_size=batch_size, no_shuffle=no_shuffle,
        rates={} if learning_rate is None else {None: learning_rate},
        schedule=parse_schedule(schedule, warmup, decay_steps, decay_factor, steps),
        fetch=fetch, held_out=held_out, eval_every=eval_every, log_every=log_every, profile=profile, json=json,
        checkpoint=checkpoint, checkpoint_every=checkpoint_every, resume=resume, seed=seed,
        ray=ray, address=address, workers=workers, device=device, precision=precision, threads=threads,
    )  # fmt: skip
    takes_images = prepare is not None or holds_images(feed)
    if labels and not takes_images:
        raise typer.BadParameter("it needs a folder of images in --feed", param_hint="--labels")
    if takes_images and not batch_size:
        raise typer.BadParameter("a folder of images needs --batch-size", param_hint="--feed")
    if takes_images and loss != "cross_entropy":
        raise typer.BadParameter("folders give each image one class, which takes cross_entropy", param_hint="--loss")
    startup, main = oarlock.trainable(
        path, loss, optimizer, only=only or None, params=params, output=scores, weight_decay=weight_decay,
        class_axis=class_axis, blank=blank,
    )  # fmt: skip
    assert isinstance(main._source, Step)
    if takes_images:
        from oarlock.cli.training.classes import loop_on_images

        loop = loop_on_images(asked, main, startup, output=output, params=params, prepare=prepare, labels=labels)
    else:
        data = [file for place in (feed, held_out) if place for file in npz_files(place)]
        others = filter(None, [*data, checkpoint, resume])
        loop = Loop(asked, main, startup, WeightsFile(output, main._source.tapped, others) if output else None)
    if steps and not (output or checkpoint or resume):
        warn("the tuned weights will not be saved; to keep them, add -o FILE or --checkpoint FILE")
    loop.run()
