"""Tensors made from nothing: counting, and random numbers that are bit for bit those of the reference."""

from __future__ import annotations

import numpy as np

from oarlock.backends.cuda.codegen.builder import KernelBuilder
from oarlock.backends.cuda.codegen.maths import full
from oarlock.backends.cuda.codegen.values import Index, Val, as_val
from oarlock.backends.cuda.kernels.common.tiling import tile_over
from oarlock.backends.cuda.kernels.registry import lowers
from oarlock.backends.cuda.launching.builder import LaunchBuilder
from oarlock.backends.lowering.registry import on_anything
from oarlock.backends.lowering.tensor import Tensor
from oarlock.ir.ops.random import GAMMA, ROUNDS, Uniform
from oarlock.ir.ops.sizes import Iota
from oarlock.ir.types import INT64

_UINT64 = np.dtype(np.uint64)


@lowers(Iota, accepts=on_anything)
def iota(b: LaunchBuilder, op: Iota) -> Tensor:
    """A table would save the launch, but each turn of a loop would send one as long as its cache."""
    result, k = b.empty(b.result_shape, INT64), b.kernel("iota")
    out = Tensor.over(result.buffer, INT64, (1, result.size))
    row, column, _ = tile_over(k, out.shape)
    k.store("out", out, column.value, row, column)
    b.launch(k)
    return result


def _uint64(value: int) -> Val:
    return full((), value, _UINT64)


def _scrambled(k: KernelBuilder, state: Val) -> Val:
    z = k.let("z", state)
    for shift, factor in ROUNDS:
        z = k.let("z", (z ^ (z >> _uint64(shift))) * _uint64(factor))
    return z


@lowers(Uniform, accepts=on_anything)
def uniform(b: LaunchBuilder, op: Uniform, key: Tensor) -> Tensor:
    result, k = b.empty(b.result_shape, op.dtype), b.kernel("uniform")
    out = Tensor.over(result.buffer, result.dtype, (1, result.size))
    row, column, _ = tile_over(k, out.shape)
    seed, counter = (k.load("key", key, Index(as_val(n))).to(_UINT64) for n in range(2))
    gamma = k.let("gamma", _uint64(GAMMA))
    start = _scrambled(k, _scrambled(k, seed + gamma) + counter * gamma)
    bits = _scrambled(k, start + column.value.to(_UINT64) * gamma)
    whole = (bits >> _uint64(64 - op.bits)).to(op.dtype)
    k.store("out", out, whole * full((), 2.0**-op.bits, op.dtype), row, column)
    b.launch(k)
    return result
