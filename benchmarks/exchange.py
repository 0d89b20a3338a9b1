"""Measures what data-parallel training pays for a step's exchange.

    python benchmarks/exchange.py                                  # all-reduces of many sizes, and a call on Ray
    python benchmarks/exchange.py --step STARTUP MAIN BATCH.npz    # and a real step, beside one process's

It starts a Ray on this machine, or joins the one at --address. It needs the `ray` extra.
"""

import argparse
import statistics
import time
from contextlib import closing

import numpy as np

import oarlock
from oarlock.batch.connection import connected
from oarlock.parallel.staffing import Staffing
from oarlock.parallel.team import Team

SIZES = [4 * 10**power for power in range(8)] + [10**8]  # Bytes. ResNet-50's gradients are about the last.


def median_seconds(work, repeats):
    seconds = []
    for _ in range(repeats + 2):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[2:])  # The first ones plan, compile, and bring the workers into step.


def on_each(crew, function):
    """Calls `function(worker)` in every actor, and gives the first's result."""
    import ray

    return ray.get([actor.__ray_call__.remote(function) for actor in crew.actors])[0]


def measure_sums(crew, repeats):
    print(f"a call on {crew.size} workers: {median_seconds(lambda: on_each(crew, bool), repeats) * 1e3:.2f} ms")
    print(f"{'bytes':>12} {'all-reduce, ms':>15} {'GB/s':>7}")
    for size in SIZES:

        def measure(worker, size=size):
            terms = [np.zeros(size // 4, "float32")]
            return median_seconds(lambda: worker.summation(terms, 0), repeats)

        seconds = on_each(crew, measure)
        print(f"{size:12} {seconds * 1e3:15.3f} {size / seconds / 1e9:7.3f}")


def keep_records(worker):
    summation, worker.records = worker.summation, []

    def recorded(terms, number):
        start = time.perf_counter()
        sums = summation(terms, number)
        worker.records.append((sum(x.nbytes for x in terms), time.perf_counter() - start))
        return sums

    worker.summation = recorded


def measure_step(team, feed, repeats):
    """The time in exchanges includes waiting for a slower worker."""
    on_each(team.crew, keep_records)
    seconds = median_seconds(lambda: team.run(feed, []), repeats)
    records = np.reshape(on_each(team.crew, lambda worker: worker.records), (repeats + 2, -1, 2))[2:]
    size, waited = np.median(records.sum(1), 0)
    print(f"a step on {team.crew.size} workers: {seconds * 1e3:.1f} ms")
    print(f"of that, {records.shape[1]} exchanges of {size / 1e6:.2f} MB in all: {waited * 1e3:.1f} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--threads", type=int, help="for each worker; by default they divide the cores")
    parser.add_argument("--repeats", type=int, default=15)
    parser.add_argument("--address", help="of a Ray cluster: HOST:PORT or auto")
    parser.add_argument("--step", nargs=3, metavar=("STARTUP", "MAIN", "BATCH"))
    options = parser.parse_args()

    if options.step:
        startup, program = map(oarlock.load_program, options.step[:2])
        feed = dict(np.load(options.step[2]))
        for threads in (1, None):
            executor = oarlock.Executor(program, startup, threads=threads, seed=0)
            seconds = median_seconds(lambda executor=executor: executor.run(feed), options.repeats)
            print(f"a step in one process, on {'one thread' if threads else 'every core'}: {seconds * 1e3:.1f} ms")
    else:  # Workers start with some program.
        startup, program = oarlock.trainable(f"{oarlock.__path__[0]}/cli/digits", "ctc")

    with connected(options.address):
        from oarlock.parallel.crew import Crew

        crew = Crew(Staffing(options.workers, "cpu", options.threads))
        with closing(Team(oarlock.Executor(program, startup, seed=0), crew, print)) as team:
            team.start()
            measure_sums(crew, options.repeats)
            if options.step:
                measure_step(team, feed, options.repeats)


if __name__ == "__main__":
    main()
