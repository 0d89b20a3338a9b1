"""Cutting a result into tiles, one for each task. It is seen as a matrix whose rows are all its axes but the last."""

from __future__ import annotations

from typing import NamedTuple

from oarlock.backends.cuda.codegen.builder import KernelBuilder
from oarlock.backends.cuda.codegen.values import Index
from oarlock.backends.lowering.extents import Extent, Extents, ceil_div, fixed, product

_ELEMENTS = 1024  # In a tile: one 16-byte vector of halves for each thread of four warps.
_FREE_WIDTH = 128  # Of a tile, where the number of columns depends on the input.


class Tile(NamedTuple):
    """The part of a matrix that one task computes."""

    row: Index
    column: Index
    shape: tuple[int, int]


def tile_side(size: Extent, least: int, most: int) -> int:
    """The power of two that covers `size`, within limits."""
    return min(max(1 << (fixed(size) - 1).bit_length(), least), most)


def tile_over(k: KernelBuilder, shape: Extents, widest: int = _ELEMENTS) -> Tile:
    """Makes a task for each tile of a result, and gives this task's tile."""
    rows, columns = product(shape[:-1]), fixed(shape[-1])
    width = min(tile_side(columns, 1, _ELEMENTS) if k.is_static(columns) else _FREE_WIDTH, widest)
    height = _ELEMENTS // width
    row_tile, column_tile = k.grid(row_tile=ceil_div(rows, height), column_tile=ceil_div(columns, width))
    row = k.rows("row", row_tile, height, k.integer("rows", rows))
    return Tile(row, k.columns("column", column_tile, width, k.size("columns", columns)), (height, width))
