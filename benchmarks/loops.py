"""Measures whether a turn of a loop costs oarlock more as the loop goes on."""

import argparse
import time
from pathlib import Path

import numpy as np
from folder import model_of, recorded

import oarlock

# The turns around the 10th and the 1,000th. The shortest run must enter the loop too, or entering would be counted.
EARLY, LATE = range(3, 18), range(750, 1250)
FEW_TURNS, MANY_TURNS = 3000, 30_000

# In a turn, the network of `models/decoders.py` must read its matrices, and each text's keys and values.
MATRIX_BYTES, BYTES_A_TOKEN = 4 * 256 * (4 * 12 * 256 + 4000), 4 * 256 * 4 * 2
TEXTS = {"decoder-counted": 1, "decoder-step": 1, "beam-search": 4}


def load(name, arguments):
    path = model_of(arguments.folder, name)
    return oarlock.load(path, threads=arguments.threads, precision=arguments.precision), recorded(path)[0]


def best_times(name, counts, arguments):
    """For a model whose last input is its number of turns. The counts take turns, so that all meet the same noise."""
    model, inputs = load(name, arguments)

    def seconds(count):
        start = time.perf_counter()
        first, *_ = model.predict([*inputs[:-1], np.array([count])])
        taken = time.perf_counter() - start
        if not {count, count + 1} & set(first.shape):  # A text has its first token too.
            raise SystemExit(f"{name} was asked for {count} turns, but gave an output of shape {first.shape}")
        return taken

    rounds = [[seconds(count) for count in counts] for _ in range(1 + arguments.repeats)]
    return np.min(rounds[1:], 0)  # The first round compiles the kernels.


def early_and_late(name, early, late):
    line = f"{early * 1e3:.3f} ms a turn at token 10, and {late * 1e3:.3f} ms at token 1,000: {late / early:.2f} times"
    if name not in TEXTS:
        return line
    few, many = (MATRIX_BYTES + TEXTS[name] * tokens * BYTES_A_TOKEN for tokens in (10, 1000))
    return f"{line}, for {many / few:.2f} times the bytes"


def loop_in_file(name, arguments):
    """One turn cannot be timed from outside, so a stretch of turns costs the difference between two runs."""
    times = best_times(name, [EARLY.start, EARLY.stop, LATE.start, LATE.stop], arguments)
    return early_and_late(name, (times[1] - times[0]) / len(EARLY), (times[3] - times[2]) / len(LATE))


def callers_loop(name, arguments):
    """Each repeat loads the model again, so that every length of the cache is new to it."""

    def generate():
        model, (token, *cache) = load(name, arguments)
        cache, times = [x[:, :, :1].copy() for x in cache], []
        for _ in range(LATE.stop):
            start = time.perf_counter()
            logits, *cache = model.predict([token, *cache])
            times.append(time.perf_counter() - start)
            token = logits.argmax(-1, keepdims=True)
        return [np.median(np.take(times, turns)) for turns in (EARLY, LATE)]

    return early_and_late(name, *np.min([generate() for _ in range(arguments.repeats)], 0))


def tensor_array(name, arguments):
    few, many = best_times(name, [FEW_TURNS, MANY_TURNS], arguments)
    return f"{few * 1e3:.1f} ms for {FEW_TURNS:,} turns, {many * 1e3:.1f} ms for {MANY_TURNS:,}: {many / few:.1f} times"


CHECKS = {
    "decoder-counted": loop_in_file,
    "decoder-step": callers_loop,
    "beam-search": loop_in_file,
    "formula": loop_in_file,
    "table": loop_in_file,
    "tensor-array": tensor_array,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="as prepare.py left it; it is only read")
    parser.add_argument("--models", nargs="+", choices=CHECKS, default=list(CHECKS))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--precision", choices=["fp32", "bf16", "fp16"], default="fp32")
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    if min(arguments.threads, arguments.repeats) < 1:
        parser.error("--threads and --repeats must be at least 1")
    for name in arguments.models:
        print(f"{name}: {CHECKS[name](name, arguments)}", flush=True)


if __name__ == "__main__":
    main()
