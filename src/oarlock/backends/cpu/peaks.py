"""The most that this machine can compute and read, as yardsticks for a profile."""

from oarlock.backends.cpu.codegen.arguments import Arguments, Float, Int, KernelBuilder, Pointer
from oarlock.backends.cpu.codegen.compiler import compiler_for
from oarlock.backends.cpu.codegen.dots import dot_bf16, dot_int8, int8_parts
from oarlock.backends.cpu.codegen.kernel import Args, Kernel, Task
from oarlock.backends.cpu.codegen.target import host_target
from oarlock.backends.cpu.device import pool_for
from oarlock.backends.cpu.kernels.tensor.copy import copy
from oarlock.backends.cpu.launching.builder import LaunchBuilder
from oarlock.backends.cpu.launching.constants import Constants
from oarlock.backends.device import Instance
from oarlock.backends.lowering.extents import fixed
from oarlock.backends.lowering.tensor import Tensor
from oarlock.engine.cores import usable_cores
from oarlock.immutable import immutable
from oarlock.ir.constants import Filled
from oarlock.ir.graph import Node
from oarlock.ir.op import Op
from oarlock.ir.types import FLOAT32, INT32

_SUMS = 12  # Enough independent chains to fill two pipelines.
_STEPS = 200_000
_WORDS = 16
_STREAM_BYTES = 384 << 20  # Far more than a cache holds.
_STREAMS = 4


@immutable
class Peaks:
    gflops: float  # In float32.
    bf16_gflops: float | None  # None where the kernels have no dot product for the type.
    int8_gflops: float | None
    gbytes_per_second: float
    isa: str
    threads: int

    def gflops_in(self, number_type: str) -> float:
        """Whatever has no dot product is held against float32."""
        return {"bf16": self.bf16_gflops, "int8": self.int8_gflops}.get(number_type) or self.gflops


class _ArithmeticArguments(Arguments):
    factor: Float


@immutable
class _Arithmetic(Kernel[_ArithmeticArguments]):
    def emit(self, k: KernelBuilder, args: _ArithmeticArguments, task: Task) -> None:
        factor = args.factor.splat(k.lanes)
        sums = [k.variable(factor + n) for n in range(_SUMS)]
        with k.loop(_STEPS):
            for total in sums:
                total.value = k.fma(total.value, factor, factor)
        for n, total in enumerate(sums):
            k.scratch[k.vector(n * k.lanes)] = total.value


class _DotArguments(Arguments):
    words: Pointer  # A row of `_WORDS`, and then a vector of weights for each sum.


@immutable
class _Dots(Kernel[_DotArguments]):
    is_integer: bool

    def emit(self, k: KernelBuilder, args: _DotArguments, task: Task) -> None:
        dot, dtype = (dot_int8, INT32) if self.is_integer else (dot_bf16, FLOAT32)
        words = args.words.of(INT32)
        weights = [words[k.vector(_WORDS + n * k.lanes)] for n in range(_SUMS)]
        sums = [k.variable(k.zeros(dtype)) for _ in weights]
        with k.loop(_STEPS) as step:
            x = words[step & _WORDS - 1].splat(k.lanes)  # If it never changed, LLVM could multiply before the loop.
            for total, w in zip(sums, weights):
                total.value = dot(k, total.value, x, w)
        for n, total in enumerate(sums):
            k.scratch.of(dtype)[k.vector(n * k.lanes)] = total.value


class _ReadingArguments(Arguments):
    x: Pointer
    length: Int  # Of each stream.


@immutable
class _Reading(Kernel[_ReadingArguments]):
    def emit(self, k: KernelBuilder, args: _ReadingArguments, task: Task) -> None:
        sums = [k.variable(k.zeros()) for _ in range(_STREAMS)]
        with k.loop(0, args.length, k.lanes) as at:
            for n, total in enumerate(sums):
                total.value += (args.x + (task.first * _STREAMS + n) * args.length)[k.vector(at)]
        for n, total in enumerate(sums):
            k.scratch[k.vector(n * k.lanes)] = total.value


def measure_peaks(threads: int | None = None) -> Peaks:
    """The best of a few tries each, in about half a second."""
    compiler = compiler_for(host_target())
    threads = threads or usable_cores()
    tasks = 8 * threads
    constants = Constants()  # It holds the memory of a tensor that two kernels read.

    def seconds(kernel: Kernel[Args], args: Args) -> float:
        b = LaunchBuilder(compiler, constants, threads, copy)
        b.instance = Instance(Node(Op(), ()), Op(), (), ())
        b.launch(kernel, args, tasks, cycles=0, per_task=1, scratch_bytes=_SUMS * 64)
        executable = b.finish([]).link(pool_for(compiler), threads)
        return min(executable.run_timed([], [1])[1][0] for _ in range(10))

    flops = tasks * _STEPS * _SUMS * compiler.target.lanes * 2
    length = _STREAM_BYTES // (4 * tasks * _STREAMS * 1024) * 1024 - 80  # So that the streams fall in different sets.
    data = Tensor.of_constant(Filled(1, FLOAT32, (tasks * _STREAMS * length,)))
    # A dot product does the work of two float32 steps in bf16, and of four in int8.
    int8_steps = 4 // int8_parts(compiler.target)
    dots = _DotArguments(words=Tensor.of_constant(Filled(0.3, FLOAT32, (_WORDS + _SUMS * compiler.target.lanes,))))
    return Peaks(
        flops / seconds(_Arithmetic(), _ArithmeticArguments(factor=0.5)) / 1e9,
        2 * flops / seconds(_Dots(is_integer=False), dots) / 1e9 if compiler.target.bf16_dot else None,
        int8_steps * flops / seconds(_Dots(is_integer=True), dots) / 1e9 if compiler.target.int8_dot else None,
        fixed(data.buffer.nbytes) / seconds(_Reading(), _ReadingArguments(x=data, length=length)) / 1e9,
        compiler.target.isa,
        threads,
    )
