"""Where a kernel's results go: through the node's epilogue, while still in registers, into a matrix.

The matrix's rows are all axes of the result but the last. A kernel that stores through an `Output` can be fused with
any element-wise chain, and can write straight into a concatenation.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from oarlock.backends.cpu.codegen.arguments import Arguments, KernelBuilder
from oarlock.backends.cpu.codegen.builder import Index
from oarlock.backends.cpu.codegen.pointwise import evaluate
from oarlock.backends.cpu.codegen.values import Lanes, Ptr, Val
from oarlock.backends.cpu.kernels.common.matrix import Matrix
from oarlock.backends.cpu.launching.builder import LaunchBuilder
from oarlock.backends.lowering.extents import Extent, Extents, product
from oarlock.backends.lowering.lifetimes import overwrite_if_dead
from oarlock.backends.lowering.tensor import Tensor
from oarlock.backends.lowering.views import as_rows
from oarlock.engine.memory import LINE
from oarlock.immutable import immutable
from oarlock.ir.ops.fused import Chain
from oarlock.ir.types import FLOAT32

Varies = Literal["never", "by column", "by row", "by both"]


class OutputArguments(Arguments):
    matrix: Matrix
    operands: tuple[Matrix, ...]  # The epilogue's, after the kernel's own result.


@immutable
class Epilogue:
    """The part of an output that kernels are specialised on."""

    chain: Chain | None = None
    operands: tuple[tuple[np.dtype, Varies], ...] = ()

    @property
    def dtype(self) -> np.dtype:
        """Of what is stored."""
        return self.chain.dtype if self.chain else FLOAT32

    def row(self, k: KernelBuilder, args: OutputArguments, index: Val, place: Ptr | None = None) -> "OutputRow":
        """A row of the output. With a `place`, it is stored there instead of in the matrix."""
        operands: list[Any] = []
        for n, (dtype, varies) in enumerate(self.operands):
            if varies == "never":
                with k.at_entry():
                    operands.append(args.operands[n].start.of(dtype)[0])
            else:
                operands.append(args.operands[n].row(0 if varies == "by column" else index, dtype))
        return OutputRow(k, self, args, place.of(self.dtype) if place else args.matrix.row(index, self.dtype), operands)


@immutable
class OutputRow:
    """`row[columns] = x` finishes a vector and stores it."""

    k: KernelBuilder
    epilogue: Epilogue
    args: OutputArguments
    place: Ptr
    operands: list[Any]  # Each one's value if it never varies, or else its row.

    def __setitem__(self, columns: Lanes, x: Val) -> None:
        self.place[columns] = self.finished(columns, x)

    def finished(self, columns: Lanes, x: Val) -> Val:
        if chain := self.epilogue.chain:
            others = (
                operand if varies == "never" else operand[0] if varies == "by row" else operand[columns]
                for operand, (_, varies) in zip(self.operands, self.epilogue.operands)
            )
            x = evaluate(self.k, chain, [x, *others])
        return x

    def prefetch(self, column: Val, rows_ahead: int, done: int = 0) -> None:
        """Asks for what a later row will touch. The `done` columns before this one were asked for already."""
        streams = [(self.place, self.args.matrix.stride)]
        for n, (operand, (_, varies)) in enumerate(zip(self.operands, self.epilogue.operands)):
            if varies == "by both":
                streams.append((operand, self.args.operands[n].stride))
        for row, stride in streams:
            if done * row.dtype.itemsize % LINE == 0:
                (row + rows_ahead * stride + column).prefetch()

    def next(self, rows: Index = 1) -> "OutputRow":
        operands = [
            operand + self.args.operands[n].stride * rows if varies in ("by row", "by both") else operand
            for n, (operand, (_, varies)) in enumerate(zip(self.operands, self.epilogue.operands))
        ]
        return replace(self, place=self.place + self.args.matrix.stride * rows, operands=operands)


@dataclass(slots=True)
class Output:
    tensor: Tensor  # The result, in its own shape.
    stride: Extent  # Between its rows.
    epilogue: Epilogue = Epilogue()  # noqa: RUF009
    operands: Sequence[Tensor] = ()  # The epilogue's, as it reads them.
    is_stored: bool = True  # Otherwise the rows go to the next layer's scratch, and `tensor` gives only their shape.

    @property
    def arguments(self) -> OutputArguments:
        matrix = Matrix(start=self.tensor, stride=self.stride)
        return OutputArguments(matrix=matrix, operands=tuple(map(Matrix.of, self.operands)))

    def add_epilogue(self, b: LaunchBuilder, chain: Chain, operands: Sequence[Tensor], shape: Extents) -> None:
        """Applies a chain to results of `shape` before they are stored."""
        forms = [_as_operand(b, operand, shape) for operand in operands]
        self.epilogue = Epilogue(chain, tuple([(x.dtype, varies) for varies, x in forms]))
        self.operands = [x for _, x in forms]


def plain_output(out: Tensor) -> Output:
    """Into a dense tensor, with no epilogue."""
    return Output(out, out.shape[-1])


def result_output(b: LaunchBuilder, *read: Tensor) -> Output:
    """For the node's result, with its epilogue. `read` are the tensors that the same launch reads."""
    shape = b.result_shape
    as_matrix = product(shape[:-1]), shape[-1]
    matrix = b.destination and b.destination.reshaped(as_matrix)
    if b.destination and matrix and matrix.strides[1] == 1:
        output = Output(b.destination, matrix.strides[0])
    else:
        output = plain_output(b.result())
    if b.epilogue:
        output.add_epilogue(b, *b.epilogue, shape)
        if any(varies == "by both" for _, varies in output.epilogue.operands):
            # An operand may be a dense copy of what the launch reads, which the kernel will then share.
            read += tuple(made for x, made in b.shared.items() for y in read if getattr(x, "buffer", 0) is y.buffer)
            overwrite_if_dead(output.tensor.view(as_matrix, (output.stride, 1)), output.operands, read)
    return output


def _as_operand(b: LaunchBuilder, x: Tensor, shape: Extents) -> tuple[Varies, Tensor]:
    if not x.shape:
        return "never", x
    if x.size == x.shape[-1] == shape[-1] and x.strides[-1] == 1 and (x.buffer.constant or shape != x.shape):
        return "by column", x
    spread = x.broadcast(shape)
    matrix = spread.reshaped((product(shape[:-1]), shape[-1]))
    if matrix and matrix.strides[1] == 0:
        return "by row", matrix
    if not matrix and spread.strides[-1] == 0:
        return "by row", as_rows(b, spread.narrowed(len(shape) - 1, 0, 1))
    return "by both", as_rows(b, spread)
