"""Random networks give the reference's results, on any number of threads, and touch no memory but their own.

    OARLOCK_TEST_SEEDS=100:600 pytest tests/safety/test_random_graphs.py

runs more of them. After a crash, `-v` shows the seed.
"""

import os
import sys

import numpy as np
import pytest

from oarlock.backends.cpu import CpuDevice
from oarlock.ir.dims import Sizes
from oarlock.runtime.cost import Meter
from oarlock.runtime.schedule import Schedule
from oarlock.runtime.steps import Run
from tests.kernels.harness import assert_close, poison_arenas
from tests.safety.fences import Fences
from tests.safety.random_graphs import Network

SEEDS = range(*map(int, os.environ.get("OARLOCK_TEST_SEEDS", "32").split(":")))
TOLERANCE = 1e-4


class Runner:
    """One plan, for every size of a network's input."""

    def __init__(self, seed, threads=None):
        self.network = Network(seed)
        self.devices = [CpuDevice(threads)] if threads else []
        graph = self.network.graph
        self.schedule = Schedule(self.devices[0].prepare(graph) if threads else graph, self.devices)

    def __call__(self, images, meter=None):
        results = []
        for sizes, image in zip(self.network.sizes, images):
            run = Run(meter)
            run.define(sizes.items())
            results += self.schedule(run, [image])
        return results

    def images(self):
        network = self.network
        shapes = [Sizes(sizes).substitute(network.input.shape) for sizes in network.sizes]
        print(f"input {shapes}", *network.story, sep="\n")
        return [network.numbers.standard_normal(shape, np.float32) for shape in shapes]


@pytest.mark.parametrize("seed", SEEDS)
def test_results_match_the_reference(seed):
    reference, cpu, meter = Runner(seed), Runner(seed, threads=2), Meter()
    images = reference.images()
    first = cpu(images, meter)
    poison_arenas()

    again, alone = cpu(images), Runner(seed, threads=1)(images)

    assert [op.name for op in meter.ops.values() if op.device != "cpu"] == []
    for got, want, *repeats in zip(first, reference(images), again, alone, strict=True):
        assert_close(got, want, TOLERANCE)
        for repeat in repeats:
            np.testing.assert_array_equal(repeat, got)


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@pytest.mark.parametrize("side, threads", [("start", 3), ("end", 1)])
@pytest.mark.parametrize("seed", SEEDS)
def test_kernels_stay_inside_their_buffers(seed, side, threads, monkeypatch):
    reference, fences = Runner(seed), Fences(side)
    images = reference.images()
    fences.install(monkeypatch)
    fenced = list(map(fences.copy, images))

    results = Runner(seed, threads)(fenced)

    fences.check()
    for got, want in zip(results, reference(images), strict=True):
        assert_close(got, want, TOLERANCE)
    assert all(map(np.array_equal, fenced, images))


@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("seed", SEEDS)
def test_nan_and_infinity_propagate(seed, special):
    reference = Runner(seed)
    images = reference.images()
    for image in images:
        image.flat[reference.network.numbers.integers(image.size)] = special

    results = Runner(seed, threads=2)(images)

    for got, want in zip(results, reference(images), strict=True):
        assert_close(got, want, TOLERANCE)
