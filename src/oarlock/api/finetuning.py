"""Training programs for any inference model."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from oarlock.api.model import open_for_inference
from oarlock.api.program import File, Program
from oarlock.errors import InputError
from oarlock.importers.source import Source

_ADAMW_DECAY = 0.01
_NAMES_SHOWN = 8


def trainable(
    path: File,
    loss: str = "cross_entropy",
    optimizer: str = "adamw",
    learning_rate: float = 1e-3,
    only: str | Sequence[str] | None = None,
    *,
    params: File | None = None,
    output: str | None = None,
    weight_decay: float | None = None,
    class_axis: int | None = None,
    blank: int = 0,
) -> tuple[Program, Program]:
    """A startup and a main program, for `Executor`, that train the model which `load(path, params)` would open.

    The main program takes the model's inputs and "label", and gives "loss". `only` has patterns, such as "fc*", for
    the weights to train. The loss is on `output`, which is by default the first that holds floats.
    """
    # Late, since a model that is only run needs no derivatives.
    from oarlock.training.finetuning import Startup, Step, Tuning
    from oarlock.training.objectives import LOSSES, Objective
    from oarlock.training.updates import OPTIMIZERS, Optimizer

    _check_choice("loss", loss, LOSSES)
    _check_choice("optimizer", optimizer, OPTIMIZERS)
    if weight_decay is None:
        weight_decay = _ADAMW_DECAY if optimizer == "adamw" else 0
    if not isinstance(blank, int | np.integer) or not isinstance(class_axis, int | np.integer | None):
        raise InputError(f"blank and class_axis must be whole numbers, not {blank!r} and {class_axis!r}")
    objective = Objective(loss, class_axis if class_axis is None else int(class_axis), int(blank))
    update = Optimizer(optimizer, _amount("weight_decay", weight_decay))
    rate = _amount("learning_rate", learning_rate)

    model = open_for_inference(path, params)._source
    tuning = Tuning(_output(model, output), _weights(model, only), objective, update, rate)
    tuning = replace(tuning, weights=Step(model, tuning).trained_weights())
    return Program(Startup(model, tuning)), Program(Step(model, tuning))


def _check_choice(what: str, given: object, choices: Collection[str]) -> None:
    if not isinstance(given, str) or given not in choices:
        raise InputError(f"there is no {what} {given!r}: use {', '.join(choices)}")


def _amount(what: str, given: object) -> float:
    if not isinstance(given, int | float | np.integer | np.floating) or not 0 <= given <= np.finfo("float32").max:
        raise InputError(f"{what} must be a finite number from 0 up, not {given!r}")
    return float(given)


def _output(model: Source, name: str | None) -> str:
    if name is not None and not isinstance(name, str):
        raise InputError(f"output must be a name, not {name!r}")
    floats = [spec.name for spec in model.outputs if spec.dtype.kind == "f"]
    if name is None and not floats:
        raise InputError(f"{model.label} has no output of floats; name the variable that holds its scores as `output`")
    return floats[0] if name is None else name


def _weights(model: Source, only: str | Sequence[str] | None) -> tuple[str, ...]:
    """A variable that the model itself writes is its state, and no weight. A setting is trained only if it is named."""
    from fnmatch import fnmatchcase

    patterns = ["*"] if only is None else [only] if isinstance(only, str) else only
    if not isinstance(patterns, Sequence) or not patterns or not all(isinstance(x, str) for x in patterns):
        raise InputError(f"only must be a list of patterns for the names of weights, not {only!r}")
    names = sorted(x for x in model.weights if model.variables[x].dtype.kind == "f" and x not in model.written)
    if not names:
        raise InputError(f"{model.label} has no float weights to train")
    chosen: set[str] = set()
    fixed = model.settings
    for pattern in patterns:
        matching = [name for name in names if name == pattern or (fnmatchcase(name, pattern) and name not in fixed)]
        if not matching:
            listing = ", ".join(map(repr, names[:_NAMES_SHOWN])) + " and more" * (len(names) > _NAMES_SHOWN)
            raise InputError(f"no weight of {model.label} matches {pattern!r}; it has {listing}")
        chosen.update(matching)
    return tuple(sorted(chosen))
