"""Whether a convolution should go by Winograd's algorithm, and in which form."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from oarlock.backends.cpu.codegen.target import Target
from oarlock.backends.cpu.kernels.conv.winograd_forms import Form, as_plane, forms_for
from oarlock.backends.cpu.launching.builder import LaunchBuilder
from oarlock.backends.lowering.extents import Extents, ceil_div, fixed, fixed_shape, replayed
from oarlock.backends.lowering.tensor import Tensor
from oarlock.immutable import immutable
from oarlock.ir.dims import Expr, is_static
from oarlock.ir.graph import Value
from oarlock.ir.op import Op
from oarlock.ir.ops.linear import Conv
from oarlock.ir.types import FLOAT32

_USUAL_SIDE = 64  # Of an image whose size is free. A line of free length has as many pixels as that image.
_BYTES_PER_CYCLE = 5  # What one busy core can expect of main memory.


@immutable
class _Layer:
    window: tuple[int, int]
    dilations: tuple[int, int]
    channels: int
    filters: int
    lanes: int

    @classmethod
    def of(cls, op: Conv, filters: Sequence[Any], lanes: int) -> _Layer:
        *window, channels, count = fixed_shape(filters)
        return cls(as_plane(window), as_plane(op.dilations), channels, count, lanes)

    @property
    def usual_size(self) -> tuple[int, int]:
        return (1, _USUAL_SIDE**2) if self.window[0] == 1 else (_USUAL_SIDE, _USUAL_SIDE)

    def cycles(self, form: Form | None, images: int, size: Sequence[int], per_word: int = 1, nbytes: int = 4) -> float:
        """None is the direct way, which may take `per_word` channels at a time from weights of `nbytes` each."""
        inward, outward = ceil_div(self.channels, self.lanes), ceil_div(self.filters, self.lanes)
        if form:
            tiles, products = fixed(form.tiles(size, self.dilations)), form.positions * form.across.groups
            passes = 1 if 1 in self.window else 2  # Of each transform.
            moving = 2 * passes * products * inward + form.positions * ((1 + 2 * passes) * outward + 2)
        else:
            tiles, products = math.prod(size), math.prod(self.window)
            moving = products * inward // per_word + outward
        arithmetic = images * tiles * (products * self.channels * outward / (2 * per_word) + moving)
        streaming = products * self.channels * outward * self.lanes * nbytes / _BYTES_PER_CYCLE
        return max(arithmetic, streaming) + min(arithmetic, streaming) / 4  # Prefetching hides most of the lesser.


def suits_winograd(op: Conv, filters: Sequence[Any]) -> bool:
    is_plain = len(filters) in (3, 4) and is_static(filters) and set(op.strides) == {1} and op.groups == 1
    return is_plain and bool(forms_for(as_plane(fixed_shape(filters[:-2]))))


def best_form(b: LaunchBuilder, op: Any, w: Tensor, shape: Extents) -> Form | None:
    """The form that should be fastest for a result of `shape`, or None for the direct way."""
    if not w.buffer.constant or w.dtype != FLOAT32 or not suits_winograd(op, w.shape):
        return None
    for taps, dilation, pads in zip(w.shape, op.dilations, op.pads):
        if any(pad > (taps - 1) * dilation for pad in pads):  # A window of padding alone has no pixel to go by.
            return None
    layer, images, size = _Layer.of(op, w.shape, b.target.lanes), shape[0], as_plane(shape[1:-1])
    if w.size * 4 <= b.target.l2_bytes and not is_static(b.instance.node.outputs[0].shape[1:-1]):
        images, size = 1, layer.usual_size  # One choice serves every size, so a new one packs nothing.
    return [None, *forms_for(layer.window)][fixed(_fastest(layer, images, size))]


@replayed
def _fastest(layer: _Layer, images: int, size: tuple[int, int]) -> int:
    cycles = [layer.cycles(form, images, size) for form in (None, *forms_for(layer.window))]
    return cycles.index(min(cycles))


def prefers_winograd(target: Target, op: Op, x: Value, w: Value, has_dots: bool) -> bool:
    """Whether Winograd in float32 should beat the direct way with 16-bit weights. In 16 bits it loses too much."""
    if not isinstance(op, Conv) or not suits_winograd(op, w.shape):
        return False
    layer = _Layer.of(op, w.shape, target.lanes)
    planned = zip((x.shape[0], *as_plane(x.shape[1:-1])), (1, *layer.usual_size))
    images, *size = (usual if isinstance(dim, Expr) else dim for dim, usual in planned)
    direct = layer.cycles(None, images, size, per_word=2 if has_dots else 1, nbytes=2)
    return winograd_cycles(target, op, w.shape, (images, *size)) < direct


def winograd_cycles(target: Target, op: Conv, filters: Sequence[Any], images: Sequence[int]) -> float:
    """`images` is the shape of the input, without its channels."""
    layer = _Layer.of(op, filters, target.lanes)
    return min(layer.cycles(form, images[0], as_plane(images[1:])) for form in forms_for(layer.window))
