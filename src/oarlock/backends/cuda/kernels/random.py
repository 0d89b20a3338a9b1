"""Random numbers, bit for bit those of the reference."""

from __future__ import annotations

from typing import Any

from oarlock.backends.cuda.codegen.code import Code, Index
from oarlock.backends.cuda.codegen.pointwise import filled, type_name
from oarlock.backends.cuda.execution.binder import Binder
from oarlock.backends.cuda.kernels.registry import lowers
from oarlock.backends.cuda.kernels.sink import tile_over
from oarlock.backends.lowering.registry import on_anything
from oarlock.backends.lowering.tensor import Tensor
from oarlock.ir.ops.random import GAMMA, ROUNDS, Uniform


def _word(value: int) -> str:
    return f"tl.full((), {value}, tl.uint64)"


def _scrambled(k: Code, name: str, z: str) -> str:
    k.let(name, z)
    for shift, factor in ROUNDS:
        k.let(name, f"({name} ^ ({name} >> {_word(shift)})) * {_word(factor)}")
    return name


@lowers(Uniform, accepts=on_anything)
def uniform(b: Binder, op: Any, key: Tensor) -> Tensor:
    result, k = b.empty(op.shape, op.dtype), b.code("uniform")
    out = Tensor.over(result.buffer, result.dtype, (1, result.size))
    row, column, _ = tile_over(k, out.shape)
    seed, counter = (f"{k.load(name, key, Index(str(n)))}.to(tl.uint64)" for n, name in enumerate(("seed", "counter")))
    gamma = k.let("gamma", _word(GAMMA))
    start = _scrambled(k, "start", f"{_scrambled(k, 'stream', f'{seed} + {gamma}')} + {counter} * {gamma}")
    bits = _scrambled(k, "bits", f"{start} + {column}.to(tl.uint64) * {gamma}")
    whole = f"({bits} >> {_word(64 - op.bits)}).to({type_name(op.dtype)})"
    k.store("out", out, f"{whole} * {filled((), 2.0**-op.bits, op.dtype)}", row, column)
    b.launch(k)
    return result
