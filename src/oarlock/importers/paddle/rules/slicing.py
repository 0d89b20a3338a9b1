"""Reading and writing slices.

An index that depends on data, such as a loop's counter, stays a tensor where it can. As a size it would give the
loop's body a new shape on every turn.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from oarlock.errors import ShapeError
from oarlock.importers.paddle.frame import Context
from oarlock.importers.paddle.registry import legacy, paddle_op, pir
from oarlock.ir import dims
from oarlock.ir.builder import GraphBuilder, Span, normal_axis, python_span
from oarlock.ir.dims import UNBOUNDED, Dim
from oarlock.ir.graph import Value
from oarlock.ir.ops.control import Check
from oarlock.ir.ops.indexing import ScatterElements
from oarlock.ir.ops.movement import Concat, Reshape, UpdateSlice
from oarlock.ir.types import INT64

BOUNDS = "starts=StartsTensor|StartsTensorList ends=EndsTensor|EndsTensorList"

# The releases that changed how a slice runs backward.
_FIRST_ENDING_AT_MINUS_ONE = (1, 8)
_FIRST_STEPPING_FROM_THE_START = (2, 2)
_FIRST_CLAMPING_TO_ZERO = (2, 3)
_FIRST_WITH_PYTHON_ENDS = (3, 0)


@dataclass
class Window:
    """What a subscript selects: a span along some axes, and at most one axis that a tensor indexes."""

    spans: dict[int, Span]
    dropped: list[int]
    indexed: tuple[int, Value] | None = None


def _bounds(g: GraphBuilder, items: Sequence[Any]) -> list[Dim | Value]:
    """Each element of numbers and tensors: a size if it is known, and otherwise a tensor of one element."""
    found: list[Dim | Value] = []
    for item in items:
        if not isinstance(item, Value):
            found.append(int(item))
        elif item.produced_by(Reshape) or (item.produced_by(Concat) and item.rank == 1):
            found += _bounds(g, item.operands)
        elif item.size == 1 and not item.is_constant and g.known_elements(item) is None:
            found.append(item)
        else:
            found += g.sizes(item)
    return found


def _size(g: GraphBuilder, bound: Dim | Value) -> Dim:
    return g.sizes(bound)[0] if isinstance(bound, Value) else bound


def backward_end(op: Context, is_read: bool, stop: Dim, length: Dim) -> Dim:
    """Python's end for a negative step.

    From Paddle 1.8 to 2.6, -1 lies before the first element. So does anything too small, as in Python, except when
    2.3 and later read: they stop short of the first element.
    """
    if not _FIRST_ENDING_AT_MINUS_ONE <= op.version < _FIRST_WITH_PYTHON_ENDS:
        return stop
    wrapped = dims.maximum(stop + length, 0) if is_read and op.version >= _FIRST_CLAMPING_TO_ZERO else stop
    return dims.if_negative(stop + 1, wrapped, dims.if_negative(stop, -UNBOUNDED, stop))


def _span(g: GraphBuilder, length: Dim, start: Dim, stops: tuple[Dim, Dim], step: Dim) -> Span:
    """`stops` are the ends for a positive and for a negative step."""
    if isinstance(step, int):
        return python_span(length, start, stops[step < 0], step)
    g.emit(Check("a slice's step cannot be 0"), [g.elementwise("ne", g.size_tensor(step), 0)])
    forward, backward = python_span(length, start, stops[0]), python_span(length, start, stops[1], -1)
    first, distance = (dims.if_negative(step, backward[n], forward[n]) for n in range(2))
    return first, dims.ceil_div(distance, dims.maximum(step, -step)), step


def _stepped_from_the_end(span: Span, length: Dim, stop: Dim) -> Span:
    """Old releases run backward by stepping forward from the slice's end, and reversing what they took."""
    first, size, step = span
    top, distance, _ = python_span(length, first, stop, -1)
    lowest = top - distance + 1
    return dims.if_negative(step, lowest - dims.maximum(size - 1, 0) * step, first), size, step


