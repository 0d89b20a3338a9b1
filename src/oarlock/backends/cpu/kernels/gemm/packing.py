"""Putting the right operand of a product into panels: a constant once, and anything else once a run."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from oarlock.backends.cpu.codegen.arguments import Arguments, Int, Ints, KernelBuilder, Pointer
from oarlock.backends.cpu.codegen.kernel import Kernel, Task
from oarlock.backends.cpu.kernels.common.matrix import Planes
from oarlock.backends.cpu.kernels.gemm.arithmetic import FLOAT, Arithmetic, in_pairs
from oarlock.backends.cpu.kernels.gemm.panels import Panels, panel_layout
from oarlock.backends.cpu.kernels.tensor.copy import square_side, transpose
from oarlock.backends.cpu.launching.builder import LaunchBuilder
from oarlock.backends.cpu.launching.constants import fixed_view, read_constant
from oarlock.backends.lowering.extents import Extent, ceil_div, fixed, fixed_shape, least, product
from oarlock.backends.lowering.tensor import Tensor, merge_axes
from oarlock.immutable import immutable
from oarlock.ir.strips import strips

_HUGE = 1 << 20  # Elements. A larger constant is read a strip at a time.
_STRIP = 192  # A multiple of every panel's width.
_ROWS = 16  # In an item. Items follow the way the matrix lies, and each prefetches for those after it.
_SOME_ROWS, _MANY_ROWS = 48, 2048


class PackArguments(Arguments):
    w: Pointer
    out: Pointer
    planes: Planes
    slabs: Ints  # Where each starts in `w`. The matrix is these, one below the other.
    slab_count: Int
    depth: Int  # Of a slab.
    columns: Int
    row_stride: Int
    column_stride: Int
    panels: Panels
    strips: Int  # Down a slab.


@immutable
class Pack(Kernel[PackArguments]):
    """An item is some rows of one panel. The padding stays unset: no column's sum depends on another's."""

    def __str__(self) -> str:
        return "pack"

    def emit(self, k: KernelBuilder, args: PackArguments, task: Task) -> None:
        depth, down, across, panels = args.depth, args.row_stride, args.column_stride, args.panels
        whole_depth = args.slab_count * depth
        with k.loop(task.first, task.end) as item:
            plane, slab, index = k.unravel(item, [args.slab_count, args.strips * panels.count])
            by_rows, by_columns = k.unravel(index, [panels.count]), k.unravel(index, [args.strips])[::-1]
            strip, panel = (k.select(across.equals(1), *pair) for pair in zip(by_rows, by_columns))
            (_, width), row, column = panels.at(k, panel), strip * _ROWS, panel * panels.width
            rows, columns = k.minimum(depth - row, _ROWS), k.minimum(args.columns - column, width)
            w, out = args.planes.starts(k, plane, [args.w, args.out])
            w += args.slabs[slab] + row * down + column * across
            out += column * whole_depth + (slab * depth + row) * width
            with k.when(across.equals(1)), k.loop(rows) as r:  # Dense rows are copied.
                for lanes in k.across(columns):
                    (w + r * down + lanes.start + 2 * width).prefetch()
                    (out + (r + whole_depth) * width + lanes.start).prefetch()
                    (out + r * width)[k.vector(lanes.start)] = (w + r * down)[lanes]
            has_squares = down.equals(1) & (k.minimum(rows, columns) >= square_side(k.lanes))
            with k.when(across.differs(1) & has_squares):  # Dense columns are transposed.
                with k.loop(columns) as c:
                    (w + c * across + _ROWS).prefetch()
                with k.loop(0, _ROWS * width, 16) as ahead:
                    (out + _ROWS * width + ahead).prefetch()
                transpose(k, w, across, out, width, (0, rows), rows, columns)
            with k.when(across.differs(1) & ~has_squares), k.loop(rows) as r, k.loop(columns) as c:
                out[r * width + c] = w[r * down + c * across]


def pack(b: LaunchBuilder, w: Tensor, arithmetic: Arithmetic = FLOAT) -> Tensor:
    """[..., depth, columns] as [..., depth * padded]."""
    *batch, depth, columns = w.shape
    if w.buffer.constant:
        size = depth // arithmetic.per_word * panel_layout(b.target, columns, arithmetic).padded
        return _pack_constant(b, fixed_view(w), fixed_shape((*batch, size)), arithmetic)
    if (packed := b.shared.get(("panels", w))) is None:
        packed = b.shared["panels", w] = pack_slabs(b, in_pairs(b, w, -2), [0], arithmetic)
    return packed


def pack_slabs(b: LaunchBuilder, w: Tensor, starts: Sequence[Extent], arithmetic: Arithmetic) -> Tensor:
    """Packs matrices like `w`, in words, that lie at these offsets from it, as one matrix of all their rows."""
    *batch, depth, columns = w.shape
    layout = panel_layout(b.target, columns, arithmetic)
    packed = b.empty((*batch, len(starts) * depth * layout.padded))
    args = PackArguments(
        w=w,
        out=packed,
        planes=Planes.of(merge_axes(tuple(batch), [w.strides[:-2], packed.strides[:-1]])),
        slabs=starts,
        slab_count=len(starts),
        depth=depth,
        columns=columns,
        row_stride=w.strides[-2],
        column_stride=w.strides[-1],
        panels=Panels.of(b, layout),
        strips=ceil_div(depth, _ROWS),
    )
    items = product(batch) * len(starts) * ceil_div(depth, _ROWS) * layout.count
    b.launch(Pack(), args, items, cycles=least(depth, _ROWS) * layout.width / 3)
    return packed


def packs_late(w: Tensor, rows: Extent) -> bool:
    """Whether a changing matrix is better packed in cache, for each block of `rows`, than once through memory."""
    return bool(not w.buffer.constant and w.strides[-1] == 1 and _SOME_ROWS <= rows <= _MANY_ROWS)


def _pack_constant(b: LaunchBuilder, w: Tensor, shape: tuple[int, ...], arithmetic: Arithmetic) -> Tensor:
    layout, whole = panel_layout(b.target, w.shape[-1], arithmetic), w.constant
    huge = whole if whole and len(w.shape) == 2 and w.size > _HUGE and whole.shape == w.shape else None
    shares = ceil_div(fixed(w.size), 16 * _HUGE) if huge else 1  # One matrix may be most of a model.

    def fill(share: int, packed: np.ndarray) -> None:
        for row, column, part in strips(huge, _STRIP, share, shares) if huge else [(0, 0, read_constant(w))]:
            layout.fill(packed, part, row, column)

    return b.constants.packed(
        w, layout, shape, *[partial(fill, share) for share in range(shares)], dtype=arithmetic.panel_dtype
    )
