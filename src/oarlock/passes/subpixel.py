"""A transposed convolution as an ordinary one that computes a block of output pixels for each input pixel.

The shuffle that follows is put off for as long as the ops after it treat each pixel alone.
"""

from __future__ import annotations

import math

from oarlock.ir import dims
from oarlock.ir.graph import Value
from oarlock.ir.ops.elementwise import Pointwise
from oarlock.ir.ops.linear import Conv, ConvTranspose
from oarlock.ir.ops.subpixel import DepthToSpace
from oarlock.passes.patterns import is_per_channel
from oarlock.passes.rewriter import Rewriter, rewrite

_FEW_FILTERS = 16


@rewrite(ConvTranspose)
def transposed_as_subpixel(g: Rewriter, op: ConvTranspose, y: Value, w: Value) -> Value | None:
    """Output `i * stride + phase` sums y[i - t] * w[t * stride + phase] over t: for each phase, a convolution."""
    rank, phases = len(op.strides), math.prod(op.strides)
    if not dims.is_static(w.shape):
        return None
    pads, starts, dilations = [], [], []
    for axis, (stride, dilation, (before, _)) in enumerate(zip(op.strides, op.dilations, op.pads)):
        if stride > 1 and dilation > 1:
            w, dilation = _spread(g, w, axis, dilation), 1
        w = g.pad(w, [(0, -w.shape[axis] % stride if n == axis else 0) for n in range(w.rank)])
        reach = (w.shape[axis] // stride - 1) * dilation
        skipped = dims.minimum(before // stride, reach)  # Blocks that the crop would drop whole.
        blocks = dims.ceil_div(before + op.size[axis], stride)
        pads.append((reach - skipped, dims.maximum(blocks - y.shape[axis + 1], 0)))
        starts.append(before - skipped * stride)
        dilations.append(dilation)

    *window, per_group, filters = w.shape
    taps = [size // stride for size, stride in zip(window, op.strides)]
    w = g.reshape(w, (*(n for pair in zip(taps, op.strides) for n in pair), per_group, op.groups, filters // op.groups))
    tap_axes, phase_axes, last = range(0, 2 * rank, 2), range(1, 2 * rank, 2), 2 * rank
    w = g.transpose(g.flip(w, tap_axes), (*tap_axes, last + 2, *phase_axes, last + 1, last))
    w = g.reshape(w, (*taps, filters // op.groups, phases * op.groups * per_group))
    groups = 1
    if op.groups > 1:  # Each phase needs its own copy of every group.
        y, groups = g.tile(y, [phases]) if phases > 1 else y, op.groups * phases
    blocks_ = g.apply(Conv((1,) * rank, tuple(dilations), tuple(pads), groups), y, w)
    if phases == 1:
        return g.slice(blocks_, {axis + 1: (start, size, 1) for axis, (start, size) in enumerate(zip(starts, op.size))})
    return g.apply(DepthToSpace(op.strides, tuple(starts), op.size), blocks_)


def _spread(g: Rewriter, w: Value, axis: int, dilation: int) -> Value:
    """Filters with their dilation written out as zeros."""
    gaps = g.pad(g.unsqueeze(w, axis + 1), [(0, (dilation - 1) * (n == axis + 1)) for n in range(w.rank + 1)])
    return g.reshape(gaps, w.type.with_dim(axis, w.shape[axis] * dilation).shape)


@rewrite(Pointwise)
def shuffle_after_pointwise(g: Rewriter, op: Pointwise, *operands: Value) -> Value | None:
    """f(shuffle(y), c)  ->  shuffle(f(y, c)), where c holds one value for each channel."""
    x = next((x for x in operands if x.produced_by(DepthToSpace)), None)
    if x is None or (shuffle := x.produced_by(DepthToSpace)) is None:
        return None
    blocks = []
    for z in operands:
        if z.produced_by(DepthToSpace) == shuffle and z.operands[0].shape == x.operands[0].shape:
            blocks.append(z.operands[0])
        elif z.is_constant and is_per_channel(z, x):
            blocks.append(z if z.size == 1 else g.tile(z, [math.prod(shuffle.block)]))
        else:
            return None
    return g.apply(shuffle, g.apply(op, *blocks))


@rewrite(Conv)
def shuffle_after_pixel_product(g: Rewriter, op: Conv, x: Value, w: Value) -> Value | None:
    """conv(shuffle(y))  ->  shuffle(conv(y)), where the convolution sees one pixel at a time."""
    shuffle = x.produced_by(DepthToSpace)
    is_pixelwise = {*w.shape[:-2], *op.strides, op.groups} == {1} and set(op.pads) == {(0, 0)}
    if shuffle is None or not is_pixelwise or not g.has_one_use(x):
        return None
    *image, width, _ = x.operands[0].shape
    phases = math.prod(shuffle.block)
    if phases * w.shape[-1] in range(_FEW_FILTERS + 1):  # Side by side, the phases fill one vector between them.
        filters, rank = w.shape[-1], w.rank
        strips = [g.pad(w, [(0, 0)] * (rank - 1) + [(n * filters, (phases - 1 - n) * filters)]) for n in range(phases)]
        return g.apply(shuffle, g.apply(op, x.operands[0], g.concat(strips, rank - 2)))
    product = g.apply(op, g.reshape(x.operands[0], (*image, width * phases, x.shape[-1])), w)
    return g.apply(shuffle, g.reshape(product, (*image, width, phases * w.shape[-1])))


RULES = [transposed_as_subpixel, shuffle_after_pointwise, shuffle_after_pixel_product]
