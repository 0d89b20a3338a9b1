"""Pooling of channels-last images over rectangles that are data."""

from __future__ import annotations

from typing import Literal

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

    def reference(self, x: np.ndarray, rows: np.ndarray, columns: np.ndarray, images: np.ndarray) -> np.ndarray:
        down, across = rows.shape[1], columns.shape[1]
        stride = down * across if self.channels_by_bin else 1
        pooled = np.zeros((len(images), down, across, x.shape[3] // stride), x.dtype)
        for n, i, j in np.ndindex(pooled.shape[:3]):
            if not 0 <= images[n] < len(x):
                raise index_error(int(images[n]), len(x))
            (top, bottom), (left, right) = np.maximum(rows[n, i], 0), np.maximum(columns[n, j], 0)
            pixels = x[images[n], top:bottom, left:right, (i * across + j) % stride :: stride]
            if pixels.size:
                pooled[n, i, j] = getattr(pixels, self.kind)((0, 1))
        return pooled
