"""Recurrent layers on packed sequences. Nothing is padded or sorted.

A task takes the sequences that start in its rows, and keeps several going at once so that each step's product has
rows enough. Each has a slot in scratch memory, and when one ends the next takes its place.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Self

from oarlock.backends.cpu.codegen.arguments import Arguments, Int, KernelBuilder, Pointer
from oarlock.backends.cpu.codegen.builder import Variable
from oarlock.backends.cpu.codegen.kernel import Kernel, Task
from oarlock.backends.cpu.codegen.maths import sigmoid, tanh
from oarlock.backends.cpu.codegen.values import Lanes, Ptr, Val
from oarlock.backends.cpu.kernels.gemm.microkernel import Rows
from oarlock.backends.cpu.kernels.gemm.packing import pack
from oarlock.backends.cpu.kernels.gemm.panels import Panels, panel_layout
from oarlock.backends.cpu.kernels.nn.offsets import Offsets
from oarlock.backends.cpu.kernels.registry import lowers
from oarlock.backends.cpu.launching.builder import LaunchBuilder, items_per_task
from oarlock.backends.lowering.extents import ceil_div, least, most, round_up
from oarlock.backends.lowering.tensor import Tensor
from oarlock.backends.lowering.views import dense
from oarlock.immutable import immutable
from oarlock.ir.ops.packed_recurrent import GATE_CEILING, Activation, PackedGru, PackedLstm
from oarlock.ir.types import INT64

_MOST_SLOTS = 24  # Each step reads all the weights, so more are better until the slots crowd those out of the cache.
_SEQUENCES_PER_TASK = 8 * _MOST_SLOTS  # Slots stand empty while a task's last sequences end, so tasks are long.
_LINE = 16  # Floats.

_ACTIVATIONS: dict[Activation, Callable[[Val], Val]] = {
    "sigmoid": lambda x: sigmoid(x.code.minimum(x, GATE_CEILING)),
    "tanh": tanh,
    "relu": lambda x: x.code.maximum(x, 0),
    "identity": lambda x: x,
}


def _limited(x: Val, limit: float) -> Val:
    return x if limit == math.inf else x.code.minimum(x.code.maximum(x, -limit), limit)


class Weights(Arguments):
    packed: Pointer
    panels: Panels
    depth: Int

    @classmethod
    def of(cls, b: LaunchBuilder, w: Tensor) -> Self:
        return cls(packed=pack(b, w), panels=Panels.of(b, panel_layout(b.target, w.shape[1])), depth=w.shape[0])


class FirstState(Arguments):
    """A row for each sequence. It is often one number, broadcast."""

    x: Pointer
    row_stride: Int
    column_stride: Int
    columns: Int

    @classmethod
    def of(cls, x: Tensor) -> Self:
        return cls(x=x, row_stride=x.strides[0], column_stride=x.strides[1], columns=x.shape[1])

    def load(self, k: KernelBuilder, sequence: Val, out: Ptr) -> None:
        with k.loop(self.columns) as column:
            out[column] = self.x[sequence * self.row_stride + column * self.column_stride]


class LayerArguments(Arguments):
    """A slot has four parts: the state, an LSTM's cell or a GRU's update gate, a second left operand, and the sums."""

    x: Pointer
    offsets: Offsets
    hidden: Int
    h: FirstState
    c: FirstState
    weights: Weights
    second_weights: Weights  # A GRU's for its candidate, or an LSTM's projection.
    peepholes: Pointer
    y: Pointer
    cells: Pointer
    part: Int  # The floats in each of a slot's first three parts.
    slot: Int  # In a whole slot.


_STATE, _MEMORY, _SECOND, _SUMS = range(4)


class _Slots:
    """The sequences that are under way: the row that each is at, and how many steps it has left."""

    def __init__(self, k: KernelBuilder, args: LayerArguments, reverse: bool) -> None:
        self._k, self._args, self._reverse = k, args, reverse
        self._busy = k.variable(0)
        self._rows, self._left = k.stack(_MOST_SLOTS, INT64), k.stack(_MOST_SLOTS, INT64)

    def part(self, number: int, slot: Val | int = 0) -> Ptr:
        return self._k.scratch + self._args.slot * slot + self._args.part * number

    def multiply(self, left: int, w: Weights) -> None:
        """The sums of every busy slot = one of its parts @ w"""
        rows, sums = (Rows(self.part(number), self._args.slot) for number in (left, _SUMS))
        with self._k.loop(w.panels.count) as panel:
            w.panels.multiply(self._k, panel, rows, w.packed, sums, self._busy.value, w.depth)

    @contextmanager
    def each(self) -> Iterator[tuple[Val, list[Ptr]]]:
        """A loop over the busy slots, which gives each one's row and parts."""
        with self._k.loop(self._busy.value) as slot:
            yield self._rows[slot], [self.part(number, slot) for number in range(4)]

    @contextmanager
    def steps(self, task: Task, has_cell: bool) -> Iterator[None]:
        """A loop whose body takes every busy slot one step on, until all of the task's sequences have ended."""
        k, offsets = self._k, self._args.offsets
        waiting, end = k.variable(offsets.first_from(k, task.first)), offsets.first_from(k, task.end)
        with k.while_(lambda: self._fill(waiting, end, has_cell) > 0):
            yield
            self._advance()

    def _fill(self, waiting: Variable, end: Val, has_cell: bool) -> Val:
        """Starts sequences from `waiting` on while there are free slots, and says how many are then busy."""
        k, args = self._k, self._args
        with k.while_(lambda: (self._busy.value < _MOST_SLOTS) & (waiting.value < end)):
            (start, length), slot = args.offsets.span(k, waiting.value), self._busy.value
            with k.when(length > 0):
                self._rows[slot], self._left[slot] = start + length - 1 if self._reverse else start, length
                args.h.load(k, waiting.value, self.part(_STATE, slot))
                if has_cell:
                    args.c.load(k, waiting.value, self.part(_MEMORY, slot))
                self._busy.value = slot + 1
            waiting.value += 1
        return self._busy.value

    def _advance(self) -> None:
        """Where a sequence has ended, the last slot moves in, so that the busy ones stay together."""
        k, count = self._k, self._busy.value
        with k.loop(count) as done:
            slot = count - 1 - done
            self._rows[slot] += -1 if self._reverse else 1
            self._left[slot] -= 1
            with k.when(self._left[slot].equals(0)):
                self._busy.value = last = self._busy.value - 1
                self._rows[slot], self._left[slot] = self._rows[last], self._left[last]
                for lanes in k.across(self._args.part * _SECOND, ragged=False):
                    self.part(_STATE, slot)[lanes] = self.part(_STATE, last)[lanes]


