"""From what the user names to a `Source`: finds the files, and tells the format from their content."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Literal, TypeAlias

from oarlock.errors import FormatError, InputError
from oarlock.formats.bounds import check_program_size
from oarlock.formats.files import Blob, FileBlob, MemoryBlob, read_bytes
from oarlock.formats.foreign import HEAD, looks_like_parameters, refuse_foreign
from oarlock.importers.source import Source

Location: TypeAlias = "str | os.PathLike[str] | bytes"

_SUFFIXES = (".json", ".pdmodel", ".mindir", ".onnx")  # In order of preference, where one model has two formats.
_BARE_NAMES = ("__model__", "model")

_JSON = re.compile(rb"(\xef\xbb\xbf|\xff\xfe|\xfe\xff\x00)?[\s\x00]*\{[\s\x00]*[\"}]")
_PROGRAM_DESC = re.compile(rb"\x0a[\x80-\xff]{0,4}[\x00-\x7f]\x08\x00\x10")  # Block 0, then its parent's number.
_ONNX = re.compile(rb"\x08[\x01-\x7f][\x12\x1a\x22\x28\x32\x3a\x42]")  # The format's version, then another field.


def open_source(
    model: Location, params: Location | None = None, *, with_weights: bool | Literal["if found"] = True
) -> Source:
    """`model` is a file, its bytes, a folder that holds one model, or Paddle's prefix without a suffix.

    `params` is Paddle's parameter file, its bytes, or a folder with a file for each variable. By default it is looked
    for beside the model. Without `with_weights` nothing is looked for, and persistables must come from the scope.
    With "if found", only a program that has outputs is given weights: others may share a folder with its export.
    """
    blob = _in_memory(model, "the model") or FileBlob(_find_model(_path(model)))
    head = _head(blob)
    if _PROGRAM_DESC.match(head) or _JSON.match(head):
        from oarlock.importers.paddle import open_paddle

        check_program_size(blob.size, blob.label)
        source = open_paddle(read_bytes(blob, 0, blob.size), blob.label, is_json=not _PROGRAM_DESC.match(head))
        if params is not None:
            source.attach(_open_parameters(params))
        elif source.stored and (with_weights is True or (with_weights and source.outputs)):
            if found := _find_parameters(blob, min(source.stored)):
                source.attach(_open_parameters(found))
            elif with_weights is True:
                source.attach(_presumed_folder(blob))
        return source
    if _ONNX.match(head):
        from oarlock.importers.onnx import open_onnx

        _check_no_parameters(params, blob, "an ONNX")
        return open_onnx(blob)
    refuse_foreign(head, blob.label)
    if looks_like_parameters(head):
        raise FormatError(f"{blob.label} holds Paddle weights but no program; give the .pdmodel or .json beside it")

    from oarlock.formats.mindir import looks_like_mindir

    if not looks_like_mindir(head):
        raise FormatError(
            f"{blob.label} is not a Paddle (.pdmodel, .json, __model__), MindSpore (.mindir) or ONNX model"
        )
    _check_no_parameters(params, blob, "a MindIR")

    from oarlock.importers.mindir import open_mindir

    return open_mindir(blob)


def _check_no_parameters(params: Location | None, model: Blob, kind: str) -> None:
    if params is not None:
        raise InputError(f"{model.label} is {kind} model, which names its own weights; leave `params` out")


def _in_memory(location: object, what: str) -> Blob | None:
    is_bytes = isinstance(location, bytes | bytearray | memoryview)
    return MemoryBlob(bytes(location), f"{what} given as bytes") if is_bytes else None  # type: ignore[call-overload]


def _path(location: object) -> Path:
    if not isinstance(location, str | os.PathLike):
        raise InputError(f"expected a path or bytes, but got {type(location).__name__}")
    return Path(os.fsdecode(location))


def _head(blob: Blob) -> bytes:
    return read_bytes(blob, 0, min(blob.size, HEAD))


def _files_in(folder: Path) -> list[Path]:
    try:
        return sorted(path for path in folder.iterdir() if os.path.isfile(path) and not path.name.startswith("._"))
    except (OSError, ValueError):
        return []


def _is_model(path: Path) -> bool:
    if path.suffix.lower() == ".json":  # Folders hold other JSON too, such as a configuration.
        blob = FileBlob(path)
        ends = _head(blob) + read_bytes(blob, max(blob.size - HEAD, 0), min(blob.size, HEAD))
        return b"base_code" in ends.replace(b"\0", b"")
    return path.suffix.lower() in _SUFFIXES or path.name.lower() in _BARE_NAMES


def _find_model(path: Path) -> Path:
    if os.path.exists(path) and not os.path.isdir(path):
        return path
    found = [file for file in _files_in(path) if _is_model(file)]
    found = found or [file for file in _files_in(path.parent) if file.stem == path.name and _is_model(file)]
    if not found:
        lacks = "holds no .pdmodel, .json, .mindir, .onnx or __model__ file"
        raise FormatError(f"{path} {lacks if os.path.isdir(path) else 'does not exist'}")
    found = [file for file in found if file.suffix.lower() != ".onnx"] or found  # An export yields to its original.
    if len({(file.stem, file.suffix.lower() == ".mindir") for file in found}) > 1:
        raise FormatError(f"{path} holds several models; name one of {', '.join(file.name for file in found)}")
    return min(found, key=lambda file: (*_SUFFIXES, "").index(file.suffix.lower()))


def _find_parameters(model: Blob, a_variable: str) -> Path | None:
    if model.path is None:
        return None
    folder = model.path.parent
    files = {file.name.lower(): file for file in _files_in(folder)}
    for name in (f"{model.path.name}.pdiparams", f"{model.path.stem}.pdiparams", "__params__", "params"):
        if os.path.isfile(folder / name) or name.lower() in files:
            return folder / name if os.path.isfile(folder / name) else files[name.lower()]
    return folder if os.path.lexists(folder / a_variable) else None


def _presumed_folder(model: Blob) -> Path:
    """Where a `__model__` file's weights should have been. Reading it says which one is missing."""
    if model.path is None:
        raise FormatError(f"{model.label} needs weights; give them as `params`")
    if model.path.suffix:
        raise FormatError(f"{model.label} needs weights, but {model.path.stem}.pdiparams is not beside it")
    return model.path.parent


def _open_parameters(params: Location) -> Blob | Path:
    blob = _in_memory(params, "the parameter file")
    if blob is None and os.path.isdir(_path(params)):
        return _path(params)
    blob = blob or FileBlob(_path(params))
    if blob.size:
        refuse_foreign(_head(blob), blob.label)
    return blob
