"""What both frameworks compute alike, and so the rules of both importers share.

Some serve directly as importers' rules, so their annotations are not postponed.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any, Literal, TypeAlias

from oarlock.ir import activations, dims
from oarlock.ir.builder import GraphBuilder, Operand, normal_axis
from oarlock.ir.dims import UNBOUNDED, Dim, Shape
from oarlock.ir.graph import Value
from oarlock.ir.op import Op
from oarlock.ir.ops.indexing import GatherElements
from oarlock.ir.ops.reduction import Accumulate
from oarlock.ir.types import BOOL, FLOAT32, INT64

Pads: TypeAlias = tuple[tuple[Dim, Dim], ...]  # Before and after, for each spatial axis.

SELU_SCALE, SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def as_float(g: GraphBuilder, x: Value, dtype: Any = FLOAT32) -> Value:
    """`x` itself if it holds floats, and otherwise `x` as `dtype`."""
    return x if x.dtype.kind == "f" else g.cast(x, dtype)


# Element by element


def selu(g: GraphBuilder, x: Value, scale: float = SELU_SCALE, alpha: float = SELU_ALPHA) -> Value:
    return g.mul(activations.elu(g, x, alpha), scale)


def celu(g: GraphBuilder, x: Value, alpha: float = 1.0) -> Value:
    return g.where(g.elementwise("gt", x, 0), x, g.mul(g.elementwise("expm1", g.div(x, alpha)), alpha))


def log_sigmoid(g: GraphBuilder, x: Value) -> Value:
    return g.elementwise("neg", activations.softplus(g, g.elementwise("neg", x)))


def softsign(g: GraphBuilder, x: Value) -> Value:
    return g.div(x, g.add(g.elementwise("abs", x), 1))


def soft_shrink(g: GraphBuilder, x: Value, threshold: float) -> Value:
    return g.sub(x, g.clip(x, -threshold, threshold))


def hard_shrink(g: GraphBuilder, x: Value, threshold: float) -> Value:
    return g.where(g.elementwise("le", g.elementwise("abs", x), threshold), 0, x)


def is_nan(g: GraphBuilder, x: Value) -> Value:
    return g.elementwise("ne", x, x)


def is_close(g: GraphBuilder, x: Value, y: Value, rtol: Operand, atol: Operand, equal_nan: bool) -> Value:
    """NumPy's `isclose`: an infinity is close only to itself."""
    gap, allowed = g.elementwise("abs", g.sub(x, y)), g.add(g.mul(g.elementwise("abs", y), rtol), atol)
    is_near = g.elementwise("and", g.elementwise("le", gap, allowed), g.elementwise("lt", gap, math.inf))
    close = g.elementwise("or", g.elementwise("eq", x, y), is_near)
    return g.elementwise("or", close, g.elementwise("and", is_nan(g, x), is_nan(g, y))) if equal_nan else close


# Along axes


def vector_norm(g: GraphBuilder, x: Value, order: float, axes: Sequence[int], keep: bool = False) -> Value:
    if order == 2:
        return g.elementwise("sqrt", g.reduce("sum", g.mul(x, x), axes, keep))
    if order == 0:
        return g.reduce("sum", g.cast(g.cast(x, BOOL), x.dtype), axes, keep)
    size = g.elementwise("abs", x)
    if order == 1 or math.isinf(order):
        return g.reduce("sum" if order == 1 else "max" if order > 0 else "min", size, axes, keep)
    return g.elementwise("pow", g.reduce("sum", g.elementwise("pow", size, order), axes, keep), 1 / order)


def log_sum_exp(g: GraphBuilder, x: Value, axes: Sequence[int], keep: bool) -> Value:
    largest = g.reduce("max", x, axes, keep=True)
    shift = g.where(g.elementwise("lt", g.elementwise("abs", largest), math.inf), largest, 0)
    total = g.reduce("sum", g.elementwise("exp", g.sub(x, shift)), axes, keep=True)
    y = g.add(g.elementwise("log", total), shift)
    return y if keep else g.squeeze(y, axes)


def scanned(g: GraphBuilder, op: Op, x: Value, axis: int, exclusive: bool, reverse: bool, empty: float) -> Value:
    """`op`, which runs along `axis`. If `exclusive`, a result leaves out its own element, and the first is `empty`."""
    flipped = [axis] if reverse else []
    x = g.flip(x, flipped)
    if exclusive:
        x = g.narrow(g.pad(x, [(int(n == axis), 0) for n in range(x.rank)], fill=empty), axis, 0, x.shape[axis])
    return g.flip(g.apply(op, x), flipped)


def running_extremes(
    g: GraphBuilder, function: Literal["maximum", "minimum"], x: Value, axis: int
) -> tuple[Value, Value]:
    """Also gives their indices. Of equal elements, the index is the latest one's."""
    axis = normal_axis(axis, x.rank)
    extremes = g.apply(Accumulate(function, axis), x)
    leads = g.elementwise("or", g.elementwise("eq", x, extremes), is_nan(g, x))
    numbers = g.reshape(g.iota(x.shape[axis]), (x.shape[axis], *[1] * (x.rank - 1 - axis)))
    return extremes, g.apply(Accumulate("maximum", axis), g.where(leads, numbers, 0))


def rolled(g: GraphBuilder, x: Value, shifts: Sequence[Dim], axes: Sequence[int]) -> Value:
    """With no axes, the elements roll as one row."""
    if not axes:
        return g.reshape(rolled(g, g.reshape(x, [x.size]), shifts[:1], [0]), x.shape)
    for axis, shift in zip(axes, shifts, strict=True):
        length = x.shape[normal_axis(axis, x.rank)]
        if length != 0 and (moved := shift % length) != 0:
            x = g.concat(g.split(x, axis, [length - moved, moved])[::-1], axis)
    return x


def moments(g: GraphBuilder, x: Value, axes: Iterable[int]) -> tuple[Value, Value]:
    """The mean and the biased variance, with the reduced axes kept."""
    axes = list(axes)
    mean = g.reduce("mean", x, axes, keep=True)
    centred = g.sub(x, mean)
    return mean, g.reduce("mean", g.mul(centred, centred), axes, keep=True)


def inverse_deviation(g: GraphBuilder, variance: Value, epsilon: float) -> Value:
    return g.div(1, g.elementwise("sqrt", g.add(variance, epsilon)))


def over_root_mean_square(g: GraphBuilder, x: Value, axes: Iterable[int], epsilon: float) -> Value:
    """In float32 at least, since float16 cannot hold the square of 256."""
    x = g.cast(x, FLOAT32) if x.dtype.itemsize < 4 else x
    squares = g.reduce("mean", g.mul(x, x), axes, keep=True)
    return g.mul(x, g.div(1, g.elementwise("sqrt", g.add(squares, epsilon))))


def count_before(g: GraphBuilder, ordered: Value, values: Value, or_equal: bool) -> Value:
    """How many elements of each sorted row are less than each value of its row, by bisection. NaN follows all."""
    length = ordered.shape[-1]
    ordered = g.pad(ordered, [*[(0, 0)] * (ordered.rank - 1), (1, 0)])  # So that counts are indices.
    counts = g.full(values.shape, 0, INT64)
    for bit in reversed(range((length if isinstance(length, int) else UNBOUNDED).bit_length())):
        trial = g.minimum(g.add(counts, 2**bit), length)
        probe = g.apply(GatherElements(ordered.rank - 1), ordered, trial)
        counts = g.where(g.elementwise("gt" if or_equal else "ge", probe, values), counts, trial)
    return counts


# Matrices and images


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
