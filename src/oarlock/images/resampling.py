"""Resizing pictures to the numbers that OpenCV or Pillow gives.

A model is measured with one of them, and they differ widely: when it shrinks a picture Pillow averages over every
pixel, where OpenCV reads only the nearest few.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from PIL import Image

Size = tuple[int, int]  # Height, then width, here and throughout the package.

_PILLOW = {f"pillow-{method.name.lower()}": method for method in Image.Resampling}
FILTERS = ("nearest", "bilinear", "bicubic", "area", "lanczos", *sorted(_PILLOW))
_ONE = 2048  # For 8-bit pixels, most of OpenCV's weights are fixed-point numbers.


class _Taps(NamedTuple):
    """Along one axis, output `n` is the sum over `k` of `weights[n, k]` times the input at `places[n, k]`."""

    places: np.ndarray
    weights: np.ndarray

    def fixed(self, dtype: type) -> "_Taps":
        return _Taps(self.places, np.rint(self.weights * _ONE).astype(dtype))


def resize(pixels: np.ndarray, size: Size, filter: str, zoom: float | None = None) -> np.ndarray:
    """`pixels` is [height, width, channels]. `zoom` spaces the samples, where `size` is only its rounded result."""
    old = pixels.shape[:2]
    if old == size:
        return pixels
    if filter in _PILLOW:
        image = Image.fromarray(pixels.squeeze(2) if pixels.shape[2] == 1 else pixels)
        return np.asarray(image.resize(size[::-1], _PILLOW[filter])).reshape(*size, -1)

    strides = [1 / (zoom or new / length) for new, length in zip(size, old)]
    if filter == "nearest":
        rows, columns = (
            np.minimum(np.arange(n) * s, length - 1).astype(int) for n, s, length in zip(size, strides, old)
        )
        return pixels[rows[:, None], columns]
    is_halved = strides == [2, 2] and filter in ("bilinear", "area")
    is_averaged = is_halved or (filter == "area" and min(strides) >= 1)
    is_fixed_point = pixels.dtype == np.uint8 and filter != "bicubic"
    interpolating = partial(_interpolating, filter, np.float32 if is_fixed_point else np.float64)
    down, across = map(_covered if is_averaged else interpolating, size, strides, old)
    if pixels.dtype != np.uint8:
        return _filtered(pixels, down, across)
    if is_halved:
        return (_filtered(pixels, down, across) + 0.5).astype(np.uint8)
    if is_averaged or not is_fixed_point:
        levels = _filtered(pixels, down, across)
    elif filter == "lanczos":
        levels = _filtered(pixels, down.fixed(np.float32), across.fixed(np.float32)) / _ONE**2
    else:  # OpenCV drops these bits to stay within 16-bit lanes.
        quarters = _filtered(pixels, down.fixed(np.int32), across.fixed(np.int32), lambda x, w: (x >> 4) * w >> 16)
        return ((quarters + 2) >> 2).astype(np.uint8)
    return np.rint(levels).clip(0, 255).astype(np.uint8)


def _filtered(
    pixels: np.ndarray, down: _Taps, across: _Taps, weigh: Callable[[np.ndarray, np.ndarray], np.ndarray] = np.multiply
) -> np.ndarray:
    """Filters across the rows that are needed, and then down. `weigh` multiplies in the second pass."""
    needed, places = np.unique(down.places, return_inverse=True)
    places, pixels = places.reshape(down.places.shape), pixels[needed]
    rows = sum(pixels.take(at, 1) * weight[:, None] for at, weight in zip(across.places.T, across.weights.T))
    assert isinstance(rows, np.ndarray)
    return np.asarray(sum(weigh(rows[at], weight[:, None, None]) for at, weight in zip(places.T, down.weights.T)))


def _covered(count: int, stride: float, length: int) -> _Taps:
    """Each input counts by how much of it the output covers."""
    starts = np.arange(count)[:, None] * stride
    places = starts.astype(int) + np.arange(int(np.ceil(stride)) + 1)
    shares = (np.minimum(places + 1, np.minimum(starts + stride, length)) - np.maximum(places, starts)).clip(0)
    return _Taps(np.minimum(places, length - 1), (shares / shares.sum(1, keepdims=True)).astype(np.float32))


def _interpolating(filter: str, dtype: type, count: int, stride: float, length: int) -> _Taps:
    """`dtype` is the one in which OpenCV places its samples."""
    outputs = np.arange(count)
    if filter == "area":  # When enlarging, only an output that straddles two inputs mixes them.
        before = np.floor(outputs * stride)
        past = (outputs + 1 - (before + 1) / stride).astype(np.float32).clip(0) % 1
    else:
        centres: np.ndarray = ((outputs + 0.5) * stride - 0.5).astype(dtype)
        before, past = np.divmod(centres, 1)
    reach = {"bicubic": 2, "lanczos": 4}.get(filter, 1)
    offsets = np.arange(1 - reach, reach + 1)
    x = np.abs(offsets.astype(np.float32) - past[:, None].astype(np.float32))
    if filter == "bicubic":  # Keys' kernel, with a = -0.75.
        weights = np.where(x <= 1, (1.25 * x - 2.25) * x * x + 1, ((3.75 - 0.75 * x) * x - 6) * x + 3)
    elif filter == "lanczos":
        weights = np.sinc(x) * np.sinc(x / reach)
        weights /= weights.sum(1, keepdims=True)
    else:
        weights = 1 - x
    return _Taps((before.astype(int)[:, None] + offsets).clip(0, length - 1), weights)
