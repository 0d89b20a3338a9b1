"""Slices and padding."""

from typing import Literal

from oarlock.errors import ShapeError
from oarlock.importers.onnx.registry import onnx_op
from oarlock.ir import dims
from oarlock.ir.builder import GraphBuilder, normal_axis, python_span
from oarlock.ir.dims import Dim
from oarlock.ir.graph import Value


def _axes(x: Value, axes: list[int] | None, count: int) -> list[int]:
    """The `count` axes that are named, or else the first."""
    chosen = [normal_axis(axis, x.rank) for axis in (range(count) if axes is None else axes)]
    if not len(chosen) == len(set(chosen)) == count:
        raise ShapeError(f"expected {count} distinct axes, but got {axes}")
    return chosen


@onnx_op("Slice")
def slice_(
    g: GraphBuilder, x: Value, starts: list[Dim], ends: list[Dim], axes: list[int] | None, steps: list[int] | None
) -> Value:
    spans = {}
    for axis, start, end, step in zip(_axes(x, axes, len(starts)), starts, ends, steps or [1] * len(ends), strict=True):
        length = x.shape[axis]
        if step < 0 and start != -1:  # Unlike Python, ONNX moves a start before the first element to that element.
            start = dims.maximum(start, -length)
        spans[axis] = python_span(length, start, end, max(-dims.UNBOUNDED, min(step, dims.UNBOUNDED)))
    return g.slice(x, spans)


@onnx_op("Pad")
def pad(
    g: GraphBuilder,
    x: Value,
    pads: list[Dim],
    value: Value | None,
    axes: list[int] | None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
) -> Value:
    count = x.rank if axes is None else len(axes)
    amounts = dict(zip(_axes(x, axes, count), zip(pads[:count], pads[count:], strict=True), strict=True))
    return _resized(g, x, amounts, mode, value if value and value.size != 0 else None)


@onnx_op("CenterCropPad")
def center_crop_pad(g: GraphBuilder, x: Value, shape: list[Dim], *, axes: list[int] | None) -> Value:
    amounts = {}
    for axis, size in zip(_axes(x, axes, len(shape)), shape):
        growth = size - x.shape[axis]
        before = dims.div_toward_zero(growth, 2)
        amounts[axis] = before, growth - before
    return _resized(g, x, amounts, "constant", None)


def _resized(g: GraphBuilder, x: Value, amounts: dict[int, tuple[Dim, Dim]], mode: str, fill: Value | None) -> Value:
    """A negative amount crops. That comes first where the padding copies elements; a constant may be cropped too."""
    pairs = [amounts.get(axis, (0, 0)) for axis in range(x.rank)]
    added, cut = ([(dims.maximum(sign * a, 0), dims.maximum(sign * b, 0)) for a, b in pairs] for sign in (1, -1))

    def cropped(y: Value) -> Value:
        return g.slice(y, {axis: (a, y.shape[axis] - a - b, 1) for axis, (a, b) in enumerate(cut)})

    y = cropped(g.pad(x, added, fill=fill or 0)) if mode == "constant" else g.pad(cropped(x), added, mode)
    return g.reshape(y, (before + size + after for size, (before, after) in zip(x.shape, pairs)))
