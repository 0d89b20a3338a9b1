"""A folder of inputs: which files count, and what `predict` gets from each."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, NoReturn

from oarlock.api.model import Inputs
from oarlock.api.program import Program
from oarlock.errors import FormatError, InputError
from oarlock.formats.arrays import are_unnamed, read_arrays
from oarlock.packed import repacked

if TYPE_CHECKING:
    from oarlock.images import Preparation

OnError = Callable[[OSError], None]

_ARRAYS = (".npy", ".npz")
_IMAGES = (
    ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif", ".tif", ".tiff", ".bmp", ".gif",
    ".pbm", ".pgm", ".ppm", ".pnm",
    ".heic", ".heif",  # These cannot be decoded, but a phone's photographs must not be passed over in silence.
)  # fmt: skip


def refuse_folder(error: OSError) -> NoReturn:
    raise FormatError(f"cannot list {error.filename}: {error.strerror}")


class Listing(NamedTuple):
    files: list[Path]  # In sorted order: all arrays, or all images.
    are_images: bool
    remark: str  # For the user, if files of the other kind were left out.

    def preparation(self, program: Program, prepare: str | None) -> Preparation | None:
        if not self.are_images:
            return None
        from oarlock.images import Preparation  # Late, since arrays need neither it nor its extra.

        preparation = Preparation.for_model(program, prepare)
        preparation.check_fills(program)
        return preparation


def list_inputs(
    root: Path, wants_images: bool = False, on_error: OnError = refuse_folder, skipped: Path | None = None
) -> Listing:
    """The arrays if there are any, since images beside them are likely their originals or previews, or else images.

    `on_error` hears of each folder that cannot be listed.
    """
    if not os.path.isdir(root):
        raise FormatError(f"{root} is not a folder")
    files = list(visible_files(root, on_error, skipped))
    arrays, images = [x for x in files if x.name.lower().endswith(_ARRAYS)], list(filter(is_image, files))
    if arrays and not wants_images:
        remark = f"{root} holds arrays, so its images are left out; to take them instead, give --prepare"
        return Listing(arrays, False, remark if images else "")
    if not images:
        raise InputError(f"{root} holds no {'images' if wants_images else '.npy or .npz files, and no images'}")
    return Listing(images, True, "")


def image_files(root: Path) -> list[Path]:
    return list_inputs(root, wants_images=True).files


def is_image(file: Path) -> bool:
    return file.name.lower().endswith(_IMAGES)


def visible_files(root: Path, on_error: OnError = refuse_folder, skipped: Path | None = None) -> Iterator[Path]:
    for folder, folders, names in os.walk(root, onerror=on_error):
        folders[:] = sorted(name for name in folders if name[0] != "." and Path(folder, name) != skipped)
        yield from (Path(folder, name) for name in sorted(names) if name[0] != ".")


def check_regular(file: Path) -> None:
    """Opening a pipe could wait for ever."""
    try:
        is_regular = stat.S_ISREG(file.stat().st_mode)
    except OSError as error:
        raise FormatError(f"cannot read {file}: {error.strerror}") from None
    if not is_regular:
        raise FormatError(f"{file} is not a regular file")


def read_bytes(file: Path) -> bytes:
    check_regular(file)
    try:
        return file.read_bytes()
    except OSError as error:
        raise FormatError(f"cannot read {file}: {error.strerror}") from None
    except MemoryError:
        raise FormatError(f"{file} does not fit in memory") from None


def parse_inputs(file: Path, data: bytes, preparation: Preparation | None) -> Inputs:
    """`data` is the file's bytes. It is an image if there is a `preparation`."""
    if preparation:
        return preparation.feed(data, str(file))
    contents = read_arrays(file, data)
    if not isinstance(contents, dict):
        return contents
    arrays = repacked(contents)
    return [*arrays.values()] if are_unnamed(arrays) else arrays
