"""Recurrent layers and their gradients. Rows of a batch never meet, so a task takes some through the whole sequence."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from oarlock.backends.cpu.codegen.kernel import Kernel, KernelBuilder
from oarlock.backends.cpu.codegen.maths import sigmoid, tanh
from oarlock.backends.cpu.codegen.values import Lanes, Ptr, Val
from oarlock.backends.cpu.execution.binder import Binder
from oarlock.backends.cpu.kernels.copy import copy
from oarlock.backends.cpu.kernels.packing import pack
from oarlock.backends.cpu.kernels.panels import multiply_panel, panel_layout
from oarlock.backends.cpu.kernels.registry import lowers
from oarlock.backends.lowering.tensor import Tensor
from oarlock.backends.lowering.views import dense
from oarlock.immutable import immutable
from oarlock.ir.ops.gradients import RecurrentGrad
from oarlock.ir.ops.recurrent import GATES, Cell, Recurrent

_MOST_ROWS = 48  # In a task. Each step reads all the weights, so fewer tasks are better until the sums outgrow L2.


@immutable
class _Sweep(Kernel):
    """The state `h`, and `c` for an LSTM, is updated where it lies. Scratch holds one step's product."""

    cell: Cell
    length_dtype: np.dtype

    @contextmanager
    def steps(self, k: KernelBuilder, backward: bool = False) -> Iterator[Val]:
        with k.loop(k.size("time")) as done:
            yield k.select(k.size("reverse").differs(int(backward)), k.size("time") - 1 - done, done)

    def is_running(self, k: KernelBuilder, t: Val, row: Val) -> Val:
        return t < k.pointer("lengths", self.length_dtype)[row].to(t.dtype)

    def line(self, k: KernelBuilder, name: str, row: Val, t: Val | int = 0, gated: bool = False) -> Ptr:
        width = k.size("hidden") * (GATES[self.cell] if gated else 1)
        return k.pointer(name) + (k.size("batch") * t + row) * width

    def gates(self, k: KernelBuilder, line: Ptr, lanes: Lanes) -> list[Val]:
        return [line[lanes + k.size("hidden") * gate] for gate in range(GATES[self.cell])]

    def multiply(self, k: KernelBuilder, a: Ptr, rows: Val) -> None:
        """scratch = a @ w"""
        depth, stride = k.sizes("depth padded")
        with k.loop(k.size("panels")) as panel:
            multiply_panel(k, panel, a, depth, k.pointer("w"), k.scratch, stride, rows)


def _lstm_gates(x: list[Val], recurred: list[Val]) -> list[Val]:
    return [squash(a + b) for squash, a, b in zip((sigmoid, sigmoid, tanh, sigmoid), x, recurred)]


def _gru_gates(x: list[Val], recurred: list[Val]) -> list[Val]:
    reset = sigmoid(x[0] + recurred[0])
    return [reset, sigmoid(x[1] + recurred[1]), tanh(x[2] + reset * recurred[2])]


@immutable
class ForwardSweep(_Sweep):
    def __str__(self) -> str:
        return self.cell if self.cell in ("lstm", "gru") else "rnn"

    def emit(self, k: KernelBuilder) -> None:
        first, end = k.share(k.size("batch"))
        with self.steps(k) as t:
            self.multiply(k, self.line(k, "h", first), end - first)
            with k.loop(first, end) as row:
                x, y, h = self.line(k, "x", row, t, gated=True), self.line(k, "y", row, t), self.line(k, "h", row)
                sums = k.scratch + (row - first) * k.size("padded")
                for is_running in k.either(self.is_running(k, t, row)):
                    for lanes in k.across(k.size("hidden")):
                        if is_running:
                            pairs = zip(self.gates(k, sums, lanes), self.gates(k, k.pointer("bias"), lanes))
                            recurred = [total + bias for total, bias in pairs]
                            y[lanes] = h[lanes] = self._advance(k, self.gates(k, x, lanes), recurred, row, lanes)
                        else:
                            y[lanes] = 0

    def _advance(self, k: KernelBuilder, x: list[Val], recurred: list[Val], row: Val, lanes: Lanes) -> Val:
        if self.cell == "lstm":
            (i, f, g, o), c = _lstm_gates(x, recurred), self.line(k, "c", row)
            c[lanes] = cell = f * c[lanes] + i * g
            return o * tanh(cell)
        if self.cell == "gru":
            _, z, n = _gru_gates(x, recurred)
            return (1 - z) * n + z * self.line(k, "h", row)[lanes]
        return tanh(x[0] + recurred[0]) if self.cell == "tanh" else k.maximum(x[0] + recurred[0], 0)


