"""Predictors: a model, and a handle for each of its inputs and outputs."""

from __future__ import annotations

import weakref
from collections.abc import Mapping, Sequence
from typing import NoReturn

import numpy as np

from oarlock.api.model import open_for_inference
from oarlock.api.scope import Scope
from oarlock.compat.errors import (
    InputRuntimeError,
    InputTypeError,
    InputValueError,
    Partial,
    UnsupportedRuntimeError,
    raising_as_paddle,
)
from oarlock.compat.inference.config import Config
from oarlock.compat.inference.engine import Engine
from oarlock.compat.inference.exchange import Exchange
from oarlock.compat.inference.profile import Profile
from oarlock.compat.inference.tensors import EagerTensor, InputTensor, OutputTensor, Tensor


class Predictor(Partial):
    """From `create_predictor`. Threads may share it."""

    def __init__(self, engine: Engine, profiled: bool) -> None:
        self._engine = engine
        self._exchange = Exchange(self.get_input_names(), self.get_output_names())
        self._inputs = {spec.name: InputTensor(spec, self._exchange) for spec in engine.inputs}
        self._outputs = {spec.name: OutputTensor(spec, self._exchange) for spec in engine.outputs}
        self._profile = Profile() if profiled else None
        if self._profile:
            weakref.finalize(self, self._profile.show)

    def get_input_names(self) -> list[str]:
        return [spec.name for spec in self._engine.inputs]

    def get_output_names(self) -> list[str]:
        return [spec.name for spec in self._engine.outputs]

    def get_input_handle(self, name: str) -> Tensor:
        return _handle(self._inputs, name, "input")

    def get_output_handle(self, name: str) -> Tensor:
        return _handle(self._outputs, name, "output")

    def run(self, inputs: Sequence[EagerTensor] | None = None) -> list[EagerTensor] | None:
        """Runs on what the input handles hold. Given tensors instead, it returns tensors."""
        if inputs is None:
            self._exchange.run(self._predict)
            return None
        if not isinstance(inputs, list | tuple) or not all(isinstance(x, EagerTensor) for x in inputs):
            raise InputTypeError("run takes a list of paddle.Tensor; arrays go in through a handle's copy_from_cpu")
        if len(inputs) != len(self._inputs):
            raise InputValueError(f"the model takes the inputs {self.get_input_names()}, but got {len(inputs)} tensors")
        for handle, tensor in zip(self._inputs.values(), inputs):
            handle.share_external_data(tensor)
        self._exchange.run(self._predict)
        return [EagerTensor(self._outputs[name]._array()) for name in self.get_output_names()]

    def clone(self, stream: object = None) -> Predictor:
        """A predictor with the same loaded model, and handles of its own."""
        return Predictor(self._engine, self._profile is not None)

    def try_shrink_memory(self) -> int:
        """Gives back the working memory of large runs, and says how many bytes that was."""
        return self._engine.release_memory()

    def clear_intermediate_tensor(self) -> None:
        """None outlives a run."""

    def register_output_hook(self, hook: object, /) -> NoReturn:
        raise UnsupportedRuntimeError(
            "oarlock fuses ops, so it cannot call a hook for each one; `oarlock run --dump` saves every op's values"
        )

    register_input_hook = register_output_hook

    def _predict(self, arrays: list[np.ndarray]) -> list[np.ndarray]:
        with raising_as_paddle():
            model = self._engine.model_for(arrays)
            if self._profile:
                self._profile.add(model.dry_run(arrays))
            return self._engine.as_paddle_gives(model.predict(arrays))


def _handle(handles: Mapping[str, Tensor], name: str, role: str) -> Tensor:
    if name not in handles:
        raise InputRuntimeError(f"the model has no {role} named {name!r}; its {role}s are {list(handles)}")
    return handles[name]


def create_predictor(config: Config) -> Predictor:
    if not isinstance(config, Config):
        raise InputTypeError(f"create_predictor takes a Config of oarlock's, but got {type(config).__name__}")
    with raising_as_paddle():
        program = open_for_inference(*config._files())
        engine = Engine(program, config._placement(program._source), Scope())
    return Predictor(engine, config._profile)


class PredictorPool(Partial):
    def __init__(self, config: Config, size: int) -> None:
        if size < 1:
            raise InputValueError(f"a PredictorPool holds at least one predictor, not {size}")
        first = create_predictor(config)
        self._predictors = [first, *(first.clone() for _ in range(size - 1))]

    def retrieve(self, index: int) -> Predictor:
        if not 0 <= index < len(self._predictors):
            raise InputValueError(f"the pool has {len(self._predictors)} predictors, so there is no number {index}")
        return self._predictors[index]

    retrive = retrieve  # Paddle's spelling until 2.6.
