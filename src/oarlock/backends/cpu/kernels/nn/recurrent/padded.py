"""Recurrent layers and their gradients. Rows of a batch never meet, so a task takes some through the whole sequence."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from oarlock.backends.cpu.codegen.arguments import Arguments, Flag, Int, KernelBuilder, Pointer
from oarlock.backends.cpu.codegen.builder import Index
from oarlock.backends.cpu.codegen.kernel import Args, Kernel, Task
from oarlock.backends.cpu.codegen.maths import sigmoid, tanh
from oarlock.backends.cpu.codegen.values import Lanes, Ptr, Val
from oarlock.backends.cpu.kernels.gemm.microkernel import Rows
from oarlock.backends.cpu.kernels.gemm.packing import pack
from oarlock.backends.cpu.kernels.gemm.panels import Panels, panel_layout
from oarlock.backends.cpu.kernels.registry import lowers
from oarlock.backends.cpu.kernels.tensor.copy import copy
from oarlock.backends.cpu.launching.builder import LaunchBuilder, items_per_task
from oarlock.backends.lowering.extents import ceil_div, least, most
from oarlock.backends.lowering.tensor import Tensor
from oarlock.backends.lowering.views import dense
from oarlock.immutable import immutable
from oarlock.ir.ops.gradients import RecurrentGrad
from oarlock.ir.ops.recurrent import GATES, Cell, Recurrent

_MOST_ROWS = 48  # In a task. Each step reads all the weights, so fewer tasks are better until the sums outgrow L2.


class SweepArguments(Arguments):
    """Sequences are dense [time, batch, hidden], or have a `hidden` for each gate. An item is a row of the batch."""

    x: Pointer  # The projected input, with gates.
    w: Pointer
    panels: Panels
    depth: Int  # Of `w`.
    padded: Int  # Its columns.
    lengths: Pointer
    time: Int
    batch: Int
    hidden: Int
    is_reversed: Flag

    @contextmanager
    def steps(self, k: KernelBuilder, backward: bool = False) -> Iterator[Val]:
        with k.loop(self.time) as done:
            yield k.select(self.is_reversed ^ int(backward), self.time - 1 - done, done)

    def line(self, x: Ptr, row: Val, t: Index = 0, gates: int = 1) -> Ptr:
        return x + (self.batch * t + row) * (self.hidden * gates)

    def multiply(self, k: KernelBuilder, left: Ptr, rows: Val) -> None:
        """scratch = left @ w"""
        with k.loop(self.panels.count) as panel:
            self.panels.multiply(
                k, panel, Rows(left, self.depth), self.w, Rows(k.scratch, self.padded), rows, self.depth
            )


@immutable
class _Sweep(Kernel[Args]):
    """Scratch holds one step's product."""

    cell: Cell
    length_dtype: np.dtype

    def is_running(self, sweep: SweepArguments, t: Val, row: Val) -> Val:
        return t < sweep.lengths.of(self.length_dtype)[row].to(t.dtype)

    def gated(self, sweep: SweepArguments, x: Ptr, row: Val, t: Val) -> Ptr:
        return sweep.line(x, row, t, GATES[self.cell])

    def gates(self, sweep: SweepArguments, line: Ptr, lanes: Lanes) -> list[Val]:
        return [line[lanes + sweep.hidden * gate] for gate in range(GATES[self.cell])]


def _lstm_gates(x: list[Val], recurred: list[Val]) -> list[Val]:
    return [squash(a + b) for squash, a, b in zip((sigmoid, sigmoid, tanh, sigmoid), x, recurred)]


def _gru_gates(x: list[Val], recurred: list[Val]) -> list[Val]:
    reset = sigmoid(x[0] + recurred[0])
    return [reset, sigmoid(x[1] + recurred[1]), tanh(x[2] + reset * recurred[2])]


class ForwardArguments(Arguments):
    sweep: SweepArguments
    bias: Pointer
    h: Pointer  # The state, which is updated where it lies.
    c: Pointer  # An LSTM's cell, likewise.
    y: Pointer


