"""The optimizers that can be put on a model's weights: the variables that each keeps, and its step."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping

from oarlock.autodiff import optimizers
from oarlock.immutable import immutable
from oarlock.importers.source import Declared
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value
from oarlock.ir.types import FLOAT16, FLOAT32, FLOAT64, is_rounded

Read = Callable[[str], Value]

# What each keeps for every weight, in variables named WEIGHT@SLOT.
OPTIMIZERS = {"sgd": (), "momentum": ("velocity",), "adam": ("moment1", "moment2"), "adamw": ("moment1", "moment2")}

_MOMENTUM, _EPSILON = 0.9, 1e-8
_BETAS = {"@beta1_power": 0.9, "@beta2_power": 0.999}  # By the variable that holds each to the number of steps done.


@immutable
class Optimizer:
    kind: str
    weight_decay: float

    def state(self, weights: Iterable[Declared]) -> list[Declared]:
        """A weight in half precision also gets a float32 master, in which small steps are not lost."""
        state = [Declared(name, FLOAT64, ()) for name in self._powers]
        for weight in weights:
            is_half = _is_half(weight)
            for slot in (*OPTIMIZERS[self.kind], *["master"] * is_half):
                state.append(Declared(f"{weight.name}@{slot}", FLOAT32 if is_half else weight.dtype, weight.shape))
        return state

    def first_value(self, g: GraphBuilder, read: Read, variable: Declared) -> Value:
        weight, _, slot = variable.name.rpartition("@")
        if slot == "master":
            return g.cast(read(weight), variable.dtype)
        return g.full([size or 0 for size in variable.shape or ()], int(variable.name in _BETAS), variable.dtype)

    def step(self, g: GraphBuilder, read: Read, gradients: Mapping[Declared, Value], rate: Value) -> dict[str, Value]:
        """The new values of the weights and of the state."""
        written = {name: g.mul(read(name), _BETAS[name]) for name in self._powers}
        for weight, gradient in gradients.items():
            name, is_half = weight.name, _is_half(weight)
            weights, slots = read(f"{name}@master" if is_half else name), OPTIMIZERS[self.kind]
            gradient, own_rate = g.cast(gradient, weights.dtype), g.cast(rate, weights.dtype)
            if self.weight_decay and self.kind == "adamw":
                weights = optimizers.decayed(g, weights, own_rate, self.weight_decay)
            elif self.weight_decay:
                gradient = g.add(gradient, g.mul(weights, self.weight_decay))
            state, powers = [read(f"{name}@{slot}") for slot in slots], [written[power] for power in self._powers]
            change, *state = self._change(g, gradient, own_rate, state, powers)
            weights = g.sub(weights, change)
            written |= {f"{name}@{slot}": value for slot, value in zip(slots, state)}
            written |= {name: g.cast(weights, weight.dtype), f"{name}@master": weights} if is_half else {name: weights}
        return written

    @property
    def _powers(self) -> list[str]:
        return list(_BETAS) if self.kind in ("adam", "adamw") else []

    def _change(
        self, g: GraphBuilder, gradient: Value, rate: Value, state: list[Value], powers: list[Value]
    ) -> tuple[Value, ...]:
        if self.kind == "sgd":
            return (optimizers.sgd(g, gradient, rate),)
        if self.kind == "momentum":
            return optimizers.momentum(g, gradient, rate, state[0], _MOMENTUM)
        first, second = optimizers.adam_moments(g, gradient, state[0], state[1], *_BETAS.values())
        rate, correction = optimizers.adam_rate(g, rate, *(g.cast(power, rate.dtype) for power in powers))
        return optimizers.adam_change(g, first, second, rate, g.mul(correction, _EPSILON)), first, second


def _is_half(weight: Declared) -> bool:
    return weight.dtype == FLOAT16 or is_rounded(weight.dtype)