@immutable
class BackwardSweep(_Sweep):
    """Here `h` and `c` are the state's gradients. An LSTM first goes forward once, to find each step's cell."""

    def __str__(self) -> str:
        return "recurrent gradient"

    def emit(self, k: KernelBuilder) -> None:
        first, end = k.share(k.size("batch"))
        if self.cell == "lstm":
            self._record_cells(k, first, end)
        with self.steps(k, backward=True) as t:
            with k.loop(first, end) as row:
                outs = [
                    self.line(k, name, row, t, gated=True) for name in ("dx", "drecurred")[: 1 + (self.cell == "gru")]
                ]
                for is_running in k.either(self.is_running(k, t, row)):
                    for lanes in k.across(k.size("hidden")):
                        by_gate = self._retreat(k, t, row, lanes) if is_running else [[0] * GATES[self.cell]] * 2
                        for out, gates in zip(outs, by_gate):
                            for n, gate in enumerate(gates):
                                out[lanes + k.size("hidden") * n] = gate
            self.multiply(k, self.line(k, "drecurred", first, t, gated=True), end - first)
            with k.loop(first, end) as row, k.when(self.is_running(k, t, row)):
                dh, sums = self.line(k, "h", row), k.scratch + (row - first) * k.size("padded")
                for lanes in k.across(k.size("hidden")):
                    dh[lanes] += sums[lanes]

    def _summands(self, k: KernelBuilder, t: Val, row: Val, lanes: Lanes) -> list[list[Val]]:
        return [self.gates(k, self.line(k, name, row, t, gated=True), lanes) for name in ("x", "recurred")]

    def _record_cells(self, k: KernelBuilder, first: Val, end: Val) -> None:
        with self.steps(k) as t, k.loop(first, end) as row, k.when(self.is_running(k, t, row)):
            c = self.line(k, "cell", row)
            for lanes in k.across(k.size("hidden")):
                i, f, g, _ = _lstm_gates(*self._summands(k, t, row, lanes))
                self.line(k, "before", row, t)[lanes] = c[lanes]
                c[lanes] = f * c[lanes] + i * g

    def _retreat(self, k: KernelBuilder, t: Val, row: Val, lanes: Lanes) -> list[list[Any]]:
        """The gradients of the projected input and, if they differ, of the state's product."""
        (x, recurred), carried = self._summands(k, t, row, lanes), self.line(k, "h", row)
        dh = carried[lanes] + self.line(k, "dy", row, t)[lanes]
        carried[lanes] = 0
        if self.cell == "lstm":
            (i, f, g, o), c, carried = (
                _lstm_gates(x, recurred),
                self.line(k, "before", row, t)[lanes],
                self.line(k, "c", row),
            )
            squashed = tanh(f * c + i * g)
            dc = carried[lanes] + dh * o * (1 - squashed * squashed)
            carried[lanes] = dc * f
            return [[dc * g * i * (1 - i), dc * c * f * (1 - f), dc * i * (1 - g * g), dh * squashed * o * (1 - o)]]
        if self.cell == "gru":
            (r, z, n), h = _gru_gates(x, recurred), self.line(k, "before", row, t)[lanes]
            dn = dh * (1 - z) * (1 - n * n)
            dr, dz = dn * recurred[2] * r * (1 - r), dh * (h - n) * z * (1 - z)
            carried[lanes] = dh * z
            return [[dr, dz, dn], [dr, dz, dn * r]]
        if self.cell == "relu":
            return [[k.select(x[0] + recurred[0] > 0, dh, 0)]]
        y = tanh(x[0] + recurred[0])
        return [[dh * (1 - y * y)]]


def _own(b: Binder, x: Tensor) -> Tensor:
    """A dense copy that a kernel may change."""
    out = b.empty(x.shape)
    copy(b, x, out)
    return out


def _launch(
    b: Binder,
    kind: type[_Sweep],
    op: Recurrent,
    x: Tensor,
    w: Tensor,
    lengths: Tensor,
    state: list[Tensor],
    **more: Tensor,
) -> None:
    (time, batch, _), layout = x.shape, panel_layout(b.target, w.shape[1])
    step = min(max(-(-batch // b.threads), b.step(batch, time * w.size / b.target.lanes)), _MOST_ROWS)
    sizes = {"time": time, "batch": batch, "hidden": state[0].shape[1], "depth": w.shape[0], "padded": layout.padded}
    tensors = {"x": dense(b, x), "w": pack(b, w), "lengths": dense(b, lengths), **dict(zip("hc", state)), **more}
    arguments: dict[str, Any] = {**sizes, **tensors, **layout.arguments(b), "step": step, "reverse": op.reverse}
    b.launch(kind(op.cell, lengths.dtype), -(-batch // step), step * layout.padded * 4, **arguments)


@lowers(Recurrent)
def recurrent(
    b: Binder, op: Recurrent, x: Tensor, w: Tensor, bias: Tensor, lengths: Tensor, *first: Tensor
) -> list[Tensor]:
    y, state = b.result(0), [_own(b, part) for part in first]
    _launch(b, ForwardSweep, op, x, w, lengths, state, y=y, bias=dense(b, bias))
    return [y, *state]


@lowers(RecurrentGrad)
def recurrent_grad(b: Binder, op: RecurrentGrad, *operands: Tensor) -> list[Tensor]:
    x, before, recurred, w, lengths, dy, *ends = operands
    state, dx = [_own(b, part) for part in ends[len(ends) // 2 :]], b.result(0)
    tensors = {"dx": dx, "drecurred": dx, "recurred": dense(b, recurred), "dy": dense(b, dy)}
    if op.forward.cell == "lstm":
        tensors |= {"cell": _own(b, ends[1]), "before": b.empty(before.shape)}
    elif op.forward.cell == "gru":
        tensors |= {"drecurred": b.result(1), "before": dense(b, before)}
    _launch(b, BackwardSweep, op.forward, x, w, lengths, state, **tensors)
    return [dx, tensors["drecurred"], *state]
