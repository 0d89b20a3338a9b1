"""One file's prediction."""

from __future__ import annotations

from oarlock.api.model import Model
from oarlock.batch.job import Outcome, Task, make_folder
from oarlock.errors import OarlockError
from oarlock.formats.arrays import are_unnamed, by_name, read_arrays, write_arrays


def perform(model: Model, task: Task) -> Outcome:
    """A model that has state starts from the same for each file, so no output depends on who made it, or when."""
    variables = model.scope._variables
    before = variables.own.copy()
    try:
        contents = read_arrays(task.input)
        results = model.predict(
            [*contents.values()] if isinstance(contents, dict) and are_unnamed(contents) else contents
        )
        make_folder(task.output.parent)
        write_arrays(task.output, by_name((spec.name for spec in model.outputs), results), task.stamp)
    except OarlockError as error:
        return Outcome(task.input, str(error))
    finally:
        variables.own = before
    return Outcome(task.input, "")
