"""Gradients of pooling and resizing. Each pixel collects from the outputs that read it, so no two tasks meet."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from oarlock.backends.cpu.codegen.arguments import Arguments, IntPointer, Ints, KernelBuilder, Pointer
from oarlock.backends.cpu.codegen.values import Lanes, Ptr, Val
from oarlock.backends.cpu.kernels.common.output import plain_output, result_output
from oarlock.backends.cpu.kernels.nn.resampling import (
    TAPS,
    Grid,
    Resampler,
    ResamplerArguments,
    launch_resampler,
    taps_per_window,
)
from oarlock.backends.cpu.kernels.registry import lowers
from oarlock.backends.cpu.launching.builder import LaunchBuilder
from oarlock.backends.lowering.extents import extents
from oarlock.backends.lowering.tensor import Tensor, dense_strides
from oarlock.backends.lowering.views import dense
from oarlock.immutable import immutable
from oarlock.ir.ops.gradients import MaxPoolGrad, ResampleGrad, window_pixels
from oarlock.ir.ops.pooling import AdaptivePool, Pool
from oarlock.ir.ops.resize import Resize
from oarlock.ir.types import FLOAT32, INT32


class SparseAxis(Arguments):
    """A sparse matrix in compressed rows, which says what pixels each position along an axis reads."""

    starts: IntPointer
    offsets: IntPointer
    weights: Pointer


class SparseArguments(ResamplerArguments):
    axes: tuple[SparseAxis, ...]

    @contextmanager
    def sources(self, k: KernelBuilder, position: Sequence[Val]) -> Iterator[tuple[Val, Val]]:
        """A loop over the offset and the weight of each pixel that a position reads."""
        offset, weight = k.constant(0), k.constant(1, FLOAT32)
        with ExitStack() as loops:
            for n, at in enumerate(position):
                axis = self.axes[n]
                entry = loops.enter_context(k.loop(axis.starts[at], axis.starts[at + 1]))
                offset += axis.offsets[entry]
                weight *= axis.weights[entry]
            yield offset, weight


@immutable
class WeightedSums(Resampler[SparseArguments]):
    def __str__(self) -> str:
        return "resample gradient"

    def sample(
        self, k: KernelBuilder, args: SparseArguments, image: Ptr, position: list[Val], group: list[Lanes]
    ) -> list[Val]:
        totals = [k.variable(k.zeros()) for _ in group]
        with args.sources(k, position) as (offset, weight):
            for total, lanes in zip(totals, group):
                total.value = k.fma(image[lanes + offset], weight, total.value)
        return [total.value for total in totals]


@immutable
class WindowArgmax(Resampler[SparseArguments]):
    """The offset of each window's first largest pixel, in the bits of a float. NaN beats every number."""

    def __str__(self) -> str:
        return "pool winners"

    def sample(
        self, k: KernelBuilder, args: SparseArguments, image: Ptr, position: list[Val], group: list[Lanes]
    ) -> list[Val]:
        bests = [(k.variable(k.zeros()), k.variable(k.constant(-1, INT32, k.lanes))) for _ in group]
        with args.sources(k, position) as (offset, _):
            for (largest, winner), lanes in zip(bests, group):
                x, old = image[lanes + offset], largest.value
                wins = winner.value.equals(-1) | (~(x <= old) & old.equals(old))
                largest.value, winner.value = k.select(wins, x, old), k.select(wins, offset.to(INT32), winner.value)
        return [winner.value.bits_as(FLOAT32) for _, winner in bests]


class UnpoolArguments(SparseArguments):
    winners: Pointer  # From `WindowArgmax`. They lie as the gradient does.
    image_strides: Ints  # Which the winners' offsets are in terms of.


