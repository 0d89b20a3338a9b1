"""Paddle 1's less common ways to pool a region. The regions are packed, with a sequence for each image."""

from collections.abc import Sequence

import numpy as np

from oarlock.errors import ShapeError
from oarlock.importers.formulas import lattice
from oarlock.importers.paddle import ragged
from oarlock.importers.paddle.lod import Sequences
from oarlock.importers.paddle.registry import legacy
from oarlock.importers.paddle.rules.boxes import halves, rounded
from oarlock.importers.paddle.rules.sampling import images_of, require_one_image
from oarlock.ir import dims
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.dims import Dim
from oarlock.ir.graph import Value
from oarlock.ir.ops.indexing import GatherND
from oarlock.ir.types import FLOAT64, INT32, INT64

_NEAR = 1e-4  # A point this close to a quadrilateral's edge is on it.


def _images(g: GraphBuilder, x: Value, rois: Sequences) -> Value:
    problem = "the boxes' offsets must have one sequence for each image"
    ragged.require_equal(g, ragged.count_of(rois.offsets), x.shape[0], problem)
    return ragged.owners_of(g, rois.offsets, rois.rows)


def _interpolated(g: GraphBuilder, table: Value, planes: Sequence[Value], points: Value) -> tuple[Value, Value]:
    """Reads [*planes, height, width, channel] at [..., 2] points, and says which are within half a pixel of it."""
    last = g.cast(g.size_tensor([size - 1 for size in table.shape[-2:-4:-1]]), points.dtype)
    is_within = g.elementwise("eq", points, g.clip(points, -0.5, g.add(last, 0.5)))
    points = g.clip(g.where(is_within, points, 0), 0, last)
    low = g.elementwise("floor", points)
    total = g.constant(0, table.dtype)
    for corner in ([0, 0], [0, 1], [1, 0], [1, 1]):
        pixels = g.add(low, g.constant(corner, low.dtype))
        weight = g.reduce("prod", g.sub(1, g.elementwise("abs", g.sub(points, pixels))), [-1], keep=True)
        fixed = [g.broadcast(plane, weight.shape) for plane in planes]
        places = g.concat([*fixed, g.flip(g.cast(g.minimum(pixels, last), INT64), [-1])], -1)
        total = g.add(total, g.mul(weight, g.apply(GatherND(), table, places)))
    return total, g.reduce("min", is_within, [-1], keep=True)


@legacy("prroi_pool", "rois=ROIs rois_num=BatchRoINums _=output_channels")
def precise_roi_pool(
    g: GraphBuilder,
    x: Value,
    rois: Value,
    rois_num: Value | None,
    *,
    spatial_scale: float = 1.0,
    pooled_height: int = 1,
    pooled_width: int = 1,
) -> Value:
    """The exact mean of the interpolated image over each bin. The integral splits into one along each axis."""
    if rois_num is None:
        require_one_image(g, x)
    (images, channels, height, width), count = x.shape, rois.shape[0]
    left, top, right, bottom = g.split(g.mul(rois, spatial_scale), 1, [1] * 4)

    def weights(low: Value, high: Value, bins: int, pixels: Dim) -> Value:
        """[region, bin, pixel]: the mean over the bin of the tent that interpolation puts on the pixel."""
        side = g.div(g.maximum(g.sub(high, low), 0), bins)
        edges = g.unsqueeze(g.add(g.mul(g.iota(bins + 1, x.dtype), side), low), 2)
        past = g.clip(g.sub(edges, g.iota(pixels, x.dtype)), -1, 1)
        areas = g.sub(past, g.mul(g.mul(past, g.elementwise("abs", past)), 0.5))
        side, within = g.unsqueeze(side, 2), g.sub(g.narrow(areas, 1, 1, bins), g.narrow(areas, 1, 0, bins))
        return g.where(g.elementwise("gt", side, 0), g.div(within, side), 0)

    is_own = g.elementwise(
        "eq", g.reshape(images_of(g, rois_num, count), (count, 1, 1, 1)), g.unsqueeze(g.iota(images), 1)
    )
    rows = g.where(is_own, g.unsqueeze(weights(top, bottom, pooled_height, height), 2), 0)
    lines = g.reshape(g.move_axis(x, 1, -1), (images * height, width * channels))
    strips = g.matmul(g.reshape(rows, (count, pooled_height, images * height)), lines)
    columns = g.unsqueeze(weights(left, right, pooled_width, width), 1)
    return g.move_axis(g.matmul(columns, g.reshape(strips, (count, pooled_height, width, channels))), -1, 1)


