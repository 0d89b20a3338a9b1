"""Keeping a command from writing over the files that it reads."""

import os
from collections.abc import Sequence
from pathlib import Path

from oarlock import InputError
from oarlock.api.recipe import FLOAT_TYPES
from oarlock.cli.arrays import split_argument
from oarlock.formats.atomic import check_writable
from oarlock.formats.files import FileTensor
from oarlock.importers.source import Source


def check_output(output: Path, model: Source, inputs: Sequence[str] | None, precision: str = "fp32") -> None:
    """Call it before the work, which a place that cannot be written would waste. `inputs` are as for `read_feed`."""
    weights = {weight.blob.label for weight in model.weights.values() if isinstance(weight, FileTensor)}
    recipes = [] if precision in FLOAT_TYPES else [precision]
    for file in (model.label, *weights, *recipes, *(str(split_argument(argument)[1]) for argument in inputs or ())):
        if is_same_file(output, file):
            raise InputError(f"writing {output} would replace {file}, which this command reads; give another name")
    check_writable(output)


def is_same_file(a: str | Path, b: str | Path) -> bool:
    """Whatever links or spellings lead to it. A file that does not exist is no other."""
    try:
        return os.path.samefile(a, b)
    except (OSError, ValueError):
        return False
