"""The note in each output that says which model and which input it came from, both by their content.

Names, sizes and times would not do: archives give different files the same ones.
"""

from __future__ import annotations

import hashlib
import io
import os
from pathlib import Path

from oarlock.api.recipe import Recipe
from oarlock.errors import FormatError
from oarlock.formats.arrays import read_comment
from oarlock.importers.source import Source

_SIGNATURE = b"oarlock batch "


def fingerprint(source: Source, precision: str | Recipe, seed: int | None, preparation: str | None) -> str:
    """Of the program's file, the weights and any recipe, wherever they are kept, and of any seed and preparation."""
    with open(source.label, "rb") as file:
        digest = hashlib.file_digest(file, "sha256")
    for _, weight in sorted(source.weights.items()):
        digest.update(weight.read().ravel().data)
    model = f"{digest.hexdigest()} {precision._record.checksum if isinstance(precision, Recipe) else precision}"
    settings = {"seed": seed, "preparation": preparation}
    return " ".join([model, *(f"{name}={value}" for name, value in settings.items() if value is not None)])


def stamp_for(model: str, data: io.BufferedIOBase) -> bytes:
    digest = hashlib.file_digest(data, "sha256")
    return _SIGNATURE + f"{model} {digest.hexdigest()}".encode()


def is_stamped(output: Path) -> bool:
    """Whether `batch` wrote it."""
    return os.path.isfile(output) and read_comment(output).startswith(_SIGNATURE)


def is_current(output: Path, model: str, input: Path) -> bool:
    try:
        with input.open("rb") as data:
            return read_comment(output) == stamp_for(model, data)
    except OSError as error:
        raise FormatError(f"cannot read it: {error.strerror}") from None
