"""The batches of a training run. Which one a step gets depends only on its number, so a run can be resumed."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from oarlock import FormatError, InputError, TensorSpec
from oarlock.cli.arrays import Feed
from oarlock.formats.arrays import read_arrays


class Batches:
    """Those in a .npz file, or in a folder's .npz files in the order of their names, over and over.

    A file holds one batch, or several if its arrays have one more axis, in front, than the program's inputs.
    """

    def __init__(self, path: Path, inputs: Sequence[TensorSpec]) -> None:
        self._ranks = {spec.name: len(spec.shape) for spec in inputs if spec.shape is not None}
        self._loaded: tuple[Path, list[Feed]] | None = None  # Only one file is in memory at a time.
        self._places = [(file, n) for file in _files(path) for n in range(len(self._read(file)))]
        if not self._places:
            raise InputError(f"{path} holds no batches: --feed takes a .npz file, or a folder of them")

    def __getitem__(self, step: int) -> Feed:
        file, n = self._places[step % len(self._places)]
        batches = self._read(file)
        if n >= len(batches):
            raise FormatError(f"{file} has changed since training began")
        return batches[n]

    def origin(self, step: int) -> str:
        return "batch {1} of {0}".format(*self._places[step % len(self._places)])

    def _read(self, file: Path) -> list[Feed]:
        if self._loaded is None or self._loaded[0] != file:
            arrays = read_arrays(file)
            if isinstance(arrays, np.ndarray):
                raise InputError(f"{file} does not name its array; save it with np.savez(file, NAME=array)")
            self._loaded = file, self._split(file, arrays)
        return self._loaded[1]

    def _split(self, file: Path, arrays: Feed) -> list[Feed]:
        """An array without the extra axis goes into every batch."""
        counts = {name: len(x) for name, x in arrays.items() if x.ndim - 1 == self._ranks.get(name) and x.shape != (1,)}
        if len(set(counts.values())) > 1:
            raise InputError(f"the arrays in {file} hold different numbers of batches: {counts}")
        count = max(counts.values(), default=1)
        return [arrays | {name: arrays[name][n] for name in counts} for n in range(count)]


def _files(path: Path) -> list[Path]:
    try:
        if not path.is_dir():
            return [path]
        return sorted(file for file in path.iterdir() if file.suffix.lower() == ".npz" and file.name[0] != ".")
    except OSError as error:
        raise FormatError(f"cannot read {path}: {error.strerror}") from None
