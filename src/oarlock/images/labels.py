"""The names of a model's classes."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from oarlock.errors import FormatError
from oarlock.formats.atomic import replacing
from oarlock.images import exported

_TUNED = ".labels.txt"


class Labels(NamedTuple):
    names: Sequence[str]
    file: Path

    def fit(self, class_count: int) -> bool:
        """Names that are one short may all be one off. Only `finetune` is known to leave the last classes unused."""
        return len(self.names) == class_count or (len(self.names) < class_count and self.file.name.endswith(_TUNED))


class Notes(NamedTuple):
    """What a model's files say about its outputs."""

    labels: Labels | None
    settings: Mapping[str, Any]  # The exported file's contents, or nothing.


def find_notes(model: Path, params: Path | None, exported_file: Path | None, labels: Path | None) -> Notes:
    """Names that were asked for come first, then those that were saved with tuned weights, then the export's."""
    settings: Mapping[str, Any] = {}
    if exported_file := exported_file or exported.find_beside(model):
        with suppress(FormatError):  # Then --prepare stands in for it, or this would not have been reached.
            settings = exported.read_file(exported_file)
    if not labels and (tuned := labels_beside(params or model)).is_file():
        labels = tuned
    if labels:
        return Notes(read_labels(labels), settings)
    names = settings.get("label_list") or post_process(settings, "label_list")
    return Notes(Labels(as_texts(names), exported_file) if exported_file and as_texts(names) else None, settings)


def post_process(settings: Mapping[str, Any], key: str) -> Any:
    """PaddleOCR puts a setting right under PostProcess, and PaddleClas under the name of a step there."""
    outer = settings.get("PostProcess")
    places = [outer, *outer.values()] if isinstance(outer, dict) else []
    return next((place[key] for place in places if isinstance(place, dict) and key in place), None)


def as_texts(items: Any) -> list[str]:
    is_flat = isinstance(items, list) and all(isinstance(item, str | int | float) for item in items)
    return list(map(str, items)) if is_flat else []


def labels_beside(weights: Path) -> Path:
    return weights.parent / (weights.stem + _TUNED)


def read_labels(file: Path) -> Labels:
    """A name on each line. If every line starts with its own number, as in PaddleClas, the name is what follows."""
    try:
        lines = file.read_text(encoding="utf-8-sig").split("\n")
    except OSError as error:
        raise FormatError(f"cannot read {file}: {error.strerror}") from None
    except UnicodeError:
        raise FormatError(f"{file} is not UTF-8 text, with a class's name on each line") from None
    while lines and not lines[-1].strip():
        lines.pop()
    if not lines:
        raise FormatError(f"{file} names no classes")
    is_numbered = all(line.startswith(f"{n} ") for n, line in enumerate(lines))
    return Labels([line.partition(" ")[2] for line in lines] if is_numbered else lines, file)


def write_labels(file: Path, names: Sequence[str]) -> None:
    with replacing(file) as stream:
        stream.write("".join(f"{n} {name}\n" for n, name in enumerate(names)).encode(errors="backslashreplace"))
