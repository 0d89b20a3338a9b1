"""Checks that oarlock can be left running: flat memory, no CPU when idle, and processes that share cores well.

    python benchmarks/endurance.py {runs,loads,idle,crowd} MODEL [--shape 1,3,48,320]

It needs Linux, and `crowd` needs an otherwise idle machine. The exit status is 1 if the check fails.
"""

import argparse
import multiprocessing
import os
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import oarlock

MOST_GROWTH = 2.0  # MiB, from the first half of a test to the second.
MOST_IDLE_SHARE = 0.001  # Of one core.
LEAST_CROWDED_SHARE = 0.7  # Of one process's throughput.


def resident_mebibytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def inputs_for(model: oarlock.Model, shape: list[int] | None) -> list[np.ndarray]:
    shapes = [[size or 1 for size in spec.shape or ()] for spec in model.inputs]
    return [np.ones(sizes, spec.dtype) for spec, sizes in zip(model.inputs, [shape or shapes[0], *shapes[1:]])]


def stays_flat(work: Callable[[int], object], count: int, what: str) -> bool:
    sizes = []
    for n in range(count):
        work(n)
        if n % max(count // 100, 1) == 0:
            sizes.append(resident_mebibytes())
    early, late = max(sizes[: len(sizes) // 2]), max(sizes[len(sizes) // 2 :])
    print(f"{count} {what}: {sizes[0]:.1f} MiB after one; the halves peak at {early:.1f} and {late:.1f}")
    return late - early <= MOST_GROWTH


def runs(args: argparse.Namespace) -> bool:
    model = oarlock.load(args.model)
    feed = inputs_for(model, args.shape)

    def work(n: int) -> None:
        model.predict([x.repeat(n // 10 % 100 + 1, 0) for x in feed] if args.vary and n % 10 == 0 else feed)

    return stays_flat(work, args.count or 100_000, "runs")


def loads(args: argparse.Namespace) -> bool:
    def work(_: int) -> None:
        model = oarlock.load(args.model)
        model.predict(inputs_for(model, args.shape))

    return stays_flat(work, args.count or 100, "loads")


def idle(args: argparse.Namespace) -> bool:
    model = oarlock.load(args.model)
    model.predict(inputs_for(model, args.shape))
    time.sleep(1)
    start = time.process_time()
    time.sleep(args.seconds)
    used = time.process_time() - start
    print(f"idle for {args.seconds} s: {used * 1e3:.2f} ms of CPU")
    return used <= MOST_IDLE_SHARE * args.seconds


def crowd(args: argparse.Namespace) -> bool:
    """Every process has the same two cores, and its default number of threads."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    alone, together = throughput(args, 1), throughput(args, 4)
    print(f"runs a second on two cores: one process {alone:.1f}, four {together:.1f} ({together / alone:.0%})")
    return together >= LEAST_CROWDED_SHARE * alone


def throughput(args: argparse.Namespace, processes: int) -> float:
    with multiprocessing.Manager() as manager, multiprocessing.Pool(processes) as pool:
        return sum(pool.starmap(runs_a_second, [(args, manager.Barrier(processes))] * processes, chunksize=1))


def runs_a_second(args: argparse.Namespace, ready: threading.Barrier) -> float:
    model = oarlock.load(args.model)
    feed = inputs_for(model, args.shape)
    model.predict(feed)
    ready.wait()
    count, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < args.seconds:
        model.predict(feed)
        count += 1
    return count / elapsed


def main() -> int:
    checks = {check.__name__: check for check in (runs, loads, idle, crowd)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("check", choices=checks)
    parser.add_argument("model")
    parser.add_argument("--shape", type=lambda text: list(map(int, text.split(","))), help="of the first input")
    parser.add_argument("--count", type=int, help="of runs (100,000) or loads (100)")
    parser.add_argument("--vary", action="store_true", help="give one run in ten another batch size, of 100")
    parser.add_argument("--seconds", type=float, default=10, help="for idle, and for each half of crowd")
    args = parser.parse_args()
    return int(not checks[args.check](args))


if __name__ == "__main__":
    sys.exit(main())