@immutable
class ForwardSweep(_Sweep[ForwardArguments]):
    def __str__(self) -> str:
        return self.cell if self.cell in ("lstm", "gru") else "rnn"

    def emit(self, k: KernelBuilder, args: ForwardArguments, task: Task) -> None:
        sweep = args.sweep
        with sweep.steps(k) as t:
            sweep.multiply(k, sweep.line(args.h, task.first), task.end - task.first)
            with k.loop(task.first, task.end) as row:
                x, y, h = self.gated(sweep, sweep.x, row, t), sweep.line(args.y, row, t), sweep.line(args.h, row)
                sums = k.scratch + (row - task.first) * sweep.padded
                for is_running in k.either(self.is_running(sweep, t, row)):
                    for lanes in k.across(sweep.hidden):
                        if is_running:
                            pairs = zip(self.gates(sweep, sums, lanes), self.gates(sweep, args.bias, lanes))
                            recurred = [total + bias for total, bias in pairs]
                            y[lanes] = h[lanes] = self._advance(
                                k, args, self.gates(sweep, x, lanes), recurred, row, lanes
                            )
                        else:
                            y[lanes] = 0

    def _advance(
        self, k: KernelBuilder, args: ForwardArguments, x: list[Val], recurred: list[Val], row: Val, lanes: Lanes
    ) -> Val:
        if self.cell == "lstm":
            (i, f, g, o), c = _lstm_gates(x, recurred), args.sweep.line(args.c, row)
            c[lanes] = cell = f * c[lanes] + i * g
            return o * tanh(cell)
        if self.cell == "gru":
            _, z, n = _gru_gates(x, recurred)
            return (1 - z) * n + z * args.sweep.line(args.h, row)[lanes]
        return tanh(x[0] + recurred[0]) if self.cell == "tanh" else k.maximum(x[0] + recurred[0], 0)


class BackwardArguments(Arguments):
    sweep: SweepArguments
    recurred: Pointer  # Each step's product of the state and the weights, with gates.
    hs: Pointer  # For a GRU: the state that each step started from.
    c: Pointer  # For an LSTM: its first cell, which is carried forward to fill `cs`.
    cs: Pointer  # The cell that each step started from.
    dy: Pointer
    dh: Pointer  # The gradient of the state, which is updated where it lies.
    dc: Pointer
    dx: Pointer
    drecurred: Pointer  # Only a GRU's differs from `dx`.


@immutable
class BackwardSweep(_Sweep[BackwardArguments]):
    def __str__(self) -> str:
        return "recurrent gradient"

    def emit(self, k: KernelBuilder, args: BackwardArguments, task: Task) -> None:
        sweep, results = args.sweep, [args.dx, args.drecurred] if self.cell == "gru" else [args.dx]
        if self.cell == "lstm":
            self._record_cells(k, args, task)
        with sweep.steps(k, backward=True) as t:
            with k.loop(task.first, task.end) as row:
                outs = [self.gated(sweep, result, row, t) for result in results]
                for is_running in k.either(self.is_running(sweep, t, row)):
                    for lanes in k.across(sweep.hidden):
                        by_gate = self._retreat(k, args, t, row, lanes) if is_running else [[0] * GATES[self.cell]] * 2
                        for out, gates in zip(outs, by_gate):
                            for n, gate in enumerate(gates):
                                out[lanes + sweep.hidden * n] = gate
            sweep.multiply(k, self.gated(sweep, results[-1], task.first, t), task.end - task.first)
            with k.loop(task.first, task.end) as row, k.when(self.is_running(sweep, t, row)):
                dh, sums = sweep.line(args.dh, row), k.scratch + (row - task.first) * sweep.padded
                for lanes in k.across(sweep.hidden):
                    dh[lanes] += sums[lanes]

    def _summands(self, args: BackwardArguments, t: Val, row: Val, lanes: Lanes) -> list[list[Val]]:
        sweep = args.sweep
        return [self.gates(sweep, self.gated(sweep, x, row, t), lanes) for x in (sweep.x, args.recurred)]

    def _record_cells(self, k: KernelBuilder, args: BackwardArguments, task: Task) -> None:
        sweep = args.sweep
        with sweep.steps(k) as t, k.loop(task.first, task.end) as row, k.when(self.is_running(sweep, t, row)):
            c = sweep.line(args.c, row)
            for lanes in k.across(sweep.hidden):
                i, f, g, _ = _lstm_gates(*self._summands(args, t, row, lanes))
                sweep.line(args.cs, row, t)[lanes] = c[lanes]
                c[lanes] = f * c[lanes] + i * g

    def _retreat(self, k: KernelBuilder, args: BackwardArguments, t: Val, row: Val, lanes: Lanes) -> list[list[Any]]:
        """The gradients of the projected input and, if they differ, of the state's product."""
        sweep, (x, recurred) = args.sweep, self._summands(args, t, row, lanes)
        carried = sweep.line(args.dh, row)
        dh = carried[lanes] + sweep.line(args.dy, row, t)[lanes]
        carried[lanes] = 0
        if self.cell == "lstm":
            i, f, g, o = _lstm_gates(x, recurred)
            c, carried = sweep.line(args.cs, row, t)[lanes], sweep.line(args.dc, row)
            squashed = tanh(f * c + i * g)
            dc = carried[lanes] + dh * o * (1 - squashed * squashed)
            carried[lanes] = dc * f
            return [[dc * g * i * (1 - i), dc * c * f * (1 - f), dc * i * (1 - g * g), dh * squashed * o * (1 - o)]]
        if self.cell == "gru":
            (r, z, n), h = _gru_gates(x, recurred), sweep.line(args.hs, row, t)[lanes]
            dn = dh * (1 - z) * (1 - n * n)
            dr, dz = dn * recurred[2] * r * (1 - r), dh * (h - n) * z * (1 - z)
            carried[lanes] = dh * z
            return [[dr, dz, dn], [dr, dz, dn * r]]
        if self.cell == "relu":
            return [[k.select(x[0] + recurred[0] > 0, dh, 0)]]
        y = tanh(x[0] + recurred[0])
        return [[dh * (1 - y * y)]]


