"""Pooling and resizing. Each output pixel combines a few input pixels, its taps, which tables name.

There is a table for each spatial axis. It is [output positions, taps], and holds an input position, or -1 where there
are fewer taps. A weighted sum has a second table of the same shape, with each tap's weight along that axis.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import numpy as np

from oarlock.backends.cuda.codegen.maths import full, where
from oarlock.backends.cuda.codegen.pointwise import apply
from oarlock.backends.cuda.codegen.values import Index, Like, Val, in_range
from oarlock.backends.cuda.kernels.common.output import Output
from oarlock.backends.cuda.kernels.common.tiling import tile_over
from oarlock.backends.cuda.kernels.registry import lowers
from oarlock.backends.cuda.launching.builder import LaunchBuilder
from oarlock.backends.lowering.extents import Extents, extent, fixed, fixed_shape
from oarlock.backends.lowering.tensor import Tensor
from oarlock.ir.ops.pooling import AdaptivePool, Pool
from oarlock.ir.ops.resize import Resize
from oarlock.ir.types import FLOAT32, INT32

Tables = Sequence[np.ndarray]  # One for each spatial axis.


class Tap(NamedTuple):
    at: list[Index]  # In the input: the image, each spatial axis, and the channel.
    weight: Like


class Resampler:
    """Starts a kernel in which each task has a tile of the pixels and channels of a result of `shape`."""

    def __init__(self, b: LaunchBuilder, name: str, shape: Extents) -> None:
        self._b, self.k = b, b.kernel(name)
        self.pixel, self.channel, self.tile_shape = tile_over(self.k, shape, widest=128)
        sizes = [self.k.integer("size", size) for size in shape[1:-1]]
        self._image, *self._position = self.k.unravel("position", self.pixel.value, sizes)

    @contextmanager
    def taps(self, positions: Tables, weights: Tables = ()) -> Iterator[Tap]:
        """A loop over each pixel's taps."""
        k, at, factors = self.k, [Index(self._image, self.pixel.masks)], []
        with ExitStack() as loops:
            for axis, (table, position) in enumerate(zip(positions, self._position)):
                count = k.integer("taps", table.shape[1])
                row_start, tap = position * count, loops.enter_context(k.loop("tap", count))
                source = self._look_up("source", table.astype(INT32), row_start, tap)
                at.append(Index(source, (source >= 0,)))
                if weights:
                    factors.append(self._look_up("weight", weights[axis].astype(FLOAT32), row_start, tap))
            yield Tap([*at, self.channel], functools.reduce(operator.mul, factors) if factors else 1.0)

    def finish(self, output: Output, y: Val) -> Tensor:
        output.write(self.k, y, self.pixel, self.channel)
        self._b.launch(self.k)
        return output.tensor

    def _look_up(self, label: str, table: np.ndarray, row_start: Val, tap: Val) -> Val:
        """It needs no mask: positions are remainders, so even a pixel past the end has an entry."""
        return self.k.let(label, (self.k.pointer(label, self._b.table_of(table)) + row_start + tap).load())


def weighted_sum(b: LaunchBuilder, name: str, x: Tensor, positions: Tables, weights: Tables) -> Tensor:
    """With no `weights`, each is 1."""
    output = Output(b)
    r = Resampler(b, name, output.tensor.shape)
    total = r.k.variable("total", full(r.tile_shape, 0))
    with r.taps(positions, weights) as tap:
        total.value += r.k.load("x", x, *tap.at) * tap.weight
    return r.finish(output, total.value)


def window_positions(op: Pool | AdaptivePool, image: Extents) -> Tables:
    tables = []
    end: np.ndarray | int
    for axis, length in enumerate(fixed_shape(image)):
        if isinstance(op, AdaptivePool):
            first, end = (bound[:, None] for bound in op.bounds(axis, length))
            positions = first + np.arange(np.max(end - first))
        else:
            count, before, taps = fixed_shape(map(extent, (op.size[axis], op.pads[axis][0], op.window[axis])))
            first, end = np.arange(count)[:, None] * op.strides[axis] - before, length
            positions = first + np.arange(taps) * op.dilations[axis]
        tables.append(np.where((positions >= 0) & (positions < end), positions, -1))
    return tables


@lowers(Pool, AdaptivePool, takes_epilogue=True)
def pool(b: LaunchBuilder, op: Pool | AdaptivePool, x: Tensor) -> Tensor:
    positions = window_positions(op, x.shape[1:-1])
    if op.kind != "mean":
        return _max_pool(b, x, positions)
    weights = []
    for axis, table in enumerate(positions):
        counts = op.counts(axis, fixed(x.shape[axis + 1])) if isinstance(op, Pool) else (table >= 0).sum(1)
        with np.errstate(divide="ignore"):  # The mean of nothing is NaN.
            weights.append(np.broadcast_to(1 / counts[:, None], table.shape))
    return weighted_sum(b, "mean_pool", x, positions, weights)


def _max_pool(b: LaunchBuilder, x: Tensor, positions: Tables) -> Tensor:
    output = Output(b)
    r = Resampler(b, "max_pool", output.tensor.shape)
    largest = r.k.variable("largest", full(r.tile_shape, float(np.finfo(FLOAT32).min)))
    with r.taps(positions) as tap:
        larger = apply(r.k, "max", FLOAT32, largest.value, r.k.load("x", x, *tap.at))
        largest.value = where(in_range(*tap.at), larger, largest.value)
    return r.finish(output, largest.value)


@lowers(Resize, takes_epilogue=True)
def resize(b: LaunchBuilder, op: Resize, x: Tensor) -> Tensor:
    positions, weights = zip(*(op.taps(axis, length) for axis, length in enumerate(fixed_shape(x.shape[1:-1]))))
    return weighted_sum(b, "resize", x, positions, () if op.mode == "nearest" else weights)
