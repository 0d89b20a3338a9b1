"""NumPy's .npy and .npz files."""

import io
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from oarlock.errors import FormatError
from oarlock.formats.atomic import replacing


def read_arrays(path: Path, data: bytes | None = None) -> np.ndarray | dict[str, np.ndarray]:
    """The array in a .npy file, or those in a .npz file by name. Nothing is unpickled.

    `data` is the file's bytes, if the caller has read them already.
    """
    try:
        with path.open("rb") if data is None else io.BytesIO(data) as file:
            contents = np.load(file, allow_pickle=False)
            return contents if isinstance(contents, np.ndarray) else {k: np.asarray(v) for k, v in contents.items()}
    except OSError as error:
        raise FormatError(f"cannot read {path}: {error.strerror or error}") from None
    except (MemoryError, OverflowError):
        raise FormatError(f"{path} holds an array that does not fit in memory") from None
    except Exception:  # NumPy passes on whatever its tokenizer or a decompressor makes of the damage.
        raise FormatError(f"{path} is damaged, or is not a .npy or .npz file of numbers") from None


def are_unnamed(arrays: Mapping[str, np.ndarray]) -> bool:
    """Whether the names are those that np.savez makes up."""
    return list(arrays) == [f"arr_{n}" for n in range(len(arrays))]


def by_name(names: Iterable[str], arrays: Iterable[np.ndarray]) -> dict[str, np.ndarray]:
    """A name that comes again gets `#` and its position: a model may give one variable twice."""
    named: dict[str, np.ndarray] = {}
    for n, (name, array) in enumerate(zip(names, arrays, strict=True)):
        while name in named:
            name = f"{name}#{n}"
        named[name] = array
    return named


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray], comment: bytes = b"") -> None:
    """As np.savez does, which would take an array named `file` for its own argument."""
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.comment = comment
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)


def read_comment(path: Path) -> bytes:
    """That of a .npz file. Anything else has none."""
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.comment
    except Exception:
        return b""
