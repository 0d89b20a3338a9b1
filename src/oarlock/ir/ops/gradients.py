"""The gradients that cannot be composed from other ops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.errors import ShapeError
from oarlock.immutable import immutable
from oarlock.ir.dims import Dim, Shape
from oarlock.ir.op import Op
from oarlock.ir.ops.elementwise import sigmoid
from oarlock.ir.ops.pooling import AdaptivePool, Pool
from oarlock.ir.ops.recurrent import Recurrent
from oarlock.ir.ops.regions import BinPool
from oarlock.ir.ops.resize import Resize
from oarlock.ir.ops.sampling import RoiAlign
from oarlock.ir.types import INT64, TensorType, check_float, check_same_dtype, shapes_differ, widened


def _check_gradient(gradient: TensorType, of: TensorType) -> None:
    check_same_dtype(gradient, of)
    check_float(gradient)
    if shapes_differ(gradient.shape, of.shape):
        raise ShapeError(f"{gradient} is not the gradient of {of}")


def window_pixels(pool: Pool | AdaptivePool, axis: int, length: int) -> np.ndarray:
    """Which pixels along a spatial axis each window holds, as bools [windows, pixels]."""
    pixels = np.arange(length)
    if isinstance(pool, AdaptivePool):
        first, end = pool.bounds(axis, length)
        return (pixels >= first[:, None]) & (pixels < end[:, None])
    geometry: Any = pool.size[axis], pool.window[axis], pool.pads[axis][0]
    size, window, before = geometry
    tap, between = np.divmod(pixels + before - np.arange(size)[:, None] * pool.strides[axis], pool.dilations[axis])
    return (between == 0) & (tap >= 0) & (tap < window)


@immutable
class ResampleGrad(Op):
    """The gradient of a resize or a mean pooling by its image, whose spatial size is `size`."""

    forward: Resize | Pool | AdaptivePool
    size: Shape

    def infer(self, dy: TensorType) -> TensorType:
        x = dy.with_shape((dy.shape[0], *self.size, dy.shape[-1]))
        _check_gradient(dy, self.forward.infer(x))
        return x

    def weights(self, axis: int) -> np.ndarray:
        """The forward op along one spatial axis, as a matrix [outputs, inputs]."""
        length: Any = self.size[axis]
        if isinstance(self.forward, Resize):
            inputs, shares = self.forward.taps(axis, length)
            matrix = np.zeros((len(inputs), length))
            np.add.at(matrix, (np.arange(len(inputs))[:, None], inputs), shares)
            return matrix
        inside = window_pixels(self.forward, axis, length)
        counts = self.forward.counts(axis, length) if isinstance(self.forward, Pool) else inside.sum(1)
        return inside / np.maximum(counts, 1)[:, None]

    def reference(self, dy: np.ndarray) -> np.ndarray:
        for axis in range(len(self.size)):
            matrix, rows = self.weights(axis), np.moveaxis(dy, axis + 1, -1)
            # Each pixel sums only the outputs that read it: zero times NaN would spread that over the whole image.
            dy = np.stack([rows[..., shares != 0] @ shares[shares != 0] for shares in matrix.T], axis + 1)
        return dy

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return self.forward.flops(outputs, inputs)


@immutable
class PoolWinners(Op):
    """The number, in its flattened image, of the first largest pixel in each window. It is -1 if there is no pixel."""

    forward: Pool | AdaptivePool

    def infer(self, x: TensorType) -> TensorType:
        return self.forward.infer(x).with_dtype(INT64)

    def reference(self, x: np.ndarray) -> np.ndarray:
        batch, *image, channels = x.shape
        windows = [window_pixels(self.forward, axis, length) for axis, length in enumerate(image)]
        flat = x.reshape(batch, int(np.prod(image)), channels)
        winners = np.full((batch, *map(len, windows), channels), -1)
        for at in np.ndindex(*winners.shape[1:-1]):
            pixels = np.ravel_multi_index(np.ix_(*(inside[n] for inside, n in zip(windows, at))), image).ravel()
            if pixels.size:
                winners[(slice(None), *at)] = pixels[flat[:, pixels].argmax(1)]
        return winners


@immutable
class MaxPoolGrad(Op):
    """The gradient of a max pooling, from its image and its result's. A window's first largest pixel gets all."""

    forward: Pool | AdaptivePool

    def infer(self, x: TensorType, dy: TensorType) -> TensorType:
        _check_gradient(dy, self.forward.infer(x))
        return x

    def reference(self, x: np.ndarray, dy: np.ndarray) -> np.ndarray:
        winners = PoolWinners(self.forward).reference(x)
        places: Any = np.indices(dy.shape, sparse=True)
        dx = widened(np.zeros((len(x), int(np.prod(x.shape[1:-1])) + 1, x.shape[-1]), x.dtype))  # One more, for -1.
        np.add.at(dx, (places[0], winners, places[-1]), dy)
        return dx[:, :-1].reshape(x.shape)

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return self.forward.flops(inputs[:1], inputs[1:])


@immutable
class BinWinners(Op):
    """The place, among all elements of the images, of the first largest one in each bin. It is -1 if there is none."""

    forward: BinPool

    def infer(self, x: TensorType, *bins: TensorType) -> TensorType:
        return self.forward.infer(x, *bins).with_dtype(INT64)

    def reference(self, x: np.ndarray, *bins: np.ndarray) -> np.ndarray:
        places = np.arange(x.size).reshape(x.shape)
        winners = np.full(self.forward.pooled_shape(x.shape, *bins), -1)
        for at, pixels in self.forward.bins(x.shape, *bins):
            rivals = x[pixels].reshape(-1, winners.shape[-1])
            winners[at] = np.take_along_axis(places[pixels].reshape(rivals.shape), rivals.argmax(0)[None], 0)[0]
        return winners


@immutable
class RegionGrad(Op):
    """The gradient of a mean over regions by its images, which have `shape`. The regions follow the gradient."""

    forward: RoiAlign | BinPool
    shape: Shape

    def infer(self, dy: TensorType, *regions: TensorType) -> TensorType:
        x = dy.with_shape(self.shape)
        _check_gradient(dy, self.forward.infer(x, *regions))
        return x

    def reference(self, dy: np.ndarray, *regions: np.ndarray) -> np.ndarray:
        shape: Any = self.shape
        dx = widened(np.zeros(shape, dy.dtype))
        if isinstance(self.forward, RoiAlign):
            for row, (pixels, down, across) in zip(dy, self.forward.weights(shape, *regions)):
                dx[pixels] += np.tensordot(down.T, across.T @ row, 1)
        else:
            for at, pixels in self.forward.bins(shape, *regions):
                dx[pixels] += dy[at] / np.prod(dx[pixels].shape[:2]).item()
        return dx


@immutable
class RecurrentGrad(Op):
    """The part of a recurrent layer's gradient that must go step by step.

    Operands: the forward op's projected inputs; the h that each step started from [time, batch, hidden]; its
    product with the weights, plus their bias; the weights, transposed; the lengths; the gradient of every step's h;
    the first state; and the gradient of the last state.
    Results: the gradients of the projected inputs, of those products, and of the first state.
    """

    forward: Recurrent

    def infer(
        self,
        x: TensorType,
        before: TensorType,
        recurred: TensorType,
        w: TensorType,
        lengths: TensorType,
        dy: TensorType,
        *states: TensorType,
    ) -> tuple[TensorType, ...]:
        first, last = states[: len(states) // 2], states[len(states) // 2 :]
        y, *state = self.forward.infer(x, w.with_shape(w.shape[::-1]), w.with_shape(w.shape[:1]), lengths, *first)
        for operand, like in zip((before, recurred, dy, *last), (y, x, y, *state), strict=True):
            _check_gradient(operand, like)
        return x, x, *state

    def step(
        self, x: np.ndarray, recurred: np.ndarray, state: Sequence[np.ndarray], after: Sequence[np.ndarray]
    ) -> list[np.ndarray]:
        """From the gradient `after` one step, those of `x`, `recurred` and `state`, less h's share by the weights."""
        dh = after[0]
        if self.forward.cell == "lstm":
            i, f, g, o = np.split(x + recurred, 4, -1)
            i, f, g, o = sigmoid(i), sigmoid(f), np.tanh(g), sigmoid(o)
            squashed = np.tanh(f * state[1] + i * g)
            dc = after[1] + dh * o * (1 - squashed**2)
            gates = dc * g * i * (1 - i), dc * state[1] * f * (1 - f), dc * i * (1 - g**2), dh * squashed * o * (1 - o)
            return [*[np.concatenate(gates, -1)] * 2, np.zeros_like(dh), dc * f]
        if self.forward.cell == "gru":
            (xr, xz, xn), (hr, hz, hn) = np.split(x, 3, -1), np.split(recurred, 3, -1)
            r, z = sigmoid(xr + hr), sigmoid(xz + hz)
            n = np.tanh(xn + r * hn)
            dn = dh * (1 - z) * (1 - n**2)
            dr, dz = dn * hn * r * (1 - r), dh * (state[0] - n) * z * (1 - z)
            return [np.concatenate([dr, dz, dn], -1), np.concatenate([dr, dz, dn * r], -1), dh * z]
        slope = 1 - np.tanh(x + recurred) ** 2 if self.forward.cell == "tanh" else x + recurred > 0
        return [dh * slope, dh * slope, np.zeros_like(dh)]

    def reference(self, *operands: np.ndarray) -> tuple[np.ndarray, ...]:
        x, before, recurred, w, lengths, dy, *ends = map(widened, operands)
        state, gradient = ends[: len(ends) // 2], ends[len(ends) // 2 :]
        times = range(len(x))[:: -1 if self.forward.reverse else 1]
        running = [(t < lengths)[:, None] for t in range(len(x))]
        states = {}
        for t in times:
            states[t] = state = [before[t], *state[1:]]
            after = self.forward.step(x[t], recurred[t], state)
            state = [np.where(running[t], new, old) for new, old in zip(after, state)]
        dx, drecurred = np.zeros_like(x), np.zeros_like(x)
        for t in reversed(times):
            by_x, by_product, *earlier = self.step(x[t], recurred[t], states[t], [gradient[0] + dy[t], *gradient[1:]])
            dx[t], drecurred[t] = np.where(running[t], by_x, 0), np.where(running[t], by_product, 0)
            earlier[0] = earlier[0] + drecurred[t] @ w
            gradient = [np.where(running[t], new, old) for new, old in zip(earlier, gradient)]
        return dx, drecurred, *gradient

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return 2 * inputs[0].size * inputs[1].shape[-1]
