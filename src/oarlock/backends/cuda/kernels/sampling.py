"""Pooling, resizing and their gradients. Each output pixel combines a few input pixels, which tables name.

A table is [positions, taps] for one spatial axis, and holds -1 where a position has fewer taps. Gradients collect in
the same way, from the outputs that read each pixel, so no two programs write to one place.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from oarlock.backends.cuda.codegen.code import Index, all_of
from oarlock.backends.cuda.codegen.pointwise import apply, filled
from oarlock.backends.cuda.execution.binder import Binder
from oarlock.backends.cuda.kernels.registry import lowers
from oarlock.backends.cuda.kernels.sink import Sink, result_sink, tile_over
from oarlock.backends.lowering.tensor import Ints, Tensor
from oarlock.ir.ops.gradients import MaxPoolGrad, ResampleGrad, window_pixels
from oarlock.ir.ops.pooling import AdaptivePool, Pool
from oarlock.ir.ops.resize import Resize
from oarlock.ir.types import FLOAT32, INT32, INT64

Tables = Sequence[np.ndarray]


class _Sampler:
    def __init__(self, b: Binder, name: str, shape: Ints) -> None:
        self._b, self.k = b, b.code(name)
        self.pixel, self.channel, self.tile = tile_over(self.k, shape, 128)
        sizes = [self.k.integer("size", size) for size in shape[1:-1]]
        self._image, *self._position = self.k.unravel("position", self.pixel, sizes)

    @contextmanager
    def taps(self, tables: Tables, weights: Tables = ()) -> Iterator[list[Index]]:
        """A loop that gives each tap's indices. The shares that go with them are `weight0`, `weight1` and so on."""
        k, indices = self.k, [Index(self._image, self.pixel.mask)]
        with ExitStack() as loops:
            for axis, (table, position) in enumerate(zip(tables, self._position)):
                count = k.integer("taps", table.shape[1])
                entry = f"{position} * {count} + {loops.enter_context(k.loop(f'tap{axis}', count))}"
                at = self._look_up(f"at{axis}", table.astype(INT32), entry)
                if weights:
                    self._look_up(f"weight{axis}", weights[axis].astype(FLOAT32), entry)
                indices.append(Index(at, f"({at} >= 0)"))
            yield [*indices, self.channel]

    def _look_up(self, name: str, table: np.ndarray, entry: str) -> str:
        """Positions are remainders, so even a row past the end has an entry."""
        return self.k.let(name, f"tl.load({self.k.pointer(name, self._b.holding(table))} + {entry})")

    def finish(self, sink: Sink) -> Tensor:
        sink.write(self.k, "total", self.pixel, self.channel)
        self._b.launch(self.k)
        return sink.tensor


def _mix(b: Binder, name: str, x: Tensor, tables: Tables, weights: Tables) -> Tensor:
    sink = result_sink(b)
    s = _Sampler(b, name, sink.tensor.shape)
    s.k.let("total", filled(s.tile, 0))
    with s.taps(tables, weights) as place:
        share = " * ".join(f"weight{axis}" for axis in range(len(weights))) or "1.0"
        s.k(f"total += {s.k.load('x', x, *place)} * ({share})")
    return s.finish(sink)


def _windows(op: Any, image: Ints) -> Tables:
    tables = []
    end: np.ndarray | int
    for axis, length in enumerate(image):
        if isinstance(op, AdaptivePool):
            first, end = (bound[:, None] for bound in op.bounds(axis, length))
            places = first + np.arange(np.max(end - first))
        else:
            first, end = np.arange(op.size[axis])[:, None] * op.strides[axis] - op.pads[axis][0], length
            places = first + np.arange(op.window[axis]) * op.dilations[axis]
        tables.append(np.where((places >= 0) & (places < end), places, -1))
    return tables


def _sparse(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The table and the weights of a matrix [positions, pixels]."""
    places = np.argsort(matrix == 0, 1, kind="stable")[:, : max(np.count_nonzero(matrix, 1).max(), 1)]
    weights = np.take_along_axis(matrix, places, 1)
    return np.where(weights != 0, places, -1), weights


@lowers(Pool, AdaptivePool, takes_epilogue=True)
def pool(b: Binder, op: Pool | AdaptivePool, x: Tensor) -> Tensor:
    tables = _windows(op, x.shape[1:-1])
    if op.kind == "mean":
        shares = []
        for axis, table in enumerate(tables):
            counts = op.counts(axis, x.shape[axis + 1]) if isinstance(op, Pool) else (table >= 0).sum(1)
            with np.errstate(divide="ignore"):  # The mean of nothing is NaN.
                shares.append(np.broadcast_to(1 / counts[:, None], table.shape))
        return _mix(b, "mean_pool", x, tables, shares)
    sink = result_sink(b)
    s = _Sampler(b, "max_pool", sink.tensor.shape)
    s.k.let("total", filled(s.tile, float(np.finfo(FLOAT32).min)))
    with s.taps(tables) as place:
        larger = apply(str, "max", FLOAT32, "total", s.k.load("x", x, *place))
        s.k.let("total", f"tl.where({all_of(*place)}, {larger}, total)")
    return s.finish(sink)


@lowers(Resize, takes_epilogue=True)
def resize(b: Binder, op: Resize, x: Tensor) -> Tensor:
    tables, weights = zip(*(op.taps(axis, length) for axis, length in enumerate(x.shape[1:-1])))
    return _mix(b, "resize", x, tables, () if op.mode == "nearest" else weights)


@lowers(ResampleGrad, takes_epilogue=True)
def resample_gradient(b: Binder, op: ResampleGrad, dy: Tensor) -> Tensor:
    tables, weights = zip(*(_sparse(op.weights(axis).T) for axis in range(len(op.size))))
    return _mix(b, "resample_gradient", dy, tables, weights)


@lowers(MaxPoolGrad, takes_epilogue=True)
def max_pool_gradient(b: Binder, op: MaxPoolGrad, x: Tensor, dy: Tensor) -> Tensor:
    winners, sink = _find_winners(b, op, x, dy.shape), result_sink(b)
    s = _Sampler(b, "pool_gradient", x.shape)
    k = s.k
    k.let("total", filled(s.tile, 0))
    with s.taps([_sparse(window_pixels(op.forward, n, size).T)[0] for n, size in enumerate(x.shape[1:-1])]) as place:
        k(f"total += tl.where({k.load('winner', winners, *place)} == {s.pixel}, {k.load('dy', dy, *place)}, 0.0)")
    return s.finish(sink)


def _find_winners(b: Binder, op: MaxPoolGrad, x: Tensor, shape: Ints) -> Tensor:
    """Each window's first largest pixel, counted through the whole batch. NaN beats every number."""
    winners, s = b.empty(shape, INT64), _Sampler(b, "pool_winners", shape)
    k = s.k
    k.let("best", filled(s.tile, -math.inf))
    k.let("winner", filled(s.tile, -1, INT64))
    with s.taps(_windows(op.forward, x.shape[1:-1])) as place:
        k.load("x", x, *place)
        k.let("number", f"{place[0]}.to(tl.int64)")
        for at, length in zip(place[1:], x.shape[1:-1]):
            k.let("number", f"number * {k.integer('length', length)} + {at}")
        k(
            f"wins = {all_of(*place)} & ((winner < 0) | (((x > best) | (x != x)) & (best == best)))",
            "best = tl.where(wins, x, best)",
            "winner = tl.where(wins, number, winner)",
        )
    k.store("out", winners, "winner", s.pixel.over(len(shape) - 1), s.channel)
    b.launch(k)
    return winners
