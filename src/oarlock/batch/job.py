"""Which files of a folder are still to be predicted.

Each output is written whole or not at all, and is stamped with the model and the input that it came from. So the
outputs themselves are the record of progress, and workers share nothing.
"""

from __future__ import annotations

import errno
import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from oarlock.api.program import Program
from oarlock.api.recipe import Recipe
from oarlock.batch.inputs import check_regular, list_inputs
from oarlock.batch.stamps import fingerprint, is_current, is_stamped
from oarlock.errors import FormatError, InputError
from oarlock.formats.atomic import check_writable
from oarlock.importers.source import Source

if TYPE_CHECKING:
    from oarlock.images import Preparation


class Task(NamedTuple):
    input: Path
    output: Path
    model: str  # Its fingerprint.
    preparation: Preparation | None  # For an image.


class Outcome(NamedTuple):
    input: Path
    problem: str  # Empty if the output was written.


@dataclass
class Job:
    destination: Path
    tasks: list[Task] = field(default_factory=list)
    finished: int = 0  # By earlier runs.
    refused: list[Outcome] = field(default_factory=list)
    remark: str = ""


def survey(
    source: Source,
    precision: str | Recipe,
    inputs: Path,
    outputs: Path,
    seed: int | None = None,
    prepare: str | None = None,
) -> Job:
    inputs, outputs = Path(os.path.realpath(inputs)), Path(os.path.realpath(outputs))
    if os.path.isdir(inputs) and inputs.is_relative_to(outputs):
        raise InputError(f"the outputs in {outputs} could replace the inputs; give them a folder of their own")
    job = Job(outputs)

    def refuse(error: OSError) -> None:
        job.refused.append(Outcome(Path(error.filename), f"cannot list it: {error.strerror}"))

    listing = list_inputs(inputs, prepare is not None, refuse, skipped=outputs)
    files, preparation, job.remark = listing.files, listing.preparation(Program(source), prepare), listing.remark
    make_folder(outputs)
    check_writable(outputs / "output.npz")

    model = fingerprint(source, precision, seed, preparation.checksum if preparation else None)
    input_identities = set(map(_identity, files)) - {None}
    owners: dict[Path, Path] = {}
    for file in files:
        output = outputs / file.relative_to(inputs).with_suffix(".npz")
        if owners.setdefault(output, file) != file:
            job.refused.append(
                Outcome(file, f"{owners[output].name} has the same output, {output}; rename one of them")
            )
        elif _identity(output) in input_identities:
            job.refused.append(Outcome(file, f"its output would replace {output}, which a link makes an input too"))
        else:
            _add(job, Task(file, output, model, preparation))
    return job


def failure(task: Task, problem: str) -> Outcome:
    """Renames the task's earlier output, if it has one, which would otherwise pass for this input's."""
    if not is_stamped(task.output):
        return Outcome(task.input, problem)
    stale = stale_place(task.output)
    try:
        if os.path.lexists(stale) and not is_stamped(stale):
            raise FileExistsError(errno.EEXIST, f"{stale.name} is in the way")
        task.output.replace(stale)
    except OSError as error:
        return Outcome(task.input, f"{problem}; {task.output} is stale, and cannot be renamed: {error.strerror}")
    return Outcome(task.input, f"{problem}; its earlier output is now {stale}")


def stale_place(output: Path) -> Path:
    return output.with_name(f"{output.name}.stale")


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FormatError(f"cannot make the folder {folder}: {error.strerror}") from None


def _add(job: Job, task: Task) -> None:
    try:
        if _is_finished(task):
            job.finished += 1
        else:
            job.tasks.append(task)
    except (FormatError, InputError) as error:
        job.refused.append(failure(task, str(error)))


def _identity(file: Path) -> tuple[int, int] | None:
    """The same through every link to the file."""
    try:
        status = file.stat()
    except OSError:
        return None
    return (status.st_dev, status.st_ino) if status.st_ino else None  # Some network drives number no files.


def _is_finished(task: Task) -> bool:
    check_regular(task.input)
    if not os.path.isfile(task.output):
        return _take_back(task)
    if not is_stamped(task.output):
        raise InputError(f"{task.output} is damaged, or was not written by oarlock batch; move it away")
    return is_current(task.output, task.model, task.input)


def _take_back(task: Task) -> bool:
    """An output that was renamed as stale is good again once its model and input are back, as after a wrong command."""
    stale = stale_place(task.output)
    if is_stamped(stale) and is_current(stale, task.model, task.input):
        with suppress(OSError):
            stale.replace(task.output)
            return True
    return False
