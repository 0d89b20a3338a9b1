"""One direction of one recurrent layer on packed sequences, with the cells of Paddle 1."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Literal

import numpy as np

from oarlock.errors import ShapeError
from oarlock.immutable import immutable
from oarlock.ir.dims import Dim, Shape
from oarlock.ir.op import Op
from oarlock.ir.ops.elementwise import sigmoid
from oarlock.ir.ops.sequences import check_offsets, sequence_count, spans
from oarlock.ir.types import TensorType, check_float, check_same_dtype, shapes_differ, widened

Activation = Literal["sigmoid", "tanh", "relu", "identity"]

GATE_CEILING = 13.0  # Of a sigmoid's argument. A gate never opens fully, which tells over thousands of steps.

_ACTIVATIONS: dict[Activation, Callable[[np.ndarray], np.ndarray]] = {
    "sigmoid": lambda x: sigmoid(np.minimum(x, GATE_CEILING)),
    "tanh": np.tanh,
    "relu": lambda x: np.maximum(x, 0),
    "identity": lambda x: x,
}


@immutable
class PackedRecurrent(Op):
    """The part of a layer that must go step by step. The input's own product and the bias are ordinary ops.

    The first operands are the projected input [rows, gates * hidden] and its offsets. A state has a row for each
    sequence, and a result a row for each row of the input.
    """

    reverse: bool = False
    gate: Activation = "sigmoid"
    candidate: Activation = "tanh"

    def check(self, offsets: TensorType, *wanted: tuple[TensorType, Shape]) -> None:
        check_offsets(offsets)
        check_same_dtype(*(operand for operand, _ in wanted))
        check_float(wanted[0][0])
        for operand, shape in wanted:
            if shapes_differ(operand.shape, shape):
                raise ShapeError(f"the recurrent layer needs {list(shape)} where it got {operand}")

    def sweeps(self, offsets: np.ndarray) -> Iterator[tuple[int, range]]:
        """Each sequence's number, and its rows in the order of the steps."""
        return enumerate(rows[::-1] if self.reverse else rows for rows in spans(offsets))


def _sizes(x: TensorType, w: TensorType) -> tuple[Dim, Dim, Dim]:
    if x.rank != 2 or w.rank != 2:
        raise ShapeError(f"a recurrent layer on packed sequences takes matrices, not {x} and weights {w}")
    return x.shape[0], w.shape[0], w.shape[1]


@immutable
class PackedGru(PackedRecurrent):
    """The gates are update, reset and candidate. The reset gate scales the state before the candidate's product."""

    update_keeps: bool = False  # Whether the update gate is the old state's share, and not the candidate's.

    def infer(
        self, x: TensorType, offsets: TensorType, first: TensorType, w_gates: TensorType, w_candidate: TensorType
    ) -> TensorType:
        (rows, hidden, _), count = _sizes(x, w_gates), sequence_count(offsets.size)
        weights = (w_gates, (hidden, 2 * hidden)), (w_candidate, (hidden, hidden))
        self.check(offsets, (x, (rows, 3 * hidden)), (first, (count, hidden)), *weights)
        return x.with_shape((rows, hidden))

    def reference(
        self, x: np.ndarray, offsets: np.ndarray, first: np.ndarray, w_gates: np.ndarray, w_candidate: np.ndarray
    ) -> np.ndarray:
        hidden = len(w_candidate)
        y = np.zeros((len(x), hidden), x.dtype)
        for n, rows in self.sweeps(offsets):
            h = widened(first[n])
            for row in rows:
                update, reset = np.split(_ACTIVATIONS[self.gate](x[row, : 2 * hidden] + h @ w_gates), 2)
                new = _ACTIVATIONS[self.candidate](x[row, 2 * hidden :] + (reset * h) @ w_candidate)
                y[row] = h = update * h + (1 - update) * new if self.update_keeps else (1 - update) * h + update * new
        return y

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return 2 * inputs[0].size * outputs[0].shape[1]


@immutable
class PackedLstm(PackedRecurrent):
    """The gates are candidate, input, forget and output. It gives every step's state, and every step's cell.

    `peepholes` [3, hidden] let the last three gates see the cell, or are [0, hidden]. A last operand
    [hidden, projected] makes the state a projection of the cell's output.
    """

    squash: Activation = "tanh"  # Of the cell, on its way out.
    projected: Activation = "identity"
    cell_limit: float = np.inf
    projected_limit: float = np.inf

    def infer(
        self,
        x: TensorType,
        offsets: TensorType,
        h: TensorType,
        c: TensorType,
        w: TensorType,
        peepholes: TensorType,
        *projection: TensorType,
    ) -> tuple[TensorType, TensorType]:
        (rows, state, width), count = _sizes(x, w), sequence_count(offsets.size)
        hidden = width // 4 if projection else state
        self.check(
            offsets,
            (x, (rows, 4 * hidden)),
            (h, (count, state)),
            (c, (count, hidden)),
            (w, (state, 4 * hidden)),
            (peepholes, (0 if peepholes.shape[:1] == (0,) else 3, hidden)),
            *((matrix, (hidden, state)) for matrix in projection),
        )
        return x.with_shape((rows, state)), x.with_shape((rows, hidden))

    def reference(
        self,
        x: np.ndarray,
        offsets: np.ndarray,
        first_h: np.ndarray,
        first_c: np.ndarray,
        w: np.ndarray,
        peepholes: np.ndarray,
        *projection: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        def gate(number: int, total: np.ndarray, c: np.ndarray) -> np.ndarray:
            return _ACTIVATIONS[self.gate](total + c * peepholes[number] if len(peepholes) else total)

        y, cells = (np.zeros((len(x), first.shape[1]), x.dtype) for first in (first_h, first_c))
        for n, rows in self.sweeps(offsets):
            h, c = widened(first_h[n]), widened(first_c[n])
            for row in rows:
                new, i, f, o = np.split(x[row] + h @ w, 4)
                c = _ACTIVATIONS[self.candidate](new) * gate(0, i, c) + c * gate(1, f, c)
                c = c.clip(-self.cell_limit, self.cell_limit)
                h = gate(2, o, c) * _ACTIVATIONS[self.squash](c)
                for matrix in projection:
                    h = _ACTIVATIONS[self.projected](h @ matrix).clip(-self.projected_limit, self.projected_limit)
                y[row], cells[row] = h, c
        return y, cells

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return 2 * inputs[0].shape[0] * sum(matrix.size for matrix in (inputs[4], *inputs[6:]))
