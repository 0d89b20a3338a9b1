"""From an encoded image to a model's feed."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image

from oarlock.api.program import Program, TensorSpec
from oarlock.errors import InputError, UnsupportedError
from oarlock.images import exported, words
from oarlock.images.decoding import decode
from oarlock.images.instructions import CHANNELS, Instructions
from oarlock.images.steps import Crop, Picture, checked_size
from oarlock.runtime.feeds import shown, unknown_name

Feed = dict[str, np.ndarray]

_GEOMETRY = ("im_shape", "scale_factor")  # The other inputs of PaddleDetection's models.
_ADVICE = f"give the steps, as in --prepare '{words.IMAGENET}'"


@dataclass(frozen=True)
class Preparation:
    """How one model takes images. Threads may share it, and it pickles."""

    instructions: Instructions
    input: TensorSpec  # The one that takes the image.
    geometry: tuple[TensorSpec, ...]  # Those that take its size and its zoom.
    channels_first: bool
    file: Path | None = field(compare=False)  # Where the instructions came from, unless they were words.

    @classmethod
    def for_model(cls, program: Program, prepare: str | None = None, input: str | None = None) -> Preparation:
        """`prepare` is `--prepare`: words, or a YAML file. Without it, the file is the one beside the model.

        `input` names the input for the image, which is needed if several could be.
        """
        label = program._source.label
        if prepare is None:
            if not (file := exported.find_beside(Path(label))):
                raise InputError(
                    f"nothing says how to prepare images for {label}: put its {' or '.join(exported.NAMES)} beside it, "
                    f"name that file with --prepare FILE, or {_ADVICE}"
                )
        else:
            file = Path(prepare) if os.path.isfile(prepare) else None
        try:
            instructions = exported.read_instructions(exported.read_file(file)) if file else words.parse(prepare or "")
        except (InputError, UnsupportedError) as error:
            raise type(error)(f"{file}: {error}; {_ADVICE}" if file else f"--prepare: {error}") from None

        spec = _image_input(program.inputs, input, label)
        geometry = tuple(other for other in program.inputs if other.name in _GEOMETRY)
        if geometry and any(isinstance(step, Crop) for step in instructions.steps):
            raise InputError(f"{label} takes {geometry[0].name!r}, which cannot describe a cropped image")
        if spec.dtype.kind != "f" and (spec.dtype == np.int8 or any(x.makes_floats for x in instructions.steps)):
            raise InputError(f"input {spec.name!r} of {label} is {spec.dtype}, which cannot hold the prepared image")
        return cls(instructions, spec, geometry, _has_channels_first(instructions, spec), file)

    @property
    def names(self) -> list[str]:
        """The inputs that it fills, with the image's first."""
        return [spec.name for spec in (self.input, *self.geometry)]

    @property
    def checksum(self) -> str:
        """Changes with anything that changes a feed, and not with a file's comments or class names."""
        described = self.instructions.colour, self.instructions.steps, self.channels_first, self.names
        return hashlib.sha256(repr(described).encode()).hexdigest()

    def check_fills(self, program: Program) -> None:
        """For work that has nothing to feed but images."""
        if others := [spec.name for spec in program.inputs if spec.name not in self.names]:
            raise InputError(f"{program._source.label} also takes {others}, which an image does not give")

    def feed(self, data: bytes, label: str = "the image") -> Feed:
        """A batch of one, from an image file's bytes. A bad image is a `FormatError` or an `InputError`."""
        return self.feed_decoded(decode(data, label), label)

    def feed_decoded(self, image: Image.Image, label: str) -> Feed:
        try:
            picture = self._prepared(image)
        except InputError as error:
            raise InputError(f"cannot prepare {label}: {error}") from None
        x = picture.pixels.transpose(2, 0, 1) if self.channels_first else picture.pixels
        shape = self.input.shape or (None,) * 4
        x = x[None] if len(shape) == 4 else x
        if any(wanted not in (None, size) for wanted, size in zip(shape[-3:], x.shape[-3:])):
            raise InputError(f"{label} is prepared as {list(x.shape)}, but input {self.input.name!r} is {shown(shape)}")
        figures = dict(zip(_GEOMETRY, (picture.resized, picture.zoom)))
        geometry = {spec.name: np.array([figures[spec.name]], spec.dtype) for spec in self.geometry}
        return {self.input.name: np.array(x, self.input.dtype, order="C"), **geometry}

    def _prepared(self, image: Image.Image) -> Picture:
        colour = self.instructions.colour
        pixels = np.asarray(image.convert("L"))[..., None] if colour == "grey" else np.asarray(image)
        picture = Picture(pixels[..., ::-1] if colour == "bgr" else pixels, (image.height, image.width))
        for step in self.instructions.steps:
            picture = step(picture)
        checked_size(picture.size)
        return picture


def _image_input(specs: Sequence[TensorSpec], name: str | None, label: str) -> TensorSpec:
    names = [spec.name for spec in specs]
    if name is not None and name not in names:
        raise unknown_name(name, "input", names, names)
    possible = [spec for spec in specs if spec.name == name or (name is None and spec.name not in _GEOMETRY)]
    fitting = [
        spec for spec in possible if spec.dtype.kind in "fiu" and (spec.shape is None or len(spec.shape) in (3, 4))
    ]
    if not fitting:
        raise InputError(f"none of the inputs {[x.name for x in possible]} of {label} has the 3 or 4 axes of an image")
    if len(fitting) > 1:
        raise InputError(
            f"any of the inputs {[x.name for x in fitting]} of {label} could take the image; `run` takes NAME=FILE"
        )
    return fitting[0]


def _has_channels_first(instructions: Instructions, spec: TensorSpec) -> bool:
    count, (first, _, last) = CHANNELS[instructions.colour], (spec.shape or (None,) * 3)[-3:]
    sizes = {layout: size for layout, size in (("chw", first), ("hwc", last)) if instructions.layout in (None, layout)}
    fitting = [x for x, size in sizes.items() if size == count] or [x for x, size in sizes.items() if size is None]
    declared = f"input {spec.name!r} has {f'the shape {shown(spec.shape)}' if spec.shape else 'any shape'}"
    if not fitting:
        raise InputError(f"{declared}, which does not fit {instructions.colour} images as {' or '.join(sizes)}")
    if len(fitting) > 1:
        raise InputError(f"{declared}, which does not show where the channels go; add chw or hwc to --prepare")
    return fitting == ["chw"]
