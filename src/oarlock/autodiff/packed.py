"""Derivatives of the ops on packed sequences. Each is written again as a loop over all the sequences at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from oarlock.autodiff.recurrent import scan
from oarlock.autodiff.registry import Applied, joint_derivative
from oarlock.autodiff.tape import pull_back, zeros_like
from oarlock.ir import dims
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value
from oarlock.ir.ops.decoding import LogPartition
from oarlock.ir.ops.indexing import ScatterND
from oarlock.ir.ops.packed_recurrent import GATE_CEILING, Activation, PackedGru, PackedLstm
from oarlock.ir.ops.reduction import Softmax
from oarlock.ir.ops.sequences import sequence_count


class _Steps:
    """Which row each sequence has at each step, as [time, sequence]."""

    def __init__(self, g: GraphBuilder, offsets: Value, reverse: bool = False) -> None:
        count = sequence_count(offsets.size)
        starts, ends = g.narrow(offsets, 0, 0, count), g.narrow(offsets, 0, offsets.size - count, count)
        (longest,) = g.sizes(g.reduce("max", g.pad(g.sub(ends, starts), [(0, 1)]), [0]))
        times = g.unsqueeze(g.iota(dims.maximum(longest, 0)), 1)
        running = g.elementwise("lt", times, g.sub(ends, starts))
        self._rows = g.where(running, g.sub(g.sub(ends, 1), times) if reverse else g.add(starts, times), 0)
        self._g, self.running = g, g.unsqueeze(running, 2)

    def padded(self, x: Value) -> Value:
        return self._g.where(self.running, self._g.gather(x, self._rows, 0), 0)

    def packed(self, y: Value, like: Value) -> Value:
        g = self._g
        return g.apply(ScatterND("add"), zeros_like(g, like), g.unsqueeze(self._rows, 2), g.where(self.running, y, 0))


def _by_floats(g: GraphBuilder, at: Applied, function: Callable[..., Sequence[Value]]) -> list[Value | None]:
    """The gradients of a function of all the operands but the offsets."""
    floats = [x for x in at.operands if x.dtype.kind == "f"]
    found = iter(pull_back(g, function, floats, at.gradients))
    return [next(found) if x.dtype.kind == "f" else None for x in at.operands]


def _layer(
    g: GraphBuilder, at: Applied, reverse: bool, x: Value, first: Sequence[Value], cell: Callable[..., list[Value]]
) -> list[Value]:
    """Every step's state. `cell(g, row, *state)` gives the next one."""

    def step(g: GraphBuilder, before: Sequence[Value], rows: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        after = [g.where(rows[0], new, old) for new, old in zip(cell(g, rows[1], *before), before)]
        return after, after

    steps = _Steps(g, at.operands[1], reverse)
    like = [g.full((*steps.running.shape[:2], y.shape[1]), 0, y.dtype) for y in at.results]
    states = scan(g, step, False, first, [steps.running, steps.padded(x)], like)[len(first) :]
    return [steps.packed(state, y) for state, y in zip(states, at.results)]


def _activated(g: GraphBuilder, activation: Activation, x: Value) -> Value:
    if activation == "sigmoid":
        return g.elementwise("sigmoid", g.minimum(x, GATE_CEILING))
    return x if activation == "identity" else g.maximum(x, 0) if activation == "relu" else g.elementwise("tanh", x)


@joint_derivative(PackedGru)
def _gru(g: GraphBuilder, op: PackedGru, at: Applied) -> list[Value | None]:
    def layer(tape: GraphBuilder, x: Value, first: Value, w_gates: Value, w_candidate: Value) -> list[Value]:
        hidden = w_candidate.shape[0]

        def cell(g: GraphBuilder, row: Value, h: Value) -> list[Value]:
            x_gates, x_candidate = g.split(row, 1, [2 * hidden, hidden])
            update, reset = g.split(_activated(g, op.gate, g.add(x_gates, g.matmul(h, w_gates))), 1, [hidden] * 2)
            new = _activated(g, op.candidate, g.add(x_candidate, g.matmul(g.mul(reset, h), w_candidate)))
            chosen, rest = (h, new) if op.update_keeps else (new, h)
            return [g.add(rest, g.mul(update, g.sub(chosen, rest)))]

        return _layer(tape, at, op.reverse, x, [first], cell)

    return _by_floats(g, at, layer)


@joint_derivative(PackedLstm)
def _lstm(g: GraphBuilder, op: PackedLstm, at: Applied) -> list[Value | None]:
    def layer(
        tape: GraphBuilder, x: Value, h: Value, c: Value, w: Value, peepholes: Value, *projection: Value
    ) -> list[Value]:
        def cell(g: GraphBuilder, row: Value, h: Value, c: Value) -> list[Value]:
            def gate(number: int, total: Value, c: Value) -> Value:
                if peepholes.shape[0] != 0:
                    total = g.add(total, g.mul(c, g.narrow(peepholes, 0, number, 1)))
                return _activated(g, op.gate, total)

            new, i, f, o = g.split(g.add(row, g.matmul(h, w)), 1, [c.shape[1]] * 4)
            c = g.add(g.mul(_activated(g, op.candidate, new), gate(0, i, c)), g.mul(c, gate(1, f, c)))
            c = g.clip(c, -op.cell_limit, op.cell_limit)
            h = g.mul(gate(2, o, c), _activated(g, op.squash, c))
            for matrix in projection:
                h = g.clip(_activated(g, op.projected, g.matmul(h, matrix)), -op.projected_limit, op.projected_limit)
            return [h, c]

        return _layer(tape, at, op.reverse, x, [h, c], cell)

    return _by_floats(g, at, layer)


@joint_derivative(LogPartition)
def _log_partition(g: GraphBuilder, op: LogPartition, at: Applied) -> list[Value | None]:
    def log_sum(g: GraphBuilder, x: Value) -> Value:
        return g.reduce("mean", g.sub(x, g.apply(Softmax(1, log=True), x)), [1])

    def forward(tape: GraphBuilder, scores: Value, transitions: Value) -> list[Value]:
        (count,), tags, steps = at.y.shape, scores.shape[1], _Steps(tape, at.operands[2])
        starts, ends, moves = tape.split(transitions, 0, [1, 1, tags])

        def step(g: GraphBuilder, before: Sequence[Value], rows: Sequence[Value]) -> tuple[list[Value], list[Value]]:
            (sums, has_begun), (is_running, row) = before, rows
            arriving = g.where(has_begun, log_sum(g, g.add(g.unsqueeze(sums, 2), moves)), starts)
            return [g.where(is_running, g.add(arriving, row), sums), g.elementwise("or", has_begun, is_running)], []

        first = [tape.full((count, tags), 0, scores.dtype), tape.full((count, 1), False, steps.running.dtype)]
        sums, has_begun = scan(tape, step, False, first, [steps.running, steps.padded(scores)], [])
        return [log_sum(tape, tape.where(has_begun, tape.add(sums, ends), 0))]

    return _by_floats(g, at, forward)
