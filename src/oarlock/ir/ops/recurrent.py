"""One direction of one recurrent layer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import numpy as np

from oarlock.errors import ShapeError
from oarlock.immutable import immutable
from oarlock.ir.dims import Dim
from oarlock.ir.op import Op
from oarlock.ir.ops.elementwise import sigmoid
from oarlock.ir.types import TensorType, check_float, check_indices, check_same_dtype, shapes_differ, widened

Cell = Literal["lstm", "gru", "tanh", "relu"]
GATES = {"lstm": 4, "gru": 3, "tanh": 1, "relu": 1}


@immutable
class Recurrent(Op):
    """The part of a recurrent layer that must go step by step. The input's own product is an ordinary `MatMul`.

    Operands: projected inputs [time, batch, gates * hidden], weights [hidden, gates * hidden], their bias
    [gates * hidden], each row's length [batch], and the first state h, then c for an LSTM, each [batch, hidden].
    Results: every step's h [time, batch, hidden], then the last state.

    LSTM gates are ordered i, f, g, o. GRU gates are r, z, n, and r scales the state's product and its bias.
    Past a row's length, its output is 0 and its state stands still.
    """

    cell: Cell
    reverse: bool = False

    def infer(
        self, x: TensorType, w: TensorType, bias: TensorType, lengths: TensorType, *state: TensorType
    ) -> tuple[TensorType, ...]:
        check_same_dtype(x, w, bias, *state)
        check_float(x)
        check_indices(lengths)
        if x.rank != 3 or w.rank != 2 or len(state) != 1 + (self.cell == "lstm"):
            raise ShapeError(f"a {self.cell} layer cannot take {x}, weights {w} and {len(state)} states")
        (time, batch, _), hidden = x.shape, w.shape[0]
        width = GATES[self.cell] * hidden
        wanted = [(time, batch, width), (hidden, width), (width,), (batch,), *[(batch, hidden)] * len(state)]
        for operand, shape in zip((x, w, bias, lengths, *state), wanted):
            if shapes_differ(operand.shape, shape):
                raise ShapeError(f"a {self.cell} layer needs {list(shape)} where it got {operand}")
        return x.with_shape((time, batch, hidden)), *[x.with_shape((batch, hidden))] * len(state)

    def step(self, x: np.ndarray, recurred: np.ndarray, state: Sequence[np.ndarray]) -> list[np.ndarray]:
        if self.cell == "lstm":
            i, f, g, o = np.split(x + recurred, 4, -1)
            c = sigmoid(f) * state[1] + sigmoid(i) * np.tanh(g)
            return [sigmoid(o) * np.tanh(c), c]
        if self.cell == "gru":
            (xr, xz, xn), (hr, hz, hn) = np.split(x, 3, -1), np.split(recurred, 3, -1)
            z = sigmoid(xz + hz)
            return [(1 - z) * np.tanh(xn + sigmoid(xr + hr) * hn) + z * state[0]]
        return [np.tanh(x + recurred) if self.cell == "tanh" else np.maximum(x + recurred, 0)]

    def reference(
        self, x: np.ndarray, w: np.ndarray, bias: np.ndarray, lengths: np.ndarray, *first: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        state = [widened(part) for part in first]
        y = np.zeros((len(x), *state[0].shape), x.dtype)
        for t in reversed(range(len(x))) if self.reverse else range(len(x)):
            running = (t < lengths)[:, None]
            after = self.step(x[t], state[0] @ w + bias, state)
            state = [np.where(running, new, old) for new, old in zip(after, state)]
            y[t] = np.where(running, after[0], 0)
        return y, *state

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return 2 * inputs[0].size * inputs[1].shape[0]
