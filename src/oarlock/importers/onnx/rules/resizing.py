"""Resize and Upsample. The usual forms are the IR's `Resize`; the others gather and weigh their taps, axis by axis."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from oarlock.errors import ShapeError
from oarlock.importers.formulas import as_float, cubic_weights
from oarlock.importers.onnx.registry import onnx_op
from oarlock.ir import dims
from oarlock.ir.builder import GraphBuilder, Operand, normal_axis
from oarlock.ir.dims import Dim
from oarlock.ir.graph import Value
from oarlock.ir.ops.resize import Resize
from oarlock.ir.types import FLOAT32, FLOAT64, INT64

Mode = Literal["nearest", "linear", "cubic"]
Coordinates = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]
Rounding = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
Policy = Literal["stretch", "not_larger", "not_smaller"]

_ALIGNMENTS: dict[str, Literal["origin", "centres", "corners"]] = {
    "asymmetric": "origin",
    "half_pixel": "centres",
    "pytorch_half_pixel": "centres",
    "align_corners": "corners",
}


@dataclass(frozen=True)
class Stretch:
    """What happens to one axis."""

    old: Dim
    new: Dim
    scale: float | None = None  # Without one, it is new / old.
    crop: tuple[Operand, Operand] | None = None

    @property
    def is_identity(self) -> bool:
        return self.old == self.new and self.scale in (None, 1) and self.crop is None

    @property
    def repeats(self) -> int | None:
        """The scale, if it is a whole number."""
        count = self.new // self.old if self.old != 0 else None
        is_whole = isinstance(count, int) and count * self.old == self.new and self.scale in (None, count)
        return count if isinstance(count, int) and is_whole else None


@dataclass(frozen=True)
class Filter:
    mode: Mode
    coordinates: Coordinates = "asymmetric"
    rounding: Rounding | None = None  # Before opset 11, it is down for an axis that grows, and up for one that shrinks.
    cubic_a: float = -0.75
    excludes_outside: bool = False
    antialias: bool = False
    outside: float = 0.0


@onnx_op("Upsample")
@onnx_op("Resize")
def upsample(
    g: GraphBuilder, x: Value, scales: list[float], *, mode: Literal["nearest", "linear", "bilinear"] = "nearest"
) -> Value:
    stretches = [_scaled(old, scale) for old, scale in zip(x.shape, scales, strict=True)]
    return _resized(g, x, stretches, Filter("nearest" if mode == "nearest" else "linear"))


@onnx_op("Resize", since=11)
def resize(
    g: GraphBuilder,
    x: Value,
    roi: Value | None,
    scales: list[float] | None,
    sizes: Value | None,
    *,
    mode: Mode = "nearest",
    coordinate_transformation_mode: Coordinates = "half_pixel",
    nearest_mode: Rounding = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    exclude_outside: bool = False,
    extrapolation_value: float = 0.0,
    antialias: bool = False,
    axes: list[int] | None,
    keep_aspect_ratio_policy: Policy = "stretch",
) -> Value:
    axes = [normal_axis(axis, x.rank) for axis in axes or range(x.rank)]
    lengths = [x.shape[axis] for axis in axes]
    sizes = sizes if sizes and sizes.size != 0 else None
    if bool(scales) == bool(sizes) or dims.differ(sizes.size if sizes else len(scales or ()), len(axes)):
        raise ShapeError(f"it needs either scales or sizes, one for each of {len(axes)} axes")
    if sizes is None:
        chosen = [_scaled(old, scale) for old, scale in zip(lengths, scales or ())]
    elif keep_aspect_ratio_policy == "stretch" and not antialias:
        chosen = [Stretch(old, new) for old, new in zip(lengths, g.sizes(sizes))]
    else:
        chosen = _fitted([g.fixed(old) for old in lengths], g.fixed_array(sizes).tolist(), keep_aspect_ratio_policy)
    if coordinate_transformation_mode == "tf_crop_and_resize" and roi and roi.size != 0:
        bounds = [g.reshape(g.cast(part, FLOAT32), ()) for part in g.split(roi, 0, [1] * 2 * len(axes))]
        chosen = [Stretch(s.old, s.new, s.scale, crop) for s, crop in zip(chosen, zip(bounds, bounds[len(axes) :]))]
    by_axis = dict(zip(axes, chosen))
    how = Filter(
        mode,
        coordinate_transformation_mode,
        nearest_mode,
        cubic_coeff_a,
        exclude_outside,
        antialias,
        extrapolation_value,
    )
    return _resized(g, x, [by_axis.get(axis, Stretch(old, old)) for axis, old in enumerate(x.shape)], how)


def _scaled(old: Dim, scale: float) -> Stretch:
    if not scale > 0:
        raise ShapeError(f"a scale must be positive, but is {scale}")
    return Stretch(old, dims.scale_dim(old, scale), scale)


def _fitted(lengths: list[int], sizes: list[int], policy: Policy) -> list[Stretch]:
    scales = [new / old for old, new in zip(lengths, sizes)]
    if policy != "stretch":
        scales = [(min if policy == "not_larger" else max)(scales)] * len(scales)
    return [Stretch(old, int(old * scale + 0.5), scale) for old, scale in zip(lengths, scales)]


def _resized(g: GraphBuilder, x: Value, stretches: list[Stretch], how: Filter) -> Value:
    if x.rank >= 3 and stretches[0].is_identity:
        if stretches[1].is_identity:  # It goes channels-last, like the convolutions around it.
            return g.move_axis(_resized_image(g, g.move_axis(x, 1, -1), stretches[2:], how), -1, 1)
        if stretches[-1].is_identity:
            return _resized_image(g, x, stretches[1:-1], how)
    return g.squeeze(_resized_image(g, g.reshape(x, (1, *x.shape, 1)), stretches, how), [0, -1])


def _resized_image(g: GraphBuilder, image: Value, stretches: list[Stretch], how: Filter) -> Value:
    if all(stretch.is_identity for stretch in stretches):
        return image
    y = image if how.mode == "nearest" else as_float(g, image, FLOAT32 if image.dtype.itemsize < 4 else FLOAT64)
    if op := _as_op(stretches, how):
        y = g.apply(op, y)
    else:
        for axis, stretch in enumerate(stretches, 1):
            y = y if stretch.is_identity else _resized_along(g, y, axis, stretch, how)
    if y.dtype != image.dtype:
        limits = np.iinfo(image.dtype)
        y = g.cast(g.clip(g.elementwise("rint", y), limits.min, limits.max), image.dtype)
    return y


def _as_op(stretches: list[Stretch], how: Filter) -> Resize | None:
    size, align = tuple(stretch.new for stretch in stretches), _ALIGNMENTS.get(how.coordinates)
    if align is None or 0 in size or len(size) > 3:
        return None
    if how.mode == "nearest":  # The op rounds its positions otherwise, which is harmless only if it repeats pixels.
        roundings: dict[str, list[Rounding | None]] = {
            "origin": [None, "floor"],
            "centres": ["round_prefer_floor", "round_prefer_ceil"],
        }
        repeats = how.rounding in roundings.get(align, ()) and all(stretch.repeats for stretch in stretches)
        return Resize("nearest", "centres", size) if repeats else None
    is_pytorch = how.coordinates == "pytorch_half_pixel"
    is_plain_cubic = how.cubic_a == -0.75 and not how.excludes_outside
    may_be_lone = is_pytorch and not all(dims.is_nonnegative(new - 2) for new in size)
    if how.antialias or (how.mode == "cubic" and (may_be_lone or not is_plain_cubic)):
        return None
    steps = tuple(1 / stretch.scale if stretch.scale and not stretch.repeats else 0.0 for stretch in stretches)
    return Resize(how.mode, align, size, steps if any(steps) and align != "corners" else (), is_pytorch)


def _resized_along(g: GraphBuilder, x: Value, axis: int, stretch: Stretch, how: Filter) -> Value:
    def lined_up(table: Value) -> Value:
        return g.reshape(table, (*table.shape, *[1] * (x.rank - 1 - axis)))

    places, last = _places(g, stretch, how.coordinates), stretch.old - 1
    if how.mode == "nearest":
        rounding = how.rounding or ("ceil" if (stretch.scale or 1) < 1 else "floor")
        y = g.gather(x, g.clip(g.cast(_rounded(g, places, rounding), INT64), 0, last), axis)
    else:
        taps, weights = _taps(g, places, stretch, how)
        picked = g.gather(x, g.clip(g.cast(taps, INT64), 0, last), axis)
        y = g.reduce("sum", g.mul(picked, lined_up(g.cast(weights, x.dtype))), [axis + 1])
    if stretch.crop is None:
        return y
    return g.where(lined_up(g.elementwise("eq", places, g.clip(places, 0, last))), y, how.outside)


def _places(g: GraphBuilder, stretch: Stretch, coordinates: Coordinates) -> Value:
    """Where each output reads. A nearest pixel can depend on the last bit, so a ratio of sizes is never rounded."""
    old, new = g.value(stretch.old, FLOAT32), g.value(stretch.new, FLOAT32)

    def unscaled(x: Value) -> Value:
        return g.div(x, stretch.scale) if stretch.scale else g.div(g.mul(x, old), new)

    outputs, span, is_lone = g.iota(stretch.new, FLOAT32), g.sub(old, 1), g.elementwise("eq", new, 1)
    if coordinates == "asymmetric":
        return unscaled(outputs)
    if coordinates == "align_corners":
        return g.div(g.mul(outputs, span), g.maximum(g.sub(new, 1), 1))
    if coordinates == "tf_crop_and_resize":
        start, end = (g.value(bound, FLOAT32) for bound in stretch.crop or (0, 1))
        spread = g.add(g.mul(start, span), g.div(g.mul(g.mul(outputs, g.sub(end, start)), span), g.sub(new, 1)))
        return g.where(is_lone, g.mul(g.mul(g.add(start, end), 0.5), span), spread)
    centres = g.add(outputs, 0.5)
    if coordinates == "half_pixel_symmetric":
        centres = g.add(unscaled(g.sub(centres, g.div(new, 2))), g.div(old, 2))
    else:
        centres = unscaled(centres)
    places = centres if coordinates == "tf_half_pixel_for_nn" else g.sub(centres, 0.5)
    return g.where(is_lone, 0, places) if coordinates == "pytorch_half_pixel" else places


def _rounded(g: GraphBuilder, places: Value, rounding: Rounding) -> Value:
    if rounding == "round_prefer_floor":
        return g.elementwise("ceil", g.sub(places, 0.5))
    return (
        g.elementwise("floor", g.add(places, 0.5))
        if rounding == "round_prefer_ceil"
        else g.elementwise(rounding, places)
    )


def _taps(g: GraphBuilder, places: Value, stretch: Stretch, how: Filter) -> tuple[Value, Value]:
    """Two [new, taps] tensors: the pixels that each output mixes, and their weights. Antialiasing widens the filter."""
    radius, squeeze = 1 if how.mode == "linear" else 2, min(stretch.scale or 1, 1) if how.antialias else 1
    reach, places = math.ceil(radius / squeeze), g.unsqueeze(places, 1)
    taps = g.add(g.elementwise("floor", places), g.sub(g.iota(2 * reach, FLOAT32), reach - 1))
    distances = g.minimum(g.mul(g.elementwise("abs", g.sub(taps, places)), squeeze), radius)
    weights = g.sub(1, distances) if how.mode == "linear" else cubic_weights(g, distances, how.cubic_a)
    if how.excludes_outside:
        weights = g.where(g.elementwise("eq", taps, g.clip(taps, 0, stretch.old - 1)), weights, 0)
    if how.excludes_outside or how.antialias:
        weights = g.div(weights, g.reduce("sum", weights, [1], keep=True))
    return taps, weights
