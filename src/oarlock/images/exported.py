"""The YAML files that PaddleX, PaddleClas, PaddleOCR and PaddleDetection export beside a model.

A rule is a method with the step's name in the file. Its keyword defaults are the tool's.
A step or a setting that is not named here is refused.
"""

import inspect
import re
import reprlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from oarlock.errors import FormatError, InputError, UnsupportedError
from oarlock.images import steps
from oarlock.images.instructions import IMAGENET_MEAN, IMAGENET_STD, Instructions, length, levels, number, pair
from oarlock.images.resampling import FILTERS

NAMES = ("inference.yml", "infer_cfg.yml")
_FOR_LABELS = re.compile(r"KeepKeys|\w+(Label|Box)Encode")  # Left over from evaluation. They do not touch the image.
_OPENCV_CODES = dict(enumerate(("nearest", "bilinear", "bicubic", "area", "lanczos")))
_WIDEST_LINE = 3200


def find_beside(model: Path) -> Path | None:
    return next((file for name in NAMES if (file := model.parent / name).is_file()), None)


def read_file(path: Path) -> dict[str, Any]:
    try:
        contents = yaml.safe_load(path.read_bytes())
    except OSError as error:
        raise FormatError(f"cannot read {path}: {error.strerror}") from None
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise FormatError(f"{path} is not plain YAML: {' '.join(str(error).split())}") from None
    if not isinstance(contents, dict):
        raise FormatError(f"{path} is not a YAML file of settings")
    return contents


def section(contents: Any, *keys: str) -> Any:
    """The value under nested keys, or None."""
    for key in keys:
        contents = contents.get(key) if isinstance(contents, dict) else None
    return contents


def read_instructions(contents: Mapping[str, Any]) -> Instructions:
    model_name = section(contents, "Global", "model_name")
    rules: _Rules
    if listed := section(contents, "Preprocess"):
        rules = _Detection(model_name)
    elif listed := section(contents, "PreProcess", "transform_ops"):
        rules = _ClasAndOcr(model_name)
    else:
        raise UnsupportedError("it lists no steps under Preprocess, or under PreProcess and transform_ops")
    for name, settings in _named(listed):
        if not _FOR_LABELS.fullmatch(name):
            rules.apply(name, settings)
    return Instructions(rules.colour, tuple(rules.steps), rules.layout)


def _named(listed: Any) -> Iterator[tuple[str, dict[Any, Any]]]:
    """A step is `{type: NAME, **settings}` or `{NAME: settings}`."""
    for entry in listed if isinstance(listed, list) else [None]:
        match entry:
            case {"type": str(name), **settings}:
                yield name, settings
            case dict() if len(entry) == 1 and isinstance(only := next(iter(entry.values())) or {}, dict):
                yield str(*entry), only
            case _:
                raise InputError(f"{reprlib.repr(entry or listed)} is not a step in a list")


class _Rules:
    def __init__(self, model_name: Any) -> None:
        self.paddlex_name = model_name if isinstance(model_name, str) else ""  # Only its exports have one.
        self.colour, self.layout = "rgb", "hwc"
        self.steps: list[steps.Step] = []

    def apply(self, name: str, settings: dict[str, Any]) -> None:
        if not (name[:1].isupper() and (rule := getattr(self, name, None))):
            raise UnsupportedError(f"the step {name} is not supported")
        try:
            inspect.signature(rule).bind(**settings)
        except TypeError as error:
            raise UnsupportedError(f"the step {name} is not supported with these settings: {error}") from None
        try:
            rule(**settings)
        except InputError as error:
            raise InputError(f"in the step {name}, {error}") from None


class _Detection(_Rules):
    """Sizes are height, then width."""

    def Resize(self, target_size: Any, keep_ratio: bool, interp: Any) -> None:
        size, filter = pair(target_size), _filter(interp)
        within = steps.Within if self.paddlex_name else steps.ZoomWithin
        self.steps.append(within(*sorted(size), filter=filter) if keep_ratio else steps.Stretch(size, filter=filter))

    def NormalizeImage(
        self, mean: Any = IMAGENET_MEAN, std: Any = IMAGENET_STD, is_scale: bool = True, norm_type: Any = "mean_std"
    ) -> None:
        if _one_of("norm_type", norm_type, "mean_std", "none") == "none":
            mean, std = 0, 1
        self.steps.append(steps.Normalize(1 / 255 if is_scale else 1, levels(mean), levels(std)))

    def Pad(self, size: Any, fill_value: Any = None) -> None:
        default = 127.5 if self.paddlex_name else 114
        self.steps.append(steps.Pad(pair(size), fill=levels(default if fill_value is None else fill_value)))

    def PadStride(self, stride: Any) -> None:
        if number(stride) > 0:
            self.steps.append(steps.Pad(multiple=length(stride)))

    def Permute(self) -> None:
        self.layout = "chw"