@immutable
class GruSweep(Kernel[LayerArguments]):
    op: PackedGru

    def __str__(self) -> str:
        return "gru"

    def emit(self, k: KernelBuilder, args: LayerArguments, task: Task) -> None:
        slots, hidden = _Slots(k, args, self.op.reverse), args.hidden
        gate, candidate = _ACTIVATIONS[self.op.gate], _ACTIVATIONS[self.op.candidate]
        with slots.steps(task, has_cell=False):
            slots.multiply(_STATE, args.weights)
            with slots.each() as (row, (h, update, reset_h, sums)):
                x = args.x + row * hidden * 3
                for lanes in k.across(hidden):
                    update[lanes] = gate(x[lanes] + sums[lanes])
                    reset_h[lanes] = gate(x[lanes + hidden] + sums[lanes + hidden]) * h[lanes]
            slots.multiply(_SECOND, args.second_weights)
            with slots.each() as (row, (h, update, _, sums)):
                x, y = args.x + (row * 3 + 2) * hidden, args.y + row * hidden
                for lanes in k.across(hidden):
                    old, new, share = h[lanes], candidate(x[lanes] + sums[lanes]), update[lanes]
                    chosen, rest = (old, new) if self.op.update_keeps else (new, old)
                    y[lanes] = h[lanes] = share * chosen + (1 - share) * rest


