"""What both frameworks compute alike, and so the rules of both importers share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from oarlock.ir import dims
from oarlock.ir.builder import GraphBuilder, normal_axis
from oarlock.ir.dims import Dim, Shape
from oarlock.ir.graph import Value
from oarlock.ir.types import FLOAT32

Pads: TypeAlias = "tuple[tuple[Dim, Dim], ...]"  # Before and after, for each spatial axis.


def as_float(g: GraphBuilder, x: Value, dtype: Any = FLOAT32) -> Value:
    """`x` itself if it holds floats, and otherwise `x` as `dtype`."""
    return x if x.dtype.kind == "f" else g.cast(x, dtype)


def diagonals(g: GraphBuilder, rows: Dim, columns: Dim) -> Value:
    """For each place in a matrix, the number of its diagonal: 0 for the main one, and positive above it."""
    return g.sub(g.iota(columns), g.unsqueeze(g.iota(rows), 1))


def take_diagonal(g: GraphBuilder, x: Value, offset: int, row_axis: int, column_axis: int) -> Value:
    """One diagonal of each matrix, along a last axis that takes the place of the two."""
    pair = normal_axis(row_axis, x.rank), normal_axis(column_axis, x.rank)
    matrices = g.transpose(x, (*(axis for axis in range(x.rank) if axis not in pair), *pair))
    *batch, rows, columns = matrices.shape
    row, column = max(-offset, 0), max(offset, 0)
    count = dims.maximum(dims.minimum(rows - row, columns - column), 0)
    return g.slice(g.reshape(matrices, (*batch, rows * columns)), {-1: (row * columns + column, count, columns + 1)})


def same_pads(image: Shape, extents: Sequence[Dim], strides: Sequence[int]) -> Pads:
    """Enough for a window to have ceil(size / stride) positions, with the odd pixel after."""
    axes = zip(image, extents, strides)
    totals = (dims.maximum((dims.ceil_div(n, stride) - 1) * stride + extent - n, 0) for n, extent, stride in axes)
    return tuple((total // 2, total - total // 2) for total in totals)


def grid_in_pixels(g: GraphBuilder, grid: Value, image: Shape, padding_mode: str, align_corners: bool) -> Value:
    """A grid that spans an image from -1 to 1, as pixels. "border" and "reflection" bring outside places back in."""
    sizes = g.cast(g.size_tensor(image[::-1]), grid.dtype)
    span, margin = (g.sub(sizes, 1), 0) if align_corners else (sizes, 0.5)
    places = g.sub(g.mul(g.add(grid, 1), g.mul(span, 0.5)), margin)
    if padding_mode == "reflection":
        period = g.maximum(g.mul(span, 2), 1)
        phase = g.elementwise("mod", g.elementwise("abs", g.add(places, margin)), period)
        places = g.sub(g.minimum(phase, g.sub(period, phase)), margin)
    return places if padding_mode == "zeros" else g.clip(places, 0, g.sub(sizes, 1))


def cubic_weights(g: GraphBuilder, d: Value, a: float = -0.75) -> Value:
    """The cubic convolution kernel with the free parameter `a`, at distances of up to 2."""
    near = g.add(g.mul(g.mul(g.sub(g.mul(d, a + 2), a + 3), d), d), 1)
    far = g.mul(g.sub(g.mul(g.add(g.mul(g.sub(d, 5), d), 8), d), 4), a)
    return g.where(g.elementwise("le", d, 1), near, far)


def lattice(g: GraphBuilder, ticks: list[Value]) -> Value:
    """[*sizes, axes]: each point's coordinates, from the last axis to the first, given each axis's own."""
    shape = [tick.size for tick in ticks]
    spread = (g.reshape(tick, [tick.size] + [1] * (len(ticks) - 1 - axis)) for axis, tick in enumerate(ticks))
    return g.stack([g.broadcast(tick, shape) for tick in spread][::-1], -1)


def affine_places(g: GraphBuilder, theta: Value, sizes: Shape, align_corners: bool) -> Value:
    """An even grid over an image from -1 to 1, moved by each of a batch of matrices."""

    def ticks(size: Dim) -> Value:
        doubled = g.mul(g.iota(size, theta.dtype), 2)
        return g.sub(g.div(doubled, dims.maximum(size - 1, 1)) if align_corners else g.div(g.add(doubled, 1), size), 1)

    points = g.reshape(lattice(g, [ticks(size) for size in sizes]), (dims.product(sizes), len(sizes)))
    moved = g.matmul(g.pad(points, [(0, 0), (0, 1)], fill=1), theta, transpose_b=True)
    return g.reshape(moved, (theta.shape[0], *sizes, len(sizes)))