def _own(b: LaunchBuilder, x: Tensor) -> Tensor:
    """A dense copy that a kernel may change."""
    out = b.empty(x.shape)
    copy(b, x, out)
    return out


def _sweep(b: LaunchBuilder, op: Recurrent, x: Tensor, w: Tensor, lengths: Tensor) -> SweepArguments:
    (time, batch, width), layout = x.shape, panel_layout(b.target, w.shape[1])
    return SweepArguments(
        x=dense(b, x),
        w=pack(b, w),
        panels=Panels.of(b, layout),
        depth=w.shape[0],
        padded=layout.padded,
        lengths=dense(b, lengths),
        time=time,
        batch=batch,
        hidden=width // GATES[op.cell],
        is_reversed=op.reverse,
    )


def _launch(b: LaunchBuilder, kernel: _Sweep[Args], args: Args, x: Tensor, w: Tensor) -> None:
    time, batch, _ = x.shape
    cycles = time * w.size / b.target.lanes
    rows = least(most(ceil_div(batch, b.threads), items_per_task(b.threads, batch, cycles)), _MOST_ROWS)
    b.launch(kernel, args, batch, cycles, rows, scratch_bytes=rows * panel_layout(b.target, w.shape[1]).padded * 4)


@lowers(Recurrent)
def recurrent(
    b: LaunchBuilder, op: Recurrent, x: Tensor, w: Tensor, bias: Tensor, lengths: Tensor, *first: Tensor
) -> list[Tensor]:
    y, state = b.result(0), [_own(b, part) for part in first]
    cell = state[1] if op.cell == "lstm" else None
    args = ForwardArguments(sweep=_sweep(b, op, x, w, lengths), bias=dense(b, bias), h=state[0], c=cell, y=y)
    _launch(b, ForwardSweep(op.cell, lengths.dtype), args, x, w)
    return [y, *state]


@lowers(RecurrentGrad)
def recurrent_grad(b: LaunchBuilder, op: RecurrentGrad, *operands: Tensor) -> list[Tensor]:
    x, before, recurred, w, lengths, dy, *ends = operands
    is_lstm, is_gru = op.forward.cell == "lstm", op.forward.cell == "gru"
    gradients, dx = [_own(b, part) for part in ends[len(ends) // 2 :]], b.result(0)
    drecurred = b.result(1) if is_gru else None
    args = BackwardArguments(
        sweep=_sweep(b, op.forward, x, w, lengths),
        recurred=dense(b, recurred),
        hs=dense(b, before) if is_gru else None,
        c=_own(b, ends[1]) if is_lstm else None,
        cs=b.empty(before.shape) if is_lstm else None,
        dy=dense(b, dy),
        dh=gradients[0],
        dc=gradients[1] if is_lstm else None,
        dx=dx,
        drecurred=drecurred,
    )
    _launch(b, BackwardSweep(op.forward.cell, lengths.dtype), args, x, w)
    return [dx, drecurred or dx, *gradients]
