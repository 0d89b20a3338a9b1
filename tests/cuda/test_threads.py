"""Threads that share a model take turns on the GPU, and each gets what it would have got alone."""

import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from oarlock.backends.cuda import CudaDevice, open_gpu
from oarlock.backends.cuda.segment import CudaSegment
from oarlock.errors import InputError
from oarlock.ir.ops.reduction import TopK
from oarlock.passes.precision import Precision
from tests.cuda.harness import Planned
from tests.cuda.networks import normal, weights

THREADS = 4
X = normal(4, 16)


def two_layers(g, x):
    return g.matmul(g.matmul(x, weights(g, 16, 16)), weights(g, 16, 16))


def at_once(work, driver):
    """The results of `work(n)` on each of several threads, which get a chance to cut in at every driver call."""
    barrier, call = threading.Barrier(THREADS), driver._call

    def slow_call(*arguments):
        time.sleep(0.001)
        return call(*arguments)

    def start(n):
        barrier.wait()
        return work(n)

    driver._call = slow_call
    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(start, range(THREADS)))


def test_runs_and_new_shapes_of_two_models_at_once(driver):
    def ranked(g, x):
        y = two_layers(g, x)  # It stays on the GPU while the host ranks it.
        return g.sub(y, g.apply_all(TopK(1, 1), y)[0])

    def models():
        return [Planned([CudaDevice(open_gpu(0))], build, [X], free=[(0, 0)]) for build in (two_layers, ranked)]

    def work(planned, n):
        return [model(normal(rows, 16) + n)[0] for rows in (4, 4, 5 + n, 4) for model in planned]

    alone, shared = models(), models()
    wanted = [work(alone, n) for n in range(THREADS)]
    driver.calls.clear()
    for got, want in zip(at_once(lambda n: work(shared, n), driver), wanted):
        np.testing.assert_array_equal(np.concatenate(got), np.concatenate(want))
    assert driver.named("cuGraphLaunch") and not driver.named("cuStreamCreate")


def test_threads_that_overflow_at_once_widen_the_value_once(driver, monkeypatch):
    planned = Planned([CudaDevice(open_gpu(0), Precision("fp16"))], two_layers, [X], free=[(0, 0)])
    reference, lowerings, lower = Planned([], two_layers, [X], free=[(0, 0)]), Counter(), CudaSegment.lower

    def slow_lower(segment, instances, inputs):
        lowerings[inputs[0].shape[0]] += 1
        time.sleep(0.05)
        return lower(segment, instances, inputs)

    monkeypatch.setattr(CudaSegment, "lower", slow_lower)
    planned(X)
    feeds = [X * np.float32(1e9), X * np.float32(-1e8), X, normal(7, 16) * np.float32(1e9)]
    for x, got in zip(feeds, at_once(lambda n: planned(feeds[n])[0], driver)):
        (want,) = reference(x)
        np.testing.assert_allclose(got, want, atol=4e-3 * np.abs(want).max())
    assert lowerings[4] == 2


def test_a_bad_index_fails_only_its_own_run(driver):
    indices = np.array([0, 3])
    planned = Planned([CudaDevice(open_gpu(0))], lambda g, i: g.gather(g.constant(X), i, 0), [indices])

    def work(n):
        for _ in range(3):
            if n % 2:
                with pytest.raises(InputError, match=f"index {3 + n} is out of range"):
                    planned(indices + n)
            else:
                np.testing.assert_array_equal(planned(indices - n)[0], X[indices - n])

    at_once(work, driver)
