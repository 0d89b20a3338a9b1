"""Paddle 1's recurrent layers, and single steps of their cells. Their input comes already projected."""

import math
from typing import Literal

from oarlock.importers.paddle import ragged
from oarlock.importers.paddle.lod import LodTensor, Sequences
from oarlock.importers.paddle.registry import legacy, paddle_op
from oarlock.importers.paddle.rules.sequences.rearranging import sequence_expand_as
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.dims import Dim
from oarlock.ir.graph import Value
from oarlock.ir.ops.packed_recurrent import Activation, PackedGru, PackedLstm

_BY_NUMBER: tuple[Activation, ...] = ("identity", "sigmoid", "tanh", "relu")
_FUSED = "input=X weight=WeightH _=use_seq|Scale_data|Shift_data"

Numbered = Literal[0, 1, 2, 3]


def _first_state(g: GraphBuilder, given: Value | None, x: Sequences, size: Dim) -> Value:
    return given or g.full((ragged.count_of(x.offsets), size), 0, x.values.dtype)


def _gru_weights(g: GraphBuilder, weight: Value) -> tuple[Value, Value]:
    """It is declared [hidden, 3 * hidden], but holds a [hidden, 2 * hidden] matrix and then a square one."""
    hidden, _ = weight.shape
    gates, candidate = g.split(g.reshape(weight, (3 * hidden, hidden)), 0, [2 * hidden, hidden])
    return g.reshape(gates, (hidden, 2 * hidden)), candidate


@paddle_op("gru", "-> _ _ _ Hidden")
@legacy("fusion_gru", f"{_FUSED} -> _ _ _ Hidden")
def gru(
    g: GraphBuilder,
    input: Sequences,
    h0: Value | None,
    weight: Value,
    bias: Value | None,
    *,
    weight_x: Value | None,
    activation: Activation = "tanh",
    gate_activation: Activation = "sigmoid",
    is_reverse: bool = False,
    origin_mode: bool = False,
) -> tuple[Sequences | None, ...]:
    x = g.matmul(input.values, weight_x) if weight_x else input.values
    op = PackedGru(is_reverse, gate_activation, activation, update_keeps=origin_mode)
    operands = g.add(x, bias) if bias else x, input.offsets, _first_state(g, h0, input, weight.shape[0])
    return None, None, None, input.with_values(g.apply(op, *operands, *_gru_weights(g, weight)))


@paddle_op("lstm", "-> Hidden Cell")
@legacy("lstmp", "-> Projection Cell")
@legacy("fusion_lstm", f"{_FUSED} -> Hidden Cell")
def lstm(
    g: GraphBuilder,
    input: Sequences,
    h0: Value | None,
    c0: Value | None,
    weight: Value,
    bias: Value,
    *,
    weight_x: Value | None,
    proj_weight: Value | None,
    use_peepholes: bool = True,
    is_reverse: bool = False,
    gate_activation: Activation = "sigmoid",
    cell_activation: Activation = "tanh",
    candidate_activation: Activation = "tanh",
    proj_activation: Activation = "tanh",
    cell_clip: float = 0,
    proj_clip: float = 0,
) -> tuple[Sequences, ...]:
    """The peepholes' weights follow the four gates' biases."""
    state, width = weight.shape
    hidden, peepholes = width // 4, 3 * use_peepholes
    bias, seeing = g.split(g.reshape(bias, [bias.size]), 0, [width, peepholes * hidden])
    op = PackedLstm(
        is_reverse,
        gate_activation,
        candidate_activation,
        squash=cell_activation,
        # Paddle gives the projection the cell's activation, unless it is to have none.
        projected="identity" if proj_activation == "identity" or not proj_weight else cell_activation,
        cell_limit=cell_clip if cell_clip > 0 else math.inf,
        projected_limit=proj_clip if proj_clip > 0 else math.inf,
    )
    x = g.add(g.matmul(input.values, weight_x) if weight_x else input.values, bias)
    first = _first_state(g, h0, input, state), _first_state(g, c0, input, hidden)
    weights = weight, g.reshape(seeing, (peepholes, hidden)), *([proj_weight] if proj_weight else [])
    return tuple(map(input.with_values, g.apply_all(op, x, input.offsets, *first, *weights)))


def _activated(g: GraphBuilder, x: Value, activation: Activation) -> Value:
    if activation == "identity":
        return x
    return g.maximum(x, 0) if activation == "relu" else g.elementwise(activation, x)


@paddle_op("gru_unit", "-> Gate ResetHiddenPrev Hidden")
def gru_unit(
    g: GraphBuilder,
    input: Value,
    hidden_prev: Value,
    weight: Value,
    bias: Value | None,
    *,
    activation: Numbered = 2,
    gate_activation: Numbered = 1,
    origin_mode: bool = False,
) -> tuple[Value, Value, Value]:
    (w_gates, w_candidate), hidden = _gru_weights(g, weight), weight.shape[0]
    x_gates, x_candidate = g.split(g.add(input, bias) if bias else input, 1, [2 * hidden, hidden])
    gates = _activated(g, g.add(x_gates, g.matmul(hidden_prev, w_gates)), _BY_NUMBER[gate_activation])
    update, reset = g.split(gates, 1, [hidden, hidden])
    reset_state = g.mul(reset, hidden_prev)
    new = _activated(g, g.add(x_candidate, g.matmul(reset_state, w_candidate)), _BY_NUMBER[activation])
    chosen, rest = (hidden_prev, new) if origin_mode else (new, hidden_prev)
    return g.concat([gates, new], 1), reset_state, g.add(rest, g.mul(update, g.sub(chosen, rest)))


@legacy("lstm_unit", "c=C_prev -> C H")
def lstm_unit(g: GraphBuilder, x: Value, c: Value, *, forget_bias: float = 0) -> tuple[Value, Value]:
    i, f, o, new = g.split(x, 1, [c.shape[1]] * 4)
    i, f, o = (g.elementwise("sigmoid", gate) for gate in (i, g.add(f, forget_bias), o))
    c = g.add(g.mul(f, c), g.mul(i, g.elementwise("tanh", new)))
    return c, g.mul(o, g.elementwise("tanh", c))


@legacy("fusion_seqexpand_concat_fc", "weight=FCWeight bias=FCBias")
def expand_and_project(
    g: GraphBuilder, x: list[LodTensor], weight: Value, bias: Value | None, *, fc_activation: Activation = "identity"
) -> Sequences:
    """An attention's scores. The first operand is sequences, and the others have a row for each."""
    keys = ragged.fitted(g, x[0])
    others = [sequence_expand_as(g, query.values, keys).values for query in x[1:]]
    y = g.matmul(g.concat([keys.values, *others], 1), weight)
    return keys.with_values(_activated(g, g.add(y, bias) if bias else y, fc_activation))