@immutable
class LstmSweep(Kernel[LayerArguments]):
    op: PackedLstm
    has_peepholes: bool
    projects: bool

    def __str__(self) -> str:
        return "lstm"

    def emit(self, k: KernelBuilder, args: LayerArguments, task: Task) -> None:
        slots, hidden, op = _Slots(k, args, self.op.reverse), args.hidden, self.op
        with slots.steps(task, has_cell=True):
            slots.multiply(_STATE, args.weights)
            with slots.each() as (row, (h, c, unprojected, sums)):
                x, y, cells = args.x + row * hidden * 4, args.y + row * hidden, args.cells + row * hidden
                for lanes in k.across(hidden):
                    totals = [x[lanes + hidden * n] + sums[lanes + hidden * n] for n in range(4)]
                    out, cell = self._cell(args, totals, c[lanes], lanes)
                    cells[lanes] = c[lanes] = cell
                    for place in [unprojected] if self.projects else [y, h]:
                        place[lanes] = out
            if self.projects:
                slots.multiply(_SECOND, args.second_weights)
                with slots.each() as (row, (h, _, _, sums)):
                    y = args.y + row * args.h.columns
                    for lanes in k.across(args.h.columns):
                        y[lanes] = h[lanes] = _limited(_ACTIVATIONS[op.projected](sums[lanes]), op.projected_limit)

    def _cell(self, args: LayerArguments, totals: list[Val], old: Val, lanes: Lanes) -> tuple[Val, Val]:
        """The output and the new cell."""

        def gate(number: int, cell: Val) -> Val:
            total = totals[1 + number]
            seen = total + cell * args.peepholes[lanes + args.hidden * number] if self.has_peepholes else total
            return _ACTIVATIONS[self.op.gate](seen)

        new = _ACTIVATIONS[self.op.candidate](totals[0]) * gate(0, old) + old * gate(1, old)
        new = _limited(new, self.op.cell_limit)
        return gate(2, new) * _ACTIVATIONS[self.op.squash](new), new


def _launch(
    b: LaunchBuilder,
    kernel: GruSweep | LstmSweep,
    x: Tensor,
    offsets: Tensor,
    first: Sequence[Tensor],
    weights: Sequence[Tensor],
    peepholes: Tensor | None = None,
) -> list[Tensor]:
    """A layer that has one first state, or one matrix, never reads the arguments for a second."""
    results, (count, hidden), rows = [b.result(n) for n in range(len(first))], first[-1].shape, x.shape[0]
    part = round_up(most(hidden, first[0].shape[1]), _LINE)
    slot = _SUMS * part + most(*(panel_layout(b.target, w.shape[1]).padded for w in (weights[0], weights[-1])))
    args = LayerArguments(
        x=dense(b, x),
        offsets=Offsets.of(b, offsets, rows),
        hidden=hidden,
        h=FirstState.of(first[0]),
        c=FirstState.of(first[-1]),
        weights=Weights.of(b, weights[0]),
        second_weights=Weights.of(b, weights[-1]),
        peepholes=peepholes and dense(b, peepholes),
        y=results[0],
        cells=results[-1],
        part=part,
        slot=slot,
    )
    cycles = sum(w.size for w in weights) / b.target.lanes
    tasks = least(most(count, 1), round_up(ceil_div(count + 1, _SEQUENCES_PER_TASK), b.threads))
    per_task = most(ceil_div(rows, tasks), items_per_task(b.threads, rows, cycles))
    b.launch(kernel, args, rows, cycles, per_task, scratch_bytes=least(count, _MOST_SLOTS) * slot * 4)
    return results


@lowers(PackedGru)
def gru(b: LaunchBuilder, op: PackedGru, x: Tensor, offsets: Tensor, h: Tensor, *weights: Tensor) -> list[Tensor]:
    return _launch(b, GruSweep(op), x, offsets, [h], weights)


@lowers(PackedLstm)
def lstm(b: LaunchBuilder, op: PackedLstm, x: Tensor, offsets: Tensor, *others: Tensor) -> list[Tensor]:
    h, c, w, peepholes, *projection = others
    kernel = LstmSweep(op, bool(peepholes.size), bool(projection))
    return _launch(b, kernel, x, offsets, [h, c], [w, *projection], peepholes if peepholes.size else None)
