"""The recipe of `oarlock exec`, for the application and for every process that it starts."""

from __future__ import annotations

import atexit
import os
import shutil
import sys
import tempfile
from functools import cache
from pathlib import Path

from oarlock.api.recipe import Recipe, is_for
from oarlock.errors import FormatError
from oarlock.importers.source import Source
from oarlock.runtime.variables import Variables


def carry(path: str) -> list[str]:
    """Where to find the recipe from now on. It is too large for the environment, and its file may change or go.

    So the first place is a copy. The second is the file itself, for a process that outlives this one and the copy.
    """
    recipe = Recipe.load(path)
    try:
        folder = tempfile.mkdtemp(prefix="oarlock-")
    except OSError as error:
        raise FormatError(f"cannot keep a copy of the recipe {path}: {error.strerror}") from None
    atexit.register(_remove, folder, os.getpid())  # Before the script's own handlers, so that it runs after them.
    recipe.save(copy := Path(folder, "recipe.json"))
    return [str(copy), os.path.abspath(path)]


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # A forked child has its parent's handlers.
        shutil.rmtree(folder, ignore_errors=True)


def recipe_for(source: Source, copy: str, original: str) -> Recipe | None:
    """An application may open several models, and a recipe is for one of them."""
    recipe = _read(copy, original)
    if is_for(recipe, source, Variables()):
        return recipe
    notice = f"the recipe {original} was made for another program or other weights, so {source.label} runs without it"
    print(f"oarlock: {notice}", file=sys.stderr)
    return None


@cache
def _read(copy: str, original: str) -> Recipe:
    return Recipe.load(copy if os.path.exists(copy) else original)
