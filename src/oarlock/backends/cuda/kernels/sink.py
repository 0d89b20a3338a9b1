"""Where a kernel's results go: through the node's epilogue, while still in registers, into a tensor of any strides.

A result is seen as a matrix, whose rows are all its axes but the last.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from oarlock.backends.cuda.codegen.code import Code, Index, all_of, tile_side
from oarlock.backends.cuda.codegen.pointwise import Term, evaluate, widened
from oarlock.backends.cuda.execution.binder import Binder
from oarlock.backends.lowering.tensor import Ints, Tensor
from oarlock.ir.ops.fused import Chain
from oarlock.ir.types import FLOAT16, FLOAT32

_TILE = 1024  # Elements: one 16-byte vector of halves for each thread of four warps.
_LARGEST_HALF = float(np.finfo(FLOAT16).max)


@dataclass(frozen=True)
class Sink:
    b: Binder
    tensor: Tensor
    epilogue: tuple[Chain, Sequence[Tensor]] | None = None

    def write(self, k: Code, y: str, row: Index, column: Index) -> None:
        """`y` is a float32 tile."""
        if self.epilogue:
            chain, operands = self.epilogue
            y = evaluate(k.let, chain, [Term(y, FLOAT32), *load_operands(k, operands, self.tensor.shape, row, column)])
        put(self.b, k, self.tensor, y, row.over(len(self.tensor.shape) - 1), column)


def result_sink(b: Binder) -> Sink:
    return Sink(b, b.out(), b.epilogue)


def put(b: Binder, k: Code, out: Tensor, y: str, *indices: Index) -> None:
    """Stores a tile, and sets off an alarm if that turns a finite number into infinity."""
    k.store("out", out, y, *indices)
    if value := b.halved.get(out.buffer):
        k(
            f'sizes = tl.where({all_of(*indices)} & (tl.abs({y}) < float("inf")), tl.abs({y}), 0.0)',
            f"overflows = tl.reduce(tl.reduce(sizes, 1, larger), 0, larger) > {_LARGEST_HALF}",
            f"tl.store({k.pointer('alarm', b.alarm(value))}, 1, mask=overflows)",
        )


def load_operands(k: Code, operands: Sequence[Tensor], shape: Ints, row: Index, column: Index) -> list[Term]:
    """Each operand's share of a tile. One that is repeated along an axis, such as a bias, is loaded once."""
    terms = []
    for n, operand in enumerate(operands):
        x = operand.broadcast(shape)
        indices = [row.over(len(shape) - 1), column]
        if not operand.shape or _repeats(x, slice(-1, None)):
            x, indices = x.view(x.shape[:-1], x.strides[:-1]), indices[:1]
        if not operand.shape or _repeats(x, slice(len(shape) - 1)):
            x, indices = x.view(x.shape[len(shape) - 1 :], x.strides[len(shape) - 1 :]), indices[1:]
        terms.append(Term(k.load(f"operand{n}", x, *indices), widened(x.dtype)))
    return terms


def _repeats(x: Tensor, axes: slice) -> bool:
    """A size of 1 counts only in a constant: elsewhere it may be free, and the next input needs the same code."""
    steps = [step for size, step in zip(x.shape[axes], x.strides[axes]) if size > 1]
    return not any(steps) and bool(steps or x.buffer.constant)


def tile_over(k: Code, shape: Ints, widest: int = _TILE) -> tuple[Index, Index, tuple[int, int]]:
    """Gives each program one tile of a result: its rows, its columns and its shape."""
    rows, columns = math.prod(shape[:-1]), shape[-1]
    width = min(tile_side(columns, 1, _TILE) if k.is_fixed(columns) else 128, widest)
    height = _TILE // width
    k.grid(row_tile=-(-rows // height), column_tile=-(-columns // width))
    row = k.rows("row", "row_tile", height, k.integer("rows", rows))
    return row, k.columns("column", "column_tile", width, k.size("columns", columns)), (height, width)
