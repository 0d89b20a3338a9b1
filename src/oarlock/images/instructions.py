"""What a file or `--prepare` says about a model's images, and checks of the values in either."""

import math
import reprlib
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from oarlock.errors import InputError
from oarlock.images.decoding import LONGEST_SIDE
from oarlock.images.resampling import Size
from oarlock.images.steps import Levels, Normalize, Pad, Resize, Step

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
CHANNELS = {"rgb": 3, "bgr": 3, "grey": 1}


@dataclass(frozen=True)
class Instructions:
    colour: str  # A key of CHANNELS.
    steps: tuple[Step, ...]
    layout: str | None  # "chw" or "hwc". None leaves it to the model's shape.

    def __post_init__(self) -> None:
        has_floats = False
        for step in self.steps:
            if isinstance(step, Resize) and step.filter.startswith("pillow") and has_floats:
                raise InputError("Pillow's filters take the levels 0 to 255, so resizing must come before normalising")
            has_floats |= step.makes_floats
            per_channel = [step.fill] if isinstance(step, Pad) else []
            for values in [step.mean, step.std] if isinstance(step, Normalize) else per_channel:
                if len(values) not in (1, CHANNELS[self.colour]):
                    raise InputError(f"{list(values)} is not one number, nor one for each channel of {self.colour}")
            if isinstance(step, Normalize) and 0 in step.std:
                raise InputError("a standard deviation is 0")


def length(value: Any) -> int:
    if type(value) is not int or not 0 < value <= LONGEST_SIDE:
        raise InputError(f"{reprlib.repr(value)} is not a number of pixels from 1 to {LONGEST_SIDE:,}")
    return value


def pair(value: Any) -> Size:
    """Two lengths, in the order given. One stands for both."""
    first, second = value if isinstance(value, list | tuple) and len(value) == 2 else (value, value)
    return length(first), length(second)


def number(value: Any) -> float:
    """A number, or text such as `1./255.`, which Paddle's tools would give to `eval`."""
    if type(value) in (int, float, str):
        top, slash, bottom = str(value).partition("/")
        with suppress(ValueError, ZeroDivisionError):
            if math.isfinite(result := float(top) / float(bottom if slash else 1)):
                return result
    raise InputError(f"{reprlib.repr(value)} is not a number")


def levels(value: Any) -> Levels:
    return tuple(map(number, value if isinstance(value, list | tuple) else [value]))
