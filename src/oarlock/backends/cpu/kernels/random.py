"""Random numbers, bit for bit those of the reference."""

from __future__ import annotations

import numpy as np

from oarlock.backends.cpu.codegen.kernel import Kernel, KernelBuilder
from oarlock.backends.cpu.codegen.values import Val
from oarlock.backends.cpu.execution.binder import Binder
from oarlock.backends.cpu.kernels.registry import lowers
from oarlock.backends.lowering.registry import on_anything
from oarlock.backends.lowering.tensor import Tensor
from oarlock.backends.lowering.views import dense
from oarlock.immutable import immutable
from oarlock.ir.ops.random import GAMMA, ROUNDS, Uniform

_WORD = np.dtype(np.uint64)


def _scrambled(z: Val) -> Val:
    for shift, factor in ROUNDS:
        z = (z ^ (z >> shift)) * factor
    return z


@immutable
class Drawing(Kernel):
    dtype: np.dtype
    bits: int

    def __str__(self) -> str:
        return "random"

    def emit(self, k: KernelBuilder) -> None:
        key, out = k.pointer("key", _WORD), k.pointer("out", self.dtype)
        start = _scrambled(_scrambled(key[0] + GAMMA) + key[1] * GAMMA)
        first_states = k.integers(range(k.lanes), _WORD) * GAMMA + start
        for lanes in k.across(*k.share(k.size("count"))):
            whole = _scrambled(first_states + lanes.start.to(_WORD) * GAMMA) >> (64 - self.bits)
            out[lanes] = whole.to(np.dtype(f"i{self.dtype.itemsize}")).to(self.dtype) * 2.0**-self.bits


@lowers(Uniform, accepts=on_anything)
def uniform(b: Binder, op: Uniform, key: Tensor) -> Tensor:
    out = b.result()
    b.launch_over(Drawing(op.dtype, op.bits), out.size, 1, key=dense(b, key), out=out, count=out.size)
    return out
