"""Resizing of channels-last images."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from oarlock.errors import ShapeError
from oarlock.immutable import immutable
from oarlock.ir.dims import Dim, Shape, is_negative
from oarlock.ir.op import Op
from oarlock.ir.types import FLOAT32, TensorType, check_float, widened

_CUBIC = -0.75  # The free parameter of the cubic convolution kernel, as the frameworks set it.


@immutable
class Resize(Op):
    """Samples an image at `size` places along each spatial axis. Reads past an edge get the edge.

    With `step` = old size / new size, or the axis's entry in `steps` if that is not 0, output `i` reads at
      "origin":  i * step
      "centres": (i + 0.5) * step - 0.5
      "corners": i * (old - 1) / (new - 1)
    "nearest" rounds that down for "origin", and half up for the others. Positions are float32, as in the frameworks.
    """

    mode: Literal["nearest", "linear", "cubic"]
    align: Literal["origin", "centres", "corners"]
    size: Shape
    steps: tuple[float, ...] = ()
    lone_step_is_zero: bool = False  # Along an axis of new size 1, as in Paddle.

    def infer(self, x: TensorType) -> TensorType:
        if self.mode != "nearest":
            check_float(x)
        if len(self.size) != x.rank - 2 or any(is_negative(dim - 1) for dim in (*self.size, *x.shape[1:-1])):
            raise ShapeError(f"cannot resize an image of {list(x.shape[1:-1])} to {list(self.size)}")
        return x.with_shape((x.shape[0], *self.size, x.shape[-1]))

    def along(self, axis: int) -> Resize:
        """The same for one spatial axis alone."""
        return replace(self, size=self.size[axis : axis + 1], steps=self.steps[axis : axis + 1])

    def places(self, axis: int, old: int) -> np.ndarray:
        """Where the outputs along a spatial axis read."""
        new: Any = self.size[axis]
        half, outputs = np.float32(0.5), np.arange(new, dtype=np.float32)
        if self.align == "corners":
            return outputs * (np.float32(old - 1) / np.float32(new - 1) if new > 1 else np.float32(0))
        step = np.float32(self.steps[axis] if self.steps and self.steps[axis] else old / new)
        step = np.float32(0) if self.lone_step_is_zero and new == 1 else step
        return outputs * step if self.align == "origin" else (outputs + half) * step - half

    def taps(self, axis: int, old: int) -> tuple[np.ndarray, np.ndarray]:
        """For each output along a spatial axis, the inputs that it mixes and their weights: two [new, taps] arrays."""
        places = self.places(axis, old)
        if self.mode == "nearest":
            nearest = np.floor(places if self.align == "origin" else places + np.float32(0.5)).astype(np.int64)
            return nearest.clip(0, old - 1)[:, None], np.ones((len(places), 1), np.float32)
        offsets = np.arange(2) if self.mode == "linear" else np.arange(-1, 3)
        indices = np.floor(places).astype(np.int64)[:, None] + offsets
        d = np.abs(indices - places[:, None])
        near, far = ((_CUBIC + 2) * d - (_CUBIC + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * _CUBIC
        weights = 1 - d if self.mode == "linear" else np.where(d <= 1, near, far)
        return indices.clip(0, old - 1), weights

    def reference(self, x: np.ndarray) -> np.ndarray:
        for axis in range(1, x.ndim - 1):
            indices, weights = self.taps(axis - 1, x.shape[axis])
            if self.mode == "nearest":
                x = x.take(indices[:, 0], axis)
            else:
                weights = weights.reshape(weights.shape + (1,) * (x.ndim - 1 - axis))
                x = (widened(x).take(indices, axis) * weights).sum(axis + 1)
        return x

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        taps = {"nearest": 0, "linear": 2, "cubic": 4}[self.mode]  # Those that need arithmetic, along each axis.
        return 2 * outputs[0].size * taps ** len(self.size)


@immutable
class ResizeIntegers(Op):
    """A linear `Resize` whose results are cut down to integers.

    A sum that rounds to just below a whole number loses 1, so the float32 arithmetic is in Paddle's very order.
    """

    resize: Resize

    def infer(self, x: TensorType) -> TensorType:
        if self.resize.mode != "linear" or x.dtype.kind not in "iu":
            raise ShapeError(f"cannot resize {x} in the mode {self.resize.mode!r}")
        return self.resize.infer(x.with_dtype(FLOAT32)).with_dtype(x.dtype)

    def reference(self, x: np.ndarray) -> np.ndarray:
        total: Any = np.float32(0)
        sides = [self._neighbours(axis, old) for axis, old in enumerate(x.shape[1:-1])]
        corners = list(itertools.product(*sides))
        for corner in [corners[n] for n in (0, 2, 1, 3)] if len(sides) == 2 else corners:
            pixels: Any = slice(None), *np.ix_(*(indices for indices, _ in corner))
            term = x[pixels].astype(FLOAT32)
            for axis, (_, weights) in enumerate(corner):
                term *= weights.reshape(-1, *[1] * (len(sides) - axis))
            total = total + term
        return total

    def _neighbours(self, axis: int, old: int) -> list[tuple[np.ndarray, np.ndarray]]:
        """The indices and weights of the pixels before each sample, and of those after."""
        share, whole = np.modf(self.resize.places(axis, old).clip(0))
        before = whole.astype(np.int64)
        return [(before.clip(0, old - 1), 1 - share), ((before + 1).clip(0, old - 1), share)]

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return self.resize.flops(inputs, outputs)
