"""The right-hand side of a matrix product, packed in the order that the register tile reads it."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from oarlock.backends.cpu.codegen.kernel import KernelBuilder
from oarlock.backends.cpu.codegen.target import Target
from oarlock.backends.cpu.codegen.values import Lanes, Ptr, Val
from oarlock.backends.cpu.execution.binder import Binder
from oarlock.backends.cpu.kernels.lookahead import lookahead
from oarlock.backends.cpu.kernels.tile import Lie, Tile, tile_rows, widest_tile
from oarlock.immutable import immutable
from oarlock.ir.recording import cached, replayed


@immutable
class PanelLayout:
    """Columns cut into `count` panels of `vectors` each, but for the last. A panel is [depth, its padded width]."""

    columns: int
    lanes: int
    count: int
    vectors: int
    last_vectors: int
    rows: int  # Of the tallest tile on a whole panel.

    @cached_property
    def width(self) -> int:
        return self.vectors * self.lanes

    @cached_property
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

    def arguments(self, b: Binder, lie: Lie = "rows") -> dict[str, int]:
        """What `panel_at` reads."""
        return {
            "panels": self.count,
            "tile": b.address(Tile(self.vectors, lie)),
            "width": self.width,
            "last_tile": b.address(Tile(self.last_vectors, lie)),
            "last_width": self.last_vectors * self.lanes,
        }


def panel_at(k: KernelBuilder, index: Val) -> list[Val]:
    """A panel's tile routine and width."""
    is_last = (index + 1).equals(k.size("panels"))
    return [k.select(is_last, *k.sizes(f"last_{name} {name}")) for name in ("tile", "width")]


def across_panel(k: KernelBuilder, columns: Val) -> Iterator[list[Lanes]]:
    """Generates the loop's body for each number of whole vectors that a panel may have, and for a masked last one."""
    whole = columns & -k.lanes
    for floats in k.cases(whole, range(k.lanes, (widest_tile(k.target) + 1) * k.lanes, k.lanes)):
        yield [k.vector(at) for at in range(0, floats, k.lanes)]
    with k.when(whole < columns):
        yield [k.vector(whole, columns)]


@cached
def panel_layout(target: Target, columns: int) -> PanelLayout:
    return PanelLayout(columns, target.lanes, *_best_cut(target, columns))


@replayed
def _best_cut(target: Target, columns: int) -> tuple[int, int, int, int]:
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
    return (needed - last) // vectors + 1, vectors, last, tile_rows(target, vectors)


def multiply_panel(
    k: KernelBuilder,
    panel: Val,
    a: Ptr,
    a_stride: Val,
    w: Ptr,
    c: Ptr,
    c_stride: Val,
    rows: Val,
    ahead: Ptr | None = None,
) -> None:
    """One panel's columns of c = a @ w, with no epilogue."""
    (tile, _), depth, column = panel_at(k, panel), k.size("depth"), panel * k.size("width")
    k.call(tile, a, a_stride, w + column * depth, depth, c + column, c_stride, rows, 0, ahead or lookahead(k))
