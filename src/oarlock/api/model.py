"""Models: a program with its weights, for inference."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from oarlock import importers
from oarlock.api.executor import Executor
from oarlock.api.program import File, Program, TensorSpec
from oarlock.api.recipe import PrecisionLike
from oarlock.api.scope import Scope
from oarlock.errors import FormatError, InputError
from oarlock.runtime.cost import Cost

Inputs = Mapping[str, Any] | Sequence[Any] | np.ndarray


class Model:
    """A loaded model, from `load`. Threads may share it, and it pickles with its weights."""

    def __init__(self, program: Program, placement: Mapping[str, Any], scope: Scope | None = None) -> None:
        self._executor = Executor(program, scope=scope, **placement)
        self._session = self._executor._session
        self._program, self._placement = program, self._executor._placement
        self._names = [spec.name for spec in program.inputs]
        self._outputs = program.outputs
        if plan := self._session.plan_ahead():  # Faults show now, and the IR knows shapes better than the file does.
            self._outputs = [
                TensorSpec(spec.name, x.dtype, tuple(n if isinstance(n, int) else None for n in x.shape), levels)
                for spec, x, levels in zip(self._outputs, plan.fetched_types, plan.fetched_levels)
            ]

    @property
    def inputs(self) -> list[TensorSpec]:
        return self._program.inputs

    @property
    def outputs(self) -> list[TensorSpec]:
        return list(self._outputs)

    @property
    def scope(self) -> Scope:
        """The weights, by the file's names."""
        return self._executor.scope

    def predict(self, inputs: Inputs = ()) -> list[np.ndarray]:
        """Takes arrays by name, a list of them in input order, or the only one. The results are the caller's.

        Packed sequences go in and come out as `Packed` arrays.
        """
        return self._session.run(self._by_name(inputs), None)

    def dry_run(self, feed: Inputs = ()) -> Cost:
        """Measures one prediction, op by op."""
        return self._session.dry_run(self._by_name(feed), None)

    def _by_name(self, inputs: Inputs) -> Mapping[str, Any]:
        if isinstance(inputs, Mapping):
            return inputs
        arrays = inputs if isinstance(inputs, list | tuple) else [inputs]
        if len(arrays) != len(self._names):
            raise InputError(f"the model takes {len(self._names)} inputs {self._names}, but got {len(arrays)}")
        return dict(zip(self._names, arrays))

    def __reduce__(self) -> tuple[type[Model], tuple[Program, Mapping[str, Any], Scope]]:
        return Model, (self._program, self._executor._placement_to_send(), self.scope)

    def __repr__(self) -> str:
        return f"<oarlock.Model {self._session.source.label!r}>"


def load(
    path: File,
    params: File | None = None,
    device: str | Sequence[str] = "cpu",
    precision: PrecisionLike = "fp32",
    threads: int | None = None,
    seed: int | None = None,
) -> Model:
    """Opens a model for inference.

    `path` is a .pdmodel, .json, .mindir, .onnx or __model__ file, a folder that holds one model, Paddle's prefix
    without a suffix, or a file's bytes. `params` names Paddle's weights where they are not beside the program.
    `seed` starts the random generator of a model that samples, which is otherwise seeded by the system.
    """
    placement = {"device": device, "precision": precision, "threads": threads}
    return Model(open_for_inference(path, params), {**placement, "seed": seed})


def open_for_inference(path: File, params: File | None = None) -> Program:
    source = importers.open_source(path, params)
    if not source.outputs:
        raise FormatError(f"{source.label} has no outputs; open a training program with oarlock.load_program")
    source.check_supported()
    return Program(source)
