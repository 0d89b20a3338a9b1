"""Plain samples, cut into batches. Which ones a step gets depends only on its number and the seed."""

import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path

import numpy as np

from oarlock import FormatError, InputError
from oarlock.batch.inputs import is_image, visible_files
from oarlock.cli.arrays import Feed
from oarlock.cli.training.files import npz_files, read_named
from oarlock.importers.source import Declared
from oarlock.packed import OFFSETS
from oarlock.runtime.feeds import shown

_MOST_IN_MEMORY = 2**30  # Bytes of one input's samples. More go to a temporary file.
_SAMPLES_SHOWN = 8


def holds_images(path: Path) -> bool:
    """Whether it is a folder with images somewhere under it, and no .npz files of its own."""
    return os.path.isdir(path) and not npz_files(path) and any(map(is_image, visible_files(path)))


class _Column:
    """One input's samples. A shuffled batch takes from every file, which a .npz file is too slow to open for."""

    def __init__(self, first: np.ndarray) -> None:
        self.dtype, self.shape = first.dtype, first.shape[1:]
        self._file = tempfile.SpooledTemporaryFile(_MOST_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def append(self, samples: np.ndarray) -> None:
        self._file.write(_bytes_of(np.ascontiguousarray(samples)))

    def take(self, numbers: np.ndarray) -> np.ndarray:
        samples = np.empty((len(numbers), *self.shape), self.dtype)
        for n, number in enumerate(numbers.tolist()):
            sample = _bytes_of(samples[n : n + 1])
            self._file.seek(number * len(sample))
            self._file.readinto(sample)
        return samples


def _bytes_of(array: np.ndarray) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


class Samples:
    """Those in a .npz file, or in a folder's. Each epoch takes them all once, and a batch may span two epochs.

    An array's first axis counts samples, unless the file holds one sample without that axis. An array that has no
    room for the batch, such as a learning rate, goes into every batch. With no `seed`, nothing is shuffled.
    `contents` are the files under `path` and their arrays, where they are not .npz files.
    """

    def __init__(
        self,
        path: Path,
        variables: Mapping[str, Declared],
        batch_size: int,
        seed: int | None,
        contents: Iterable[tuple[Path, Feed]] | None = None,
    ) -> None:
        self._path, self._batch_size, self._seed = path, batch_size, seed
        self._shapes = {name: spec.shape for name, spec in variables.items() if spec.shape is not None}
        self._columns: dict[str, _Column] = {}
        self._shared: Feed = {}
        self._order = lru_cache(2)(self._shuffled)
        self.count = 0
        self.names: set[str] = set()
        self.nonzero: set[str] = set()
        for file, arrays in contents or ((file, read_named(file)) for file in npz_files(path)):
            self._add(file, arrays)
        if not self.count:
            raise InputError(f"{path} holds no samples: give a .npz file, or a folder of them")

    def __getitem__(self, step: int) -> Feed:
        return self._batch(self._numbers(step))

    def origin(self, step: int) -> str:
        return self._described(self._numbers(step))

    def each_once(self) -> Iterator[tuple[str, Feed]]:
        """In order, with each batch's origin. The last is short, or left out if the program takes only one size."""
        for first in range(0, self.count - self.left_out, self._batch_size):
            numbers = np.arange(first, min(first + self._batch_size, self.count))
            yield self._described(numbers), self._batch(numbers)

    @property
    def left_out(self) -> int:
        is_fixed = any(self._shapes.get(name, (None,))[0] is not None for name in self._columns)
        return self.count % self._batch_size if is_fixed else 0

    def origins_of_nan(self, step: int) -> str:
        numbers = self._numbers(step)
        arrays = (column.take(numbers).reshape(len(numbers), -1) for column in self._columns.values())
        return self._described(numbers[~np.all([np.isfinite(x).all(1) for x in arrays], 0)])

    def _batch(self, numbers: np.ndarray) -> Feed:
        return {name: column.take(numbers) for name, column in self._columns.items()} | self._shared

    def _numbers(self, step: int) -> np.ndarray:
        epochs, places = np.divmod(np.arange(step * self._batch_size, (step + 1) * self._batch_size), self.count)
        if self._seed is None:
            return places
        return np.concatenate([self._order(epoch)[places[epochs == epoch]] for epoch in np.unique(epochs).tolist()])

    def _shuffled(self, epoch: int) -> np.ndarray:
        """NumPy promises to keep a bit generator's stream, but not what `permutation` makes of it."""
        return np.argsort(np.random.PCG64([self._seed or 0, epoch]).random_raw(self.count), kind="stable")

    def _described(self, numbers: np.ndarray) -> str:
        listing = ", ".join(map(str, numbers[:_SAMPLES_SHOWN])) + ", ..." * (len(numbers) > _SAMPLES_SHOWN)
        return f"sample{'s' * (len(numbers) > 1)} {listing} of {self._path}"

    def _add(self, file: Path, arrays: Feed) -> None:
        columns, shared = self._sorted_out(file, arrays)
        counts = {name: len(x) for name, x in columns.items()}
        if len(set(counts.values())) > 1:
            raise InputError(f"the arrays in {file} hold different numbers of samples: {counts}")
        if not self._columns:
            self._columns, self._shared = {name: _Column(x) for name, x in columns.items()}, shared
            self.names = set(arrays)
        self._check_like_the_first(file, columns, shared)
        try:
            for name, samples in columns.items():
                self._columns[name].append(samples)
        except OSError as error:
            raise FormatError(f"cannot copy {file} to {tempfile.gettempdir()}: {error.strerror}") from None
        self.count += max(counts.values())
        self.nonzero.update(name for name in arrays.keys() - self.nonzero if np.count_nonzero(arrays[name]))

    def _sorted_out(self, file: Path, arrays: Feed) -> tuple[Feed, Feed]:
        """The arrays of samples, and those for every batch."""
        if packed := [name for name in arrays if OFFSETS in name]:
            raise InputError(f"{file} holds packed sequences ({packed[0]!r}), which --batch-size cannot cut")
        shapes = {name: self._shapes.get(name, (None,)) for name in arrays}
        batched = {name for name, shape in shapes.items() if shape[:1] in ((None,), (self._batch_size,))}
        for name, shape in shapes.items():
            if name not in batched and (arrays[name].size > 1 or shape not in ((), (1,))):
                self._check_fits_whole(file, name, arrays[name], has_samples=bool(batched & self._shapes.keys()))
        if not batched:
            raise InputError(f"{file} holds no array with a row for each sample")
        lacks_axis = {arrays[name].ndim == len(shapes[name]) - 1 for name in batched & self._shapes.keys()} == {True}
        columns = {name: x[None] if lacks_axis else x for name, x in arrays.items() if name in batched}
        if scalars := [name for name, x in columns.items() if not x.ndim]:
            raise InputError(f"{scalars[0]!r} in {file} is one number, and has no row for each sample")
        return columns, {name: x for name, x in arrays.items() if name not in batched}

    def _check_fits_whole(self, file: Path, name: str, array: np.ndarray, has_samples: bool) -> None:
        shape = self._shapes[name]
        if not has_samples or array.shape[:1] != shape[:1]:
            advice = f"; give --batch-size {shape[0]}" if shape else ""
            raise InputError(
                f"{name!r} in {file} cannot be cut into batches of {self._batch_size}, "
                f"since the program takes it as {shown(shape)}{advice}"
            )

    def _check_like_the_first(self, file: Path, columns: Feed, shared: Feed) -> None:
        if (names := {*columns, *shared}) != self.names:
            raise InputError(f"{file} holds {sorted(names)}, but the files before it hold {sorted(self.names)}")
        for name, x in columns.items():
            column = self._columns[name]
            if (x.dtype, x.shape[1:]) != (column.dtype, column.shape):
                raise InputError(
                    f"a sample of {name!r} is {x.dtype}{list(x.shape[1:])} in {file}, but "
                    f"{column.dtype}{list(column.shape)} in the files before it; convert or pad them to be alike"
                )
        for name, x in shared.items():
            if not np.array_equal(x, self._shared[name]):
                raise InputError(f"{name!r} goes into every batch, but differs between {file} and the files before it")
