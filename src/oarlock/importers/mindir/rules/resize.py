"""Resizing images."""

from typing import Any, Literal

from oarlock.importers.formulas import cubic_weights
from oarlock.importers.mindir.arguments import Dims, Floats, Option, option
from oarlock.importers.mindir.registry import mindir_op
from oarlock.importers.mindir.rules.windows import on_image
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.dims import maximum, scale_dim
from oarlock.ir.graph import Value
from oarlock.ir.ops.resize import Resize
from oarlock.ir.types import FLOAT32, INT64

Mode = Literal["nearest", "linear", "cubic"]

_BICUBIC_STEPS = 1024  # Between two pixels.


def _resized(g: GraphBuilder, x: Value, op: Resize, format: Option = "NCHW") -> Value:
    return on_image(g, x, len(op.size), format, lambda image: g.apply(op, image))


def _register_resize(names: str, mode: Mode) -> None:
    @mindir_op(names)
    def resize(
        g: GraphBuilder,
        x: Value,
        size: Dims,
        align_corners: bool = False,
        half_pixel_centers: bool = False,
        format: Option = "NCHW",
    ) -> Value:
        align: Any = "corners" if align_corners else "centres" if half_pixel_centers else "origin"
        return _resized(g, x, Resize(mode, align, size), format)


def _register_upsample(names: str, mode: Mode) -> None:
    @mindir_op(names)
    def upsample(
        g: GraphBuilder, x: Value, output_size: Dims | None, scales: Floats | None, align_corners: bool = False
    ) -> Value:
        align: Any = "origin" if mode == "nearest" else "corners" if align_corners else "centres"
        if output_size:
            return _resized(g, x, Resize(mode, align, output_size))
        size = tuple(map(scale_dim, x.shape[2:], scales or ()))
        return _resized(g, x, Resize(mode, align, size, tuple(1 / scale for scale in scales or ())))


_register_resize("ResizeNearestNeighbor ResizeNearestNeighborV2", "nearest")
_register_resize("ResizeBilinear ResizeBilinearV2", "linear")
_register_upsample("UpsampleNearest1D UpsampleNearest2D UpsampleNearest3D", "nearest")
_register_upsample("UpsampleLinear1D UpsampleBilinear2D UpsampleTrilinear3D", "linear")
_register_upsample("UpsampleBicubic2D", "cubic")


@mindir_op("ResizeLinear1D")
def resize_line(g: GraphBuilder, x: Value, size: Dims, coordinate_transformation_mode: Option = 1) -> Value:
    mode = option(coordinate_transformation_mode, "asymmetric", "align_corners", "half_pixel")
    align: Any = {"asymmetric": "origin", "align_corners": "corners", "half_pixel": "centres"}[mode]
    return _resized(g, x, Resize("linear", align, size))


@mindir_op("ResizeBicubic")
def resize_bicubic(
    g: GraphBuilder, x: Value, size: Dims, align_corners: bool = False, half_pixel_centers: bool = False
) -> Value:
    """TensorFlow's bicubic, not `Resize`'s: places are rounded, and half-pixel mode has its own kernel and edges."""
    a = -0.5 if half_pixel_centers else -0.75
    for axis, new in zip((2, 3), size, strict=True):
        old, shift = x.shape[axis], 0.5 * half_pixel_centers
        step = g.div(g.value(old - align_corners, FLOAT32), maximum(new - align_corners, 1))
        places = g.unsqueeze(g.sub(g.mul(g.add(g.iota(new, FLOAT32), shift), step), shift), 1)
        floor, offsets = g.elementwise("floor", places), g.constant([-1, 0, 1, 2], FLOAT32)
        fraction = g.div(g.elementwise("rint", g.mul(g.sub(places, floor), _BICUBIC_STEPS)), _BICUBIC_STEPS)
        d, taps = g.elementwise("abs", g.sub(offsets, fraction)), g.add(floor, offsets)
        weights, inside = cubic_weights(g, d, a), g.clip(taps, 0, old - 1)
        if half_pixel_centers:
            weights = g.where(g.elementwise("eq", inside, taps), weights, 0)
            weights = g.div(weights, g.reduce("sum", weights, [1], keep=True))
        weights = g.reshape(g.cast(weights, x.dtype), (new, 4, *[1] * (3 - axis)))
        x = g.reduce("sum", g.mul(g.gather(x, g.cast(inside, INT64), axis), weights), [axis + 1])
    return x
