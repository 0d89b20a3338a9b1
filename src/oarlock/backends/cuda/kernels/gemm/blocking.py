"""How a product is cut into tiles, and which arithmetic it uses."""

from __future__ import annotations

from dataclasses import dataclass

from oarlock.backends.cuda.codegen.maths import NARROW_OPERANDS, Arithmetic
from oarlock.backends.cuda.kernels.common.tiling import tile_side
from oarlock.backends.cuda.launching.builder import LaunchBuilder
from oarlock.backends.lowering.extents import ceil_div
from oarlock.backends.lowering.tensor import Tensor

LEAST_SIDE = 16  # Of a tile that `dot` takes.


@dataclass(frozen=True)
class ProductShape:
    """So many `matrices` of [rows, depth] @ [depth, columns].

    With `taps`, the depth is repeated for each tap of a window, and no step of the sum crosses from one to the next.
    """

    matrices: int
    rows: int
    columns: int
    depth: int
    taps: int = 1


@dataclass(frozen=True)
class Blocking:
    """A task's tile of the result, and how much of the depth one step of its sum takes.

    Three stages of the largest take 96 KiB of shared memory, and the smallest GPUs have 99.
    """

    rows: int
    columns: int
    depth: int

    def tiles(self, shape: ProductShape) -> int:
        return shape.matrices * ceil_div(shape.rows, self.rows) * ceil_div(shape.columns, self.columns)


def arithmetic_for(b: LaunchBuilder, *operands: Tensor) -> Arithmetic:
    for arithmetic, dtype in NARROW_OPERANDS.items():
        if all(x.dtype == dtype for x in operands):
            return arithmetic
    return "ieee" if b.narrow is None else "tf32"


def best_blocking(b: LaunchBuilder, arithmetic: Arithmetic, shape: ProductShape) -> Blocking:
    """The largest that leaves a tile for every processor. Float32 takes twice the memory, so it gets less."""
    is_narrow = arithmetic in NARROW_OPERANDS
    depth = tile_side(shape.depth, LEAST_SIDE, 64 if is_narrow else 32)
    for rows, columns in [(128, 128), (128, 64), (64, 64)] if is_narrow else [(64, 64)]:
        blocking = Blocking(
            tile_side(shape.rows, LEAST_SIDE, rows), tile_side(shape.columns, LEAST_SIDE, columns), depth
        )
        if blocking.tiles(shape) >= b.processors:
            break
    return blocking
