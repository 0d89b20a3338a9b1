"""Fine-tuning on folders of images, where each sub-folder's name is a class."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from oarlock import InputError, Program, Scope
from oarlock.batch.inputs import image_files, is_image, read_bytes, refuse_folder
from oarlock.cli.arrays import Feed
from oarlock.cli.outputs import is_same_file
from oarlock.cli.progress import working
from oarlock.cli.terminal import warn
from oarlock.cli.training.batches import Batches
from oarlock.cli.training.files import npz_files
from oarlock.cli.training.job import Job
from oarlock.cli.training.loop import Loop
from oarlock.cli.training.samples import Samples, holds_images
from oarlock.cli.training.weights import WeightsFile
from oarlock.formats.atomic import check_writable
from oarlock.images import Preparation
from oarlock.images.labels import Labels, find_notes, labels_beside, write_labels
from oarlock.importers.source import RANDOM_STATE, Source
from oarlock.training.finetuning import Step
from oarlock.training.objectives import LABEL

_SHOWN = 8


def loop_on_images(
    job: Job,
    main: Program,
    startup: Program,
    *,
    output: Path | None,
    params: Path | None,
    prepare: str | None,
    labels: Path | None,
) -> Loop:
    """`job.feed` is a folder of images. The held-out data may be one too."""
    step = main._source
    assert isinstance(step, Step) and job.feed
    model = Program(step.tapped)
    preparation = Preparation.for_model(model, prepare)
    preparation.check_fills(model)
    folders = {x: images_by_class(x) for x in (job.feed, job.held_out) if x and (x == job.feed or holds_images(x))}

    known = find_notes(Path(step.tapped.label), params, preparation.file, labels).labels
    shape = next((x.shape for x in model.outputs if x.name == step.tuning.output), None)
    count = shape[1] if shape and len(shape) == 2 else None
    names = number_classes(list(folders[job.feed]), known, bool(labels), count)
    images = {path: LabelledImages(by_class, names, preparation) for path, by_class in folders.items()}

    read = [
        *(file for some in images.values() for file in some.files),
        *(npz_files(job.held_out) if job.held_out else ()),
    ]
    others = list(filter(None, [*read, preparation.file, known and known.file, job.checkpoint, job.resume]))
    return ImageLoop(
        images, job, main, startup, NamedWeightsFile(output, step.tapped, others, names) if output else None
    )


def images_by_class(root: Path) -> dict[str, list[Path]]:
    try:
        entries = sorted(entry for entry in root.iterdir() if entry.name[0] != ".")
    except OSError as error:
        refuse_folder(error)
    if loose := [entry for entry in entries if is_image(entry) and not os.path.isdir(entry)]:
        raise InputError(f"{loose[0]} has no class; put each image in a sub-folder that is named after its class")
    if not (folders := list(filter(os.path.isdir, entries))):
        raise InputError(f"{root} holds no sub-folders of images, one for each class")
    if broken := [folder for folder in folders if {"\n", "\r"} & set(folder.name)]:
        raise InputError(f"{broken[0]} cannot name a class, since its name has a line break")
    return {folder.name: image_files(folder) for folder in folders}


def number_classes(folders: Sequence[str], labels: Labels | None, must_be_known: bool, count: int | None) -> list[str]:
    """The name of each class, by its number. `count` is how many the model has, if its file says."""
    if labels and count and not labels.fit(count):
        if must_be_known:
            raise InputError(f"{labels.file} names {len(labels.names)} classes, but the model has {count}")
        labels = None
    if labels and (unknown := [name for name in folders if name not in labels.names]) and must_be_known:
        raise InputError(f"the folder {unknown[0]!r} is not one of the classes in {labels.file}")
    if labels and not unknown:
        return list(labels.names)
    if count and set(folders) <= set(numbers := list(map(str, range(count)))):
        return numbers
    if count and len(folders) > count:
        raise InputError(f"there are folders for {len(folders)} classes, but the model has only {count}")
    if len(folders) < 2:
        raise InputError(f"there is only one class, {folders[0]!r}, and so nothing to tell it from")
    warn(f"numbering {len(folders)} new classes: {_some([f'{n} {name}' for n, name in enumerate(folders)])}")
    return list(folders)


def _some(items: Sequence[str]) -> str:
    return ", ".join(items[:_SHOWN]) + ", ..." * (len(items) > _SHOWN)


class LabelledImages:
    """One folder's images, prepared and with their classes' numbers."""

    def __init__(self, by_class: Mapping[str, list[Path]], names: Sequence[str], preparation: Preparation) -> None:
        numbers = {name: n for n, name in reversed(list(enumerate(names)))}
        if unknown := [files[0] for name, files in by_class.items() if name not in numbers]:
            raise InputError(f"{unknown[0]} is in a folder that names none of the classes being trained")
        self._numbers = {file: numbers[name] for name, files in by_class.items() for file in files}
        self._preparation = preparation
        self.files = list(self._numbers)

    def __iter__(self) -> Iterator[tuple[Path, Feed]]:
        for file, number in self._numbers.items():
            yield file, self._preparation.feed(read_bytes(file), str(file)) | {LABEL: np.array([number], np.int64)}


class _ImageSamples(Samples):
    def __init__(self, path: Path, source: Source, batch_size: int, seed: int | None, images: LabelledImages) -> None:
        super().__init__(path, source.variables, batch_size, seed, images)
        self._files = images.files

    def _described(self, numbers: np.ndarray) -> str:
        return _some([str(self._files[n]) for n in numbers])


class ImageLoop(Loop):
    """Takes the folders in `images` from there, and any other data as arrays."""

    def __init__(
        self,
        images: Mapping[Path, LabelledImages],
        job: Job,
        main: Program,
        startup: Program,
        weights: WeightsFile | None,
    ) -> None:
        self._images = images
        super().__init__(job, main, startup, weights)

    def _open(self, path: Path, shuffles: bool) -> Batches | Samples:
        if path not in self._images or not self._job.batch_size:
            return super()._open(path, shuffles)
        seed = int(self._executor.scope[RANDOM_STATE].view(np.uint64)[0]) if shuffles else None
        with working(f"preparing the images in {path}"):
            return _ImageSamples(path, self._executor._main._source, self._job.batch_size, seed, self._images[path])


class NamedWeightsFile(WeightsFile):
    """Saves the classes' names beside the weights, where `run` finds them before those of the export."""

    def __init__(self, path: Path, model: Source, others: Sequence[Path], names: Sequence[str]) -> None:
        super().__init__(path, model, others)
        if os.path.lexists(file := labels_beside(path)) and not os.path.lexists(path):
            raise InputError(f"the classes' names would replace {file}; move it away, or give -o another name")
        if any(is_same_file(file, other) for other in others):
            raise InputError(f"the classes' names would replace {file}, which this command uses; give -o another name")
        check_writable(file)
        self._names = names

    def save(self, scope: Scope) -> None:
        super().save(scope)
        write_labels(labels_beside(self._path), self._names)
