"""`quantize`: from a float model and some samples to a recipe."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict

import numpy as np

from oarlock.api.model import Inputs, Model
from oarlock.api.recipe import Recipe, model_digest
from oarlock.errors import InputError

Feed = dict[str, np.ndarray]
Progress = Callable[[str, int, int], None]

DEFAULT_TOLERANCE = 0.02
FEWEST_SAMPLES = 4


def quantize(
    model: Model,
    samples: Iterable[Inputs],
    tolerance: float = DEFAULT_TOLERANCE,
    *,
    progress: Progress | None = None,
) -> Recipe:
    """The fastest mix of int8, bf16 and float32 layers whose error on the `samples` is within `tolerance`.

    Each sample is what `predict` takes. Half of them set the scales, and the other half measure `Recipe.error`.
    `progress(stage, done, total)` is called as the work goes on.
    """
    if not isinstance(model, Model):
        raise InputError(f"quantize takes a model from oarlock.load, not {type(model).__name__}")
    is_number = isinstance(tolerance, int | float | np.floating) and not isinstance(tolerance, bool)
    if not (is_number and 0 <= tolerance < math.inf):
        raise InputError(f"tolerance must be a finite number from 0 up, not {tolerance!r}")
    if isinstance(samples, Mapping | str | bytes) or not isinstance(samples, Iterable):
        raise InputError(f"samples must be an iterable of what predict takes, not {type(samples).__name__}")
    if not (progress is None or callable(progress)):
        raise InputError(f"progress must be a function or None, not {progress!r}")
    feeds = [checked_sample(model, sample, f"sample {number}") for number, sample in enumerate(samples)]
    check_sample_count(len(feeds), model._session.source.label)
    return make_recipe(model, feeds, float(tolerance), progress or (lambda *_: None))


def check_sample_count(count: int, subject: str) -> None:
    if count < FEWEST_SAMPLES:
        amount = "1 sample is" if count == 1 else f"{count} samples are"
        raise InputError(
            f"{subject}: {amount} too few to measure an error on; give at least {FEWEST_SAMPLES}, or better a few dozen"
        )


def checked_sample(model: Model, sample: Inputs, label: str) -> Feed:
    """A copy, since a generator may fill one array again and again. It is run, so that any fault has its `label`."""
    try:
        feed = {name: np.array(x) for name, x in model._session.conformed(model._by_name(sample)).items()}
        for name, array in feed.items():
            if array.dtype.kind == "f" and np.isnan(array).any():  # Infinity may be meant, as in a mask.
                raise InputError(f"input {name!r} holds NaN")
        model._session.observe(feed, None)
    except InputError as error:
        raise InputError(f"{label}: {error}") from None
    return feed


def make_recipe(model: Model, feeds: Sequence[Feed], tolerance: float, progress: Progress) -> Recipe:
    from oarlock.calibration.search import find_recipe  # Late, since few programs need it.
    from oarlock.formats.recipe import RecipeRecord

    source, variables = model._session.source, model.scope._variables
    found = find_recipe(source, variables, feeds, tolerance, model._placement["threads"], progress)
    arrays = {name: asdict(scales) for name, scales in found.scales.items()}
    digest = model_digest(source, variables)
    return Recipe(RecipeRecord(digest, found.types, arrays, tolerance, found.error, found.speedup))
