"""Matrix products and convolutions. Images are channels-last: [batch, *spatial, channels]."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from oarlock.errors import ShapeError
from oarlock.immutable import immutable
from oarlock.ir.dims import Dim, Expr, Shape, ceil_div, differ, is_negative, product
from oarlock.ir.op import Op
from oarlock.ir.recording import cached
from oarlock.ir.types import TensorType, broadcast_shapes, check_float, check_same_dtype, widened
from oarlock.limits import LONGEST_REACH

Pads = tuple[tuple[Dim, Dim], ...]  # (before, after) for each spatial axis.


@immutable
class MatMul(Op):
    """[..., m, k] @ [..., k, n]. The leading axes broadcast."""

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        check_same_dtype(a, b)
        if a.rank < 2 or b.rank < 2 or differ(a.shape[-1], b.shape[-2]):
            raise ShapeError(f"cannot multiply matrices {a} and {b}")
        return a.with_shape((*broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]))

    def reference(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return widened(a) @ widened(b)

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return 2 * outputs[0].size * inputs[0].shape[-1]


@cached  # Layers share a few geometries, and each new image size asks again.
def _check_window(rank: int, window: Shape, strides: Shape, dilations: Shape, pads: Pads) -> None:
    if not rank == len(window) == len(strides) == len(dilations) == len(pads) > 0:
        raise ShapeError(f"a window of {list(window)} with strides {list(strides)} does not fit a {rank}-D image")
    for size in (*window, product(window), *strides, *dilations):
        if not isinstance(size, Expr) and not 1 <= size <= LONGEST_REACH:
            raise ShapeError(f"window {list(window)}, strides and dilations must be from 1 to {LONGEST_REACH}")
    if any(not isinstance(pad, Expr) and not 0 <= pad <= LONGEST_REACH for pair in pads for pad in pair):
        raise ShapeError(f"padding {list(pads)} must not be negative, or more than {LONGEST_REACH}")


@cached
def _positions(size: Shape, window: Shape, strides: Shape, dilations: Shape, pads: Pads) -> Shape:
    _check_window(len(size), window, strides, dilations, pads)
    geometry = zip(size, window, strides, dilations, pads)
    counts = tuple([_count(n, before + after - (k - 1) * d - 1, s) for n, k, s, d, (before, after) in geometry])
    if any(is_negative(count - 1) for count in counts):
        raise ShapeError(f"an image of {list(size)} is too small for a window of {list(window)}")
    return counts


def _count(size: Dim, growth: Dim, stride: Dim) -> Dim:
    return size + (growth + 1) if stride == 1 else (size + growth) // stride + 1


@immutable
class Sliding(Op):
    """A window that slides over an image: output `i` and tap `t` meet input `i * stride + t * dilation - before`."""

    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: Pads

    def check_geometry(self, image: TensorType, window: Shape) -> None:
        _check_window(len(image.shape) - 2, window, self.strides, self.dilations, self.pads)

    def positions(self, image: Shape, window: Shape) -> Shape:
        """How many times the window fits along each spatial axis."""
        return _positions(image[1:-1], window, self.strides, self.dilations, self.pads)

    def taps(self, image: Any, window: Any, positions: Any) -> Iterator[tuple[tuple[int, ...], Any, Any]]:
        """For each tap: itself, the positions at which it is inside the image, and the pixels that it meets there."""
        pads: Any = self.pads
        for tap in np.ndindex(*window):
            at, pixels = [slice(None)], [slice(None)]
            for t, n, count, s, d, (before, _) in zip(tap, image, positions, self.strides, self.dilations, pads):
                offset = t * d - before
                first, end = ceil_div(max(-offset, 0), s), min((n - 1 - offset) // s + 1, count)
                at.append(slice(first, end))
                pixels.append(slice(first * s + offset, (end - 1) * s + offset + 1, s))
            if all(span.start < span.stop for span in at[1:]):
                yield tap, tuple(at), tuple(pixels)


@immutable
class Convolution(Sliding):
    """What a convolution shares with its two gradients. Filters are [*window, channels / groups, filters]."""

    groups: int

    def convolved(self, x: TensorType, w: TensorType) -> TensorType:
        check_same_dtype(x, w)
        check_float(x)
        positions = self.positions(x.shape, w.shape[:-2])
        if self.groups < 1 or differ(x.shape[-1], w.shape[-2] * self.groups) or differ(w.shape[-1] % self.groups, 0):
            raise ShapeError(
                f"{w.shape[-1]} filters of {w.shape[-2]} channels in {self.groups} groups "
                f"do not fit an image of {x.shape[-1]} channels"
            )
        return x.with_shape((x.shape[0], *positions, w.shape[-1]))

    def by_group(self, x: np.ndarray) -> np.ndarray:
        """[..., groups * n] as [groups, everything else, n]."""
        rows = int(np.prod(x.shape[:-1]))
        return widened(x).reshape(rows, self.groups, x.shape[-1] // self.groups).transpose(1, 0, 2)


def _ungrouped(x: np.ndarray, like: np.ndarray) -> np.ndarray:
    return x.transpose(1, 0, 2).reshape(like.shape)


@immutable
class Conv(Convolution):
    def infer(self, x: TensorType, w: TensorType) -> TensorType:
        return self.convolved(x, w)

    def reference(self, x: np.ndarray, w: np.ndarray) -> np.ndarray:
        shape: Any = self.convolved(TensorType(x.dtype, x.shape), TensorType(w.dtype, w.shape)).shape
        y = widened(np.zeros(shape, x.dtype))
        for tap, at, pixels in self.taps(x.shape[1:-1], w.shape[:-2], shape[1:-1]):
            y[at] += _ungrouped(self.by_group(x[pixels]) @ self.by_group(w[tap]), y[at])
        return y

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return 2 * outputs[0].size * product(inputs[1].shape[:-1])


@immutable
class ConvTranspose(Convolution):
    """The gradient, by its image of spatial size `size`, of the `Conv` with the same attributes and filters.

    So the operand has as many channels as there are filters. Only the padding before each axis matters.
    """

    size: Shape

    def infer(self, y: TensorType, w: TensorType) -> TensorType:
        check_same_dtype(y, w)
        check_float(y)
        self.check_geometry(y, w.shape[:-2])
        if self.groups < 1 or differ(y.shape[-1], w.shape[-1]) or differ(w.shape[-1] % self.groups, 0):
            raise ShapeError(f"{w.shape[-1]} filters in {self.groups} groups do not fit {y.shape[-1]} channels")
        if len(self.size) != y.rank - 2 or any(is_negative(size - 1) for size in self.size):
            raise ShapeError(f"a transposed convolution of {y} cannot have the size {list(self.size)}")
        return y.with_shape((y.shape[0], *self.size, w.shape[-2] * self.groups))

    def reference(self, y: np.ndarray, w: np.ndarray) -> np.ndarray:
        shape: Any = (y.shape[0], *self.size, w.shape[-2] * self.groups)
        x = widened(np.zeros(shape, y.dtype))
        for tap, at, pixels in self.taps(self.size, w.shape[:-2], y.shape[1:-1]):
            x[pixels] += _ungrouped(self.by_group(y[at]) @ self.by_group(w[tap]).transpose(0, 2, 1), x[pixels])
        return x

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return 2 * inputs[0].size * product(inputs[1].shape[:-1])


@immutable
class ConvFilterGrad(Convolution):
    """The gradient of a `Conv` by its filters, from its image and the gradient of its result."""

    window: tuple[int, ...]

    def infer(self, x: TensorType, y: TensorType) -> TensorType:
        check_same_dtype(x, y)
        self.check_geometry(x, self.window)
        is_grouped = self.groups > 0 and not any(differ(dim % self.groups, 0) for dim in x.shape[-1:] + y.shape[-1:])
        if y.rank != x.rank or differ(x.shape[0], y.shape[0]) or not is_grouped:
            raise ShapeError(f"{y} is not the gradient of a convolution of {x} in {self.groups} groups")
        return x.with_shape((*self.window, x.shape[-1] // self.groups, y.shape[-1]))

    def reference(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        w = widened(np.zeros((*self.window, x.shape[-1] // self.groups, y.shape[-1]), x.dtype))
        for tap, at, pixels in self.taps(x.shape[1:-1], self.window, y.shape[1:-1]):
            w[tap] = _ungrouped(self.by_group(x[pixels]).transpose(0, 2, 1) @ self.by_group(y[at]), w[tap])
        return w

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return 2 * inputs[1].size * product(outputs[0].shape[:-1])
