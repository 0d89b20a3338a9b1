"""The tiled product that matmul, convolution and its filter gradient share. They differ in how tiles are loaded.

A product with too few tiles to fill the GPU, such as a dense layer at batch 1, is also split along its depth.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from oarlock.backends.cuda.codegen.maths import Arithmetic, dot, full, minimum
from oarlock.backends.cuda.codegen.values import Index, Val
from oarlock.backends.cuda.kernels.common.output import Output
from oarlock.backends.cuda.kernels.common.splitting import add_parts, count_parts
from oarlock.backends.cuda.kernels.gemm.blocking import ProductShape, best_blocking
from oarlock.backends.cuda.launching.builder import LaunchBuilder
from oarlock.backends.lowering.extents import ceil_div
from oarlock.ir.types import FLOAT16

_LEAST_PARTS = 4  # Fewer would not pay for the launch that adds them up.


class Gemm:
    """Starts a kernel in which each task sums one tile: `row` and `column` of one `matrix`.

    Inside `steps`, the caller loads a tile of each operand and gives them to `accumulate`. Then it calls `finish`.
    """

    def __init__(self, b: LaunchBuilder, name: str, arithmetic: Arithmetic, shape: ProductShape) -> None:
        self._b, self._arithmetic, self._shape = b, arithmetic, shape
        self._blocking = blocking = b.first_choice((name, arithmetic), best_blocking(b, arithmetic, shape))
        self.steps_per_tap = ceil_div(shape.depth, blocking.depth)
        self._steps = shape.taps * self.steps_per_tap
        parts = count_parts(b, blocking.tiles(shape), self._steps)
        self._is_split = b.first_choice((name, "split"), parts >= _LEAST_PARTS)
        self._parts = parts if self._is_split else 1

        warps = 8 if blocking.rows == blocking.columns == 128 else 4
        self.k = k = b.kernel(f"{name}_{arithmetic}", warps, stages=3)
        self._part, self.matrix, row_tile, column_tile = k.grid(
            part=self._parts,
            matrix=shape.matrices,
            row_tile=ceil_div(shape.rows, blocking.rows),
            column_tile=ceil_div(shape.columns, blocking.columns),
        )
        self.row = k.rows("row", row_tile, blocking.rows, k.integer("rows", shape.rows))
        self.column = k.columns("column", column_tile, blocking.columns, k.size("columns", shape.columns))
        self._total = k.variable("total", full((blocking.rows, blocking.columns), 0))

    @contextmanager
    def steps(self) -> Iterator[Val]:
        """The loop along the depth, or along this task's part of it."""
        k = self.k
        steps = k.integer("steps", self._steps)
        bounds = [steps]
        if self._is_split:
            steps_per_part = k.integer("steps_per_part", ceil_div(self._steps, self._parts))
            bounds = [self._part * steps_per_part, minimum((self._part + 1) * steps_per_part, steps)]
        with k.loop("step", *bounds) as step:
            yield step

    def depth_indices(self, step_in_tap: Val) -> tuple[Index, Index]:
        """A step's positions along the depth: as the left tile's columns, and as the right tile's rows."""
        k, side, depth = self.k, self._blocking.depth, self.k.size("depth", self._shape.depth)
        return k.columns("left_column", step_in_tap, side, depth), k.rows("right_row", step_in_tap, side, depth)

    def accumulate(self, left: Val, right: Val) -> None:
        self._total.value = dot(left, right, self._total.value, self._arithmetic)

    def finish(self, output: Output, row: Index, column: Index, scale: float = 1.0) -> None:
        """Stores the product at these positions of the output, and launches. `scale` is that of halved weights."""
        b, k, shape, total = self._b, self.k, output.tensor.shape, self._total.value
        if b.narrow == FLOAT16:
            total = k.let("scaled", total * k.number("scale", scale))
        if self._is_split:
            parts = b.empty((self._parts, *shape))
            k.store("parts", parts, total, Index(self._part), row.over(len(shape) - 1), column)
            b.launch(k)
            add_parts(b, parts, output)
        else:
            output.write(k, total, row, column)
            b.launch(k)
