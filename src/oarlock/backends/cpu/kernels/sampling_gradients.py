"""Gradients of pooling and resizing. Each pixel collects from the outputs that read it, so no two tasks meet."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from oarlock.backends.cpu.codegen.kernel import KernelBuilder
from oarlock.backends.cpu.codegen.values import Lanes, Ptr, Val
from oarlock.backends.cpu.execution.binder import Binder
from oarlock.backends.cpu.kernels.registry import lowers
from oarlock.backends.cpu.kernels.sampling import Sampler, launch_sampler
from oarlock.backends.cpu.kernels.sink import Sink, plain_sink, result_sink
from oarlock.backends.lowering.tensor import Tensor, dense_strides
from oarlock.backends.lowering.views import dense
from oarlock.immutable import immutable
from oarlock.ir.ops.gradients import MaxPoolGrad, ResampleGrad, window_pixels
from oarlock.ir.types import FLOAT32, INT32, INT64


@immutable
class _SparseSampler(Sampler):
    """Each axis has a sparse matrix, in compressed rows, that says which pixels a position reads."""

    @property
    def vectors(self) -> int:
        return 4

    @contextmanager
    def sources(self, k: KernelBuilder, position: Sequence[Val]) -> Iterator[tuple[Val, Val]]:
        """A loop over the offset and the weight of each pixel."""
        offset, weight = k.constant(0), k.constant(1, FLOAT32)
        with ExitStack() as loops:
            for axis, at in enumerate(position):
                starts = k.pointer(f"starts{axis}", INT64)
                entry = loops.enter_context(k.loop(starts[at], starts[at + 1]))
                offset += k.pointer(f"offsets{axis}", INT64)[entry]
                weight *= k.pointer(f"weights{axis}")[entry]
            yield offset, weight


@immutable
class Spreading(_SparseSampler):
    def __str__(self) -> str:
        return "resample gradient"

    def sample(self, k: KernelBuilder, image: Ptr, position: Sequence[Val], group: list[Lanes]) -> list[Val]:
        totals = [k.variable(k.zeros()) for _ in group]
        with self.sources(k, position) as (offset, weight):
            for total, lanes in zip(totals, group):
                total.value = k.fma(image[lanes + offset], weight, total.value)
        return [total.value for total in totals]


@immutable
class FindingWinners(_SparseSampler):
    """The offset of each window's first largest pixel, in the bits of a float. NaN beats every number."""

    def __str__(self) -> str:
        return "pool winners"

    def sample(self, k: KernelBuilder, image: Ptr, position: Sequence[Val], group: list[Lanes]) -> list[Val]:
        bests = [(k.variable(k.zeros()), k.variable(k.constant(-1, INT32, k.lanes))) for _ in group]
        with self.sources(k, position) as (offset, _):
            for (largest, winner), lanes in zip(bests, group):
                x, old = image[lanes + offset], largest.value
                wins = winner.value.equals(-1) | (~(x <= old) & old.equals(old))
                largest.value, winner.value = k.select(wins, x, old), k.select(wins, offset.to(INT32), winner.value)
        return [winner.value.bits_as(FLOAT32) for _, winner in bests]


@immutable
class PayingWinners(_SparseSampler):
    """The winners lie as the gradient does."""

    def __str__(self) -> str:
        return "pool gradient"

    def sample(self, k: KernelBuilder, image: Ptr, position: Sequence[Val], group: list[Lanes]) -> list[Val]:
        winners = Ptr.at(k.pointer("winners").address + (image.address - k.pointer("x").address), INT32)
        own = sum((at * k.size(f"own{axis}") for axis, at in enumerate(position)), k.constant(0)).to(INT32)
        totals = [k.variable(k.zeros()) for _ in group]
        with self.sources(k, position) as (offset, _):
            for total, lanes in zip(totals, group):
                total.value += k.select(winners[lanes + offset].equals(own), image[lanes + offset], 0)
        return [total.value for total in totals]


def _launch(b: Binder, kind: type[Sampler], x: Tensor, matrices: Sequence[np.ndarray], sink: Sink, **more: Any) -> None:
    """`x` is dense, and each matrix is [positions, pixels]."""
    for axis, (matrix, stride) in enumerate(zip(matrices, dense_strides(x.shape)[1:])):
        positions, pixels = np.nonzero(matrix)
        more[f"starts{axis}"] = Tensor.holding(np.searchsorted(positions, np.arange(len(matrix) + 1)))
        more[f"offsets{axis}"] = Tensor.holding(pixels * stride)
        more[f"weights{axis}"] = Tensor.holding(matrix[positions, pixels].astype(FLOAT32))
    taps = math.prod(np.count_nonzero(matrix) / len(matrix) for matrix in matrices)
    launch_sampler(b, kind, x, taps, more, sink)


@lowers(ResampleGrad, takes_epilogue=True)
def resample_grad(b: Binder, op: ResampleGrad, dy: Tensor) -> Tensor:
    dy = dense(b, dy)
    sink = result_sink(b, dy)
    _launch(b, Spreading, dy, [op.weights(axis).T for axis in range(len(op.size))], sink)
    return sink.tensor


@lowers(MaxPoolGrad, takes_epilogue=True)
def max_pool_grad(b: Binder, op: MaxPoolGrad, x: Tensor, dy: Tensor) -> Tensor:
    windows = [window_pixels(op.forward, axis, length) for axis, length in enumerate(x.shape[1:-1])]
    winners, dy = b.empty(dy.shape), dense(b, dy)
    _launch(b, FindingWinners, dense(b, x), windows, plain_sink(winners))
    sink, own = result_sink(b, dy), {f"own{axis}": stride for axis, stride in enumerate(dense_strides(x.shape)[1:-1])}
    _launch(b, PayingWinners, dy, [inside.T for inside in windows], sink, winners=winners, **own)
    return sink.tensor
