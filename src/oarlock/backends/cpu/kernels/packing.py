"""Putting the right-hand side of a product into panels: a constant once, and anything else once a run."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from oarlock.backends.cpu.codegen.kernel import Kernel, KernelBuilder
from oarlock.backends.cpu.execution.binder import Binder
from oarlock.backends.cpu.kernels.copy import square_side, transpose
from oarlock.backends.cpu.kernels.map import plane_arguments, plane_starts
from oarlock.backends.cpu.kernels.panels import panel_layout
from oarlock.backends.lowering.tensor import Tensor, merge_axes
from oarlock.immutable import immutable
from oarlock.ir.constants import strips
from oarlock.ir.recording import least
from oarlock.ir.types import FLOAT32

_HUGE = 1 << 20  # Elements.
_STRIP = 192  # A multiple of every panel's width.
_ROWS = 16  # In an item. Items follow the way the matrix lies, and each prefetches for those after it.


@immutable
class Pack(Kernel):
    """An item is some rows of one panel. The padding stays unset: no column's sum depends on another's."""

    def __str__(self) -> str:
        return "pack"

    def emit(self, k: KernelBuilder) -> None:
        depth, down, across = k.sizes("depth down across")
        with k.loop(*k.share(k.size("items"))) as item:
            plane, index = k.unravel(item, [k.size("strips") * k.size("panels")])
            by_rows, by_columns = k.unravel(index, [k.size("panels")]), k.unravel(index, [k.size("strips")])[::-1]
            strip, panel = (k.select(across.equals(1), *pair) for pair in zip(by_rows, by_columns))
            is_last, row, column = (panel + 1).equals(k.size("panels")), strip * _ROWS, panel * k.size("width")
            width = k.select(is_last, k.size("last_width"), k.size("width"))
            rows, columns = k.minimum(depth - row, _ROWS), k.minimum(k.size("columns") - column, width)
            w, out = plane_starts(k, plane, [FLOAT32, FLOAT32])
            w, out = w + row * down + column * across, out + column * depth + row * width
            has_squares = down.equals(1) & (k.minimum(rows, columns) >= square_side(k.lanes))
            for way in k.cases(k.select(across.equals(1), 0, k.select(has_squares, 1, 2)), range(3)):
                if way == 1:
                    with k.loop(columns) as c:
                        (w + c * across + _ROWS).prefetch()
                    with k.loop(0, _ROWS * width, 16) as ahead:
                        (out + _ROWS * width + ahead).prefetch()
                    transpose(k, w, across, out, width, (0, rows), rows, columns)
                    continue
                with k.loop(rows) as r:
                    if way == 0:
                        for lanes in k.across(columns):
                            (w + r * down + lanes.start + 2 * width).prefetch()
                            (out + (r + depth) * width + lanes.start).prefetch()
                            (out + r * width)[k.vector(lanes.start)] = (w + r * down)[lanes]
                    else:
                        with k.loop(columns) as c:
                            out[r * width + c] = w[r * down + c * across]


def pack(b: Binder, w: Tensor) -> Tensor:
    """[..., depth, columns] as [..., depth * padded]."""
    *batch, depth, columns = w.shape
    layout = panel_layout(b.target, columns)
    shape = (*batch, depth * layout.padded)
    if constant := w.buffer.constant:
        is_huge = w.constant and not batch and w.size > _HUGE and constant.shape == w.shape
        shares = -(-w.size // (16 * _HUGE)) if is_huge else 1  # One matrix may be most of a model.

        def fill(share: int, packed: np.ndarray) -> None:
            for row, column, part in strips(constant, _STRIP, share, shares) if is_huge else [(0, 0, read_constant(w))]:
                layout.fill(packed, part, row, column)

        fills = [partial(fill, share) for share in range(shares)]
        return b.weights.arranged(constant, (w.shape, w.strides, w.offset), shape, *fills)
    if (packed := b.shared.get(("panels", w))) is None:
        packed = b.shared["panels", w] = b.empty(shape)
        strip_count, planes = -(-depth // _ROWS), merge_axes(tuple(batch), [w.strides[:-2], packed.strides[:-1]])
        if items := math.prod(batch) * strip_count * layout.count:
            b.launch_over(
                Pack(),
                items,
                least(depth, _ROWS) * layout.width / 3,
                items=items,
                strips=strip_count,
                depth=depth,
                columns=columns,
                down=w.strides[-2],
                across=w.strides[-1],
                panels=layout.count,
                width=layout.width,
                last_width=layout.last_vectors * layout.lanes,
                **plane_arguments(planes, [w, packed]),
            )
    return packed


def read_constant(w: Tensor) -> np.ndarray:
    """A view of a constant, as an array."""
    assert w.buffer.constant
    whole = w.buffer.constant.read()
    if w.fills_buffer:
        return whole.reshape(w.shape)  # As it lies, so a transposed weight is not copied first.
    strides = [stride * whole.itemsize for stride in w.strides]
    return np.lib.stride_tricks.as_strided(np.ascontiguousarray(whole).ravel()[w.offset :], w.shape, strides)
