"""The shared kernel harness, pointed at a GPU."""

import numpy as np

from oarlock.backends.cuda import CudaDevice
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.dims import Symbol
from oarlock.ir.types import BFLOAT16, FLOAT32, TensorType, converted
from oarlock.passes.precision import FULL
from oarlock.passes.prune import prune
from oarlock.runtime.cost import Meter
from oarlock.runtime.schedule import Schedule
from oarlock.runtime.steps import Run
from tests.kernels.harness import POISON, Bench, assert_close

NARROW_TOLERANCES = {"fp16": 4e-3, "bf16": 1.6e-2}  # Eight roundings to 11 bits, and four to 8 bits.


def rounded(x):
    """To the nearest bfloat16."""
    return converted(converted(x, BFLOAT16), FLOAT32)


class Planned:
    """A graph scheduled once, to be run on any arrays. `free` lists its symbolic (input, axis)."""

    def __init__(self, devices, build, arrays, free=()):
        g = GraphBuilder()
        self._symbols = {place: Symbol(of_input=True) for place in free}
        shapes = [
            [self._symbols.get((n, axis), size) for axis, size in enumerate(x.shape)] for n, x in enumerate(arrays)
        ]
        results = build(g, *(g.parameter(TensorType(x.dtype, tuple(shape))) for x, shape in zip(arrays, shapes)))
        graph = prune(g.finish(results if isinstance(results, list | tuple) else [results]))
        self._schedule = Schedule(devices[0].prepare(graph) if devices else graph, devices)

    def __call__(self, *arrays, meter=None):
        run = Run(meter)
        run.define((symbol, arrays[n].shape[axis]) for (n, axis), symbol in self._symbols.items())
        return self._schedule(run, arrays)


class GpuBench(Bench):
    """Runs each case once, where the CPU's runs it several times: the interpreter is slow, and there are no threads."""

    def __init__(self, gpu, precision=FULL):
        super().__init__(None)
        self.gpu, self.precision, self.device_name = gpu, precision, gpu.name

    def device(self, threads=None):
        return CudaDevice(self.gpu, self.precision)

    def poison(self, device=None):
        with self.gpu.claimed():
            poison = np.full(1 << 20, POISON, np.uint8)
            self.gpu.to_device(self.gpu.memory.arena(poison.nbytes).address, poison.ctypes.data, poison.nbytes)
            self.gpu.wait()

    def run(self, build, *arrays, free=(), reference=False):
        self.poison()
        meter = Meter()
        results = Planned([] if reference else [self.device()], build, arrays, free)(*arrays, meter=meter)
        return results, list(meter.ops.values())

    def check(self, build, *arrays, tolerance=1e-5, free=()):
        wanted, _ = self.run(build, *arrays, free=free, reference=True)
        results, ops = self.run(build, *arrays, free=free)
        assert [op.name for op in ops if op.device != self.device_name] == []
        for got, want in zip(results, wanted, strict=True):
            assert_close(got, want, NARROW_TOLERANCES.get(self.precision.floats, tolerance))
        return ops
