"""Predicting with Ray Data. `Predictor` is public."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from oarlock.api.model import Model, open_for_inference
from oarlock.api.program import File, Program
from oarlock.errors import InputError
from oarlock.formats.arrays import by_name

__all__ = ["Predictor"]


class Predictor:
    """For `Dataset.map_batches`: feeds the columns named after a model's inputs, and adds one for each output.

    `model` is a `Model`, which travels with its weights, or a path that every actor can open. `placement` is
    `device`, `precision` and `threads`, as `oarlock.load` takes them. Threads default to the actor's CPUs.
    """

    def __init__(self, model: Model | Program | File, **placement: Any) -> None:
        if unknown := placement.keys() - {"device", "precision", "threads"}:
            raise InputError(f"a Predictor takes device, precision and threads, but not {min(unknown)!r}")
        placement["threads"] = placement.get("threads") or _assigned_cpus()
        if isinstance(model, Model):
            self.model = Model(model._program, {**model._placement, **placement}, model.scope)
        else:
            self.model = Model(model if isinstance(model, Program) else open_for_inference(model), placement)

    def __call__(self, batch: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        names = [spec.name for spec in self.model.inputs]
        if missing := [name for name in names if name not in batch]:
            raise InputError(f"the model needs the columns {missing}, but the batch has {list(batch)}")
        if taken := [spec.name for spec in self.model.outputs if spec.name in batch and spec.name not in names]:
            raise InputError(f"the model's output {taken[0]!r} would replace the batch's column; rename the column")
        outputs = by_name((spec.name for spec in self.model.outputs), self.model.predict([batch[n] for n in names]))
        rows = len(next(iter(batch.values()), ()))
        for name, array in outputs.items():
            if array.shape[:1] != (rows,):
                raise InputError(f"output {name!r} cannot be a column: it is {list(array.shape)}, for {rows} rows")
        return {**batch, **outputs}


def _assigned_cpus() -> int | None:
    """Those of the Ray actor or task that this runs in, or None outside one."""
    ray = sys.modules.get("ray")
    if not (ray and ray.is_initialized() and ray.get_runtime_context().worker.mode == ray.WORKER_MODE):
        return None
    return max(1, int(ray.get_runtime_context().get_assigned_resources().get("CPU", 1)))
