"""Where a kernel's results go: through the node's epilogue, while still in registers, into a matrix with a row stride.

The rows are all axes of the result but the last. A kernel that stores through a sink can be fused with any
element-wise chain, and can write straight into a concatenation.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from oarlock.backends.cpu.codegen.kernel import KernelBuilder
from oarlock.backends.cpu.codegen.pointwise import evaluate
from oarlock.backends.cpu.codegen.values import Lanes, Ptr, Val
from oarlock.backends.cpu.execution.binder import Binder
from oarlock.backends.cpu.kernels.map import overwrite_if_dead
from oarlock.backends.lowering.tensor import Ints, Tensor
from oarlock.backends.lowering.views import as_rows
from oarlock.immutable import immutable
from oarlock.ir.ops.fused import Chain

Varies = Literal["never", "by column", "by row", "by both"]


@immutable
class Epilogue:
    """The part of a sink that kernels are specialised on."""

    chain: Chain | None = None
    operands: tuple[tuple[np.dtype, Varies], ...] = ()

    def row(self, k: KernelBuilder, index: Val, out: Ptr | None = None) -> SinkRow:
        """A row of the sink; or, with `out`, a row that is stored there instead."""
        operands: list[Any] = []
        for n, (dtype, varies) in enumerate(self.operands):
            operand = k.pointer(f"operand{n}", dtype)
            if varies == "never":
                with k.at_entry():
                    operands.append(operand[0])
            else:
                operands.append(operand if varies == "by column" else operand + index * k.size(f"operand_stride{n}"))
        return SinkRow(k, self, out or k.pointer("out") + index * k.size("out_stride"), operands)


@immutable
class SinkRow:
    k: KernelBuilder
    epilogue: Epilogue
    out: Ptr
    operands: list[Any]

    def __setitem__(self, columns: Lanes, x: Val) -> None:
        self.out[columns] = self.finished(columns, x)

    def finished(self, columns: Lanes, x: Val) -> Val:
        if chain := self.epilogue.chain:
            others = (
                operand if varies == "never" else operand[0] if varies == "by row" else operand[columns]
                for operand, (_, varies) in zip(self.operands, self.epilogue.operands)
            )
            x = evaluate(self.k, chain, [x, *others])
        return x

    def prefetch(self, column: Val, rows_ahead: int) -> None:
        """Asks for what a later row will touch."""
        (self.out + rows_ahead * self.k.size("out_stride") + column).prefetch()
        for n, (operand, (_, varies)) in enumerate(zip(self.operands, self.epilogue.operands)):
            if varies == "by both":
                (operand + rows_ahead * self.k.size(f"operand_stride{n}") + column).prefetch()

    def next(self) -> SinkRow:
        operands = [
            operand + self.k.size(f"operand_stride{n}") if varies in ("by row", "by both") else operand
            for n, (operand, (_, varies)) in enumerate(zip(self.operands, self.epilogue.operands))
        ]
        return SinkRow(self.k, self.epilogue, self.out + self.k.size("out_stride"), operands)


@dataclass(slots=True)
class Sink:
    tensor: Tensor
    epilogue: Epilogue
    arguments: dict[str, Any]  # To be passed on to the launch.
    is_stored: bool = True  # Otherwise its rows go to a consumer's scratch, and `tensor` gives only their shape.


_NOTHING = Epilogue()


def plain_sink(out: Tensor) -> Sink:
    """A sink with no epilogue, into a dense tensor."""
    return Sink(out, _NOTHING, {"out": out, "out_stride": out.shape[-1]})


def result_sink(b: Binder, *read: Tensor) -> Sink:
    """The sink for the node's result. `read` are the tensors that the same launch reads."""
    shape: Any = b.instance.outputs[0].shape
    matrix = b.destination and b.destination.reshaped((math.prod(shape[:-1]), shape[-1]))
    if b.destination and matrix and matrix.strides[1] == 1:
        sink = Sink(b.destination, _NOTHING, {"out": matrix, "out_stride": matrix.strides[0]})
    else:
        sink = plain_sink(b.result())
    if b.epilogue:
        operands = add_epilogue(b, sink, *b.epilogue, shape)
        if any(varies == "by both" for _, varies in sink.epilogue.operands):
            # An operand may be a dense copy of what the launch reads, which the kernel will then share.
            read += tuple(made for x, made in b.shared.items() for y in read if getattr(x, "buffer", 0) is y.buffer)
            overwrite_if_dead(sink.arguments["out"].reshaped((math.prod(shape[:-1]), shape[-1])), operands, read)
    return sink


def add_epilogue(b: Binder, sink: Sink, chain: Chain, operands: Sequence[Tensor], shape: Ints) -> list[Tensor]:
    """Makes a sink apply a chain to results of `shape`, and gives the operands as it will read them."""
    forms = [_as_operand(b, operand, shape) for operand in operands]
    for n, (varies, x) in enumerate(forms):
        sink.arguments[f"operand{n}"] = x
        if varies in ("by row", "by both"):
            sink.arguments[f"operand_stride{n}"] = x.strides[0]
    sink.epilogue = Epilogue(chain, tuple([(x.dtype, varies) for varies, x in forms]))
    return [x for _, x in forms]


def _as_operand(b: Binder, x: Tensor, shape: tuple[int, ...]) -> tuple[Varies, Tensor]:
    if not x.shape:
        return "never", x
    if x.size == x.shape[-1] == shape[-1] and x.strides[-1] == 1 and (x.buffer.constant or shape != x.shape):
        return "by column", x
    spread = x.broadcast(shape)
    matrix = spread.reshaped((math.prod(shape[:-1]), shape[-1]))
    if matrix and matrix.strides[1] == 0:
        return "by row", matrix
    return "by both", as_rows(b, spread)
