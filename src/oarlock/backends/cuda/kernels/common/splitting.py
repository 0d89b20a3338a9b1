"""Splitting a long sum among several tasks, where there are too few tiles to fill the GPU.

Each task sums one part. A second kernel adds the parts up in a fixed order, so results do not change from run to run.
"""

from __future__ import annotations

from oarlock.backends.cuda.codegen.maths import full
from oarlock.backends.cuda.codegen.values import Index
from oarlock.backends.cuda.kernels.common.output import Output
from oarlock.backends.cuda.kernels.common.tiling import tile_over
from oarlock.backends.cuda.launching.builder import LaunchBuilder
from oarlock.backends.lowering.tensor import Tensor

_TASKS_PER_PROCESSOR = 2  # What splitting aims at.
_LEAST_STEPS = 4  # In one part: fewer would not fill the pipeline of loads.


def count_parts(b: LaunchBuilder, tiles: int, steps: int, least_steps: int = _LEAST_STEPS) -> int:
    """Into how many parts to split a loop of so many `steps`, which each of `tiles` runs."""
    return max(min(_TASKS_PER_PROCESSOR * b.processors // tiles, steps // least_steps), 1)


def add_parts(b: LaunchBuilder, parts: Tensor, output: Output) -> None:
    """output = the sum of `parts` along its first axis."""
    k = b.kernel("add_parts")
    row, column, shape = tile_over(k, output.tensor.shape)
    total = k.variable("total", full(shape, 0))
    with k.loop("part", k.integer("parts", parts.shape[0])) as part:
        total.value += k.load("x", parts, Index(part), row.over(len(parts.shape) - 2), column)
    output.write(k, total.value, row, column)
    b.launch(k)
