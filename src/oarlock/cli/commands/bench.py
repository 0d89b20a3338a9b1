"""`oarlock bench`: how long a model takes, and in how much memory."""

import contextlib
import itertools
import re
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import oarlock
from oarlock.cli import options
from oarlock.cli.arrays import with_dummies
from oarlock.cli.feeds import Feeds
from oarlock.cli.progress import working
from oarlock.cli.terminal import duration, megabytes, say, say_json, typed


def bench(
    path: options.ModelPath,
    steps: Annotated[int, typer.Argument(metavar="STEPS", min=1, help="Predictions to time.")] = 20,
    warmup: Annotated[int, typer.Argument(metavar="WARMUP", min=0, help="Predictions to make first.")] = 3,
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
    """Time a model, step by step, on dummy inputs or real ones."""
    shapes, tell = options.parse_shapes(shape), (lambda line: None) if json else say
    with working("loading the model"):
        start = time.perf_counter()
        model = oarlock.load(path, params, **options.placement(device, precision, threads), seed=seed)
        load_seconds = time.perf_counter() - start
    given = Feeds(model._program, inputs, prepare)
    feeds = [with_dummies(model.inputs, given.read(n)[0], shapes) for n in range(min(given.count, steps))]
    feed = feeds[0]
    if given.count > 1:
        tell(f"taking {len(feeds)} of {given.count} images in turn; the first gives")
    for name, array in feed.items():
        tell(f"input {name}: {typed(array)}")

    with working("compiling and warming up"):
        build_seconds = _timed(lambda: model.predict(feed))
        for other in itertools.chain(feeds[1:], itertools.repeat(feed, warmup)):  # Images may differ in shape.
            model.predict(other)
    times = []
    for step, turn in zip(range(1, steps + 1), itertools.cycle(feeds)):
        times.append(_timed(partial(model.predict, turn)))
        tell(f"step {step}: {duration(times[-1])}")

    summary = {
        "average": float(np.mean(times)),
        "median": float(np.median(times)),
        "p99": float(np.percentile(times, 99)),
        "load": load_seconds,
        "first_run": build_seconds,
    }
    peak = _peak_memory()
    for name, seconds in summary.items():
        tell(f"{name.replace('_', ' ')}: {duration(seconds)}")
    tell(f"peak memory: {megabytes(peak) if peak else 'unknown'}")
    if json:
        figures = {f"{name}_seconds": seconds for name, seconds in summary.items()}
        shapes = {name: array.shape for name, array in feed.items()}
        say_json({"inputs": shapes, "step_seconds": times, **figures, "peak_bytes": peak})


def _timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def _peak_memory() -> int | None:
    """The most bytes that this process has had resident."""
    with contextlib.suppress(OSError):  # On Linux, getrusage would count the parent's peak too.
        if found := re.search(rb"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_bytes()):
            return int(found[1]) * 1024
    if sys.platform == "win32":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
