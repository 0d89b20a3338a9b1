"""Runs a small graph on the CPU back end and on the reference, and compares them."""

import ctypes
import mmap
import sys
from unittest import mock

import numpy as np

from oarlock.backends.cpu import CpuDevice
from oarlock.engine.contexts import CONTEXTS
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.dims import Sizes, Symbol
from oarlock.ir.recording import Recording
from oarlock.ir.types import TensorType
from oarlock.passes.precision import FULL
from oarlock.passes.prune import prune
from oarlock.runtime import steps
from oarlock.runtime.cost import Meter
from oarlock.runtime.schedule import Schedule
from oarlock.runtime.shape_cache import ShapeCache
from oarlock.runtime.steps import Run

POISON = 0xFF  # NaN as a float, so that a skipped write or a read of stale memory shows.


def guarded(array):
    """A copy that ends where an unreadable page starts, so that reading past it crashes the test."""
    if sys.platform == "win32" or not array.size:
        return array
    size = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + size), mmap.PAGESIZE, 0) == 0
    copy = np.ndarray(array.shape, array.dtype, memory, size - array.nbytes)
    copy[...] = array
    return copy


def poison_arenas():
    for context in CONTEXTS._idle:
        context.arena.memory[: context.arena.touched] = POISON


class RecordingEverySize(ShapeCache):
    """Makes each lowering show that it can be replayed, whichever of its sizes are free."""

    def _replayed(self, sizes, shapes):
        numbers = [*[sizes[symbol] for symbol in self._symbols], *[size for shape in shapes for size in shape]]
        recording, self._static = Recording(numbers), {}
        given = iter(recording.arguments)
        recorded = Sizes(zip(self._symbols, given)), [tuple([next(given) for _ in shape]) for shape in shapes]
        return self._segment.record(recording, *self._instances(*recorded))(numbers)


class Bench:
    """Another back end's tests subclass it, and run the same cases."""

    device_name = "cpu"

    def __init__(self, target):
        self.target, self.precision = target, FULL
        self.rng = np.random.default_rng(0)

    def device(self, threads):
        return CpuDevice(threads, self.target, self.precision)

    def poison(self, device):
        poison_arenas()

    def normal(self, *shape):
        return self.rng.standard_normal(shape).astype(np.float32)

    def run(self, build, *arrays, threads=2, free=(), reference=False):
        """The results of `build(g, *parameters)`, and each instruction's cost. `free` lists symbolic (input, axis)."""
        g = GraphBuilder()
        symbols = {place: Symbol(of_input=True) for place in free}
        shapes = [[symbols.get((n, axis), size) for axis, size in enumerate(x.shape)] for n, x in enumerate(arrays)]
        results = build(g, *(g.parameter(TensorType(x.dtype, tuple(shape))) for x, shape in zip(arrays, shapes)))
        graph = prune(g.finish(results if isinstance(results, list | tuple) else [results]))
        devices = [] if reference else [self.device(threads)]
        schedule = Schedule(devices[0].prepare(graph) if devices else graph, devices)

        def once(meter):
            run = Run(meter)
            run.define((symbol, arrays[n].shape[axis]) for (n, axis), symbol in symbols.items())
            return schedule(run, arrays if reference else list(map(guarded, arrays)))  # OpenBLAS reads ahead on ARM.

        meter = Meter()
        first = once(meter)
        if reference:
            return first, []
        self.poison(devices[0])
        return once(None), list(meter.ops.values())

    def check(self, build, *arrays, tolerance=1e-5, free=()):
        """Asserts that generated kernels alone give the reference's results, on any number of threads."""
        wanted, _ = self.run(build, *arrays, free=free, reference=True)
        results, ops = self.run(build, *arrays, free=free)
        with mock.patch.object(steps, "ShapeCache", RecordingEverySize):
            alone, _ = self.run(build, *arrays, free=free, threads=1)
        assert [op.name for op in ops if op.device != self.device_name] == []
        for got, single, want in zip(results, alone, wanted, strict=True):
            assert_close(got, want, tolerance)
            np.testing.assert_array_equal(got, single)
        return ops


def assert_close(got, want, tolerance):
    """Floats within `tolerance` of the largest magnitude; everything else, NaN and infinity included, equal."""
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    if want.dtype.kind != "f":
        np.testing.assert_array_equal(got, want)
    else:
        scale = float(np.abs(want[np.isfinite(want)]).max(initial=1e-6))
        np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * scale)
