"""Turning channels into pixels."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from oarlock.errors import ShapeError
from oarlock.immutable import immutable
from oarlock.ir.dims import Shape, is_negative
from oarlock.ir.op import Op
from oarlock.ir.types import TensorType


@immutable
class DepthToSpace(Op):
    """Spreads each pixel's channels, [*block, channels], over a block of pixels, and crops to `size` from `starts`."""

    block: tuple[int, ...]
    starts: Shape
    size: Shape

    def infer(self, x: TensorType) -> TensorType:
        spare = (n * b - start - size for n, b, start, size in zip(x.shape[1:], self.block, self.starts, self.size))
        if any(map(is_negative, (*spare, *self.starts, *(size - 1 for size in self.size)))):
            raise ShapeError(f"an image of {list(x.shape[1:-1])} cannot grow to {list(self.size)}")
        return x.with_shape((x.shape[0], *self.size, x.shape[-1] // math.prod(self.block)))

    def shuffle(self, shape: tuple[int, ...]) -> tuple[tuple[int, ...], ...]:
        """The uncropped result as a reshape, a transpose and a reshape."""
        rank, channels = len(self.block), shape[-1] // math.prod(self.block)
        perm = (0, *(axis for n in range(1, rank + 1) for axis in (n, n + rank)), 2 * rank + 1)
        grown = (n * b for n, b in zip(shape[1:], self.block))
        return (*shape[:-1], *self.block, channels), perm, (shape[0], *grown, channels)

    def reference(self, x: np.ndarray) -> np.ndarray:
        split, perm, merged = self.shuffle(x.shape)
        crop: Any = (slice(start, start + size) for start, size in zip(self.starts, self.size))
        return x.reshape(split).transpose(perm).reshape(merged)[:, *crop]
