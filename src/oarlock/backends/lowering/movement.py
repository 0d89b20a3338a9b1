"""Ops that rearrange elements. Most only change a view, and leave any copy to the kernel that cannot do without."""

from __future__ import annotations

from typing import Any

import numpy as np

from oarlock.backends.lowering import views
from oarlock.backends.lowering.binder import BaseBinder
from oarlock.backends.lowering.registry import Lowerings, on_anything
from oarlock.backends.lowering.tensor import Tensor
from oarlock.ir.ops.movement import Broadcast, Concat, Pad, Reshape, Slice, Transpose, UpdateSlice
from oarlock.ir.ops.sizes import Iota, SizeTensor
from oarlock.ir.ops.subpixel import DepthToSpace

MOVEMENT = Lowerings()


@MOVEMENT.lowers(Reshape, accepts=on_anything)
def reshape(b: BaseBinder, op: Any, x: Tensor) -> Tensor:
    return views.reshape(b, x, op.shape)


@MOVEMENT.lowers(Transpose, accepts=on_anything)
def transpose(b: BaseBinder, op: Transpose, x: Tensor) -> Tensor:
    return x.transposed(op.perm)


@MOVEMENT.lowers(Broadcast, accepts=on_anything)
def broadcast(b: BaseBinder, op: Any, x: Tensor) -> Tensor:
    return x.broadcast(op.shape)


@MOVEMENT.lowers(Slice, accepts=on_anything)
def slice_(b: BaseBinder, op: Any, x: Tensor) -> Tensor:
    return x.sliced(op.starts, op.sizes, op.steps)


@MOVEMENT.lowers(SizeTensor, Iota, accepts=on_anything)
def known_from_shapes(b: BaseBinder, op: SizeTensor | Iota) -> Tensor:
    return b.holding(np.asarray(op.reference(), b.instance.outputs[0].dtype))


@MOVEMENT.lowers(UpdateSlice, accepts=on_anything)
def update_slice(b: BaseBinder, op: Any, x: Tensor, update: Tensor) -> Tensor:
    out = b.result()
    b.copy(x, out)
    b.copy(update, out.sliced(op.starts, update.shape, op.steps))
    return out


@MOVEMENT.lowers(Concat, accepts=on_anything)
def concat(b: BaseBinder, op: Concat, *parts: Tensor) -> Tensor:
    out, start = b.destination or b.result(), 0
    for part in parts:
        place = out.narrowed(op.axis, start, part.shape[op.axis])
        if part != place:  # Most parts were written there in the first place.
            b.copy(part, place)
        start += part.shape[op.axis]
    return out


@MOVEMENT.lowers(Pad, accepts=on_anything)
def pad(b: BaseBinder, op: Any, x: Tensor, fill: Tensor) -> Tensor:
    """Grows the image one axis at a time, so that corners come from edges that are already there."""
    out = b.result()
    starts = [before for before, _ in op.pads]
    filled = out.sliced(tuple(starts), x.shape, (1,) * len(starts))
    b.copy(x, filled)
    for axis, (before, after) in enumerate(op.pads):
        length = x.shape[axis]
        for first, count in ((-before, before), (length, after)):
            if op.mode == "constant":
                b.copy(fill, filled.narrowed(axis, first, count))
                continue
            sources = np.pad(np.arange(length), (before, after), op.mode)[before + first :][:count].tolist()
            for done, source, size, step in _runs(sources):
                run = filled.narrowed(axis, source, size)
                strides = (*run.strides[:axis], run.strides[axis] * step, *run.strides[axis + 1 :])
                b.copy(run.view(run.shape, strides), filled.narrowed(axis, first + done, size))
        filled = filled.narrowed(axis, -before, before + length + after)
    return out


def _runs(indices: list[int]) -> list[list[int]]:
    """Indices as arithmetic runs: where each starts in the list, its first index, its length and its step."""
    runs: list[list[int]] = []
    for n, index in enumerate(indices):
        if runs and (runs[-1][2] == 1 or index - indices[n - 1] == runs[-1][3]):
            runs[-1][2:] = runs[-1][2] + 1, index - indices[n - 1]
        else:
            runs.append([n, index, 1, 0])
    return runs


@MOVEMENT.lowers(DepthToSpace, accepts=on_anything)
def depth_to_space(b: BaseBinder, op: Any, x: Tensor) -> Tensor:
    split, perm, merged = op.shuffle(x.shape)
    whole = views.reshape(b, views.reshape(b, x, split).transposed(perm), merged)
    return whole.sliced((0, *op.starts, 0), (merged[0], *op.size, merged[-1]), (1,) * len(merged))
