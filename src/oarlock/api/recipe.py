"""Recipes: the number type of each layer of one model, and what `precision` may be."""

from __future__ import annotations

import hashlib
import os
from collections import Counter
from collections.abc import Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, TypeAlias, get_args

import numpy as np

from oarlock.api.paths import as_path
from oarlock.errors import InputError
from oarlock.importers.source import Source
from oarlock.ir.strips import strips, thickness_for
from oarlock.passes.precision import FloatType, LayerScales, Precision
from oarlock.runtime.variables import Variables

if TYPE_CHECKING:
    from oarlock.formats.recipe import RecipeRecord

PrecisionLike: TypeAlias = "str | os.PathLike[str] | Recipe | Precision"

FLOAT_TYPES: tuple[str, ...] = get_args(FloatType)


class Recipe:
    """From `quantize`. Give it, or the path of a saved one, as `precision`."""

    def __init__(self, record: RecipeRecord, label: str = "the recipe") -> None:
        self._record, self._label = record, label

    @staticmethod
    def load(path: str | os.PathLike[str]) -> Recipe:
        """Reads what `save` wrote. The file is not needed afterwards."""
        from oarlock.formats.recipe import read_recipe

        file = as_path(path)
        return Recipe(read_recipe(file), f"the recipe {file}")

    @property
    def error(self) -> float:
        """The distance from float32, as measured on the samples that set no scale."""
        return self._record.error

    @property
    def tolerance(self) -> float:
        return self._record.tolerance

    @property
    def speedup(self) -> float:
        """Over float32, on the machine that made the recipe."""
        return self._record.speedup

    @property
    def layers(self) -> Mapping[str, str]:
        """Each layer's type, "int8", "bf16" or "fp32", by the name of the variable that it writes."""
        return MappingProxyType(self._record.types)

    def save(self, path: str | os.PathLike[str]) -> None:
        """A failure leaves the old file."""
        from oarlock.formats.recipe import write_recipe

        write_recipe(as_path(path), self._record)

    def __repr__(self) -> str:
        counts = ", ".join(f"{count} in {type_}" for type_, count in Counter(self.layers.values()).most_common())
        return f"<oarlock.Recipe with an error of {self.error:.2g}; layers: {counts or 'none'}>"


def read_precision(precision: PrecisionLike) -> str | Recipe | Precision:
    """Reads the recipe that a path names, so that the file is no longer needed."""
    if isinstance(precision, Recipe | Precision) or (isinstance(precision, str) and precision in FLOAT_TYPES):
        return precision
    if not isinstance(precision, str | os.PathLike) or not os.path.exists(precision):
        shown = os.fspath(precision) if isinstance(precision, os.PathLike) else precision
        problem = f"precision must be 'fp32', 'bf16', 'fp16', a recipe or the path of one, not {shown!r}"
        if isinstance(shown, str):
            problem += "; `quantize` makes a recipe for int8" if shown == "int8" else ", and there is no such file"
        raise InputError(problem)
    return Recipe.load(precision)


def is_for(recipe: Recipe, source: Source, variables: Variables) -> bool:
    """Whether it was made for this program, with the weights that it has now."""
    return recipe._record.model == model_digest(source, variables)


def check_is_for(recipe: Recipe, source: Source, variables: Variables) -> None:
    if not is_for(recipe, source, variables):
        raise InputError(f"{recipe._label} was made for another program or other weights than {source.label} has")


def resolve_precision(precision: PrecisionLike, source: Source, variables: Variables) -> Precision:
    chosen = read_precision(precision)
    if isinstance(chosen, str):
        return Precision(chosen)  # type: ignore[arg-type]
    if isinstance(chosen, Precision):
        return chosen
    check_is_for(chosen, source, variables)
    record = chosen._record
    bf16_layers = frozenset(name for name, type_ in record.types.items() if type_ == "bf16")
    scales = {name: LayerScales(**arrays) for name, arrays in record.arrays.items()}
    return Precision("bf16" if bf16_layers else "fp32", bf16_layers, scales)


def model_digest(source: Source, variables: Variables) -> str:
    """docs/precision.md defines it, and saved recipes hold it."""
    digest = hashlib.sha256(source.program_digest())
    for name in sorted(set(source.persistables) - source.written):  # A model's own state changes with every run.
        if entry := variables.find(name) or source.weights.get(name):
            is_matrix = len(entry.shape) == 2
            for _, _, part in strips(entry, thickness_for(entry)) if is_matrix else [(0, 0, entry.read())]:
                digest.update(np.ascontiguousarray(part).ravel().view(np.uint8).data)
    return digest.hexdigest()
