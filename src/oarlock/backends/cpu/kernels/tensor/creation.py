"""Tensors made from nothing: counting, and random numbers that are bit for bit those of the reference."""

import numpy as np

from oarlock.backends.cpu.codegen.arguments import Arguments, IntPointer, KernelBuilder, Pointer
from oarlock.backends.cpu.codegen.kernel import Kernel, Task
from oarlock.backends.cpu.codegen.values import UINT64, Val
from oarlock.backends.cpu.kernels.registry import lowers
from oarlock.backends.cpu.kernels.tensor.map import bits_of
from oarlock.backends.cpu.launching.builder import LaunchBuilder
from oarlock.backends.lowering.registry import on_anything
from oarlock.backends.lowering.tensor import Tensor
from oarlock.backends.lowering.views import dense
from oarlock.immutable import immutable
from oarlock.ir.ops.random import GAMMA, ROUNDS, Uniform
from oarlock.ir.ops.sizes import Iota
from oarlock.ir.types import INT64


def _scrambled(z: Val) -> Val:
    for shift, factor in ROUNDS:
        z = (z ^ (z >> shift)) * factor
    return z


class DrawArguments(Arguments):
    key: Pointer
    out: Pointer


@immutable
class Draw(Kernel[DrawArguments]):
    dtype: np.dtype
    bits: int

    def __str__(self) -> str:
        return "random"

    def emit(self, k: KernelBuilder, args: DrawArguments, task: Task) -> None:
        key, out = args.key.of(UINT64), args.out.of(self.dtype)
        start = _scrambled(_scrambled(key[0] + GAMMA) + key[1] * GAMMA)
        first_states = k.integers(range(k.lanes), UINT64) * GAMMA + start
        for lanes in k.across(task.first, task.end):
            whole = _scrambled(first_states + lanes.start.to(UINT64) * GAMMA) >> (64 - self.bits)
            out[lanes] = whole.to(bits_of(self.dtype)).to(self.dtype) * 2.0**-self.bits


@lowers(Uniform, accepts=on_anything)
def uniform(b: LaunchBuilder, op: Uniform, key: Tensor) -> Tensor:
    out = b.result()
    b.launch(Draw(op.dtype, op.bits), DrawArguments(key=dense(b, key), out=out), out.size, cycles=1)
    return out


class CountArguments(Arguments):
    out: IntPointer


@immutable
class Count(Kernel[CountArguments]):
    def __str__(self) -> str:
        return "count"

    def emit(self, k: KernelBuilder, args: CountArguments, task: Task) -> None:
        for lanes in k.across(task.first, task.end):
            args.out[lanes] = k.integers(range(k.lanes), INT64) + lanes.start


@lowers(Iota, accepts=on_anything)
def iota(b: LaunchBuilder, op: Iota) -> Tensor:
    out = b.result()
    b.launch(Count(), CountArguments(out=out), out.size, cycles=0.3)
    return out
