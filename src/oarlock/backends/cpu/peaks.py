"""The most that this machine can compute and read, as yardsticks for a profile."""

from __future__ import annotations

import time
from typing import Any

import numpy as np

from oarlock.backends.cpu.codegen.compiler import compiler_for
from oarlock.backends.cpu.codegen.kernel import Kernel, KernelBuilder
from oarlock.backends.cpu.codegen.target import host_target
from oarlock.backends.cpu.execution.arena import Arena
from oarlock.backends.cpu.execution.binder import Binder
from oarlock.backends.cpu.execution.binding import CpuBinding
from oarlock.backends.cpu.execution.cores import usable_cores
from oarlock.backends.cpu.execution.pool import pool_for
from oarlock.backends.cpu.execution.weights import Weights
from oarlock.backends.device import Instance
from oarlock.backends.lowering.tensor import Tensor
from oarlock.immutable import immutable
from oarlock.ir.graph import Node
from oarlock.ir.op import Op

_SUMS = 12  # Enough independent chains to fill two pipelines.
_STEPS = 200_000
_STREAM_BYTES = 384 << 20  # Far more than a cache holds.
_STREAMS = 4


@immutable
class Peaks:
    gflops: float
    gbytes_per_second: float
    isa: str
    threads: int


@immutable
class _Arithmetic(Kernel):
    def emit(self, k: KernelBuilder) -> None:
        factor = k.number("factor").splat(k.lanes)
        sums = [k.variable(factor + n) for n in range(_SUMS)]
        with k.loop(_STEPS):
            for total in sums:
                total.value = k.fma(total.value, factor, factor)
        for n, total in enumerate(sums):
            k.scratch[k.vector(n * k.lanes)] = total.value


@immutable
class _Reading(Kernel):
    def emit(self, k: KernelBuilder) -> None:
        length, sums = k.size("length"), [k.variable(k.zeros()) for _ in range(_STREAMS)]
        with k.loop(0, length, k.lanes) as at:
            for n, total in enumerate(sums):
                total.value += (k.pointer("x") + (k.task * _STREAMS + n) * length)[k.vector(at)]
        for n, total in enumerate(sums):
            k.scratch[k.vector(n * k.lanes)] = total.value


def measure_peaks(threads: int | None = None) -> Peaks:
    """The best of a few tries each, in about half a second."""
    compiler = compiler_for(host_target())
    pool = pool_for(compiler, threads or usable_cores())
    tasks = 8 * pool.threads

    def seconds(kernel: Kernel, **arguments: Any) -> float:
        b = Binder(compiler, Weights(), pool.threads)
        b.instance = Instance(Node(Op(), ()), Op(), (), ())
        b.launch(kernel, tasks, scratch_bytes=_SUMS * 64, **arguments)
        binding, times = CpuBinding(b.finish([]), 0, Arena(), pool), []
        for _ in range(10):
            start = time.perf_counter()
            binding.run([])
            times.append(time.perf_counter() - start)
        return min(times)

    flops = tasks * _STEPS * _SUMS * compiler.target.lanes * 2
    length = _STREAM_BYTES // (4 * tasks * _STREAMS * 1024) * 1024 - 80  # So that the streams fall in different sets.
    data = np.ones(tasks * _STREAMS * length, np.float32)
    return Peaks(
        flops / seconds(_Arithmetic(), factor=0.5) / 1e9,
        data.nbytes / seconds(_Reading(), x=Tensor.holding(data), length=length) / 1e9,
        compiler.target.isa,
        pool.threads,
    )
