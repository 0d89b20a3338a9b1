"""The batches of a training run. Which one a step gets depends only on its number, so a run can be resumed."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from oarlock import FormatError, InputError
from oarlock.cli.arrays import Feed
from oarlock.cli.training.files import npz_files, read_named
from oarlock.importers.source import Source
from oarlock.runtime.feeds import shown
from oarlock.training.finetuning import Step
from oarlock.training.objectives import LABEL


class Batches:
    """Those in a .npz file, or in a folder's .npz files in the order of their names, over and over.

    A file holds one batch, or several if its arrays have one more axis, in front, than the program's variables.
    """

    def __init__(self, path: Path, source: Source) -> None:
        self._shapes = {name: spec.shape for name, spec in source.variables.items() if spec.shape is not None}
        self._has_free_label = isinstance(source, Step)
        self._loaded: tuple[Path, list[Feed]] | None = None  # Only one file is in memory at a time.
        self._places: list[tuple[Path, int]] = []
        self.names: set[str] = set()  # Of the arrays in any batch.
        self.nonzero: set[str] = set()  # Of those that are ever anything but 0.
        for file in npz_files(path):
            for n, batch in enumerate(self._read(file)):
                self._places.append((file, n))
                self.names.update(batch)
                self.nonzero.update(name for name in batch.keys() - self.nonzero if np.count_nonzero(batch[name]))
        if not self._places:
            raise InputError(f"{path} holds no batches: give a .npz file, or a folder of them")

    def __getitem__(self, step: int) -> Feed:
        file, n = self._places[step % len(self._places)]
        batches = self._read(file)
        if n >= len(batches):
            raise FormatError(f"{file} has changed since training began")
        return batches[n]

    def origin(self, step: int) -> str:
        return "batch {1} of {0}".format(*self._places[step % len(self._places)])

    def each_once(self) -> Iterator[tuple[str, Feed]]:
        """With each one's origin."""
        return ((self.origin(n), self[n]) for n in range(len(self._places)))

    def _read(self, file: Path) -> list[Feed]:
        if self._loaded is None or self._loaded[0] != file:
            self._loaded = file, self._split(file, read_named(file))
        return self._loaded[1]

    def _split(self, file: Path, arrays: Feed) -> list[Feed]:
        """An array without the extra axis goes into every batch."""
        known = {name: x for name, x in arrays.items() if name in self._shapes}
        stacked = {name: x for name, x in known.items() if x.ndim == len(self._shapes[name]) + 1 and x.shape != (1,)}
        inputs = stacked.copy()
        if stacked and self._has_free_label and LABEL in arrays:  # Its rank is open, so it goes the inputs' way.
            stacked[LABEL] = np.atleast_1d(arrays[LABEL])
        counts = {name: len(x) for name, x in stacked.items()}
        if len(set(counts.values())) > 1:
            raise InputError(f"the arrays in {file} hold different numbers of batches: {counts}")
        count = max(counts.values(), default=1)
        if count > 1:
            self._check_no_columns(file, inputs)
            self._check_no_rows_shared(file, inputs, {name: x for name, x in known.items() if name not in stacked})
        return [arrays | {name: x[n] for name, x in stacked.items()} for n in range(count)]

    def _check_no_columns(self, file: Path, stacked: Feed) -> None:
        """Labels of [N, 1], for an input of [?], may be N batches or one. The program would broadcast either."""
        if stacked and all(x.shape[-1] == 1 and self._shapes[name][-1:] == (None,) for name, x in stacked.items()):
            name, x = next(iter(stacked.items()))
            raise InputError(
                f"{file} is ambiguous: {self._described(name, x)}, so it is either {len(x)} batches, or one with a "
                "last axis too many; drop that axis, or save each batch in a file of its own"
            )

    def _check_no_rows_shared(self, file: Path, stacked: Feed, shared: Feed) -> None:
        """An array that has a row for each batch, and not for each of a batch's rows, was hardly meant for them all."""
        batched = {name: x for name, x in stacked.items() if self._shapes[name][:1] == (None,)}
        if not batched or any(x.shape[0] == x.shape[1] for x in batched.values()):
            return
        name, x = next(iter(batched.items()))
        for other, y in shared.items():
            if y.shape[:1] == x.shape[:1]:
                raise InputError(
                    f"{file} is ambiguous: {self._described(name, x)}, which makes {len(x)} batches, but "
                    f"{self._described(other, y)}, which makes one; give both an axis of batches, or neither"
                )

    def _described(self, name: str, array: np.ndarray) -> str:
        return f"{name!r} is {list(array.shape)} for an input of {shown(self._shapes[name])}"
