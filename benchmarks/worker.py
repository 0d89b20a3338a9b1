"""worker.py ENGINE MODEL THREADS REPLIES: one engine on one workload, for `compare.py`.

It replies on the descriptor REPLIES, as engines print on the usual ones: once at its first answer, and then after a
round of as many seconds as each line of its input asks for.
"""

import json
import statistics
import sys
import time
from pathlib import Path

import engines
import numpy as np
from folder import memory

_FEWEST_RUNS = 3


def error_of(outputs, expected):
    """The largest difference, as a share of the output's largest value."""
    if [np.shape(array) for array in outputs] != [array.shape for array in expected]:
        return np.inf
    return float(np.max([np.abs(got - want).max() / np.abs(want).max() for got, want in zip(outputs, expected)]))


def training_error(step, outputs, losses):
    """The first losses are Paddle's. Rounding makes runs drift apart later, so then the loss need only be finite."""
    if step < len(losses):
        return error_of(outputs, [losses[step]])
    return 0.0 if np.isfinite(outputs[0]) else np.inf


def serve(engine, model, threads, replies):
    recorded = np.load(model.with_suffix(".check.npz"))
    inputs, expected = ([recorded[name] for name in sorted(recorded) if name.startswith(side)] for side in "io")
    trains = model.suffix == ".main"
    run = (engines.TRAINING if trains else engines.INFERENCE)[engine](model, inputs, threads)

    def reply(errors, **figures):
        print(json.dumps({"error": float(np.max(errors)), **figures}), file=replies, flush=True)

    outputs, steps = run(inputs), 1
    reply(training_error(0, outputs, expected) if trains else error_of(outputs, expected))
    for line in sys.stdin:
        times, errors = [], []
        while len(times) < _FEWEST_RUNS or sum(times) < float(line):
            start = time.perf_counter()
            outputs = run(inputs)
            times.append(time.perf_counter() - start)
            if trains:
                errors.append(training_error(steps, outputs, expected))
            steps += 1
        reply(errors or error_of(outputs, expected), seconds=statistics.median(times), peak_bytes=memory("VmHWM"))


if __name__ == "__main__":
    with open(int(sys.argv[4]), "w") as pipe:
        serve(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), pipe)
