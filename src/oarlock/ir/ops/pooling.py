"""Pooling over channels-last images."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from oarlock.errors import ShapeError
from oarlock.immutable import immutable
from oarlock.ir.dims import Dim, Shape, ceil_div, is_negative, product
from oarlock.ir.op import Op
from oarlock.ir.ops.linear import Sliding
from oarlock.ir.types import TensorType, check_float, widened


def _pooled(x: TensorType, size: Shape) -> TensorType:
    check_float(x)
    if len(size) != x.rank - 2 or any(is_negative(dim - 1) for dim in (*size, *x.shape[1:-1])):
        raise ShapeError(f"cannot pool an image of {list(x.shape[1:-1])} to {list(size)}")
    return x.with_shape((x.shape[0], *size, x.shape[-1]))


@immutable
class Pool(Sliding):
    """The largest or mean value in each of `size` windows, which may hang over the image and its padding.

    Padding is never the largest; a window with no pixel gives the lowest finite number. A mean divides by the
    pixels in the window, and with `counts_padding` by the padding in it too, but never by the overhang.
    As in Paddle, that count is negative for a window that starts past the end, whose mean is therefore 0.
    """

    kind: Literal["max", "mean"]
    window: Shape
    size: Shape
    counts_padding: bool = False

    def infer(self, x: TensorType) -> TensorType:
        self.check_geometry(x, self.window)
        return _pooled(x, self.size)

    def counts(self, axis: int, length: int) -> np.ndarray:
        """The share of each window's divisor that one spatial axis, of `length` pixels, gives."""
        geometry: Any = self.size[axis], self.window[axis], self.pads[axis]
        size, window, (before, after) = geometry
        places = np.arange(size)[:, None] * self.strides[axis] + np.arange(window) * self.dilations[axis] - before
        low, high = (-before, length + after) if self.counts_padding else (0, length)
        return ((places >= low) & (places < high)).sum(1) + np.minimum(high - places[:, 0], 0)

    def divisors(self, image: Sequence[int]) -> np.ndarray:
        """What a mean divides by, as [*size, 1]."""
        return product(np.ix_(*(self.counts(axis, length) for axis, length in enumerate(image))))[..., None]  # type: ignore

    def reference(self, x: np.ndarray) -> np.ndarray:
        shape: Any = (x.shape[0], *self.size, x.shape[-1])
        combine, start = (np.maximum, np.finfo(x.dtype).min) if self.kind == "max" else (np.add, 0)
        y = widened(np.full(shape, start, x.dtype))
        for _, at, pixels in self.taps(x.shape[1:-1], self.window, self.size):
            y[at] = combine(y[at], x[pixels])
        return y if self.kind == "max" else y / self.divisors(x.shape[1:-1])

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return outputs[0].size * product(self.window)


@immutable
class AdaptivePool(Op):
    """Pools to `size`. Along an axis, window `i` runs from floor(i * n / size) to ceil((i + 1) * n / size)."""

    kind: Literal["max", "mean"]
    size: Shape

    def infer(self, x: TensorType) -> TensorType:
        return _pooled(x, self.size)

    def bounds(self, axis: int, length: int) -> tuple[np.ndarray, np.ndarray]:
        """Where each window along a spatial axis starts and ends."""
        size: Any = self.size[axis]
        edges: Any = np.arange(size + 1) * length
        return edges[:-1] // size, np.asarray(ceil_div(edges[1:], size))

    def reference(self, x: np.ndarray) -> np.ndarray:
        x = widened(x)
        for axis in range(1, x.ndim - 1):
            windows = (x.take(range(start, end), axis) for start, end in zip(*self.bounds(axis - 1, x.shape[axis])))
            x = np.stack([getattr(window, self.kind)(axis) for window in windows], axis)
        return x

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return inputs[0].size
