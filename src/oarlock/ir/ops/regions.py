"""Pooling of channels-last images over rectangles that are data."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np

from oarlock.errors import ShapeError
from oarlock.immutable import immutable
from oarlock.ir.op import Op
from oarlock.ir.ops.indexing import index_error
from oarlock.ir.types import TensorType, check_float, check_indices, shapes_differ


@immutable
class BinPool(Op):
    """Pools each bin of each region, in the image named for that region. A bin that misses the image gives 0.

    `rows` and `columns` are [regions, bins, 2]: a bin's first pixel, and the one after its last. With
    `channels_by_bin`, the image's channels are [channels, row bins, column bins], and each bin reads its own.
    """

    kind: Literal["max", "mean"]
    channels_by_bin: bool = False

    def infer(self, x: TensorType, rows: TensorType, columns: TensorType, images: TensorType) -> TensorType:
        check_float(x)
        for indices in (rows, columns, images):
            check_indices(indices)
        if x.rank != 4 or any(shapes_differ(bins.shape[::2], (images.size, 2)) for bins in (rows, columns)):
            raise ShapeError(f"bins {rows} and {columns} of the images numbered {images} do not fit {x}")
        down, across = rows.shape[1], columns.shape[1]
        if 0 in (down, across):
            raise ShapeError(f"a region cannot have {[down, across]} bins")
        return x.with_shape((images.size, down, across, x.shape[3] // (down * across if self.channels_by_bin else 1)))

    def pooled_shape(self, x: Any, rows: np.ndarray, columns: np.ndarray, images: np.ndarray) -> tuple[int, ...]:
        down, across = rows.shape[1], columns.shape[1]
        return len(images), down, across, x[3] // (down * across if self.channels_by_bin else 1)

    def bins(self, x: Any, rows: np.ndarray, columns: np.ndarray, images: np.ndarray) -> Iterator[tuple[Any, Any]]:
        """For each bin that meets its image: its place in the result, and its pixels in images of the shape `x`."""
        count, down, across, _ = self.pooled_shape(x, rows, columns, images)
        stride = down * across if self.channels_by_bin else 1
        rows, columns = rows.clip(0, x[1]), columns.clip(0, x[2])
        for n, i, j in np.ndindex(count, down, across):
            if not 0 <= images[n] < x[0]:
                raise index_error(int(images[n]), x[0])
            (top, bottom), (left, right), first = rows[n, i], columns[n, j], (i * across + j) % stride
            if top < bottom and left < right and first < x[3]:
                yield (n, i, j), np.s_[images[n], top:bottom, left:right, first::stride]

    def reference(self, x: np.ndarray, *bins: np.ndarray) -> np.ndarray:
        pooled = np.zeros(self.pooled_shape(x.shape, *bins), x.dtype)
        for at, pixels in self.bins(x.shape, *bins):
            pooled[at] = getattr(x[pixels], self.kind)((0, 1))
        return pooled
