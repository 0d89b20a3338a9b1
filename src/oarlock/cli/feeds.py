"""The feeds that a command's arguments stand for: one of arrays, or one for each image."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import typer

from oarlock import InputError, Program
from oarlock.batch.inputs import image_files, is_image, read_bytes
from oarlock.cli.arrays import Feed, read_feed, split_argument

if TYPE_CHECKING:
    from PIL.Image import Image

    from oarlock.images import Preparation


class _Images(NamedTuple):
    """Those for one input."""

    files: list[Path]
    preparation: "Preparation"


class Feeds:
    """An argument is an image or a folder of them, with or without NAME=, or else one for `read_feed`.

    The arrays go with every image. If several inputs get images, the first of each go together, and so on.
    """

    def __init__(self, program: Program, arguments: list[str] | None, prepare: str | None) -> None:
        files: dict[str, list[Path]] = {}
        others = []
        for argument in arguments or ():
            name, path = split_argument(argument)
            if os.path.isdir(path) or is_image(path):
                files.setdefault(name, []).extend(image_files(path) if os.path.isdir(path) else [path])
            else:
                others.append(argument)
        if prepare is not None and not files:
            raise typer.BadParameter("it needs an image among the inputs", param_hint="--prepare")
        if len({len(some) for some in files.values()}) > 1:
            counts = {name or "unnamed": len(some) for name, some in files.items()}
            raise InputError(f"the inputs have different numbers of images: {counts}")

        self._images = [_Images(some, _preparation(program, prepare, name)) for name, some in files.items()]
        taken = [name for images in self._images for name in images.preparation.names]
        self._arrays = read_feed([spec for spec in program.inputs if spec.name not in taken], others)
        if twice := [name for name in taken if name in self._arrays or taken.count(name) > 1]:
            raise InputError(f"input {twice[0]!r} is given twice")

        self.images = self._images[0].files if files else []  # These two are the first input's.
        self.preparation = self._images[0].preparation if files else None
        self.count = len(self.images) or 1
        read = [file for images in self._images for file in (*images.files, images.preparation.file) if file]
        self.files = [*others, *map(str, read)]  # As `check_output` takes them.

    def read(self, number: int) -> tuple[Feed, "Image | None"]:
        """A feed, and its first image."""
        feed, first = dict(self._arrays), None
        for files, preparation in self._images:
            from oarlock.images.decoding import decode

            image = decode(read_bytes(files[number]), str(files[number]))
            feed |= preparation.feed_decoded(image, str(files[number]))
            first = first or image
        return feed, first


def _preparation(program: Program, prepare: str | None, name: str) -> "Preparation":
    from oarlock.images import Preparation  # Late, since arrays need neither it nor its extra.

    return Preparation.for_model(program, prepare, name or None)