@immutable
class Unpool(Resampler[UnpoolArguments]):
    """Each pixel sums the gradients of the windows that it won."""

    def __str__(self) -> str:
        return "pool gradient"

    def sample(
        self, k: KernelBuilder, args: UnpoolArguments, image: Ptr, position: list[Val], group: list[Lanes]
    ) -> list[Val]:
        winners = Ptr.at(args.winners.address + (image.address - args.grid.x.start.address), INT32)
        own = sum((at * args.image_strides[axis] for axis, at in enumerate(position)), k.constant(0)).to(INT32)
        totals = [k.variable(k.zeros()) for _ in group]
        with args.sources(k, position) as (offset, _):
            for total, lanes in zip(totals, group):
                total.value += k.select(winners[lanes + offset].equals(own), image[lanes + offset], 0)
        return [total.value for total in totals]


def _sparse_axes(b: LaunchBuilder, matrix: Callable[..., np.ndarray], x: Tensor, *of: Any) -> tuple[SparseAxis, ...]:
    """For reading the dense images `x`. `matrix(axis, *of)` is [positions, pixels]."""
    return tuple(
        SparseAxis(
            starts=b.table(_starts, matrix, axis, *of),
            offsets=b.table(_offsets, stride, matrix, axis, *of),
            weights=b.table(_weights, matrix, axis, *of, dtype=FLOAT32),
        )
        for axis, stride in enumerate(dense_strides(x.shape)[1:-1])
    )


def _starts(matrix: Callable[..., np.ndarray], *of: Any) -> np.ndarray:
    return np.concatenate([[0], np.count_nonzero(matrix(*of), 1).cumsum()])


def _offsets(stride: int, matrix: Callable[..., np.ndarray], *of: Any) -> np.ndarray:
    return np.nonzero(matrix(*of))[1] * stride


def _weights(matrix: Callable[..., np.ndarray], *of: Any) -> np.ndarray:
    return (entries := matrix(*of))[np.nonzero(entries)]


def _shares(axis: int, op: ResampleGrad) -> np.ndarray:
    return op.weights(axis).T


def _windows(axis: int, op: Pool | AdaptivePool, size: tuple[int, ...]) -> np.ndarray:
    return window_pixels(op, axis, size[axis])


def _windows_holding(axis: int, op: Pool | AdaptivePool, size: tuple[int, ...]) -> np.ndarray:
    return _windows(axis, op, size).T


@lowers(ResampleGrad, takes_epilogue=True)
def resample_grad(b: LaunchBuilder, op: ResampleGrad, dy: Tensor) -> Tensor:
    dy, forward, rank = dense(b, dy), op.forward, len(op.size)
    output = result_output(b, dy)
    taps = TAPS[forward.mode] ** rank if isinstance(forward, Resize) else taps_per_window(forward, extents(op.size))
    args = SparseArguments(grid=Grid.of(dy, output), axes=_sparse_axes(b, _shares, dy, op))
    return launch_resampler(b, WeightedSums(rank, output.epilogue), args, output, taps * dy.size / output.tensor.size)


@lowers(MaxPoolGrad, takes_epilogue=True)
def max_pool_grad(b: LaunchBuilder, op: MaxPoolGrad, x: Tensor, dy: Tensor) -> Tensor:
    x, dy, size = dense(b, x), dense(b, dy), x.shape[1:-1]
    winners, taps = plain_output(b.empty(dy.shape)), taps_per_window(op.forward, size)
    search = SparseArguments(grid=Grid.of(x, winners), axes=_sparse_axes(b, _windows, x, op.forward, size))
    launch_resampler(b, WindowArgmax(len(size), winners.epilogue), search, winners, taps)
    output = result_output(b, dy)
    args = UnpoolArguments(
        grid=Grid.of(dy, output),
        axes=_sparse_axes(b, _windows_holding, dy, op.forward, size),
        winners=winners.tensor,
        image_strides=dense_strides(x.shape)[1:-1],
    )
    return launch_resampler(b, Unpool(len(size), output.epilogue), args, output, taps * dy.size / x.size)
