"""Ops that slide a window along each sequence, or over an image to make one."""

from typing import Literal

from oarlock.errors import ShapeError
from oarlock.importers.paddle import ragged
from oarlock.importers.paddle.lod import LodTensor, Sequences
from oarlock.importers.paddle.registry import legacy, paddle_op
from oarlock.importers.paddle.rules.images import unfold
from oarlock.ir import dims
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.dims import Dim
from oarlock.ir.graph import Value
from oarlock.ir.ops.control import Check
from oarlock.ir.types import INT64

_CONTEXT = "length=contextLength|context_length start=contextStart|context_start stride=contextStride|context_stride"


def _reach(g: GraphBuilder, x: Sequences, start: int, length: Dim) -> tuple[Value, Value, Value]:
    """[row, tap]: the row that each tap reads, and how far that is from its sequence's first row and from its end."""
    rows = g.add(g.unsqueeze(g.iota(x.rows), 1), g.add(g.iota(length), start))
    bounds = ragged.starts_of(g, x.offsets), ragged.ends_of(g, x.offsets)
    first, end = (g.unsqueeze(ragged.for_each_row(g, bound, x.offsets, x.rows), 1) for bound in bounds)
    return rows, g.sub(rows, first), g.sub(rows, end)


@paddle_op("sequence_conv", f"{_CONTEXT} is_trained=paddingTrainable|padding_trainable")
def sequence_conv(
    g: GraphBuilder,
    x: Sequences,
    padding_data: Value | None,
    filter: Value,
    *,
    length: int,
    start: int = 0,
    stride: Literal[1] = 1,
    is_trained: bool = False,
) -> Sequences:
    """Trained padding has rows for the places before a sequence, and then for those after it."""
    rows, from_start, from_end = _reach(g, x, start, length)
    before, (_, width) = max(-start, 0), x.values.shape
    if is_trained and padding_data:
        padding, places = padding_data, [g.add(distance, x.rows + before) for distance in (from_start, from_end)]
    else:
        padding, places = g.full((1, width), 0, filter.dtype), [g.size_tensor(x.rows)] * 2
    rows = g.where(g.elementwise("ge", from_end, 0), places[1], rows)
    rows = g.where(g.elementwise("lt", from_start, 0), places[0], rows)
    windows = g.gather(g.concat([x.values, padding], 0), rows, 0)
    return x.with_values(g.matmul(g.reshape(windows, (x.rows, length * width)), filter))


@legacy("fusion_seqconv_eltadd_relu", _CONTEXT)
def sequence_conv_relu(
    g: GraphBuilder, x: Sequences, filter: Value, bias: Value, *, length: int, start: int = 0, stride: Literal[1] = 1
) -> Sequences:
    return x.with_values(
        g.maximum(g.add(sequence_conv(g, x, None, filter, length=length, start=start).values, bias), 0)
    )


@legacy("sequence_enumerate")
def sequence_enumerate(g: GraphBuilder, x: Sequences, *, win_size: int, pad_value: int = 0) -> Sequences:
    rows, _, from_end = _reach(g, x, 0, win_size)
    tokens = g.pad(g.reshape(x.values, [x.rows]), [(0, 1)], fill=pad_value)
    return x.with_values(g.gather(tokens, g.where(g.elementwise("lt", from_end, 0), rows, x.rows), 0))


@legacy("row_conv")
def row_conv(g: GraphBuilder, x: LodTensor, filter: Value) -> LodTensor:
    """Each column has its own filter over a row and those after it. A batch of three axes needs no offsets."""
    values, taps = x.values, g.fixed(filter.shape[0])
    steps = values.shape[-2]
    left = None  # For each row, the rows from it to the end of its sequence.
    if values.rank != 3:
        x = ragged.fitted(g, x)
        left = g.elementwise("neg", _reach(g, x, 0, 1)[2])
    ahead = g.pad(values, [*[(0, 0)] * (values.rank - 2), (0, taps - 1), (0, 0)])
    total = g.mul(values, g.narrow(filter, 0, 0, 1))
    for tap in range(1, taps):
        term = g.mul(g.narrow(ahead, -2, tap, steps), g.narrow(filter, 0, tap, 1))
        total = g.add(total, g.where(g.elementwise("gt", left, tap), term, 0) if left else term)
    return LodTensor(total, x.lod)


@paddle_op("im2sequence")
def im2sequence(
    g: GraphBuilder,
    x: Value,
    y: Value | None,
    *,
    kernels: list[int],
    strides: list[int] | None,
    paddings: list[int] | None,
    out_stride: list[int] | None,
) -> Sequences:
    """Each image becomes a sequence of its windows. `y` has each one's own size, `out_stride` times larger."""
    if x.rank != 4:
        raise ShapeError(f"expected a batch of images, but got {x.type}")
    strides, paddings, images = strides or [1, 1], paddings or [0] * 4, x.shape[0]
    windows = g.move_axis(
        unfold(g, x, kernel_sizes=kernels, strides=strides, paddings=paddings, dilations=[1, 1]), 1, 2
    )
    _, count, size = windows.shape
    rows = g.reshape(windows, (images * count, size))
    if y is None:
        return Sequences.of(rows, g.mul(g.iota(images + 1), count))

    slack = [paddings[axis] + paddings[axis + 2] - kernels[axis] for axis in range(2)]
    grid = [(side + extra) // stride + 1 for side, extra, stride in zip(x.shape[2:], slack, strides)]
    shrink = g.constant(out_stride or [1, 1], INT64)
    sides = g.div(g.add(g.cast(g.reshape(y, (images, 2)), INT64), g.sub(shrink, 1)), shrink)
    used = g.add(g.div(g.add(sides, g.constant(slack, INT64)), g.constant(strides, INT64)), 1)
    used = g.where(g.elementwise("gt", g.size_tensor(images), 1), used, g.size_tensor(grid))  # One image is whole.
    g.emit(Check("an image's own size is more than the batch's"), [g.elementwise("le", used, g.size_tensor(grid))])
    down, across = (g.reshape(part, (images, 1, 1)) for part in g.split(used, 1, [1, 1]))
    is_used = g.elementwise(
        "and", g.elementwise("lt", g.unsqueeze(g.iota(grid[0]), 1), down), g.elementwise("lt", g.iota(grid[1]), across)
    )
    offsets = ragged.kept_offsets(g, g.mul(g.iota(images + 1), dims.product(grid)), is_used)
    return Sequences.of(g.gather(rows, ragged.indices_where(g, is_used), 0), offsets)
