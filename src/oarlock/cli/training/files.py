"""The files that hold a run's data."""

from pathlib import Path

import numpy as np

from oarlock import FormatError, InputError
from oarlock.cli.arrays import Feed
from oarlock.formats.arrays import read_arrays


def npz_files(path: Path) -> list[Path]:
    """A file itself, or a folder's in the order of their names."""
    try:
        if not path.is_dir():
            return [path]
        return sorted(file for file in path.iterdir() if file.suffix.lower() == ".npz" and file.name[0] != ".")
    except OSError as error:
        raise FormatError(f"cannot read {path}: {error.strerror}") from None


def read_named(file: Path) -> Feed:
    arrays = read_arrays(file)
    if isinstance(arrays, np.ndarray):
        raise InputError(f"{file} does not name its array; save it with np.savez(file, NAME=array)")
    return arrays
