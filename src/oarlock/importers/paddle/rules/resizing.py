"""Resizing of images, in one to three dimensions."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from oarlock.errors import ShapeError, UnsupportedError
from oarlock.importers.formulas import cubic_weights
from oarlock.importers.paddle.registry import legacy, pir
from oarlock.importers.paddle.rules.common import Layout, from_channels_last, to_channels_last
from oarlock.ir import dims
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.dims import Dim
from oarlock.ir.graph import Value
from oarlock.ir.ops.resize import Resize, ResizeIntegers
from oarlock.ir.types import FLOAT32, INT64

Method = Literal["nearest", "linear", "bilinear", "trilinear", "bicubic"]

_NAMES = "nearest_interp linear_interp bilinear_interp trilinear_interp bicubic_interp"
_LEGACY = "scale_tensor=Scale data_format=data_layout"


def resize_op(
    method: Method, align_corners: bool, align_mode: int, size: Sequence[Dim], factors: Sequence[float] = ()
) -> Resize:
    """With `factors`, samples are 1 / factor apart, though the size was rounded down."""
    steps = tuple(float(np.float32(1 / float(np.float32(factor)))) for factor in factors)
    mode: Literal["nearest", "linear", "cubic"]
    mode = "nearest" if method == "nearest" else "cubic" if method == "bicubic" else "linear"
    if align_corners:
        return Resize(mode, "corners", tuple(size))
    if mode == "nearest" or (mode == "linear" and align_mode):
        return Resize(mode, "origin", tuple(size), steps)
    return Resize(mode, "centres", tuple(size), steps, lone_step_is_zero=True)


@legacy(_NAMES, _LEGACY, steps_by_factor=False)
@legacy(_NAMES.replace("interp", "interp_v2"), _LEGACY)
@pir(_NAMES, "x out_size size_tensor scale_tensor")
def resize(
    g: GraphBuilder,
    x: Value,
    *,
    interp_method: Method = "bilinear",
    size_tensor: Sequence[Dim] = (),
    out_size: Sequence[Dim] = (),
    scale_tensor: Value | None = None,
    scale: Sequence[float] = (),
    out_d: int = 0,
    out_h: int = 0,
    out_w: int = 0,
    align_corners: bool = True,
    align_mode: int = 1,
    data_format: Layout = "NCHW",
    steps_by_factor: bool = True,
) -> Value:
    if not 3 <= x.rank <= 5:
        raise ShapeError(f"cannot resize {x.type}")
    image = to_channels_last(g, x, data_format)
    old = image.shape[1:-1]
    if scale_tensor and scale_tensor.is_constant:
        scale = scale_tensor.array.ravel().tolist()
    elif scale_tensor and not size_tensor:
        ratios = g.broadcast(g.reshape(g.cast(scale_tensor, FLOAT32), [scale_tensor.size]), [len(old)])
        size = tuple(out_size or g.sizes(g.cast(g.mul(g.cast(g.size_tensor(old), FLOAT32), ratios), INT64)))
        op = resize_op(interp_method, align_corners, align_mode, size)
        follows_ratios = steps_by_factor and not align_corners
        resized = _resized_by_ratios(g, op, image, ratios) if follows_ratios else _resized(g, op, image)
        return from_channels_last(g, resized, data_format)
    factors = list(scale) * (len(old) if len(scale) == 1 else 1)
    if size_tensor or min(factors, default=0) <= 0:
        factors = []
    scaled = [dims.scale_dim(length, factor) for length, factor in zip(old, factors)]
    size = tuple(size_tensor or out_size or scaled or (out_d, out_h, out_w)[-len(old) :])
    if size == old:
        return x
    if not steps_by_factor or (not out_size and all(factor.is_integer() for factor in factors)):
        factors = []
    op = resize_op(interp_method, align_corners, align_mode, size, factors)
    if op.steps and min(factors) >= 1:  # If no size grows after all, Paddle copies, whatever the factors.
        choose: Any = dims.if_negative
        op = replace(op, steps=tuple(choose(sum(old) - sum(size), step, 0) for step in op.steps))
    return from_channels_last(g, _resized(g, op, image), data_format)


def _resized(g: GraphBuilder, op: Resize, image: Value) -> Value:
    return g.apply(op if op.mode == "nearest" or image.dtype.kind == "f" else ResizeIntegers(op), image)


def _resized_by_ratios(g: GraphBuilder, op: Resize, image: Value, ratios: Value) -> Value:
    """`op` with steps of 1 / ratio that are known only in a run, so that its taps are part of the graph."""
    if op.mode != "nearest" and image.dtype.kind != "f":
        raise UnsupportedError(f"it blends the integers of {image.type} by a factor that depends on data")
    changes = sum(dims.maximum(new - old, old - new) for new, old in zip(op.size, image.shape[1:]))
    steps = g.where(g.elementwise("eq", g.size_tensor(changes), 0), 1, g.div(1, ratios))  # Paddle then copies.
    for axis, new in enumerate(op.size, 1):
        step, outputs = g.narrow(steps, 0, axis - 1, 1), g.iota(new, FLOAT32)
        if op.lone_step_is_zero:
            step = g.where(g.elementwise("eq", g.size_tensor(new), 1), 0, step)
        places = g.mul(outputs, step) if op.align == "origin" else g.sub(g.mul(g.add(outputs, 0.5), step), 0.5)
        offsets = g.constant({"nearest": [0], "linear": [0, 1], "cubic": [-1, 0, 1, 2]}[op.mode], FLOAT32)
        places = g.unsqueeze(places, 1)
        taps = g.add(g.elementwise("floor", places), offsets)
        image = g.gather(image, g.clip(g.cast(taps, INT64), 0, image.shape[axis] - 1), axis)
        if op.mode != "nearest":
            distances = g.elementwise("abs", g.sub(taps, places))
            weights = g.sub(1, distances) if op.mode == "linear" else cubic_weights(g, distances)
            image = g.mul(image, g.reshape(g.cast(weights, image.dtype), (*taps.shape, *[1] * (image.rank - axis - 2))))
        image = g.reduce("sum", image, [axis + 1])
    return image