@legacy("deformable_psroi_pooling", "rois=ROIs -> Output")
def deformable_psroi_pooling(
    g: GraphBuilder,
    input: Value,
    rois: Sequences,
    trans: Value | None,
    *,
    no_trans: bool,
    spatial_scale: float,
    output_dim: int,
    group_size: list[int],
    pooled_height: int,
    pooled_width: int,
    part_size: list[int],
    sample_per_part: int,
    trans_std: float,
) -> Value:
    """Each bin reads its own group of channels, and is moved by `trans`: [region, class * 2, part row, part column]."""
    (images, _, height, width), count, dtype = input.shape, rois.rows, input.dtype
    trans = None if no_trans else trans
    classes = trans.shape[1] // 2 if trans else 1
    if dims.differ(output_dim % classes, 0):
        raise ShapeError(f"{output_dim} channels cannot be shared among {classes} classes")

    def by_bin(cells: list[int]) -> np.ndarray:
        """[bin row, bin column]: the number of the cell of a coarser grid that each bin is in."""
        rows, columns = (np.arange(bins) * n // bins for bins, n in zip((pooled_height, pooled_width), cells))
        return rows[:, None] * cells[1] + columns

    # The axes are region, bin row, bin column, class, sample and coordinate.
    pixels = g.add(rounded(g, rois.values), g.constant([0, 0, 1, 1], dtype))
    low, high = halves(g, g.reshape(g.sub(g.mul(pixels, spatial_scale), 0.5), (count, 1, 1, 1, 1, 4)))
    sides = g.maximum(g.sub(high, low), 0.1)
    steps = g.div(sides, g.constant([pooled_width, pooled_height], dtype))
    bins = lattice(g, [g.iota(pooled_height, dtype), g.iota(pooled_width, dtype)])
    starts = g.add(g.mul(g.reshape(bins, (pooled_height, pooled_width, 1, 1, 2)), steps), low)
    if trans:
        parts = g.reshape(g.move_axis(trans, 1, -1), (count, dims.product(part_size), classes, 1, 2))
        starts = g.add(starts, g.mul(g.mul(g.gather(parts, g.constant(by_bin(part_size)), 1), trans_std), sides))
    samples = g.reshape(lattice(g, [g.iota(sample_per_part, dtype)] * 2), (-1, 2))
    points = g.add(starts, g.mul(samples, g.div(steps, sample_per_part)))

    groups = dims.product(group_size)
    table = g.reshape(
        g.narrow(input, 1, 0, output_dim * groups), (images, classes, output_dim // classes, groups, height, width)
    )
    planes = (
        g.reshape(_images(g, input, rois), (count, 1, 1, 1, 1, 1)),
        g.reshape(g.iota(classes), (classes, 1, 1)),
        g.constant(by_bin(group_size)[..., None, None, None], INT64),
    )
    values, is_within = _interpolated(g, g.move_axis(table, 2, -1), planes, points)
    sums, taken = (g.reduce("sum", x, [4]) for x in (g.where(is_within, values, 0), g.cast(is_within, dtype)))
    means = g.reshape(g.div(sums, g.maximum(taken, 1)), (count, pooled_height, pooled_width, output_dim))
    return g.move_axis(means, -1, 1)


@legacy("roi_perspective_transform", "rois=ROIs -> Out Mask TransformMatrix")
def roi_perspective_transform(
    g: GraphBuilder,
    x: Value,
    rois: Sequences,
    *,
    spatial_scale: float = 1.0,
    transformed_height: int = 1,
    transformed_width: int = 1,
) -> tuple[Sequences, Value, Value]:
    """Straightens each quadrilateral to the full height, and to the width that keeps its shape. The rest is 0."""
    count, dtype = rois.rows, x.dtype
    corners = g.reshape(g.mul(rois.values, spatial_scale), (count, 4, 2))
    matrix = _homography(g, corners, max(transformed_height, 2), transformed_width)
    columns, rows = g.split(
        lattice(g, [g.iota(transformed_height, dtype), g.iota(transformed_width, dtype)]), -1, [1, 1]
    )
    across, down, origin = (g.reshape(part, (count, 1, 1, 3)) for part in g.split(matrix, 2, [1, 1, 1]))
    points = g.div(*g.split(g.add(g.add(g.mul(across, columns), g.mul(down, rows)), origin), -1, [2, 1]))
    images = g.reshape(_images(g, x, rois), (count, 1, 1, 1))
    values, is_within = _interpolated(g, g.move_axis(x, 1, -1), [images], points)
    is_used = g.elementwise("and", is_within, _is_in_quadrilateral(g, points, corners))
    out, mask = (g.move_axis(part, -1, 1) for part in (g.where(is_used, values, 0), g.cast(is_used, INT32)))
    return rois.with_values(out), mask, g.reshape(matrix, (count, 9))


def _following(g: GraphBuilder, corners: Value) -> Value:
    return g.gather(corners, g.constant([1, 2, 3, 0], INT64), -2)


def _homography(g: GraphBuilder, corners: Value, height: int, widest: int) -> Value:
    """[region, 3, 3]: from a column, a row and 1 to a point of the image and its divisor."""
    edges = g.sub(_following(g, corners), corners)
    lengths = g.elementwise("sqrt", g.reduce("sum", g.mul(edges, edges), [2], keep=True))
    wide, high = g.split(g.add(*g.split(lengths, 1, [2, 2])), 1, [1, 1])
    last_row = g.constant(height - 1, corners.dtype)
    last_column = g.maximum(g.minimum(rounded(g, g.div(g.mul(wide, last_row), high)), widest - 1), 1)

    def cross(a: Value, b: Value) -> Value:
        return g.sub(*g.split(g.mul(a, g.flip(b, [2])), 2, [1, 1]))

    first, second, third, fourth = g.split(corners, 1, [1] * 4)
    right, bottom, skew = g.sub(second, third), g.sub(fourth, third), g.sub(g.add(g.sub(first, second), third), fourth)
    # The outer pixels fall on the edges, where rounding decides. So this rounds just where Paddle does.
    area = g.add(g.cast(cross(right, bottom), FLOAT64), 1e-5)

    def direction(corner: Value, lean: Value, steps: Value) -> Value:
        slope = g.cast(g.div(g.div(g.cast(lean, FLOAT64), area), g.cast(steps, FLOAT64)), corners.dtype)
        return g.concat([g.div(g.add(g.sub(corner, first), g.mul(g.mul(slope, steps), corner)), steps), slope], 2)

    across, down = direction(second, cross(skew, bottom), last_column), direction(fourth, cross(right, skew), last_row)
    return g.move_axis(g.concat([across, down, g.pad(first, [(0, 0), (0, 0), (0, 1)], fill=1)], 1), 1, 2)


def _is_in_quadrilateral(g: GraphBuilder, points: Value, corners: Value) -> Value:
    """A point is inside if it is on an edge, or if a ray to its right crosses an odd number of them."""

    def both(a: Value, b: Value) -> Value:
        return g.elementwise("and", a, b)

    def is_near(a: Value, b: Value) -> Value:
        return g.elementwise("lt", g.elementwise("abs", g.sub(a, b)), _NEAR)

    def is_between(x: Value, a: Value, b: Value) -> Value:
        return is_near(x, g.clip(x, g.minimum(a, b), g.maximum(a, b)))

    x, y = g.split(points, -1, [1, 1])
    x0, y0, x1, y1 = (
        g.reshape(part, (corners.shape[0], 1, 1, 4))
        for ends in (corners, _following(g, corners))
        for part in g.split(ends, 2, [1, 1])
    )
    is_level, crossing = is_near(y0, y1), g.add(g.div(g.mul(g.sub(y, y0), g.sub(x1, x0)), g.sub(y1, y0)), x0)
    on_level_edge = both(both(is_near(y, y0), is_near(y, y1)), is_between(x, x0, x1))
    is_on_edge = g.where(is_level, on_level_edge, both(is_near(crossing, x), is_between(y, y0, y1)))
    spans = both(g.elementwise("ge", g.sub(y, g.minimum(y0, y1)), _NEAR), is_between(y, y0, y1))
    crosses = both(both(g.elementwise("not", is_level), spans), g.elementwise("gt", g.sub(crossing, x), _NEAR))
    is_odd = g.elementwise("eq", g.elementwise("mod", g.reduce("sum", g.cast(crosses, INT32), [-1], keep=True), 2), 1)
    return g.elementwise("or", g.reduce("max", is_on_edge, [-1], keep=True), is_odd)