class _ClasAndOcr(_Rules):
    """PaddleClas's sizes are width, then height. PaddleOCR's are the other way round."""

    def DecodeImage(
        self, img_mode: Any = "RGB", to_rgb: bool = True, channel_first: bool = False, ignore_orientation: bool = False
    ) -> None:
        _one_of("channel_first", channel_first, False)
        _one_of("ignore_orientation", ignore_orientation, False)
        self.colour = "rgb" if _one_of("img_mode", img_mode, "RGB", "BGR") == "RGB" and to_rgb else "bgr"

    def ResizeImage(
        self,
        size: Any = None,
        resize_short: Any = None,
        interpolation: Any = None,
        backend: Any = "cv2",
        return_numpy: bool = True,
    ) -> None:
        is_pillow = _one_of("backend", backend, "cv2", "pil", "PIL") != "cv2"
        filter = _filter("bilinear" if interpolation is None else interpolation, is_pillow)
        if resize_short:
            self.steps.append(steps.ShortSide(length(resize_short), filter=filter))
        else:
            self.steps.append(steps.Stretch(pair(size)[::-1], filter=filter))

    def CropImage(self, size: Any) -> None:
        self.steps.append(steps.Crop(pair(size)[::-1]))

    def NormalizeImage(
        self,
        scale: Any = 1 / 255,
        mean: Any = IMAGENET_MEAN,
        std: Any = IMAGENET_STD,
        order: Any = "",
        channel_num: Any = 3,
    ) -> None:
        """`order` only tells the tools where the channels are by now."""
        _one_of("channel_num", channel_num, 3)
        self.steps.append(steps.Normalize(number(scale), levels(mean), levels(std)))

    def ToCHWImage(self) -> None:
        self.layout = "chw"

    def DetResizeForTest(
        self,
        image_shape: Any = None,
        keep_ratio: bool = False,
        limit_side_len: Any = None,
        limit_type: Any = "min",
        resize_long: Any = None,
        max_side_limit: Any = 4000,
    ) -> None:
        resize: steps.Resize
        longest = length(max_side_limit)
        if image_shape is not None:
            _one_of("keep_ratio", keep_ratio, False)
            resize = steps.Stretch(pair(image_shape))
        elif limit_side_len is not None:
            resize = steps.Page(
                length(limit_side_len), _one_of("limit_type", limit_type, "max", "min", "resize_long"), longest
            )
        elif re.fullmatch(r"PP-OCRv\d+_[a-z]+_det", self.paddlex_name):  # PaddleX goes by the model's name.
            resize = steps.Page(length(resize_long or 960), "max", longest)
        elif self.paddlex_name or resize_long is None:
            resize = steps.Page(length(resize_long or 736), "min", longest)
        else:
            resize = steps.LongSide(length(resize_long), multiple=128)
        self.steps += [steps.PadTiny(), resize]

    def RecResizeImg(self, image_shape: Any, eval_mode: bool = False, padding: bool = True) -> None:
        """Deployed, a long line is always made wider, whatever `eval_mode` says."""
        _one_of("padding", padding, True)
        self._line(image_shape, _WIDEST_LINE)

    def ClsResizeImg(self, image_shape: Any) -> None:
        self._line(image_shape, None)

    def _line(self, image_shape: Any, widest: int | None) -> None:
        if not (isinstance(image_shape, list) and image_shape[:1] == [3]):
            raise InputError(f"{reprlib.repr(image_shape)} is not [3, height, width]")
        size = pair(image_shape[1:])
        self.steps += [steps.Line(size, widest or size[1]), steps.Normalize(1 / 255, (0.5,), (0.5,)), steps.Pad(size)]
        self.layout = "chw"

    def ResizeTableImage(self, max_len: Any, resize_bboxes: bool = False) -> None:
        self.steps.append(steps.LongSide(length(max_len), multiple=None if self.paddlex_name else 1))

    def PaddingTableImage(self, size: Any) -> None:
        self.steps.append(steps.Pad(pair(size)))


def _filter(value: Any, is_pillow: bool = False) -> str:
    name = value.lower() if isinstance(value, str) else ""
    if type(value) is int and not is_pillow:
        name = _OPENCV_CODES.get(value, "")
    name = "pillow-" * is_pillow + {"linear": "bilinear", "lanczos4": "lanczos"}.get(name, name)
    if name not in FILTERS:
        raise InputError(f"{reprlib.repr(value)} is not a supported interpolation")
    return name


def _one_of(setting: str, value: Any, *supported: Any) -> Any:
    if value not in supported:
        raise InputError(f"{setting} must be {' or '.join(map(repr, supported))}, not {reprlib.repr(value)}")
    return value
