"""The tiled product that matmul, convolution and its filter gradient share. They differ in how tiles are loaded.

A product with too few tiles to fill the GPU, such as a dense layer at batch 1, is also split along its depth. A second
kernel adds the parts up in a fixed order, so results do not change from run to run.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from oarlock.backends.cuda.codegen.code import Index, tile_side
from oarlock.backends.cuda.codegen.pointwise import filled
from oarlock.backends.cuda.execution.binder import Binder
from oarlock.backends.cuda.kernels.sink import Sink, tile_over
from oarlock.backends.lowering.tensor import Tensor
from oarlock.ir.types import FLOAT16

LEAST_SIDE = 16  # Of a tile, for `tl.dot`.
_LEAST_STEPS = 4  # In one part of a split product: fewer would not fill the pipeline of loads.
_WAVES = 2  # Programs for each processor that splitting aims at.


@dataclass(frozen=True)
class Tile:
    """Three stages of the largest take 96 KiB of shared memory, and the smallest GPUs have 99."""

    rows: int
    columns: int
    depth: int


def precision_of(b: Binder, *operands: Tensor) -> str:
    """TF32 has the range of float32 and the precision of a half. "ieee" is true float32, without tensor cores."""
    return "fp16" if all(x.dtype == FLOAT16 for x in operands) else "tf32" if b.is_half else "ieee"


def dot(left: str, right: str, total: str, precision: str) -> str:
    if precision == "fp16":
        return f"tl.dot({left}.to(tl.float16), {right}.to(tl.float16), {total})"
    return f'tl.dot({left}.to(tl.float32), {right}.to(tl.float32), {total}, input_precision="{precision}")'


class Gemm:
    """Starts a kernel for `matrices` products of [rows, depth] by [depth, columns].

    The depth comes in `stretches`, such as a window's taps, and no step crosses from one into the next.
    """

    def __init__(
        self,
        b: Binder,
        name: str,
        precision: str,
        matrices: int,
        rows: int,
        columns: int,
        depth: int,
        stretches: int = 1,
    ) -> None:
        self._b, self._precision = b, precision
        self.tile = tile = b.settled((name, precision), _best_tile(b, precision, matrices, rows, columns, depth))
        row_tiles, column_tiles = -(-rows // tile.rows), -(-columns // tile.columns)
        self.steps_per_stretch = -(-depth // tile.depth)
        self._steps, tiles = stretches * self.steps_per_stretch, matrices * row_tiles * column_tiles
        parts = parts_for(b, tiles, self._steps)
        self._is_split = b.settled((name, "split"), parts > 3)  # The second launch has its price.
        self._parts = parts if self._is_split else 1

        self.k = k = b.code(f"{name}_{precision}", warps=8 if tile.rows == tile.columns == 128 else 4, stages=3)
        k.grid(part=self._parts, matrix=matrices, row_tile=row_tiles, column_tile=column_tiles)
        self.matrix = Index("matrix")
        self.row = k.rows("m", "row_tile", tile.rows, k.integer("rows", rows))
        self.column = k.columns("n", "column_tile", tile.columns, k.size("columns", columns))
        k.let("total", filled((tile.rows, tile.columns), 0))

    @contextmanager
    def steps(self) -> Iterator[str]:
        k = self.k
        bounds = [steps := k.integer("steps", self._steps)]
        if self._is_split:
            share = k.integer("share", -(-self._steps // self._parts))
            bounds = [f"part * {share}", f"tl.minimum((part + 1) * {share}, {steps})"]
        with k.loop("step", *bounds) as step:
            yield step

    def depth(self, block: str, length: int) -> tuple[Index, Index]:
        """A step's places along the depth: as the left tile's columns, and as the right tile's rows."""
        k, side, limit = self.k, self.tile.depth, self.k.size("depth", length)
        return k.columns("across", block, side, limit), k.rows("down", block, side, limit)

    def add(self, left: str, right: str) -> None:
        self.k.let("total", dot(left, right, "total", self._precision))

    def finish(self, sink: Sink, row: Index, column: Index, scale: float = 1.0) -> None:
        """Stores the product, times `scale`, at these places of the sink."""
        b, k, shape = self._b, self.k, sink.tensor.shape
        if b.is_half:
            k.let("total", f"total * {k.number('scale', scale)}")
        if not self._is_split:
            sink.write(k, "total", row, column)
            b.launch(k)
            return
        parts = b.empty((self._parts, *shape))
        k.store("parts", parts, "total", Index("part"), row.over(len(shape) - 1), column)
        b.launch(k)
        add_parts(b, parts, sink)


def parts_for(b: Binder, tiles: int, steps: int, least_steps: int = _LEAST_STEPS) -> int:
    """Into how many parts the steps of each tile should be split, to fill the GPU."""
    return max(min(_WAVES * b.processors // tiles, steps // least_steps), 1)


def add_parts(b: Binder, parts: Tensor, sink: Sink) -> None:
    k = b.code("add_parts")
    row, column, tile = tile_over(k, sink.tensor.shape)
    k.let("total", filled(tile, 0))
    with k.loop("part", k.integer("parts", parts.shape[0])) as part:
        k(f"total += {k.load('x', parts, Index(part), row.over(len(parts.shape) - 2), column)}")
    sink.write(k, "total", row, column)
    b.launch(k)


def _best_tile(b: Binder, precision: str, matrices: int, rows: int, columns: int, depth: int) -> Tile:
    """The largest that leaves a tile for every processor. Float32 takes twice the memory, so it gets less."""
    is_half = precision == "fp16"
    for height, width in [(128, 128), (128, 64), (64, 64)] if is_half else [(64, 64)]:
        height, width = tile_side(rows, LEAST_SIDE, height), tile_side(columns, LEAST_SIDE, width)
        if matrices * -(-rows // height) * -(-columns // width) >= b.processors:
            break
    return Tile(height, width, tile_side(depth, LEAST_SIDE, 64 if is_half else 32))
