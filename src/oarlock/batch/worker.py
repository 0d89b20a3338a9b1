"""One file's prediction."""

from __future__ import annotations

import io
from contextlib import suppress

from oarlock.api.model import Inputs, Model
from oarlock.batch.inputs import parse_inputs, read_bytes
from oarlock.batch.job import Outcome, Task, failure, make_folder, stale_place
from oarlock.batch.stamps import is_stamped, stamp_for
from oarlock.errors import OarlockError
from oarlock.formats.arrays import by_name, write_arrays
from oarlock.packed import unpacked


def perform(model: Model, task: Task) -> Outcome:
    """Each file starts from the same variables and random state, so no output depends on who made it, or when."""
    try:
        inputs, stamp = _read(task)
        with model.scope._variables.provisionally():
            results = model.predict(inputs)
        make_folder(task.output.parent)
        write_arrays(task.output, unpacked(by_name((spec.name for spec in model.outputs), results)), stamp)
    except OarlockError as error:
        return failure(task, str(error))
    if is_stamped(stale := stale_place(task.output)):
        with suppress(OSError):
            stale.unlink()
    return Outcome(task.input, "")


def _read(task: Task) -> tuple[Inputs, bytes]:
    """The arrays and the stamp come from one reading, so they agree even if the file is being replaced."""
    data = read_bytes(task.input)
    return parse_inputs(task.input, data, task.preparation), stamp_for(task.model, io.BytesIO(data))
