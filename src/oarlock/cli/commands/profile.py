"""`oarlock profile`: where a model's time goes."""

from json import dumps
from pathlib import Path
from typing import Annotated

import typer

import oarlock
from oarlock.cli import options
from oarlock.cli.arrays import with_dummies
from oarlock.cli.costs import Profile
from oarlock.cli.feeds import Feeds
from oarlock.cli.outputs import check_output
from oarlock.cli.progress import working
from oarlock.cli.terminal import say_json, warn
from oarlock.formats.atomic import replacing


def profile(
    path: options.ModelPath,
    repeats: Annotated[int, typer.Option(min=1, help="Runs to take the median of.")] = 5,
    top: Annotated[int | None, typer.Option(min=1, help="List only this many, slowest first.")] = None,
    trace: Annotated[Path | None, typer.Option(help="Write a trace here, for ui.perfetto.dev.")] = None,
    shape: options.Shape = None,
    inputs: options.InputsOrImages = None,
    prepare: options.Prepare = None,
    params: options.Params = None,
    device: options.Device = "cpu",
    precision: options.Precision = "fp32",
    threads: options.Threads = None,
    seed: options.Seed = None,
    json: options.Json = False,
) -> None:
    """Show each instruction's time, GFLOP/s and GB/s."""
    shapes = options.parse_shapes(shape)
    with working("loading the model"):
        model = oarlock.load(path, params, **options.placement(device, precision, threads), seed=seed)
    feeds = Feeds(model._program, inputs, prepare)
    if trace:
        check_output(trace, model._program._source, feeds.files, precision)
    if feeds.count > 1:
        warn(f"profiling {feeds.images[0]}, the first of {feeds.count} images")
    feed = with_dummies(model.inputs, feeds.read(0)[0], shapes)
    with working("compiling and measuring"):
        measured = Profile.measure(lambda: model.dry_run(feed), repeats, threads)
    if trace:
        with replacing(trace) as file:
            file.write(dumps(measured.as_trace()).encode())
    if json:
        say_json(measured.as_json())
    else:
        measured.show(top)
