"""Instructions in words, as `--prepare` takes them: `rgb short=256 crop=224 scale=1/255`."""

import re

from oarlock.errors import InputError
from oarlock.images.instructions import CHANNELS, Instructions, length, levels, number, pair
from oarlock.images.resampling import FILTERS, Size
from oarlock.images.steps import Crop, Line, LongSide, Normalize, Pad, ShortSide, Step, Stretch

IMAGENET = "rgb short=256 crop=224 scale=1/255 mean=0.485,0.456,0.406 std=0.229,0.224,0.225"
_STEPS = ("resize", "short", "long", "line", "crop", "pad", "multiple", "scale", "mean", "std")


def parse(text: str) -> Instructions:
    """Steps apply in the order written. Settings may stand anywhere."""
    settings: dict[str, str] = {}
    words = []
    for word in re.sub(r"(?<!\S)imagenet(?!\S)", IMAGENET, text).split():
        name, _, value = word.partition("=")
        if name in _STEPS:
            words.append((name, value))
            continue
        setting, value = _setting(word)
        if settings.setdefault(setting, value) != value:
            raise InputError(f"the {setting} is both {settings[setting]} and {value}")
    if "colour" not in settings:
        raise InputError("say which colours the model takes: rgb, bgr or grey")
    if "scale" not in dict(words):
        raise InputError("say what to multiply the levels 0 to 255 by, as in scale=1/255 or scale=1")

    steps = []
    for name, value in words:
        try:
            steps.append(_step(name, value, settings.get("filter", "bilinear"), settings.get("fill", "0")))
        except InputError as error:
            raise InputError(f"{name}={value}: {error}") from None
    changing = tuple(step for step in steps if step != Normalize())  # `scale=1` leaves bytes as bytes.
    return Instructions(settings["colour"], changing, settings.get("layout"))


def _setting(word: str) -> tuple[str, str]:
    name, _, value = word.partition("=")
    if word in CHANNELS:
        return "colour", word
    if word in ("chw", "hwc"):
        return "layout", word
    if name == "filter" and value not in FILTERS:
        raise InputError(f"{value!r} is not one of the filters {', '.join(FILTERS)}")
    if name in ("filter", "fill"):
        return name, value
    known = ", ".join(["imagenet", *CHANNELS, *(f"{name}=" for name in (*_STEPS, "filter", "fill")), "chw", "hwc"])
    raise InputError(f"{word!r} is not a file, nor one of {known}")


def _step(name: str, value: str, filter: str, fill: str) -> Step:
    match name:
        case "resize":
            return Stretch(_size(value), filter=filter)
        case "short":
            return ShortSide(_length(value), filter=filter)
        case "long":
            return LongSide(_length(value), filter=filter)
        case "line":
            return Line(_size(value), widest=_size(value)[1], filter=filter)
        case "crop":
            return Crop(_size(value))
        case "pad":
            return Pad(_size(value), fill=levels(fill.split(",")))
        case "multiple":
            return Pad(multiple=_length(value), fill=levels(fill.split(",")))
        case "scale":
            return Normalize(scale=number(value))
        case "mean":
            return Normalize(mean=levels(value.split(",")))
    return Normalize(std=levels(value.split(",")))


def _length(text: str) -> int:
    return length(int(text) if text.isdecimal() and len(text) < 10 else text)


def _size(text: str) -> Size:
    """HEIGHTxWIDTH, or one length for both."""
    height, times, width = text.partition("x")
    return pair([_length(height), _length(width if times else height)])
