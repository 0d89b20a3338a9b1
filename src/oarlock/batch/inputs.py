"""A folder of inputs: which files count, and what `predict` gets from each."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Iterator
from pathlib import Path

from oarlock.api.model import Inputs
from oarlock.errors import FormatError, InputError
from oarlock.formats.arrays import are_unnamed, read_arrays
from oarlock.packed import repacked


def input_files(root: Path, on_error: Callable[[OSError], None], skipped: Path | None = None) -> list[Path]:
    """In sorted order. `on_error` hears of each folder that cannot be listed."""
    if not os.path.isdir(root):
        raise FormatError(f"{root} is not a folder")
    if not (files := list(_array_files(root, on_error, skipped))):
        raise InputError(f"{root} holds no .npy or .npz files")
    return files


def _array_files(root: Path, on_error: Callable[[OSError], None], skipped: Path | None) -> Iterator[Path]:
    for folder, folders, names in os.walk(root, onerror=on_error):
        folders[:] = sorted(name for name in folders if name[0] != "." and Path(folder, name) != skipped)
        wanted = (name for name in sorted(names) if name[0] != "." and name.lower().endswith((".npy", ".npz")))
        yield from (Path(folder, name) for name in wanted)


def check_regular(file: Path) -> None:
    """Opening a pipe could wait for ever."""
    try:
        is_regular = stat.S_ISREG(file.stat().st_mode)
    except OSError as error:
        raise FormatError(f"cannot read {file}: {error.strerror}") from None
    if not is_regular:
        raise FormatError(f"{file} is not a regular file")


def read_inputs(file: Path, data: bytes | None = None) -> Inputs:
    """`data` is the file's bytes, if the caller has read them already."""
    contents = read_arrays(file, data)
    if not isinstance(contents, dict):
        return contents
    arrays = repacked(contents)
    return [*arrays.values()] if are_unnamed(arrays) else arrays
