"""Models the speed-up on many cores, on a machine that lacks them.

A model is lowered for so many threads, and its tasks are timed one by one on one core. Each launch then takes as long
as its tasks would if every core took the next one when it came free, plus a barrier. The cores share no memory
bandwidth in this model, so it is the best that the cut of the work allows.
"""

import argparse
import ctypes
import heapq
import time
from pathlib import Path
from unittest import mock

import numpy as np

import oarlock
from oarlock.backends.cpu.segment import BoundCpuSegment
from oarlock.engine import abi

BARRIER = 1e-6  # Seconds, after each launch that is shared.
Kernel = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)


def call_overhead():
    """Of timing a native function that does nothing to speak of."""
    nothing, times = Kernel(ctypes.cast(ctypes.CDLL(None).labs, ctypes.c_void_p).value), []
    for _ in range(1000):
        start = time.perf_counter()
        nothing(1 << 40, 1 << 40, 1 << 40, 0)
        times.append(time.perf_counter() - start)
    return min(times)


def task_times(model, inputs):
    """For each launch of one run, its description and the seconds of its tasks."""
    launches = []

    def run(bound, arrays, report=None):
        executable = bound.executable
        context = executable.start(arrays)
        scratch = context.arena.address + executable.temporary_bytes
        for launch, words in zip(bound._launches, executable.launches.tolist()):
            kernel, arguments, times = Kernel(words[abi.KERNEL]), words[abi.ARGUMENTS], []
            for task in range(words[abi.TASKS]):
                start = time.perf_counter()
                kernel(arguments, context.bases_address, scratch, task)
                times.append(time.perf_counter() - start)
            launches.append((f"{launch.kernel} -> {launch.instance.outputs[0]}", np.array(times)))
        return executable.finish(context)

    with mock.patch.object(BoundCpuSegment, "run", run):
        model.predict(inputs)
    return launches


def makespan(times, cores):
    busy = [0.0] * cores
    for seconds in times:
        heapq.heapreplace(busy, busy[0] + seconds)
    return max(busy) + BARRIER * (len(times) > 1)


def measure(path, counts, rounds):
    """By the number of cores, each launch's description and its tasks' best times. The plans take turns."""
    recorded = np.load(path.with_suffix(".check.npz"))
    inputs, overhead = [recorded[name] for name in sorted(recorded) if name.startswith("i")], call_overhead()
    models = {cores: oarlock.load(path, threads=cores) for cores in counts}
    best = {cores: task_times(model, inputs) for cores, model in models.items()}
    for _ in range(rounds):
        for cores, model in models.items():
            for (_, times), (_, again) in zip(best[cores], task_times(model, inputs)):
                np.minimum(times, again, out=times)
    return {cores: [(name, times - overhead) for name, times in launches] for cores, launches in best.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="as prepare.py left it; it is only read")
    parser.add_argument("workloads", nargs="*", default=["resnet50", "bert", "ocr-det"])
    parser.add_argument("--cores", type=int, nargs="+", default=[8, 16, 64])
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--launches", action="store_true", help="list every launch")
    arguments = parser.parse_args()
    for workload in arguments.workloads:
        launches = measure(arguments.folder / "models" / f"{workload}.pdmodel", [1, *arguments.cores], arguments.rounds)
        alone = sum(times.sum() for _, times in launches[1])
        print(f"{workload}: {alone * 1e3:.2f} ms on one core")
        for cores in arguments.cores:
            spans = [makespan(times, cores) for _, times in launches[cores]]
            work, few = sum(t.sum() for _, t in launches[cores]), sum(len(t) < cores for _, t in launches[cores])
            print(
                f"  {cores:3} cores: {alone / sum(spans):5.1f} times, {alone / sum(spans) / cores:4.0%} of linear;",
                f"{work / alone:.2f} times the work; {few} of {len(spans)} launches have fewer tasks than cores",
            )
            for (name, times), span in zip(launches[cores], spans) if arguments.launches else ():
                print(f"{span * 1e6:12.1f} us {times.sum() / cores / span:4.0%} busy {len(times):4} tasks  {name}")


if __name__ == "__main__":
    main()
