"""The startup and main programs that train an inference model."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from oarlock import autodiff
from oarlock.errors import FormatError, InputError, ShapeError, UnsupportedError
from oarlock.immutable import immutable
from oarlock.importers.source import (
    RANDOM_STATE,
    Declared,
    LearningRate,
    Lowered,
    MissingOffsets,
    Source,
    Tapped,
    importing,
)
from oarlock.ir.builder import GraphBuilder, NeedsFixedSizes
from oarlock.ir.dims import Symbol
from oarlock.ir.graph import Graph, Origin, Value
from oarlock.ir.types import FLOAT32, FLOAT64, INT64, TensorType
from oarlock.passes.pipeline import is_quantised
from oarlock.passes.prune import prune
from oarlock.training.objectives import LABEL, Objective, check_label
from oarlock.training.statistics import running_statistics
from oarlock.training.updates import Optimizer, Read

_GRADIENT = "@GRAD"


@immutable
class Tuning:
    output: str
    weights: tuple[str, ...]  # Those that may change. One that is a statistic or has no gradient does not.
    objective: Objective
    optimizer: Optimizer
    learning_rate: float


class _Derived(Tapped):
    """A model with the variables that training adds to it."""

    def __init__(self, model: Source, tuning: Tuning) -> None:
        super().__init__(model)
        self.tuning = tuning
        self.rate = Declared("@" * ("learning_rate" in model.variables) + "learning_rate", FLOAT32, ())
        weights = (replace(model.variables[name], shape=model.weights[name].shape) for name in tuning.weights)
        self._state = tuning.optimizer.state(weights)
        self.variables = {**model.variables, **{x.name: x for x in (self.rate, *self._state)}}

    @property
    def persistables(self) -> Iterable[str]:
        return [*self.tapped.persistables, self.rate.name, *(x.name for x in self._state)]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.tapped, self.tuning)


class Startup(_Derived):
    """Sets the learning rate and the optimizer's state. The weights are the scope's, or else the file's."""

    def __init__(self, model: Source, tuning: Tuning) -> None:
        super().__init__(model, tuning)
        self.inputs = self.outputs = []
        self.written = frozenset(x.name for x in (self.rate, *self._state))

    def lower(self, g: GraphBuilder, read: Read, fetch: Sequence[str] | None) -> Lowered:
        written = {x.name: self.tuning.optimizer.first_value(g, read, x) for x in self._state}
        written[self.rate.name] = g.constant(self.tuning.learning_rate, self.rate.dtype)
        return Lowered([written.get(name) or read(name) for name in fetch or ()], written)


