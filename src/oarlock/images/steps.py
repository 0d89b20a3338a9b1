"""The steps that prepare a picture. Each is a plain value, so equal preparations print alike and can be pickled."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace

import numpy as np

from oarlock.errors import InputError
from oarlock.images.resampling import Size, resize

MOST_PREPARED_PIXELS = 4096 * 4096
Levels = tuple[float, ...]  # One for each channel, or one for all.


@dataclass(frozen=True)
class Picture:
    pixels: np.ndarray  # [height, width, channels]
    resized: Size  # Before any padding: a detector's `im_shape`.
    zoom: tuple[float, float] = (1, 1)  # A detector's `scale_factor`.

    @property
    def size(self) -> Size:
        return self.pixels.shape[0], self.pixels.shape[1]


class Step(ABC):
    @abstractmethod
    def __call__(self, picture: Picture) -> Picture: ...

    @property
    def makes_floats(self) -> bool:
        return False


@dataclass(frozen=True)
class Resize(Step):
    """Subclasses choose the size, each with the rounding of the tool that it comes from."""

    filter: str = field(default="bilinear", kw_only=True)

    @abstractmethod
    def size_for(self, height: int, width: int) -> Size: ...

    def zoom_for(self, height: int, width: int) -> float | None:
        """The spacing of the samples, if it does not follow from the size."""
        return None

    def __call__(self, picture: Picture) -> Picture:
        size, zoom = checked_size(self.size_for(*picture.size)), self.zoom_for(*picture.size)
        down, across = (so_far * (zoom or new / old) for so_far, new, old in zip(picture.zoom, size, picture.size))
        return Picture(resize(picture.pixels, size, self.filter, zoom), size, (down, across))


@dataclass(frozen=True)
class Stretch(Resize):
    size: Size

    def size_for(self, height: int, width: int) -> Size:
        return self.size


@dataclass(frozen=True)
class ShortSide(Resize):
    length: int

    def size_for(self, height: int, width: int) -> Size:
        zoom = self.length / min(height, width)
        return round(height * zoom), round(width * zoom)


@dataclass(frozen=True)
class LongSide(Resize):
    """With a `multiple`, the sides are rounded as PaddleOCR does: down to a pixel, and then up to that multiple."""

    length: int
    multiple: int | None = None

    def size_for(self, height: int, width: int) -> Size:
        zoom = self.length / max(height, width)
        if self.multiple:
            return _round_up(int(height * zoom), self.multiple), _round_up(int(width * zoom), self.multiple)
        return round(height * zoom), round(width * zoom)


@dataclass(frozen=True)
class Within(Resize):
    """As large as the bounds on its short and its long side allow, as in PaddleX."""

    short: int
    long: int

    def size_for(self, height: int, width: int) -> Size:
        zoom = min(self.short / min(height, width), self.long / max(height, width))
        return round(height * zoom), round(width * zoom)


@dataclass(frozen=True)
class ZoomWithin(Within):
    """PaddleDetection's form of it, which has one zoom for both axes however their sizes round."""

    def zoom_for(self, height: int, width: int) -> float:
        zoom = self.short / min(height, width)
        return zoom if round(zoom * max(height, width)) <= self.long else self.long / max(height, width)

    def size_for(self, height: int, width: int) -> Size:
        zoom = self.zoom_for(height, width)
        return round(height * zoom), round(width * zoom)


@dataclass(frozen=True)
class Page(Resize):
    """For a text detector: sides that are multiples of 32, and near a `limit`."""

    limit: int
    kind: str  # "max" bounds the long side, "min" bounds the short one, and "resize_long" sets the long one.
    longest: int = 4000

    def size_for(self, height: int, width: int) -> Size:
        for_long, for_short = self.limit / max(height, width), self.limit / min(height, width)
        zoom = {"max": min(for_long, 1), "min": max(for_short, 1), "resize_long": for_long}[self.kind]
        height, width = int(height * zoom), int(width * zoom)
        if max(height, width) > self.longest:
            zoom = self.longest / max(height, width)
            height, width = int(height * zoom), int(width * zoom)
        return max(round(height / 32), 1) * 32, max(round(width / 32), 1) * 32


@dataclass(frozen=True)
class Line(Resize):
    """For a text recogniser: a fixed height, and the width that keeps the letters' shape, up to `widest`."""

    size: Size  # What it will be padded to. A line that is wider already has its width rounded down.
    widest: int

    def size_for(self, height: int, width: int) -> Size:
        exact = self.size[0] * (width / height)
        return self.size[0], min(math.ceil(exact), max(int(exact), self.size[1]), self.widest)


@dataclass(frozen=True)
class Crop(Step):
    """Keeps the middle."""

    size: Size

    def __call__(self, picture: Picture) -> Picture:
        (height, width), (top, left) = self.size, ((old - new) // 2 for old, new in zip(picture.size, self.size))
        if min(top, left) < 0:
            raise InputError(f"it is {shown(picture.size)}, too small to crop to {shown(self.size)}")
        return replace(picture, pixels=picture.pixels[top : top + height, left : left + width], resized=self.size)


@dataclass(frozen=True)
class Pad(Step):
    """Extends the bottom and the right, to at least `size` and then to a `multiple`."""

    size: Size = (1, 1)
    multiple: int = 1
    fill: Levels = (0,)

    @property
    def makes_floats(self) -> bool:
        return any(level not in range(256) for level in self.fill)

    def __call__(self, picture: Picture) -> Picture:
        pixels, (height, width) = picture.pixels, picture.size
        down, across = (_round_up(max(pair), self.multiple) for pair in zip(picture.size, self.size))
        dtype = np.float32 if self.makes_floats else pixels.dtype
        canvas = np.full((*checked_size((down, across)), pixels.shape[2]), self.fill, dtype)
        canvas[:height, :width] = pixels
        return replace(picture, pixels=canvas)


@dataclass(frozen=True)
class PadTiny(Step):
    """What a text detector does first to a picture whose sides add up to less than 64."""

    def __call__(self, picture: Picture) -> Picture:
        return Pad((32, 32))(picture) if sum(picture.size) < 64 else picture


@dataclass(frozen=True)
class Normalize(Step):
    """(pixels * scale - mean) / std"""

    scale: float = 1
    mean: Levels = (0,)
    std: Levels = (1,)

    @property
    def makes_floats(self) -> bool:
        return True

    def __call__(self, picture: Picture) -> Picture:
        checked_size(picture.size)
        pixels = picture.pixels * np.float32(self.scale)
        pixels -= np.array(self.mean, np.float32)
        pixels /= np.array(self.std, np.float32)
        return replace(picture, pixels=pixels)


def shown(size: Size) -> str:
    return f"{size[0]} high and {size[1]} wide"


def checked_size(size: Size) -> Size:
    if not 0 < size[0] * size[1] <= MOST_PREPARED_PIXELS:
        raise InputError(f"it would be {shown(size)}, and a prepared image has 1 to {MOST_PREPARED_PIXELS:,} pixels")
    return size


def _round_up(length: int, multiple: int) -> int:
    return math.ceil(length / multiple) * multiple
