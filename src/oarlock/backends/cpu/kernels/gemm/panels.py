"""The right operand of a matrix product, packed in panels: strips of columns, as the micro-kernel reads them."""

from collections.abc import Iterator
from functools import cached_property
from typing import Self

import numpy as np

from oarlock.backends.cpu.codegen.arguments import Arguments, Int, KernelBuilder
from oarlock.backends.cpu.codegen.target import Target
from oarlock.backends.cpu.codegen.values import Lanes, Ptr, Val
from oarlock.backends.cpu.kernels.common.prefetch import Prefetcher
from oarlock.backends.cpu.kernels.gemm.arithmetic import FLOAT, Arithmetic
from oarlock.backends.cpu.kernels.gemm.microkernel import (
    MicroKernel,
    OperandLayout,
    Rows,
    call_microkernel,
    tile_rows,
    widest_tile,
)
from oarlock.backends.cpu.launching.builder import LaunchBuilder
from oarlock.backends.lowering.extents import Extent, ceil_div, fixed_shape, replayed
from oarlock.immutable import immutable
from oarlock.ir.recording import cached


@immutable
class PanelLayout:
    """Columns cut into `count` panels of `vectors` each, but for the last. A panel is [depth, its padded width]."""

    columns: Extent
    lanes: int
    count: Extent
    vectors: Extent
    last_vectors: Extent
    rows: Extent  # Of the tallest tile on a whole panel.
    arithmetic: Arithmetic

    @cached_property
    def width(self) -> Extent:
        return self.vectors * self.lanes

    @cached_property
    def last_width(self) -> Extent:
        return self.last_vectors * self.lanes

    @cached_property
    def padded(self) -> Extent:
        """The columns of all panels."""
        return (self.count - 1) * self.width + self.last_width

    def fill(self, packed: np.ndarray, w: np.ndarray, row: int = 0, column: int = 0) -> None:
        """Packs [..., depth, columns], or a part of it that starts on a panel, into zeroed [..., depth * padded]."""
        w, row = self.arithmetic.as_words(w), row // self.arithmetic.per_word
        *batch, rows, columns = w.shape
        count, width, padded = fixed_shape((self.count, self.width, self.padded))
        depth, split = packed.shape[-1] // padded, (count - 1) * width
        whole = max(min(columns, split - column), 0)
        main = packed[..., : depth * split].reshape(*batch, count - 1, depth, width)
        main = main[..., column // width : (column + whole) // width, row : row + rows, :]
        for first in range(0, rows, 256):  # So that the source stays in cache, whichever way it lies.
            strip = w[..., first : first + 256, :whole]
            strip = strip.reshape(*strip.shape[:-1], whole // width, width)
            main[..., first : first + 256, :] = strip.swapaxes(-2, -3)
        if whole < columns:
            last = packed[..., depth * split :].reshape(*batch, depth, padded - split)
            last[..., row : row + rows, column + whole - split : column + columns - split] = w[..., whole:]


class Panels(Arguments):
    """A `PanelLayout`, with the micro-kernels for its widths."""

    count: Int
    width: Int
    last_width: Int
    microkernel: Int
    last_microkernel: Int

    @classmethod
    def of(cls, b: LaunchBuilder, layout: PanelLayout, left: OperandLayout = "rows") -> Self:
        return cls(
            count=layout.count,
            width=layout.width,
            last_width=layout.last_width,
            microkernel=b.address(MicroKernel, layout.vectors, left, layout.arithmetic),
            last_microkernel=b.address(MicroKernel, layout.last_vectors, left, layout.arithmetic),
        )

    def at(self, k: KernelBuilder, panel: Val) -> tuple[Val, Val]:
        """A panel's micro-kernel and width."""
        is_last = (panel + 1).equals(self.count)
        return k.select(is_last, self.last_microkernel, self.microkernel), k.select(
            is_last, self.last_width, self.width
        )

    def multiply(
        self,
        k: KernelBuilder,
        panel: Val,
        left: Rows,
        right: Ptr,
        out: Rows,
        rows: Val,
        depth: Val,
        prefetcher: Prefetcher | None = None,
    ) -> None:
        """One panel's columns of out = left @ right, with no epilogue."""
        (microkernel, _), column = self.at(k, panel), panel * self.width
        sums = Rows(out.start + column, out.stride)
        call_microkernel(k, microkernel, left, right + column * depth, sums, rows, depth, prefetcher=prefetcher)


def across_panel(k: KernelBuilder, columns: Val) -> Iterator[list[Lanes]]:
    """Generates the loop's body for each number of whole vectors that a panel may have, and for a masked last one."""
    whole = columns & -k.lanes
    for floats in k.cases(whole, range(k.lanes, (widest_tile(k.target) + 1) * k.lanes, k.lanes)):
        yield [k.vector(at) for at in range(0, floats, k.lanes)]
    with k.when(whole < columns):
        yield [k.vector(whole, columns)]


@cached
def panel_layout(target: Target, columns: Extent, arithmetic: Arithmetic = FLOAT) -> PanelLayout:
    count, vectors, last_vectors, rows = _best_cut(target, columns, arithmetic)
    return PanelLayout(columns, target.lanes, count, vectors, last_vectors, rows, arithmetic)


@replayed
def _best_cut(target: Target, columns: int, arithmetic: Arithmetic) -> tuple[int, int, int, int]:
    """The cut that needs the fewest loads, with a preference for the tile that suits the registers best."""
    needed, widest = max(ceil_div(columns, target.lanes), 1), widest_tile(target)
    best = 4 if widest == 4 else 2
    widest = best if tile_rows(target, widest, arithmetic) < 3 else widest

    def cost(vectors: int) -> float:
        return vectors * (1.25 if vectors == 1 else 1 + 0.01 * abs(vectors - best))

    cuts = [
        (cost(vectors) * ((needed - last) // vectors) + cost(last), vectors != last, vectors, last)
        for vectors in range(1, widest + 1)
        for last in range(1, min(widest, needed) + 1)
        if (needed - last) % vectors == 0
    ]
    *_, vectors, last = min(cuts)
    return (needed - last) // vectors + 1, vectors, last, tile_rows(target, vectors, arithmetic)
