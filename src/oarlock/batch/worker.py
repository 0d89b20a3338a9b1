"""One file's prediction."""

from __future__ import annotations

from oarlock.api.model import Model
from oarlock.batch.job import Outcome, Task, make_folder
from oarlock.errors import OarlockError
from oarlock.formats.arrays import are_unnamed, by_name, read_arrays, write_arrays


def perform(model: Model, task: Task) -> Outcome:
    """A model that has state starts from the same for each file, so no output depends on who made it, or when."""
    try:
        contents = read_arrays(task.input)
        inputs = [*contents.values()] if isinstance(contents, dict) and are_unnamed(contents) else contents
        with model.scope._variables.provisionally():
            results = model.predict(inputs)
        make_folder(task.output.parent)
        write_arrays(task.output, by_name((spec.name for spec in model.outputs), results), task.stamp)
    except OarlockError as error:
        return Outcome(task.input, str(error))
    return Outcome(task.input, "")