def _window(
    g: GraphBuilder,
    op: Context,
    is_read: bool,
    x: Value,
    axes: Sequence[int],
    bounds: tuple[Sequence[Any], Sequence[Any], Sequence[Dim]],
    dropped: Sequence[int] | None,
) -> Window:
    window = Window({}, [normal_axis(axis, x.rank) for axis in dropped or ()])
    starts, ends, steps = _bounds(g, bounds[0]), _bounds(g, bounds[1]), bounds[2]
    for listed, start, end, step in zip(axes, starts, ends, steps, strict=True):
        axis = normal_axis(listed, x.rank)
        length = x.shape[axis]
        if axis not in window.dropped:
            stop = _size(g, end)
            stops = stop, backward_end(op, is_read, stop, length)
            window.spans[axis] = _span(g, length, _size(g, start), stops, step)
            if is_read and op.version < _FIRST_STEPPING_FROM_THE_START and not dims.is_nonnegative(step + 1):
                window.spans[axis] = _stepped_from_the_end(window.spans[axis], length, stops[1])
        elif isinstance(start, Value) and not window.indexed:
            window.indexed = axis, g.cast(g.reshape(start, [1]), INT64)
        else:
            index = _size(g, start)
            window.spans[axis] = dims.if_negative(index, index + length, index), 1, 1
    return window


@paddle_op("slice", f"input starts ends {BOUNDS} _=infer_flags")
@paddle_op("strided_slice", f"{BOUNDS} strides=StridesTensor|StridesTensorList _=infer_flags")
def slice_(
    g: GraphBuilder,
    op: Context,
    input: Value,
    starts: list[Any],
    ends: list[Any],
    strides: list[Dim] | None,
    *,
    axes: list[int],
    decrease_axis: list[int] | None,
) -> Value:
    bounds = starts, ends, strides or [1] * len(axes)
    window = _window(g, op, True, input, axes, bounds, decrease_axis)
    x = g.slice(input, window.spans)
    if window.indexed:
        axis, index = window.indexed
        x = g.gather(x, index, axis)
    return g.squeeze(x, window.dropped)


@legacy("crop_tensor", "shape=Shape|ShapeTensor offsets=Offsets|OffsetsTensor")
@pir("crop")
def crop(g: GraphBuilder, x: Value, shape: list[Dim], offsets: list[Dim] | None) -> Value:
    spans = zip(offsets or [0] * x.rank, shape, x.shape, strict=True)
    return g.slice(x, {n: (at, dims.if_negative(size, dim - at, size), 1) for n, (at, size, dim) in enumerate(spans)})


@legacy("set_value", f"x=Input update=ValueTensor {BOUNDS} steps=StepsTensorList _=dtype")
@pir("set_value", "x starts ends steps")
@pir("set_value_with_tensor", "x update starts ends steps")
def set_value(
    g: GraphBuilder,
    op: Context,
    x: Value,
    update: Value | None,
    starts: list[Any],
    ends: list[Any],
    steps: list[Dim] | None,
    *,
    axes: list[int],
    decrease_axes: list[int] | None,
    none_axes: list[int] | None,
    shape: list[int] | None,
    values: Any = None,
    bool_values: Any = None,
    fp16_values: Any = None,
    fp32_values: Any = None,
    fp64_values: Any = None,
    int32_values: Any = None,
    int64_values: Any = None,
) -> Value:
    if update is None:
        listed = values or bool_values or fp16_values or fp32_values or fp64_values or int32_values or int64_values
        if not listed:
            raise ShapeError("it has no value to assign")
        update = g.constant(np.reshape(listed, shape or -1), x.dtype)
    bounds = starts, ends, steps or [1] * len(axes)
    window = _window(g, op, False, x, axes, bounds, decrease_axes)
    old = g.slice(x, window.spans)
    target = old.type.with_dim(window.indexed[0], 1).shape if window.indexed else old.shape
    seen = [dim for axis, dim in enumerate(target) if axis not in window.dropped]
    for axis in none_axes or ():
        seen.insert(axis, 1)
    update = g.reshape(update, update.shape[max(update.rank - len(seen), 0) :])  # Extra leading axes must be 1.
    new = g.reshape(g.broadcast(g.cast(update, x.dtype), seen), target)
    if window.indexed:
        axis, index = window.indexed
        new = g.apply(ScatterElements(axis), old, g.full(target, index, INT64), new)
    if old is x:
        return new
    spans = [window.spans.get(axis, (0, 0, 1)) for axis in range(x.rank)]
    return g.apply(UpdateSlice(tuple(span[0] for span in spans), tuple(span[2] for span in spans)), x, new)
