"""`quantize`: from a float model and some samples to a recipe."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict

import numpy as np

from oarlock.api.model import Inputs, Model
from oarlock.api.recipe import Recipe, model_digest
from oarlock.errors import InputError

FEWEST_SAMPLES = 4


def quantize(
    model: Model,
    samples: Iterable[Inputs],
    tolerance: float = 0.02,
    *,
    progress: Callable[[str, int, int], None] | None = None,
) -> Recipe:
    """The fastest mix of int8, bf16 and float32 layers whose error on the `samples` is within `tolerance`.

    Each sample is what `predict` takes. Half of them set the scales, and the other half measure `Recipe.error`.
    `progress(stage, done, total)` is called as the work goes on.
    """
    from oarlock.calibration.search import find_recipe  # Late, since few programs need it.
    from oarlock.formats.recipe import RecipeRecord

    if not isinstance(model, Model):
        raise InputError(f"quantize takes a model from oarlock.load, not {type(model).__name__}")
    if (
        isinstance(tolerance, bool)
        or not isinstance(tolerance, int | float | np.floating)
        or not 0 <= tolerance < math.inf
    ):
        raise InputError(f"tolerance must be a number that is not negative, not {tolerance!r}")
    if isinstance(samples, Mapping | str | bytes) or not isinstance(samples, Iterable):
        raise InputError(f"samples must be an iterable of what predict takes, not {type(samples).__name__}")
    session = model._session
    feeds = [_feed(model, sample, number) for number, sample in enumerate(samples)]
    if len(feeds) < FEWEST_SAMPLES:
        raise InputError(
            f"{len(feeds)} samples are too few to measure the error of {session.source.label} on: "
            f"give at least {FEWEST_SAMPLES}, and better a few dozen"
        )
    variables, threads = model.scope._variables, model._placement.get("threads")
    found = find_recipe(session.source, variables, feeds, float(tolerance), threads, progress or (lambda *_: None))
    arrays = {name: asdict(scales) for name, scales in found.scales.items()}
    digest = model_digest(session.source, variables)
    return Recipe(RecipeRecord(digest, found.types, arrays, float(tolerance), found.error, found.speedup))


def _feed(model: Model, sample: Inputs, number: int) -> dict[str, np.ndarray]:
    """A copy, since a generator may fill one array again and again."""
    try:
        feed = {name: np.array(x) for name, x in model._session.conformed(model._by_name(sample)).items()}
    except InputError as error:
        raise InputError(f"sample {number}: {error}") from None
    if missing := [spec.name for spec in model.inputs if spec.name not in feed]:
        raise InputError(f"sample {number}: input {missing[0]!r} was not fed")
    return feed
