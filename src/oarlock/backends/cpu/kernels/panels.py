"""The right-hand side of a matrix product, packed in the order that the register tile reads it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from oarlock.backends.cpu.codegen.kernel import KernelBuilder
from oarlock.backends.cpu.codegen.target import Target
from oarlock.backends.cpu.codegen.values import Val
from oarlock.backends.cpu.execution.binder import Binder
from oarlock.backends.cpu.execution.tensor import Tensor, dense_strides
from oarlock.backends.cpu.kernels.copy import copy, reshape
from oarlock.backends.cpu.kernels.tile import Tile, tile_rows, widest_tile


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

    def fill(self, packed: np.ndarray, w: np.ndarray) -> None:
        """Packs [..., depth, columns] into zeroed [..., depth * padded]."""
        *batch, depth, _ = w.shape
        split = (self.count - 1) * self.width
        main = packed[..., : depth * split].reshape(*batch, self.count - 1, depth, self.width)
        for first in range(0, depth, 256):  # In strips, so that the source stays in cache whichever way it lies.
            strip = w[..., first : first + 256, :split]
            main[..., first : first + 256, :] = strip.reshape(*strip.shape[:-1], self.count - 1, self.width).swapaxes(
                -2, -3
            )
        last = packed[..., depth * split :].reshape(*batch, depth, self.padded - split)
        last[..., : self.columns - split] = w[..., split:]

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


def panel_at(k: KernelBuilder, index: Val, prefix: str = "") -> list[Val]:
    """A panel's tile routine, that tile's greatest height, and the panel's width."""
    is_last = (index + 1).equals(k.size(f"{prefix}panels"))
    return [
        k.select(is_last, *k.sizes(f"{prefix}last_{name} {prefix}{name}")) for name in ("tile", "tile_rows", "width")
    ]


@lru_cache(1024)
def panel_layout(target: Target, columns: int) -> PanelLayout:
    """The cut that needs the fewest loads, with a preference for the tile that suits the registers best."""
    needed, widest = -(-columns // target.lanes), widest_tile(target)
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
        return b.weights.arranged(
            constant, (w.shape, w.strides, w.offset), shape, lambda out: layout.fill(out, read_constant(w))
        )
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
