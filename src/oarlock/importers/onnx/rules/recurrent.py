"""RNN, GRU and LSTM. The usual cells are the IR's `Recurrent`, and the others are loops."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, TypeAlias

from oarlock.errors import ShapeError, UnsupportedError
from oarlock.importers.formulas import softsign
from oarlock.importers.onnx.arguments import Context
from oarlock.importers.onnx.registry import onnx_op
from oarlock.importers.onnx.rules.normalization import at_least_single
from oarlock.importers.onnx.rules.stepping import Step, over_time
from oarlock.ir import activations as formulas
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value
from oarlock.ir.ops.recurrent import Cell, Recurrent
from oarlock.ir.types import INT64

Activation: TypeAlias = Callable[[GraphBuilder, Value], Value]

_USUAL_ACTIVATIONS = {"RNN": ["tanh"], "GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}
_GATE_ORDERS = {"RNN": [0], "GRU": [1, 0, 2], "LSTM": [0, 2, 3, 1]}  # From z r h and i o f c, to the IR's.

# Each with the defaults of the alpha and the beta that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Value], tuple[float, ...]]] = {
    "relu": (formulas.relu, ()),
    "tanh": (lambda g, x: g.elementwise("tanh", x), ()),
    "sigmoid": (lambda g, x: g.elementwise("sigmoid", x), ()),
    "softsign": (softsign, ()),
    "softplus": (formulas.softplus, ()),
    "leakyrelu": (formulas.leaky_relu, (0.01,)),
    "thresholdedrelu": (lambda g, x, alpha: g.where(g.elementwise("gt", x, alpha), x, 0), (1.0,)),
    "elu": (formulas.elu, (1.0,)),
    "affine": (lambda g, x, alpha, beta: g.add(g.mul(x, alpha), beta), (1.0, 0.0)),
    "scaledtanh": (lambda g, x, alpha, beta: g.mul(g.elementwise("tanh", g.mul(x, beta)), alpha), (1.0, 1.0)),
    "hardsigmoid": (formulas.hard_sigmoid, (0.2, 0.5)),
}


@onnx_op("RNN GRU LSTM")
def recurrent(
    g: GraphBuilder,
    context: Context,
    x: Value,
    w: Value,
    r: Value,
    b: Value | None,
    sequence_lens: Value | None,
    initial_h: Value | None,
    initial_c: Value | None,
    p: Value | None,
    *,
    hidden_size: int | None,
    direction: Literal["forward", "reverse", "bidirectional"] = "forward",
    layout: bool = False,
    activations: list[str] | None,
    activation_alpha: list[float] | None,
    activation_beta: list[float] | None,
    clip: float | None,
    linear_before_reset: bool = False,
    input_forget: bool = False,
) -> tuple[Value, ...]:
    """Gives every step's output, and then the last states."""
    kind, dtype = context.node.op_type, x.dtype
    reversals = [False, True] if direction == "bidirectional" else [direction == "reverse"]
    order, count, hidden = _GATE_ORDERS[kind], len(_USUAL_ACTIVATIONS[kind]), g.fixed(r.shape[-1])
    names = [name.lower() for name in activations or _USUAL_ACTIVATIONS[kind] * 2][: count * len(reversals)]
    if x.rank != 3 or hidden_size not in (None, hidden) or len(names) != count * len(reversals):
        raise ShapeError(f"{x.type}, weights {r.type} and activations {names} do not make a layer of {hidden_size}")
    functions = list(_activations(names, activation_alpha or [], activation_beta or []))

    def time_major(z: Value) -> Value:
        return at_least_single(g, g.move_axis(z, 1, 0) if layout else z)

    def own(z: Value, n: int) -> Value:
        return g.squeeze(g.split(at_least_single(g, z), 0, [1] * len(reversals))[n], [0])

    def in_gate_order(z: Value) -> Value:
        gates = g.split(z, 0, [hidden] * len(order))
        return g.concat([gates[n] for n in order], 0)

    x = time_major(x)
    (time, batch, _), width = x.shape, len(order) * hidden
    lengths = sequence_lens or g.full([batch], time, INT64)
    sweeps = []
    for n, reverse in enumerate(reversals):
        biases = g.split(own(b, n) if b else g.full([2 * width], 0, x.dtype), 0, [width, width])
        projected = g.add(g.matmul(x, in_gate_order(own(w, n)), transpose_b=True), in_gate_order(biases[0]))
        weights, bias = g.transpose(in_gate_order(own(r, n)), [1, 0]), in_gate_order(biases[1])
        given = [initial_h, initial_c][: 1 + (kind == "LSTM")]
        state = [own(time_major(z), n) if z else g.full((batch, hidden), 0, x.dtype) for z in given]
        mine = slice(n * count, (n + 1) * count)
        if (usual := _usual_cell(kind, names[mine], linear_before_reset)) and not (p or clip or input_forget):
            sweeps.append(g.apply_all(Recurrent(usual, reverse), projected, weights, bias, lengths, *state))
        else:
            cell = UnusualCell(weights, bias, functions[mine], clip, p and own(p, n), linear_before_reset, input_forget)
            sweeps.append(_sweep(g, getattr(cell, kind.lower()), projected, lengths, state, reverse))
    outputs, *states = zip(*sweeps)
    y = g.stack(outputs, 2)  # With the directions beside the features, where the next layer wants them.
    y = g.move_axis(y, 1, 0) if layout else g.move_axis(y, 2, 1)
    return tuple(g.cast(z, dtype) for z in (y, *(g.stack(parts, int(layout)) for parts in states)))


