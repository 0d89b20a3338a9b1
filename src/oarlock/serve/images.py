"""Encoded images, which a request gives as a BYTES tensor in place of the input that takes them."""

from __future__ import annotations

import io
import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from oarlock.api.program import Program
from oarlock.engine.budget import Budget
from oarlock.errors import FormatError, InputError, OarlockError
from oarlock.serve.errors import Refusal

if TYPE_CHECKING:
    from oarlock.images import Preparation

_LOG = logging.getLogger("oarlock.serve")
_BYTES_FOR_A_PIXEL = 20  # While it is decoded. Pillow has four for each of the copies that transparency needs.


class ImageInputs:
    """The inputs of one model that take images. With `prepare`, which is `--prepare`, there must be one."""

    def __init__(self, program: Program, prepare: str | None) -> None:
        self._preparations: dict[str, Preparation] = {}
        self._obstacles: dict[str, str] = {}
        for spec in program.inputs:
            try:
                from oarlock.images import Preparation  # Late, since its extra may be missing.

                self._preparations[spec.name] = Preparation.for_model(program, prepare, spec.name)
            except OarlockError as error:
                self._obstacles[spec.name] = str(error)
        if prepare is not None and not self._preparations:
            raise InputError("; ".join(dict.fromkeys(self._obstacles.values())) or "--prepare: the model has no inputs")
        self.names = list(self._preparations)

    def prepared(self, inputs: Mapping[str, np.ndarray], budget: Budget) -> dict[str, np.ndarray]:
        """`inputs`, with arrays in place of the images."""
        arrays = {name: x for name, x in inputs.items() if not x.dtype.hasobject}
        for name in inputs.keys() - arrays.keys():
            feed = self._feed(self._preparation(name), inputs[name].ravel().tolist(), budget)
            if twice := feed.keys() & arrays.keys():
                raise Refusal(f"input {min(twice)!r} follows from the images in {name!r}, so leave it out")
            arrays |= feed
        return arrays

    def _preparation(self, name: str) -> Preparation:
        if name in self._preparations:
            return self._preparations[name]
        if obstacle := self._obstacles.pop(name, None):  # It names the server's files, so only the log gets it, once.
            _LOG.warning("a client sent images for %r: %s", name, obstacle)
        needs = "the `images` extra, and --prepare or the inference.yml that was exported with the model"
        advice = f"send them as {self.names[0]!r}" if self.names else f"for that the server needs {needs}"
        raise Refusal(f"input {name!r} is BYTES, but does not take encoded images; {advice}")

    def _feed(self, preparation: Preparation, images: list[bytes], budget: Budget) -> dict[str, np.ndarray]:
        name, feeds = preparation.input.name, list[dict[str, np.ndarray]]()
        for n, image in enumerate(images):
            budget.need(_BYTES_FOR_A_PIXEL * _pixels(image))
            try:
                feeds.append(preparation.feed(image, f"image {n} of input {name!r}"))
            except (FormatError, InputError) as error:
                raise Refusal(str(error)) from None
            budget.hold(feeds[n].values())
            if (shape := list(feeds[n][name].shape)) != (first := list(feeds[0][name].shape)):
                raise Refusal(f"image {n} is prepared as {shape}, but image 0 as {first}; send each by itself")
        if len(feeds) == 1:
            return feeds[0]
        if not feeds or feeds[0][name].ndim != 4:
            raise Refusal(f"input {name!r} cannot take {len(feeds)} images")
        budget.need(len(feeds) * feeds[0][name].nbytes)
        return {key: np.concatenate([feed[key] for feed in feeds]) for key in feeds[0]}


def _pixels(image: bytes) -> int:
    """By its header. A bad image has none, and decoding it says what is wrong."""
    from PIL import Image

    from oarlock.images.decoding import _FORMATS

    try:
        with Image.open(io.BytesIO(image), formats=_FORMATS) as opened:
            return opened.width * opened.height
    except Exception:  # Pillow passes on whatever a format's reader makes of the damage.
        return 0
