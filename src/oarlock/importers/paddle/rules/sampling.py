"""Ops that read images between their pixels."""

from typing import Literal

from oarlock.errors import ShapeError
from oarlock.importers.formulas import affine_places, grid_in_pixels, lattice
from oarlock.importers.paddle.frame import Context
from oarlock.importers.paddle.registry import paddle_op
from oarlock.importers.paddle.rules.indexing import owners
from oarlock.ir import dims
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.dims import Dim
from oarlock.ir.graph import Value
from oarlock.ir.ops.control import Check
from oarlock.ir.ops.linear import Conv
from oarlock.ir.ops.sampling import RoiAlign, Sample
from oarlock.ir.types import INT64

_FIRST_ROUNDING_TO_EVEN = (3, 0)


@paddle_op("grid_sampler / grid_sample", "-> Output")
def grid_sample(
    g: GraphBuilder,
    op: Context,
    x: Value,
    grid: Value,
    *,
    mode: Literal["bilinear", "nearest"] = "bilinear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
    align_corners: bool = True,
) -> Value:
    places = grid_in_pixels(g, grid, x.shape[2:], padding_mode, align_corners)
    if mode == "nearest" and op.version < _FIRST_ROUNDING_TO_EVEN:
        if x.rank == 5:  # A volume's bounds are tested before rounding.
            inside = g.clip(places, 0, g.sub(g.cast(g.size_tensor(x.shape[:1:-1]), grid.dtype), 1))
            places = g.where(g.elementwise("eq", places, inside), places, -1)
        places = g.elementwise("trunc", g.add(places, g.mul(g.elementwise("sign", places), 0.5)))
    sample = Sample("nearest" if mode == "nearest" else "linear")
    return g.move_axis(g.apply(sample, g.move_axis(x, 1, -1), places), -1, 1)


@paddle_op("affine_grid", "output_shape=OutputShape -> Output")
def affine_grid(g: GraphBuilder, theta: Value, output_shape: list[Dim], *, align_corners: bool = True) -> Value:
    return affine_places(g, theta, tuple(output_shape[2:]), align_corners)


@paddle_op("deformable_conv deformable_conv_v1 / deformable_conv", "_=im2col_step -> Output")
def deformable_conv(
    g: GraphBuilder,
    input: Value,
    offset: Value,
    filter: Value,
    mask: Value | None,
    *,
    strides: list[int],
    paddings: list[int],
    dilations: list[int],
    deformable_groups: int = 1,
    groups: int = 1,
) -> Value:
    """Samples the image where each tap has moved to, which leaves a pointwise convolution."""
    (n, channels, height, width), (filters, _, *window) = input.shape, filter.shape
    taps, parts, dtype = dims.product(window), deformable_groups, input.dtype
    geometry = list(zip((height, width), window, strides, paddings, dilations, strict=True))
    rows, columns = ((size + 2 * pad - (k - 1) * d - 1) // s + 1 for size, k, s, pad, d in geometry)
    if any(map(dims.differ, offset.shape[1:], (2 * parts * taps, rows, columns))):
        raise ShapeError(f"offsets {offset.type} do not fit {taps} taps at {[rows, columns]} places")

    def by_tap(x: Value, depth: int) -> Value:
        return g.transpose(g.reshape(x, (n * parts, taps, depth, rows, columns)), (0, 3, 4, 1, 2))

    corners = [g.sub(g.mul(g.iota(size, dtype), s), pad) for size, s, pad in zip((rows, columns), strides, paddings)]
    reach = lattice(g, [g.mul(g.iota(k, dtype), d) for k, d in zip(window, dilations)])
    places = g.add(g.unsqueeze(lattice(g, corners), 2), g.reshape(reach, (taps, 2)))
    split = g.reshape(g.move_axis(input, 1, -1), (n, height, width, parts, channels // parts))
    images = g.reshape(g.move_axis(split, 3, 1), (n * parts, height, width, channels // parts))
    samples = g.apply(Sample("linear"), images, g.add(places, g.flip(by_tap(offset, 2), [-1])))
    if mask:
        samples = g.mul(samples, by_tap(mask, 1))
    samples = g.move_axis(g.reshape(samples, (n, parts, rows, columns, taps, channels // parts)), 1, 4)
    samples = g.move_axis(g.reshape(samples, (n, rows, columns, taps, groups, channels // groups)), 4, 3)
    weights = g.reshape(g.transpose(filter, (2, 3, 1, 0)), (1, 1, -1, filters))
    pointwise = Conv((1, 1), (1, 1), ((0, 0), (0, 0)), groups)
    return g.move_axis(g.apply(pointwise, g.reshape(samples, (n, rows, columns, taps * channels)), weights), -1, 1)


def images_of(g: GraphBuilder, counts: Value | None, boxes: Dim) -> Value:
    """The image that each box belongs to, given how many each image has. Without counts there is one image."""
    return owners(g, counts, boxes) if counts else g.full([boxes], 0, INT64)


def require_one_image(g: GraphBuilder, x: Value) -> None:
    problem = "boxes without counts are packed (LoD), so give one image at a time"
    g.emit(Check(problem), [g.elementwise("eq", g.size_tensor(x.shape[0]), 1)])


@paddle_op("roi_align", "rois=ROIs")
def roi_align(
    g: GraphBuilder,
    x: Value,
    rois: Value,
    rois_num: Value | None,
    *,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Value:
    if rois_num is None:
        require_one_image(g, x)
    starts, ends = g.split(g.sub(g.mul(rois, spatial_scale), 0.5 * aligned), 1, [2, 2])
    sizes = g.sub(ends, starts)
    regions = g.concat([starts, sizes if aligned else g.maximum(sizes, 1)], 1)
    align = RoiAlign((pooled_height, pooled_width), max(sampling_ratio, 0))
    return g.move_axis(g.apply(align, g.move_axis(x, 1, -1), regions, images_of(g, rois_num, rois.shape[0])), -1, 1)
