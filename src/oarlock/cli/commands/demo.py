"""`oarlock demo`: reads a line of digits with a model that `tools/train_demo.py` trained in Paddle."""

import itertools
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import oarlock
from oarlock.cli import options
from oarlock.cli.terminal import duration, say, say_json

FILES = Path(__file__).parent.parent / "digits"

_BLANK = 10  # The model's class for "no digit here".
_RUNS = 100


def demo(
    device: options.Device = "cpu",
    precision: options.Precision = "fp32",
    threads: options.Threads = None,
    json: options.Json = False,
) -> None:
    """Read a line of digits with a small model that ships with oarlock."""
    image = np.load(FILES / "line.npy")
    start = time.perf_counter()
    model = oarlock.load(FILES / "reader", **options.placement(device, precision, threads))
    (scores,) = model.predict(image)
    ready = time.perf_counter()
    for _ in range(_RUNS):
        model.predict(image)
    seconds = (time.perf_counter() - ready) / _RUNS

    text = "".join(str(best) for best, _ in itertools.groupby(scores[0].argmax(-1)) if best != _BLANK)
    if json:
        say_json({"text": text, "first_answer_seconds": ready - start, "seconds": seconds})
        return
    for row in _picture(image[0, 0] > 0.5):
        say(row)
    say()
    say(f"A network trained in PaddlePaddle reads: {text}")
    say(f"First answer after {duration(ready - start)}, then {duration(seconds)} a prediction on {device}.")


def _picture(ink: np.ndarray) -> Iterator[str]:
    """Two pixels, one above the other, to a character."""
    marks = " ▀▄█" if "utf" in (sys.stdout.encoding or "").lower() else " '.#"
    for row in ink[0::2] + 2 * ink[1::2]:
        yield "".join(marks[pair] for pair in row).rstrip()
