"""The file of a recipe: JSON, as docs/precision.md describes it."""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from oarlock.errors import FormatError
from oarlock.formats.atomic import replacing
from oarlock.formats.bounds import check_program_size
from oarlock.formats.files import FileBlob, read_bytes

FORMAT, VERSION = "oarlock recipe", 1
TYPES = ("int8", "bf16", "fp32")
ARRAYS = ("input_scales", "zero_points", "weight_scales", "biases")  # Of an int8 layer.
_FIGURES = ("tolerance", "error", "speedup")


@dataclass(frozen=True, eq=False)
class RecipeRecord:
    model: str  # The digest of the program and the weights that it is for.
    types: Mapping[str, str]  # By the name of what each layer writes, in the program's order.
    arrays: Mapping[str, Mapping[str, np.ndarray]]  # Of the int8 layers, in float32.
    tolerance: float
    error: float
    speedup: float

    @property
    def checksum(self) -> str:
        """Of the contents and not of the text, so that another program may lay the JSON out again."""
        with np.errstate(over="ignore"):
            figures = np.array([getattr(self, name) for name in _FIGURES], "<f4")
        digest = hashlib.sha256(self.model.encode() + figures.tobytes())
        for name in sorted(self.types):
            digest.update(json.dumps([name, self.types[name]]).encode())
            for key in ARRAYS if name in self.arrays else ():
                digest.update((self.arrays[name][key] + np.float32(0)).astype("<f4").tobytes())  # -0 is 0.
        return digest.hexdigest()


def write_recipe(path: Path, record: RecipeRecord) -> None:
    head = {"format": FORMAT, "version": VERSION, "model": record.model, "checksum": record.checksum}
    head |= {name: getattr(record, name) for name in _FIGURES}
    layers = []
    for name, type_ in record.types.items():
        arrays = {key: list(map(_shortest, array)) for key, array in record.arrays.get(name, {}).items()}
        layers.append(f"  {json.dumps(name)}: {json.dumps({'type': type_, **arrays})}")
    lines = [f" {json.dumps(key)}: {json.dumps(value)}," for key, value in head.items()]
    with replacing(path) as file:
        file.write("\n".join(["{", *lines, ' "layers": {', ",\n".join(layers), " }", "}", ""]).encode())


def _shortest(x: np.float32) -> float:
    """The fewest digits that give the same float32. `str` would follow NumPy's print options."""
    return float(np.format_float_scientific(x, unique=True))


def read_recipe(path: Path) -> RecipeRecord:
    blob = FileBlob(path)
    check_program_size(blob.size, blob.label)
    try:
        document = json.loads(read_bytes(blob, 0, blob.size))
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{path} is not a recipe, or is damaged: {error}") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise FormatError(f"{path} is not a recipe; `oarlock quantize` makes one")
    if (version := document.get("version")) != VERSION:
        if isinstance(version, int | float) and version > VERSION:
            raise FormatError(f"{path} is a recipe of version {version}, but this oarlock reads {VERSION}; upgrade it")
        raise FormatError(f"the recipe {path} is damaged: its version is {version!r}")
    try:
        record = _record(document)
        if record.checksum != document["checksum"]:
            raise ValueError("its checksum does not match its contents")
    except KeyError as error:
        raise FormatError(f"the recipe {path} is damaged: it lacks {error}") from None
    except (ValueError, TypeError, AttributeError, OverflowError) as error:
        raise FormatError(f"the recipe {path} is damaged: {error}") from None
    return record


def _record(document: dict[str, Any]) -> RecipeRecord:
    types, arrays = {}, {}
    for name, layer in document["layers"].items():
        if layer["type"] not in TYPES:
            raise ValueError(f"the layer {name!r} has the unknown type {layer['type']!r}")
        types[name] = layer["type"]
        if layer["type"] == "int8":
            arrays[name] = _arrays(name, layer)
    figures = [float(document[name]) for name in _FIGURES]
    if not all(map(math.isfinite, figures)):
        raise ValueError("one of its figures is not finite")
    return RecipeRecord(document["model"], types, arrays, *figures)


def _arrays(name: str, layer: dict[str, Any]) -> dict[str, np.ndarray]:
    with np.errstate(over="ignore"):
        inputs, points, weights, biases = arrays = [np.array(layer[key], np.float32) for key in ARRAYS]
    fit = inputs.ndim == weights.ndim == 1 and (points.shape, biases.shape) == (inputs.shape, weights.shape)
    if not (fit and all(np.isfinite(array).all() for array in arrays)):
        raise ValueError(f"the lists of the layer {name!r} do not fit together")
    if not ((inputs > 0).all() and (weights > 0).all() and np.isin(points, np.arange(256)).all()):
        raise ValueError(f"a scale or a zero point of the layer {name!r} is out of range")
    return dict(zip(ARRAYS, arrays))
