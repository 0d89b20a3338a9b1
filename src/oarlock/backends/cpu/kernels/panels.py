"""The right-hand side of a matrix product, packed in the order that the register tile reads it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from oarlock.backends.cpu.codegen.kernel import KernelBuilder
from oarlock.backends.cpu.codegen.target import Target
from oarlock.backends.cpu.codegen.values import Ptr, Val
from oarlock.backends.cpu.execution.binder import Binder
from oarlock.backends.cpu.kernels.copy import copy
from oarlock.backends.cpu.kernels.tile import PREFETCH_EVERY, Tile, row_tiles, tile_rows, widest_tile
from oarlock.backends.lowering.tensor import Tensor, dense_strides
from oarlock.backends.lowering.views import reshape
from oarlock.ir.constants import strips

_HUGE = 1 << 20  # Elements.
_STRIP = 192  # A multiple of every panel's width.


@dataclass(frozen=True)
class PanelLayout:
    """Columns cut into `count` panels of `vectors` each, but for the last. A panel is [depth, its padded width]."""

    columns: int
    lanes: int
    count: int
    vectors: int
    last_vectors: int

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    @property
    def padded(self) -> int:
        return ((self.count - 1) * self.vectors + self.last_vectors) * self.lanes

    def fill(self, packed: np.ndarray, w: np.ndarray, row: int = 0, column: int = 0) -> None:
        """Packs [..., depth, columns], or a part of it that starts on a panel, into zeroed [..., depth * padded]."""
        *batch, rows, columns = w.shape
        depth, split = packed.shape[-1] // self.padded, (self.count - 1) * self.width
        whole = max(min(columns, split - column), 0)
        main = packed[..., : depth * split].reshape(*batch, self.count - 1, depth, self.width)
        main = main[..., column // self.width : (column + whole) // self.width, row : row + rows, :]
        for first in range(0, rows, 256):  # So that the source stays in cache, whichever way it lies.
            strip = w[..., first : first + 256, :whole]
            strip = strip.reshape(*strip.shape[:-1], whole // self.width, self.width)
            main[..., first : first + 256, :] = strip.swapaxes(-2, -3)
        if whole < columns:
            last = packed[..., depth * split :].reshape(*batch, depth, self.padded - split)
            last[..., row : row + rows, column + whole - split : column + columns - split] = w[..., whole:]

    def arguments(self, b: Binder, transposed: bool = False) -> dict[str, int]:
        """What `panel_at` reads."""
        return {
            "panels": self.count,
            "tile": b.address(Tile(self.vectors, transposed)),
            "tile_rows": tile_rows(b.target, self.vectors),
            "width": self.width,
            "last_tile": b.address(Tile(self.last_vectors, transposed)),
            "last_tile_rows": tile_rows(b.target, self.last_vectors),
            "last_width": self.last_vectors * self.lanes,
        }


def panel_at(k: KernelBuilder, index: Val) -> list[Val]:
    """A panel's tile routine, that tile's greatest height, and the panel's width."""
    is_last = (index + 1).equals(k.size("panels"))
    return [k.select(is_last, *k.sizes(f"last_{name} {name}")) for name in ("tile", "tile_rows", "width")]


@lru_cache(1024)
def panel_layout(target: Target, columns: int) -> PanelLayout:
    """The cut that needs the fewest loads, with a preference for the tile that suits the registers best."""
    needed, widest = max(-(-columns // target.lanes), 1), widest_tile(target)
    best = 4 if widest == 4 else 2

    def cost(vectors: int) -> float:
        return vectors * (1.25 if vectors == 1 else 1 + 0.01 * abs(vectors - best))

    cuts = [
        (cost(vectors) * ((needed - last) // vectors) + cost(last), vectors != last, vectors, last)
        for vectors in range(1, widest + 1)
        for last in range(1, min(widest, needed) + 1)
        if (needed - last) % vectors == 0
    ]
    *_, vectors, last = min(cuts)
    return PanelLayout(columns, target.lanes, (needed - last) // vectors + 1, vectors, last)


def pack(b: Binder, w: Tensor) -> Tensor:
    """[..., depth, columns] as [..., depth * padded]. A constant is packed once, and anything else once a run."""
    *batch, depth, columns = w.shape
    layout = panel_layout(b.target, columns)
    shape = (*batch, depth * layout.padded)
    if constant := w.buffer.constant:

        def fill(packed: np.ndarray) -> None:
            is_huge = w.constant and not batch and w.size > _HUGE and constant.shape == w.shape
            for row, column, part in strips(constant, _STRIP) if is_huge else [(0, 0, read_constant(w))]:
                layout.fill(packed, part, row, column)

        return b.weights.arranged(constant, (w.shape, w.strides, w.offset), shape, fill)
    if (packed := b.shared.get(("panels", w))) is None:
        packed = b.shared["panels", w] = b.empty(shape)
        split, leading = (layout.count - 1) * layout.width, dense_strides(shape)[:-1]
        axis, panels = len(batch) + 1, (*batch, depth, layout.count - 1, layout.width)
        main = packed.view(panels, (*leading, layout.width, depth * layout.width, 1))
        order = (*range(len(batch)), axis, axis - 1, axis + 1)
        copy(b, reshape(b, w.narrowed(axis, 0, split), panels).transposed(order), main.transposed(order))
        # The padding stays unset: no column's sum depends on another's.
        last = packed.view((*batch, depth, columns - split), (*leading, layout.padded - split, 1), depth * split)
        copy(b, w.narrowed(axis, split, columns - split), last)
    return packed


def read_constant(w: Tensor) -> np.ndarray:
    """A view of a constant, as an array."""
    assert w.buffer.constant
    whole = w.buffer.constant.read()
    if w.fills_buffer:
        return whole.reshape(w.shape)  # As it lies, so a transposed weight is not copied first.
    strides = [stride * whole.itemsize for stride in w.strides]
    return np.lib.stride_tricks.as_strided(np.ascontiguousarray(whole).ravel()[w.offset :], w.shape, strides)


def multiply_panel(
    k: KernelBuilder, panel: Val, a: Ptr, a_stride: Val, w: Ptr, c: Ptr, c_stride: Val, rows: Val, ahead: Ptr
) -> None:
    """One panel's columns of c = a @ w, with no epilogue. It prefetches as much from `ahead` as it reads."""
    (tile, tallest, _), depth, step = panel_at(k, panel), k.size("depth"), k.size("ahead_step")
    column, fetched = panel * k.size("width"), k.variable(ahead.address)
    for row, height in row_tiles(k, rows, tallest):
        sums = c + row * c_stride + column
        k.call(
            tile,
            a + row * a_stride,
            a_stride,
            w + column * depth,
            depth,
            sums,
            c_stride,
            height,
            0,
            fetched.value,
            step,
        )
        fetched.value += depth * k.size("width") * step // PREFETCH_EVERY
