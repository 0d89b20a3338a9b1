"""The geometry of a window that slides over an image, as convolutions and poolings describe it."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

from oarlock.errors import ShapeError
from oarlock.importers.formulas import Pads, same_pads
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.dims import Dim, Shape
from oarlock.ir.graph import Value

AutoPad: TypeAlias = Literal["NOTSET", "", "SAME_UPPER", "SAME_LOWER", "VALID"]
Geometry: TypeAlias = tuple[tuple[int, ...], tuple[int, ...], Pads]  # Strides, dilations and pads.


def channels_last(g: GraphBuilder, x: Value) -> Value:
    if x.rank < 3:
        raise ShapeError(f"{x.type} is not an image, which has a batch, channels and at least one more axis")
    return g.move_axis(x, 1, -1)


def channels_first(g: GraphBuilder, x: Value) -> Value:
    return g.move_axis(x, -1, 1)


def extents(window: Sequence[Dim], dilations: Sequence[int]) -> list[Dim]:
    return [(taps - 1) * dilation + 1 for taps, dilation in zip(window, dilations)]


def geometry(
    lengths: Shape,
    window: Sequence[Dim],
    strides: Sequence[int] | None,
    dilations: Sequence[int] | None,
    pads: Sequence[int] | None,
    auto_pad: AutoPad = "NOTSET",
) -> Geometry:
    count = len(lengths)
    strides, dilations, pads = tuple(strides or [1] * count), tuple(dilations or [1] * count), pads or [0] * 2 * count
    if not len(window) == len(strides) == len(dilations) == count or len(pads) != 2 * count:
        raise ShapeError(f"a window of {list(window)}, its strides, dilations and pads do not fit a {count}-D image")
    if min((*strides, *dilations), default=1) < 1 or min(pads, default=0) < 0:
        raise ShapeError("strides and dilations must be positive, and pads must not be negative")
    if auto_pad.startswith("SAME"):
        same = same_pads(lengths, extents(window, dilations), strides)
        return strides, dilations, same if auto_pad == "SAME_UPPER" else tuple((b, a) for a, b in same)
    return strides, dilations, ((0, 0),) * count if auto_pad == "VALID" else tuple(zip(pads, pads[count:]))


def positions(lengths: Shape, window: Sequence[Dim], where: Geometry) -> Shape:
    """How many times the window fits along each axis."""
    strides, dilations, pads = where
    axes = zip(lengths, extents(window, dilations), strides, pads)
    return tuple((n + before + after - extent) // stride + 1 for n, extent, stride, (before, after) in axes)
