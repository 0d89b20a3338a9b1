"""A transposed convolution as an ordinary one that computes a block of output pixels for each input pixel.

The shuffle that follows is put off for as long as the ops after it treat each pixel alone.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from oarlock.ir import dims
from oarlock.ir.builder import Span
from oarlock.ir.dims import Dim
from oarlock.ir.graph import Value
from oarlock.ir.ops.elementwise import Pointwise
from oarlock.ir.ops.linear import Conv, ConvTranspose
from oarlock.ir.ops.subpixel import DepthToSpace
from oarlock.passes.patterns import is_per_channel
from oarlock.passes.rewriter import Rewriter, rewrite

Ints = tuple[int, ...]

_MOST_PHASES = 256  # With a convolution each.


@rewrite(ConvTranspose)
def transposed_as_subpixel(g: Rewriter, op: ConvTranspose, y: Value, w: Value) -> Value | None:
    """Output `i * stride + phase` sums y[i - t] * w[t * stride + phase] over t: for each phase, a convolution.

    Filters are never padded to give all phases as many taps, since zero times NaN or infinity is not zero.
    """
    rank, phases = len(op.strides), math.prod(op.strides)
    if not dims.is_static(w.shape):
        return None
    starts = tuple([before % stride for stride, (before, _) in zip(op.strides, op.pads)])
    blocks = [dims.ceil_div(start + size, stride) for start, size, stride in zip(starts, op.size, op.strides)]
    are_alike = all(s == 1 or (d == 1 and k % s == 0) for k, s, d in zip(w.shape, op.strides, op.dilations))
    if are_alike:
        result = _all_phases(g, op, y, w, blocks)
    elif phases <= _MOST_PHASES:
        result = g.concat([_one_phase(g, op, y, w, blocks, phase) for phase in np.ndindex(op.strides)], rank + 1)
    else:
        return None
    return g.apply(DepthToSpace(op.strides, starts, op.size), result) if phases > 1 else result


def _all_phases(g: Rewriter, op: ConvTranspose, y: Value, w: Value, blocks: Sequence[Dim]) -> Value:
    """One convolution, where every phase reads the same window."""
    *window, per_group, filters = w.shape
    rank, phases = len(window), math.prod(op.strides)
    taps = [size // stride for size, stride in zip(window, op.strides)]
    w = g.reshape(w, (*(n for pair in zip(taps, op.strides) for n in pair), per_group, op.groups, filters // op.groups))
    tap_axes, phase_axes, last = range(0, 2 * rank, 2), range(1, 2 * rank, 2), 2 * rank
    w = g.transpose(g.flip(w, tap_axes), (*tap_axes, last + 2, *phase_axes, last + 1, last))
    w = g.reshape(w, (*taps, filters // op.groups, phases * op.groups * per_group))
    if op.groups > 1 and phases > 1:  # Each phase needs its own copy of every group.
        y, op = g.tile(y, [phases]), replace(op, groups=op.groups * phases)
    reaches = [(count - 1) * dilation for count, dilation in zip(taps, op.dilations)]
    return _convolved(g, op, y, w, blocks, op.dilations, reaches)


def _one_phase(g: Rewriter, op: ConvTranspose, y: Value, w: Value, blocks: Sequence[Dim], phase: Ints) -> Value:
    """The convolution with those taps that land on one pixel of each block."""
    spans, dilations, reaches = dict[int, Span](), [], []
    for axis, (at, stride, dilation) in enumerate(zip(phase, op.strides, op.dilations)):
        common = math.gcd(stride, dilation)
        taps = [tap for tap in range(g.fixed(w.shape[axis])) if tap * dilation % stride == at]
        if not taps:
            return g.full((y.shape[0], *blocks, w.shape[-2] * op.groups), 0, y.dtype)
        spans[axis] = taps[-1], len(taps), -stride // common
        dilations.append(dilation // common)
        reaches.append(taps[-1] * dilation // stride)
    *window, per_group, filters = (w := g.slice(w, spans)).shape
    w = g.reshape(w, (*window, per_group, op.groups, filters // op.groups))
    w = g.transpose(w, (*range(len(window)), -1, -2, -3))
    w = g.reshape(w, (*window, filters // op.groups, op.groups * per_group))
    return _convolved(g, op, y, w, blocks, tuple(dilations), reaches)


def _convolved(
    g: Rewriter, op: ConvTranspose, y: Value, w: Value, blocks: Sequence[Dim], dilations: Ints, reaches: Sequence[Dim]
) -> Value:
    """The `blocks` that survive the crop. The first tap of block `i` reads y[i - reach]."""
    pads, spans = [], dict[int, Span]()
    for axis, (stride, (cropped, _), reach) in enumerate(zip(op.strides, op.pads, reaches)):
        first = cropped // stride - reach
        end = first + blocks[axis] + (w.shape[axis] - 1) * dilations[axis]
        pads.append((dims.maximum(-first, 0), dims.maximum(end - y.shape[axis + 1], 0)))
        spans[axis + 1] = dims.maximum(first, 0), blocks[axis], 1
    return g.slice(g.apply(Conv((1,) * len(pads), dilations, tuple(pads), op.groups), y, w), spans)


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
    product = g.apply(op, g.reshape(x.operands[0], (*image, width * phases, x.shape[-1])), w)
    return g.apply(shuffle, g.reshape(product, (*image, width, phases * w.shape[-1])))


REWRITES = [transposed_as_subpixel, shuffle_after_pointwise, shuffle_after_pixel_product]
