"""Measures how oarlock scales: with new input sizes, with many of them, with large ones, and against the CPU's peak."""

import argparse
import itertools
import multiprocessing
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from folder import make, memory, model_of

import oarlock

SIZES = {
    "ocr-rec": [(batch, 3, 48, width) for batch in range(1, 7) for width in range(160, 960, 8)],
    "ocr-det": [(1, 3, *sides) for sides in itertools.product(range(160, 928, 32), repeat=2)],
    "conformer": [(1, frames, 80) for frames in range(50, 1000)],
    "fastspeech2": [(phones,) for phones in range(8, 100)],
    "hifigan": [(frames, 80) for frames in range(16, 128)],
    "uvdoc": [(1, 3, *sides) for sides in itertools.product(range(512, 1280, 32), repeat=2)],
}
TENFOLD = {
    "ocr-det": [(1, 3, 320, 320), (1, 3, 640, 1600)],
    "ocr-rec": [(2, 3, 48, 320), (20, 3, 48, 320)],
    "mobilenetv3": [(1, 3, 224, 224), (10, 3, 224, 224)],
    "resnet50": [(1, 3, 224, 224), (10, 3, 224, 224)],
    "bert": [(1, 128), (10, 128)],
}


def load(name, arguments):
    return oarlock.load(model_of(arguments.folder, name), threads=arguments.threads)


def inputs_of(model, shape):
    return [np.ones(shape, spec.dtype) for spec in model.inputs]


def seconds(model, inputs):
    start = time.perf_counter()
    model.predict(inputs)
    return time.perf_counter() - start


def some_sizes(name, count):
    return [SIZES[name][n] for n in np.random.default_rng(0).permutation(len(SIZES[name]))[:count]]


def new_sizes(name, arguments):
    """The largest size and ten others come first, as in a process that has been serving for a moment."""
    model, largest = load(name, arguments), SIZES[name][-1]
    shapes = [shape for shape in some_sizes(name, 10 + arguments.sizes // 10) if shape != largest]
    for shape in [largest, *shapes[:10]]:
        model.predict(inputs_of(model, shape))
    first, again = [], []
    for shape in shapes[10:]:
        inputs = inputs_of(model, shape)
        first.append(seconds(model, inputs))
        again.append(statistics.median(seconds(model, inputs) for _ in range(3)))
    return (
        f"{len(first)} never-seen sizes take {np.mean(first) * 1e3:.1f} ms each, and {np.mean(again) * 1e3:.1f} ms "
        f"when repeated: {sum(first) / sum(again):.2f} times, at worst {max(np.divide(first, again)):.2f}; "
        f"the median size takes {np.median(np.subtract(first, again)) * 1e3:.2f} ms more"
    )


def many_sizes(name, arguments):
    model, resident = load(name, arguments), []
    for shape in sorted(some_sizes(name, arguments.sizes), key=np.prod, reverse=True):
        model.predict(inputs_of(model, shape))
        resident.append(memory("VmRSS"))
    settled = len(resident) // 10
    early, most = resident[settled - 1], max(resident[settled:])
    return (
        f"{early / 1e6:.0f} MB after {settled} sizes, largest first, and at most {most / 1e6:.0f} MB "
        f"up to size {len(resident)}: {most / early - 1:+.1%}"
    )


def tenfold(name, arguments):
    """The sizes take turns of about one length, so that both meet the same noise. The median pair of turns counts."""
    model = load(name, arguments)
    feeds = [inputs_of(model, shape) for shape in TENFOLD[name]]
    sizes = [model.dry_run(inputs).peak_bytes for inputs in feeds]

    def turn(inputs, runs):
        return statistics.median(seconds(model, inputs) for _ in range(runs))

    pairs = [(turn(feeds[0], 30), turn(feeds[1], 3)) for _ in range(arguments.repeats)]
    times = sorted(pairs, key=lambda pair: pair[1] / pair[0])[len(pairs) // 2]
    return (
        "{} to {}: ".format(*map(list, TENFOLD[name]))
        + f"{times[0] * 1e3:.1f} to {times[1] * 1e3:.1f} ms ({times[1] / times[0]:.1f} times), "
        + f"{sizes[0] / 1e6:.0f} to {sizes[1] / 1e6:.0f} MB with weights ({sizes[1] / sizes[0]:.1f} times)"
    )


def against_peak(_, arguments):
    """Only the layer's own instruction counts. Winograd does fewer FLOPs than are counted, and so may pass 100%."""
    from oarlock.backends.cpu.peaks import measure_peaks

    peaks, best = [], {}
    with tempfile.TemporaryDirectory() as scratch:
        make(arguments.folder, "paddle2", "layers.py", scratch)
        models = {path.stem: oarlock.load(path, threads=arguments.threads) for path in Path(scratch).glob("*.pdmodel")}
        for _ in range(arguments.repeats):  # In turns, and the best of each, since a shared machine's speed drifts.
            peaks.append(measure_peaks(arguments.threads))
            for name, model in sorted(models.items()):
                op = max(model.dry_run(inputs_of(model, model.inputs[0].shape)).ops, key=lambda op: op.flops)
                best[name] = max(best.get(name, (0,)), (op.flops / op.seconds / 1e9, op.kernel))
    peak = max(peaks, key=lambda peak: peak.gflops)
    lines = [f"  {name}: {rate:.0f} GFLOP/s, {rate / peak.gflops:.0%} ({how})" for name, (rate, how) in best.items()]
    return "\n".join([f"{peak.gflops:.0f} GFLOP/s ({peak.isa}, threads: {peak.threads})", *lines])


CHECKS = {
    "new-sizes": (new_sizes, SIZES),
    "many-sizes": (many_sizes, ["ocr-rec", "ocr-det", "conformer"]),
    "tenfold": (tenfold, TENFOLD),
    "peak": (against_peak, ["cpu"]),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="as prepare.py left it; it is only read")
    parser.add_argument("--checks", nargs="+", choices=CHECKS, default=list(CHECKS))
    parser.add_argument("--models", nargs="+", choices=SIZES | TENFOLD, help="by default all that a check takes")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--sizes", type=int, default=500, help="for many-sizes; new-sizes takes a tenth as many")
    parser.add_argument("--repeats", type=int, default=9)
    arguments = parser.parse_args()
    if arguments.sizes < 20 or arguments.repeats < 1:
        parser.error("--sizes must be at least 20, and --repeats at least 1")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as fresh_process:
        for check in arguments.checks:
            measure, names = CHECKS[check]
            for name in [name for name in names if name in ("cpu", *(arguments.models or names))]:
                print(f"{check}, {name}: {fresh_process.submit(measure, name, arguments).result()}", flush=True)


if __name__ == "__main__":
    main()