def _usual_cell(kind: str, names: list[str], linear_before_reset: bool) -> Cell | None:
    if kind == "RNN":
        return "tanh" if names == ["tanh"] else "relu" if names == ["relu"] else None
    if names != _USUAL_ACTIVATIONS[kind]:
        return None
    return "lstm" if kind == "LSTM" else "gru" if linear_before_reset else None


def _activations(names: list[str], alphas: list[float], betas: list[float]) -> Iterator[Activation]:
    """Each takes the next alpha and the next beta, if it has a use for them."""
    remaining = iter(alphas), iter(betas)
    for name in names:
        if name not in _ACTIVATIONS:
            raise UnsupportedError(f"it has the unknown activation {name!r}")
        function, defaults = _ACTIVATIONS[name]
        numbers = [next(given, default) for given, default in zip(remaining, defaults)]
        yield partial(lambda function, numbers, g, x: function(g, x, *numbers), function, numbers)


@dataclass(frozen=True)
class UnusualCell:
    """Each step takes a projected input and the state, and gives the next state. Gates are in the IR's order."""

    weights: Value
    bias: Value
    activations: Sequence[Activation]
    clip: float | None
    peepholes: Value | None
    linear_before_reset: bool
    input_forget: bool

    def rnn(self, g: GraphBuilder, x: Value, h: Value) -> list[Value]:
        return [self._activated(g, 0, g.add(x, self._recurred(g, h)))]

    def gru(self, g: GraphBuilder, x: Value, h: Value) -> list[Value]:
        hidden = g.fixed(h.shape[1])
        x_gates, x_new = g.split(x, 1, [2 * hidden, hidden])
        gates = self._activated(g, 0, g.add(x_gates, self._recurred(g, h, 0, 2)))
        reset, update = g.split(gates, 1, [hidden] * 2)
        if self.linear_before_reset:
            recalled = g.mul(reset, self._recurred(g, h, 2, 1))
        else:
            recalled = self._recurred(g, g.mul(reset, h), 2, 1)
        return [g.add(g.mul(g.sub(1, update), self._activated(g, 1, g.add(x_new, recalled))), g.mul(update, h))]

    def lstm(self, g: GraphBuilder, x: Value, h: Value, c: Value) -> list[Value]:
        hidden = h.shape[1]
        i, f, new, o = g.split(g.add(x, self._recurred(g, h, 0, 4)), 1, [hidden] * 4)

        def gate(total: Value, peephole: int, c: Value) -> Value:
            if self.peepholes:
                total = g.add(total, g.mul(c, g.split(self.peepholes, 0, [hidden] * 3)[peephole]))
            return self._activated(g, 0, total)

        i = gate(i, 0, c)
        f = g.sub(1, i) if self.input_forget else gate(f, 2, c)
        c = g.add(g.mul(f, c), g.mul(i, self._activated(g, 1, new)))
        return [g.mul(gate(o, 1, c), self.activations[2](g, c)), c]

    def _recurred(self, g: GraphBuilder, h: Value, first_gate: int = 0, gates: int = 1) -> Value:
        span = first_gate * h.shape[1], gates * h.shape[1]
        return g.add(g.matmul(h, g.narrow(self.weights, 1, *span)), g.narrow(self.bias, 0, *span))

    def _activated(self, g: GraphBuilder, n: int, x: Value) -> Value:
        return self.activations[n](g, g.clip(x, -self.clip, self.clip) if self.clip else x)


def _sweep(
    g: GraphBuilder, cell: Callable[..., list[Value]], x: Value, lengths: Value, state: list[Value], reverse: bool
) -> tuple[Value, ...]:
    """As `Recurrent`: past a row's length, its output is 0 and its state stands still."""

    def advance(g: GraphBuilder, inputs: Sequence[Value], state: Sequence[Value]) -> Step:
        x, is_running = inputs
        after = cell(g, x, *state)
        return [g.where(is_running, after[0], 0)], [g.where(is_running, new, old) for new, old in zip(after, state)]

    flipped = [0] if reverse else []
    is_running = g.elementwise(
        "lt", g.reshape(g.iota(x.shape[0]), (x.shape[0], 1, 1)), g.unsqueeze(g.cast(lengths, INT64), 1)
    )
    (y,), last = over_time(g, advance, [g.flip(z, flipped) for z in (x, is_running)], state)
    return g.flip(y, flipped), *last
