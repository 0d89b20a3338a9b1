"""worker.py ENGINE MODEL SETUP REPLIES: one engine on one workload, for `compare.py`. SETUP is a `Setup`, as JSON.

It replies on the descriptor REPLIES, as engines print on the usual ones: once at its first answer, and then after a
round of as many seconds as each line of its input asks for.
"""

import json
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import engines
import numpy as np
from answers import error_of, in_order, training_error
from folder import memory, recorded

_FEWEST_RUNS = 3


def call_for(seconds, run):
    """Gives each run's time, and the last outputs."""
    times, end = [], time.perf_counter() + seconds
    while len(times) < _FEWEST_RUNS or time.perf_counter() < end:
        start = time.perf_counter()
        outputs = run()
        times.append(time.perf_counter() - start)
    return times, outputs


class Inference:
    def __init__(self, engine, model, setup):
        self._inputs, self._expected = recorded(model)
        self._setup, self._pool = setup, ThreadPoolExecutor(setup.callers)
        new_caller = engines.INFERENCE[engine](model, self._inputs, setup)
        self._callers = [new_caller() for _ in range(setup.callers)]

    def first_error(self):
        return self._error(self._callers[0](self._inputs))

    def take_turn(self, seconds):
        """The time for an answer, and its error."""

        def call(predict):
            return call_for(seconds, lambda: predict(self._inputs))

        if len(self._callers) == 1:
            times, outputs = call(self._callers[0])
            return statistics.median(times), self._error(outputs)
        start = time.perf_counter()
        times, outputs = zip(*self._pool.map(call, self._callers))
        return (time.perf_counter() - start) / sum(map(len, times)), np.max(list(map(self._error, outputs)))

    def _error(self, outputs):
        arrange = in_order if self._setup.workload.is_unordered else list
        return error_of(arrange(outputs), arrange(self._expected), self._setup.is_rough)


class Training:
    def __init__(self, engine, model, setup):
        self._inputs, self._expected = recorded(model)
        self._train, self._losses = engines.TRAINING[engine](model, setup), []

    def first_error(self):
        self._step()
        return self._error()

    def take_turn(self, seconds):
        return statistics.median(call_for(seconds, self._step)[0]), self._error()

    def _step(self):
        self._losses.append(self._train(self._inputs))

    def _error(self):
        return np.max([training_error(step, loss, self._expected) for step, loss in enumerate(self._losses)])


def serve(engine, model, setup, replies):
    def reply(error, **figures):
        print(json.dumps({"error": float(error), **figures}), file=replies, flush=True)

    job = (Training if setup.workload.trains else Inference)(engine, model, setup)
    reply(job.first_error())
    for line in sys.stdin:
        seconds, error = job.take_turn(float(line))
        reply(error, seconds=seconds, peak_bytes=memory("VmHWM"))


if __name__ == "__main__":
    with open(int(sys.argv[4]), "w") as pipe:
        serve(sys.argv[1], Path(sys.argv[2]), engines.Setup(**json.loads(sys.argv[3])), pipe)
