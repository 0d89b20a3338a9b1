"""Ops that rearrange elements. Most only change a view, and leave any copy to the kernel that cannot do without."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.backends.lowering import views
from oarlock.backends.lowering.builder import BaseLaunchBuilder
from oarlock.backends.lowering.extents import Extent, fixed
from oarlock.backends.lowering.registry import Lowerings, on_anything
from oarlock.backends.lowering.tensor import Tensor
from oarlock.ir.ops.movement import Broadcast, Concat, Pad, Reshape, Slice, Transpose, UpdateSlice
from oarlock.ir.ops.sizes import SizeTensor
from oarlock.ir.ops.subpixel import DepthToSpace

MOVEMENT = Lowerings()


@MOVEMENT.lowers(Reshape, accepts=on_anything)
def reshape(b: BaseLaunchBuilder, op: Any, x: Tensor) -> Tensor:
    return views.reshape(b, x, op.shape)


@MOVEMENT.lowers(Transpose, accepts=on_anything)
def transpose(b: BaseLaunchBuilder, op: Transpose, x: Tensor) -> Tensor:
    return x.transposed(op.perm)


@MOVEMENT.lowers(Broadcast, accepts=on_anything)
def broadcast(b: BaseLaunchBuilder, op: Any, x: Tensor) -> Tensor:
    return x.broadcast(op.shape)


@MOVEMENT.lowers(Slice, accepts=on_anything)
def slice_(b: BaseLaunchBuilder, op: Any, x: Tensor) -> Tensor:
    return x.sliced(op.starts, op.sizes, op.steps)


@MOVEMENT.lowers(SizeTensor, accepts=on_anything)
def known_from_shapes(b: BaseLaunchBuilder, op: SizeTensor) -> Tensor:
    return b.table(type(op).reference, op, shape=b.result_shape, dtype=b.instance.outputs[0].dtype)


@MOVEMENT.lowers(UpdateSlice, accepts=on_anything)
def update_slice(b: BaseLaunchBuilder, op: Any, x: Tensor, update: Tensor) -> Tensor:
    out = b.result()
    b.copy(x, out)
    b.copy(update, out.sliced(op.starts, update.shape, op.steps))
    return out


@MOVEMENT.lowers(Concat, accepts=on_anything)
def concat(b: BaseLaunchBuilder, op: Concat, *parts: Tensor) -> Tensor:
    out = b.destination or b.result()
    start: Extent = 0
    for part in parts:
        place = out.narrowed(op.axis, start, part.shape[op.axis])
        if part != place:  # Most parts were written there in the first place.
            b.copy(part, place)
        start += part.shape[op.axis]
    return out


@MOVEMENT.lowers(Pad, accepts=on_anything)
def pad(b: BaseLaunchBuilder, op: Any, x: Tensor, fill: Tensor) -> Tensor:
    """Grows the image one axis at a time, so that corners come from edges that are already there."""
    out = b.result()
    starts = [before for before, _ in op.pads]
    filled = out.sliced(tuple(starts), x.shape, (1,) * len(starts))
    b.copy(x, filled)
    for axis, (before, after) in enumerate(op.pads):
        length = x.shape[axis]
        for is_before, first, count in ((True, -before, before), (False, length, after)):
            if op.mode == "constant":
                b.copy(fill, filled.narrowed(axis, first, count))
                continue
            for done, source, size, step in _source_runs(op.mode, length, count, is_before):
                run = filled.narrowed(axis, source, size)
                strides = (*run.strides[:axis], run.strides[axis] * step, *run.strides[axis + 1 :])
                b.copy(run.view(run.shape, strides), filled.narrowed(axis, first + done, size))
        filled = filled.narrowed(axis, -before, before + length + after)
    return out


def _source_runs(mode: Any, length: Extent, count: Extent, is_before: bool) -> Sequence[Sequence[Extent]]:
    """The indices that `count` elements of padding copy, as arithmetic runs.

    Each run has its place in the padding, its first index, its length and its step.
    """
    if not count:
        return []
    if mode == "edge":
        return [(0, 0 if is_before else length - 1, count, 0)]
    skips_edge = mode == "reflect"
    if count <= length - skips_edge:
        if mode == "wrap":
            return [(0, length - count if is_before else 0, count, 1)]
        return [(0, count - 1 + skips_edge if is_before else length - 1 - skips_edge, count, -1)]
    # The padding is longer than the axis, so it goes to and fro.
    padded = np.pad(np.arange(fixed(length)), fixed(count), mode).tolist()
    indices = padded[: fixed(count)] if is_before else padded[-fixed(count) :]
    runs: list[list[int]] = []
    for n, index in enumerate(indices):
        if runs and (runs[-1][2] == 1 or index - indices[n - 1] == runs[-1][3]):
            runs[-1][2:] = runs[-1][2] + 1, index - indices[n - 1]
        else:
            runs.append([n, index, 1, 0])
    return runs


@MOVEMENT.lowers(DepthToSpace, accepts=on_anything)
def depth_to_space(b: BaseLaunchBuilder, op: Any, x: Tensor) -> Tensor:
    split, perm, merged = op.shuffle(x.shape)
    whole = views.reshape(b, views.reshape(b, x, split).transposed(perm), merged)
    return whole.sliced((0, *op.starts, 0), (merged[0], *op.size, merged[-1]), (1,) * len(merged))