class Step(_Derived):
    """The model's forward pass, the loss, every gradient in one sweep, and the optimizer."""

    def __init__(self, model: Source, tuning: Tuning) -> None:
        super().__init__(model, tuning)
        if LABEL in model.variables:
            raise UnsupportedError(f"{model.label} has a variable named {LABEL!r}, which is the name for the targets")
        is_double = any(x.name == tuning.output and x.dtype == FLOAT64 for x in model.outputs)
        floats = FLOAT64 if is_double else FLOAT32
        label = Declared(LABEL, INT64 if tuning.objective.takes_classes else floats, None)
        self.inputs, self.variables = [*model.inputs, label], {**self.variables, LABEL: label}
        self.outputs = [
            Declared(name, floats, ()) for name in ("loss", "accuracy")[: 1 + tuning.objective.has_accuracy]
        ]
        self.written = frozenset([*tuning.weights, *(x.name for x in self._state), *model.written & {RANDOM_STATE}])

    def lower(self, g: GraphBuilder, read: Read, fetch: Sequence[str] | None) -> Lowered:
        tuning = self.tuning
        names = [x.name for x in self.outputs] if fetch is None else fetch
        own = {*(x.name for x in self.outputs), *self.variables, *(name + _GRADIENT for name in tuning.weights)}
        inner = [tuning.output, *(name for name in names if name not in own)]
        forward = self.tapped.lower(g, read, inner)
        weights, label = self._weights_behind(g, read, forward.fetched[0]), read(LABEL)

        with importing(g, Origin(tuning.objective.loss, f"of {tuning.output!r} and {LABEL!r}")):
            measured = tuning.objective.measure(g, forward.fetched[0], label)
        found = autodiff.gradients(g, [measured.scores], [measured.gradient], list(weights.values()))
        gradients = self._some({name: gradient for name, gradient in zip(weights, found) if gradient})
        with importing(g, Origin(tuning.optimizer.kind)):
            by_weight = {self.variables[name]: gradient for name, gradient in gradients.items()}
            written = tuning.optimizer.step(g, read, by_weight, read(self.rate.name))
        if RANDOM_STATE in forward.written:
            written[RANDOM_STATE] = forward.written[RANDOM_STATE]
        check_label(g, label, measured)  # Last, since a device's run of kernels ends at a check.

        values = {**dict(zip(inner, forward.fetched)), **written, "loss": measured.loss}
        values |= {"accuracy": measured.accuracy} if measured.accuracy else {}
        values |= {name + _GRADIENT: gradient for name, gradient in gradients.items()}

        def fetched(name: str) -> Value:
            if name not in values and name not in self.variables:
                raise InputError(f"cannot fetch {name!r}: that weight of {self.label} is not trained")
            return values.get(name) or read(name)

        offsets = {inner[n]: levels for n, levels in forward.offsets.items()}
        packed = {n: offsets[name] for n, name in enumerate(names) if name in offsets}
        return Lowered(list(map(fetched, names)), written, packed)

    def learning_rates(self) -> list[LearningRate]:
        return [LearningRate(self.rate.name, is_settable=True, is_written=False, is_fetchable=True)]

    def trained_weights(self) -> tuple[str, ...]:
        """Those that a step changes, as far as that can be told before the inputs' shapes are known."""
        if any(x.shape is None for x in self.tapped.inputs):
            return self.tuning.weights
        g = GraphBuilder()
        read = _placeholders(g, self.tapped, self.tuning.weights)
        try:
            (output,) = self.tapped.lower(g, read, [self.tuning.output]).fetched
            weights = self._weights_behind(g, read, output)
            found = autodiff.gradients(g, [output], [output], list(weights.values()))
            return tuple(self._some({name: gradient for name, gradient in zip(weights, found) if gradient}))
        except (NeedsFixedSizes, MissingOffsets):
            return self.tuning.weights
        except (ShapeError, UnsupportedError) as error:
            kind = FormatError if isinstance(error, ShapeError) else UnsupportedError
            raise kind(f"{self.label}: {error}") from None

    def _weights_behind(self, g: GraphBuilder, read: Read, output: Value) -> dict[str, Value]:
        if output.dtype.kind != "f":
            raise InputError(f"{self.tuning.output!r} of {self.label} holds {output.dtype}, which has no gradient")
        forward = prune(Graph([], g.graph.nodes, [output]))
        if is_quantised(forward):
            raise UnsupportedError("it is quantised; train the float model that it was made from")
        weights = {name: read(name) for name in self.tuning.weights}
        statistics = running_statistics(forward.nodes, {x: frozenset([name]) for name, x in weights.items()})
        return {name: x for name, x in weights.items() if name not in statistics}

    def _some(self, gradients: dict[str, Value]) -> dict[str, Value]:
        if not gradients:
            raise InputError(
                f"there is nothing to train in {self.label}: the chosen weights are batch norm's statistics, "
                f"or {self.tuning.output!r} has no gradient by them"
            )
        return gradients


def _placeholders(g: GraphBuilder, model: Source, changing: Sequence[str]) -> Callable[[str], Value]:
    """What a plan's `read` would give, without a feed or a scope."""

    @cache
    def read(name: str) -> Value:
        declared, weight = model.variables[name], model.weights.get(name)
        if weight and name not in changing:
            return g.stored(weight, name)
        shape = weight.shape if weight else declared.shape or ()
        sizes = tuple(Symbol(of_input=True) if size is None else size for size in shape)
        return g.parameter(TensorType(np.dtype(declared.dtype), sizes), name)

    return read
