"""Where a kernel's results go: through the node's epilogue, while still in registers, into a tensor of any strides.

A result is seen as a matrix, whose rows are all its axes but the last. A kernel that stores through an `Output` can
be fused with any element-wise chain, and can write straight into a concatenation.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from oarlock.backends.cuda.codegen.builder import KernelBuilder
from oarlock.backends.cuda.codegen.maths import fold, maximum, minimum, where
from oarlock.backends.cuda.codegen.pointwise import Operand, evaluate
from oarlock.backends.cuda.codegen.values import Index, Val, as_val, in_range, widened
from oarlock.backends.cuda.launching.builder import LaunchBuilder
from oarlock.backends.cuda.launching.launch_list import Overflow
from oarlock.backends.lowering.extents import Extents
from oarlock.backends.lowering.tensor import Tensor
from oarlock.ir.types import BFLOAT16, FLOAT16, FLOAT32

_LARGEST_HALF = float(np.finfo(FLOAT16).max)
_LARGEST_BFLOAT16 = (2 - 2.0**-7) * 2.0**127


class Output:
    """The result of the node that is being lowered."""

    def __init__(self, b: LaunchBuilder) -> None:
        self.tensor, self._b, self._epilogue = b.strided_result(), b, b.epilogue

    def write(self, k: KernelBuilder, y: Val, row: Index, column: Index) -> None:
        """`y` is a float32 tile."""
        shape = self.tensor.shape
        if self._epilogue:
            chain, others = self._epilogue
            y = evaluate(k, chain, [Operand(y, FLOAT32), *load_operands(k, others, shape, row, column)])
        store_checked(self._b, k, self.tensor, y, row.over(len(shape) - 1), column)


def store_checked(b: LaunchBuilder, k: KernelBuilder, out: Tensor, y: Val, *indices: Index) -> None:
    """Stores a tile. If `out` holds a float32 value in 16 bits, no finite number becomes infinite unseen.

    One that does not fit a half is a fault. For bfloat16, the nearest finite number is close enough.
    """
    value = b.narrowed.get(out.buffer)
    if value and out.dtype == BFLOAT16:  # Masks often hold the lowest float32, which would round to infinity.
        limit = as_val(_LARGEST_BFLOAT16)
        y = k.let("finite", where(abs(y) < math.inf, minimum(maximum(y, 0 - limit), limit), y))
    k.store("out", out, y, *indices)
    if value and out.dtype == FLOAT16:
        magnitudes = k.let("magnitudes", where(in_range(*indices) & (abs(y) < math.inf), abs(y), 0.0))
        overflows = k.let("overflows", fold(fold(magnitudes, 1, "larger"), 0, "larger") > _LARGEST_HALF)
        k.store_at(k.pointer("fault", b.fault_word(Overflow(value))), 1, overflows)


def load_operands(
    k: KernelBuilder, operands: Sequence[Tensor], shape: Extents, row: Index, column: Index
) -> list[Operand]:
    """A tile of each operand, broadcast to `shape`. One that repeats along an axis, such as a bias, is loaded once."""
    loaded, row_axes = [], len(shape) - 1
    for operand in operands:
        x = operand.broadcast(shape)
        indices = [row.over(row_axes), column]
        if not operand.shape or _repeats(x, slice(-1, None)):
            x, indices = x.view(x.shape[:-1], x.strides[:-1]), indices[:1]
        if not operand.shape or _repeats(x, slice(row_axes)):
            x, indices = x.view(x.shape[row_axes:], x.strides[row_axes:]), indices[1:]
        loaded.append(Operand(k.load("operand", x, *indices), widened(x.dtype)))
    return loaded


def _repeats(x: Tensor, axes: slice) -> bool:
    """Whether `x` is the same all along these axes.

    A length of 1 counts only in a constant: elsewhere the next input may be longer, and should need no other kernel.
    """
    strides = [stride for size, stride in zip(x.shape[axes], x.strides[axes]) if size > 1]
    return not any(strides) and bool(strides or x.buffer.constant)
