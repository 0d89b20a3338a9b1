"""Whether a convolution should go by Winograd's algorithm, and with which tiles."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

from oarlock.backends.cpu.codegen.target import Target
from oarlock.backends.cpu.launching.builder import LaunchBuilder
from oarlock.backends.lowering.extents import (
    Extents,
    ceil_div,
    extents,
    fixed,
    fixed_shape,
    most,
    replayed,
)
from oarlock.backends.lowering.tensor import Tensor
from oarlock.ir.dims import Expr, is_static
from oarlock.ir.graph import Value
from oarlock.ir.op import Op
from oarlock.ir.ops.linear import Conv
from oarlock.ir.types import FLOAT32

_USUAL_SIZE = 64  # Of an image whose size is free.
_BYTES_PER_CYCLE = 5  # What one busy core can expect of main memory.


def suits_winograd(op: Conv, filters: Sequence[Any]) -> bool:
    return filters[:-2] == (3, 3) and (op.strides, op.dilations, op.groups) == ((1, 1), (1, 1), 1)


def best_tile_side(b: LaunchBuilder, op: Any, w: Tensor, shape: Extents) -> int:
    """The side of tile that should be fastest for a result of `shape`, or 0 for the direct way."""
    if not suits_winograd(op, w.shape) or not w.buffer.constant or w.dtype != FLOAT32:
        return 0
    if reduce(most, [pad for pair in op.pads for pad in pair]) > 2:  # A window of padding alone has no pixel to go by.
        return 0
    if w.size * 4 <= b.target.l2_bytes and not is_static(b.instance.node.outputs[0].shape[1:3]):
        shape = (1, _USUAL_SIZE, _USUAL_SIZE, shape[3])  # One choice serves every size, so a new one packs nothing.
    return fixed(_fastest_side(shape, w.shape[2], b.target.lanes))


def prefers_winograd(target: Target, op: Op, x: Value, w: Value, has_dots: bool) -> bool:
    """Whether Winograd in float32 should beat the direct way with 16-bit weights. In 16 bits it loses too much."""
    if not isinstance(op, Conv) or not suits_winograd(op, w.shape):
        return False
    images, height, width, _ = (
        usual if isinstance(n, Expr) else n for n, usual in zip(x.shape, (1, *[_USUAL_SIZE] * 3))
    )
    channels, filters = fixed_shape(extents(w.shape[2:]))
    layer = (images, height, width, filters), channels, target.lanes
    return winograd_cycles(*layer) < _cycles(*layer, 0, 2 if has_dots else 1, weight_bytes=2)


def winograd_cycles(shape: tuple[int, ...], channels: int, lanes: int) -> float:
    return min(_cycles(shape, channels, lanes, side) for side in (2, 4))


@replayed
def _fastest_side(shape: tuple[int, ...], channels: int, lanes: int) -> int:
    return min((0, 2, 4), key=partial(_cycles, shape, channels, lanes))


def _cycles(
    shape: tuple[int, ...], channels: int, lanes: int, side: int, per_word: int = 1, weight_bytes: int = 4
) -> float:
    images, height, width, filters = shape
    inward, outward = ceil_div(channels, lanes), ceil_div(filters, lanes)
    positions = (side + 2) ** 2 if side else 9
    tiles = images * (ceil_div(height, side) * ceil_div(width, side) if side else height * width)
    moving = positions * (4 * inward + 5 * outward + 2) if side else 9 * inward / per_word + outward
    arithmetic = tiles * (positions * channels * outward / (2 * per_word) + moving)
    streaming = positions * channels * outward * lanes * weight_bytes / _BYTES_PER_CYCLE
    return max(arithmetic, streaming) + min(arithmetic, streaming) / 4  # Prefetching hides most of the lesser.
