"""Reading channels-last images at places that are data. A place's coordinates are in pixels, with x first."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np

from oarlock.errors import ShapeError
from oarlock.immutable import immutable
from oarlock.ir.dims import Dim, differ
from oarlock.ir.op import Op
from oarlock.ir.ops.indexing import index_error
from oarlock.ir.types import TensorType, check_float, check_indices, check_same_dtype, shapes_differ, widened

MOST_SAMPLES = 4096  # Along one side of a bin. No real one is as wide, and a wild box must not stall a run.


@immutable
class Sample(Op):
    """Reads [batch, *spatial, channels] at [batch, ..., coordinates]. Pixels outside the image are 0.

    "nearest" rounds halves to even. A place that is not finite is outside.
    """

    mode: Literal["nearest", "linear"]

    def infer(self, x: TensorType, places: TensorType) -> TensorType:
        check_float(x)
        check_same_dtype(x, places)
        ranks_fit = x.rank >= 3 and places.rank >= 2
        if not ranks_fit or differ(places.shape[0], x.shape[0]) or differ(places.shape[-1], x.rank - 2):
            raise ShapeError(f"{places} does not hold places in the images {x}")
        if 0 in x.shape[1:-1]:
            raise ShapeError(f"the images {x} have no pixels to read")
        return x.with_shape((x.shape[0], *places.shape[1:-1], x.shape[-1]))

    def reference(self, x: np.ndarray, places: np.ndarray) -> np.ndarray:
        places, sizes = widened(places)[..., ::-1], np.array(x.shape[1:-1])
        is_linear = self.mode == "linear"
        first = np.floor(places) if is_linear else np.rint(places)
        images = np.arange(len(x)).reshape(-1, *[1] * (places.ndim - 2))
        total = np.zeros((*places.shape[:-1], x.shape[-1]), places.dtype)
        for corner in itertools.product(range(1 + is_linear), repeat=len(sizes)):
            pixels = first + np.array(corner, places.dtype)
            inside = ((pixels >= 0) & (pixels < sizes)).all(-1, keepdims=True)
            weights = (1 - np.abs(places - pixels)).prod(-1, keepdims=True) if is_linear else 1
            values = x[(images, *np.moveaxis(np.where(inside, pixels, 0).astype(np.int64), -1, 0))]
            total += np.where(inside, values * weights, 0)
        return total

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return outputs[0].size * (2 << (inputs[0].rank - 2)) if self.mode == "linear" else 0


@immutable
class RoiAlign(Op):
    """Cuts each [x, y, width, height] region of the image named for it into bins, and averages samples in each.

    A bin has `samples` along each side, or for 0 as many as it is wide, rounded up. A sample up to one pixel outside
    the image reads its edge, and one further out is 0.
    """

    bins: tuple[int, int]
    samples: int

    def infer(self, x: TensorType, regions: TensorType, images: TensorType) -> TensorType:
        check_float(x)
        check_same_dtype(x, regions)
        check_indices(images)
        if x.rank != 4 or 0 in x.shape[1:3] or images.rank != 1 or shapes_differ(regions.shape, (images.size, 4)):
            raise ShapeError(f"regions {regions} of the images numbered {images} do not fit {x}")
        if min(self.bins) < 1:
            raise ShapeError(f"a region cannot have {list(self.bins)} bins")
        return x.with_shape((regions.shape[0], *self.bins, x.shape[3]))

    def reference(self, x: np.ndarray, regions: np.ndarray, images: np.ndarray) -> np.ndarray:
        pooled = np.zeros((len(regions), *self.bins, x.shape[3]), x.dtype)
        for n, (pixels, down, across) in enumerate(self.weights(x.shape, regions, images)):
            pooled[n] = across @ np.tensordot(down, x[pixels], 1)
        return pooled

    def weights(self, x: Any, regions: np.ndarray, images: np.ndarray) -> Iterator[tuple[Any, np.ndarray, np.ndarray]]:
        """For each region: its pixels in images of the shape `x`, and the weights of their rows and columns."""
        for (left, top, width, height), image in zip(widened(regions), images):
            if not 0 <= image < x[0]:
                raise index_error(int(image), x[0])
            rows, down = self._weights(top, height, self.bins[0], x[1])
            columns, across = self._weights(left, width, self.bins[1], x[2])
            yield (image, rows, columns), down, across

    def _weights(self, start: np.floating, length: np.floating, bins: int, size: int) -> tuple[slice, np.ndarray]:
        """Along one axis: the pixels that count, and how much each does in each bin."""
        step = length / bins
        count = int(min(self.samples or (np.ceil(step) if step > 0 else 0), MOST_SAMPLES))
        within = (np.arange(count, dtype=step.dtype) + 0.5) * step / count
        places = start + np.arange(bins, dtype=step.dtype)[:, None] * step + within
        owners, numbers = np.nonzero((places >= -1) & (places <= size))
        places = places[owners, numbers].clip(0, size - 1)
        low, weights = places.astype(np.int64), np.zeros((bins, size + 1), step.dtype)
        np.add.at(weights, (owners, low), (low + 1 - places) / count)
        np.add.at(weights, (owners, low + 1), (places - low) / count)
        used = slice(low.min(initial=size), min(low.max(initial=0) + 2, size))
        return used, weights[:, used]
