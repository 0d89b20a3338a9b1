"""Programs: parsed files that any number of executors can run."""

from __future__ import annotations

import os
from dataclasses import dataclass, field

import numpy as np

from oarlock import importers
from oarlock.importers.source import Source

File = str | os.PathLike[str] | bytes


@dataclass(frozen=True)
class TensorSpec:
    """An input or an output. `None` marks a free size, or in place of the shape a rank that the file leaves open.

    `lod_level` counts its levels of offsets, if it is `Packed`.
    """

    name: str
    dtype: np.dtype
    shape: tuple[int | None, ...] | None
    lod_level: int = field(default=0, repr=False, compare=False)


class Program:
    """A saved program, from `load_program`. It never changes, and pickles with its weights."""

    def __init__(self, source: Source) -> None:
        self._source = source

    @property
    def inputs(self) -> list[TensorSpec]:
        return [TensorSpec(spec.name, spec.dtype, spec.shape, spec.lod_level) for spec in self._source.inputs]

    @property
    def outputs(self) -> list[TensorSpec]:
        return [TensorSpec(spec.name, spec.dtype, spec.shape, spec.lod_level) for spec in self._source.outputs]

    def __repr__(self) -> str:
        return f"<oarlock.Program {self._source.label!r}: {self._source.op_counts.total()} ops>"


def load_program(path: File) -> Program:
    """Opens a program of any kind, training included, from a path or from its bytes.

    A model's weights come along if they are beside it. They fill in the variables that an executor's scope lacks.
    """
    source = importers.open_source(path, with_weights="if found")
    source.check_supported()
    return Program(source)
