"""Which files of a folder are still to be predicted.

Each output is written whole or not at all, and is stamped with the model and the input that it came from. So the
outputs themselves are the record of progress, and workers share nothing.
"""

from __future__ import annotations

import hashlib
import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from oarlock.errors import FormatError, InputError
from oarlock.formats.arrays import read_comment
from oarlock.formats.atomic import check_writable
from oarlock.importers.source import Source

_SIGNATURE = b"oarlock batch "


class Task(NamedTuple):
    input: Path
    output: Path
    stamp: bytes


class Outcome(NamedTuple):
    input: Path
    problem: str  # Empty if the output was written.


@dataclass
class Job:
    destination: Path
    tasks: list[Task] = field(default_factory=list)
    finished: int = 0  # By earlier runs.
    refused: list[Outcome] = field(default_factory=list)


def survey(source: Source, precision: str, inputs: Path, outputs: Path) -> Job:
    inputs, outputs = Path(os.path.realpath(inputs)), Path(os.path.realpath(outputs))
    if not os.path.isdir(inputs):
        raise FormatError(f"{inputs} is not a folder")
    if inputs.is_relative_to(outputs):
        raise InputError(f"the outputs in {outputs} could replace the inputs; give them a folder of their own")
    job = Job(outputs)
    if not (files := list(_array_files(inputs, job))):
        raise InputError(f"{inputs} holds no .npy or .npz files")
    make_folder(outputs)
    check_writable(outputs / "output.npz")

    model = f"{_fingerprint(source)} {precision}"
    owners: dict[Path, Path] = {}
    for file in files:
        output = outputs / file.relative_to(inputs).with_suffix(".npz")
        try:
            if owners.setdefault(output, file) != file:
                raise InputError(f"{owners[output].name} has the same output, {output}; rename one of them")
            task = Task(file, output, _stamp(model, file))
            if _is_finished(task):
                job.finished += 1
            else:
                job.tasks.append(task)
        except (FormatError, InputError) as error:
            job.refused.append(Outcome(file, str(error)))
    return job


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FormatError(f"cannot make the folder {folder}: {error.strerror}") from None


def _array_files(root: Path, job: Job) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        job.refused.append(Outcome(Path(error.filename), f"cannot list it: {error.strerror}"))

    for folder, folders, names in os.walk(root, onerror=refuse):
        folders[:] = sorted(name for name in folders if name[0] != "." and Path(folder, name) != job.destination)
        wanted = (name for name in sorted(names) if name[0] != "." and name.lower().endswith((".npy", ".npz")))
        yield from (Path(folder, name) for name in wanted)


def _fingerprint(source: Source) -> str:
    """Of the program's file and the weights, wherever they are kept."""
    with open(source.label, "rb") as file:
        digest = hashlib.file_digest(file, "sha256")
    for _, weight in sorted(source.weights.items()):
        digest.update(weight.read().ravel().data)
    return digest.hexdigest()


def _stamp(model: str, file: Path) -> bytes:
    try:
        status = file.stat()
    except OSError as error:
        raise FormatError(f"cannot read it: {error.strerror}") from None
    if not stat.S_ISREG(status.st_mode):
        raise FormatError("it is not a regular file")
    return _SIGNATURE + f"{model} {status.st_size} {status.st_mtime_ns}".encode()


def _is_finished(task: Task) -> bool:
    if not os.path.isfile(task.output):
        return False
    stamp = read_comment(task.output)
    if not stamp.startswith(_SIGNATURE):
        raise InputError(f"{task.output} is damaged, or was not written by oarlock batch; move it away")
    return stamp == task.stamp
