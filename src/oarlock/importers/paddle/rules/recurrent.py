"""Recurrent layers, which are time-major."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from oarlock.errors import ShapeError
from oarlock.importers.paddle.frame import RandomState
from oarlock.importers.paddle.registry import legacy, pir
from oarlock.importers.paddle.rules.random import Draws, dropped
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value
from oarlock.ir.ops.recurrent import Cell, Recurrent
from oarlock.ir.types import INT64

Mode = Literal["LSTM", "GRU", "RNN_TANH", "RNN_RELU"]

_CELLS: dict[Mode, Cell] = {"LSTM": "lstm", "GRU": "gru", "RNN_TANH": "tanh", "RNN_RELU": "relu"}

Sweep = tuple[Value, ...]  # What one direction of one layer gives: its output, then its last states.


def layer(
    g: GraphBuilder,
    x: Value,
    number: int,
    pre_state: Sequence[Value],
    weight_list: Sequence[Value],
    sequence_length: Value | None,
    mode: Mode,
    is_bidirec: bool,
) -> list[Sweep]:
    """Builds each direction of one layer. The list has every sweep's two weights, and then every sweep's two biases."""
    lengths = sequence_length or g.full([x.shape[1]], x.shape[0], INT64)
    sweeps = []
    for backward in range(1 + is_bidirec):
        n = number * (1 + is_bidirec) + backward
        w_input, w_state = weight_list[2 * n : 2 * n + 2]
        b_input, b_state = weight_list[len(weight_list) // 2 :][2 * n : 2 * n + 2]
        projected = g.add(g.matmul(x, w_input, transpose_b=True), b_input)
        first = (g.squeeze(g.narrow(state, 0, n, 1), [0]) for state in pre_state)
        op = Recurrent(_CELLS[mode], reverse=bool(backward))
        sweeps.append(g.apply_all(op, projected, g.transpose(w_state, [1, 0]), b_state, lengths, *first))
    return sweeps


def layer_output(g: GraphBuilder, sweeps: Sequence[Sweep]) -> Value:
    return g.concat([sweep[0] for sweep in sweeps], -1)


def _drops_nothing(attributes: Mapping[str, Any]) -> bool:
    return bool(attributes.get("is_test")) or not attributes.get("dropout_prob") or attributes.get("num_layers") == 1


@legacy("rnn", "x=Input _=input_size|hidden_size|seed -> Out _ State Reserve", inert=_drops_nothing)
@pir("rnn", "x pre_state weight_list sequence_length _ _=input_size|hidden_size|seed -> _", inert=_drops_nothing)
def rnn(
    g: GraphBuilder,
    random: RandomState,
    x: Value,
    pre_state: list[Value],
    weight_list: list[Value],
    sequence_length: Value | None,
    *,
    mode: Mode = "RNN_TANH",
    num_layers: int = 1,
    is_bidirec: bool = False,
    dropout_prob: float = 0.0,
    is_test: bool = False,
) -> tuple[Value, None, list[Value], Value]:
    """The last result is for the gradient: the masks of the dropout between layers, stacked, or a 0-D true."""
    if x.rank != 3 or len(weight_list) != 4 * num_layers * (1 + is_bidirec):
        raise ShapeError(f"{num_layers} layers cannot take {x.type} with {len(weight_list)} weights")
    sweeps: list[Sweep] = []
    masks: list[Value] = []
    for number in range(num_layers):
        if number and dropout_prob and not is_test:
            masks.append(Draws(g, random).kept(x.shape, dropout_prob))
            x = dropped(g, x, masks[-1], dropout_prob, "upscale_in_train")
        directions = layer(g, x, number, pre_state, weight_list, sequence_length, mode, is_bidirec)
        x = layer_output(g, directions)
        sweeps += directions
    state = [g.stack(parts, 0) for parts in zip(*(sweep[1:] for sweep in sweeps))]
    return x, None, state, g.stack(masks, 0) if masks else g.constant(True)
