"""The register tile, which does the arithmetic of every matrix product, convolution and attention."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from oarlock.backends.cpu.codegen.builder import Builder, Index, Routine
from oarlock.backends.cpu.codegen.target import Target
from oarlock.backends.cpu.codegen.values import UINT8, Ptr, Val

_MOST_ROWS = 8  # Each needs a general register for its address.


def tile_rows(target: Target, vectors: int) -> int:
    """The tallest tile whose sums fit in registers, beside a row of weights and one broadcast input."""
    spare = 2 if target.isa == "sse2" else 1  # With no fused multiply-add, a product needs a register too.
    return min((target.registers - vectors - spare) // vectors, _MOST_ROWS if vectors < 4 else 6)


def widest_tile(target: Target) -> int:
    return 4 if target.registers == 32 else 3


@dataclass(frozen=True)
class Tile(Routine):
    """c[rows, columns] (+)= a[rows, depth] @ b[depth, columns], for `vectors` of columns and any rows that fit.

    It is compiled once and called, so that an epilogue costs a small function and not another copy of these loops.
    `b` is a packed panel. The rows of `a` are `a_stride` apart or, if `transposed`, its columns are.
    As it goes it prefetches the weights that come next, which hides main memory behind the arithmetic.
    """

    vectors: int
    transposed: bool = False

    def generate(self, target: Target) -> Builder:
        k = Builder(target)
        a, a_stride, b, depth = k.pointer_parameter(), k.int_parameter(), k.pointer_parameter(), k.int_parameter()
        c, c_stride, rows, accumulate = k.pointer_parameter(), k.int_parameter(), k.int_parameter(), k.int_parameter()
        ahead, ahead_step = k.pointer_parameter(UINT8), k.int_parameter()
        for height in k.cases(rows, range(1, tile_rows(target, self.vectors) + 1)):
            sums = self._sums(k, height, a, a_stride, b, depth, ahead, ahead_step)
            for adds in k.either(accumulate.differs(0)):
                line = c
                for row in sums:
                    for v, total in enumerate(row):
                        place = k.vector(v * k.lanes)
                        line[place] = total + line[place] if adds else total
                    line += c_stride
        return k

    def _sums(
        self, k: Builder, height: int, a: Ptr, a_stride: Val, b: Ptr, depth: Val, ahead: Ptr, ahead_step: Val
    ) -> list[list[Val]]:
        sums = [[k.variable(k.zeros()) for _ in range(self.vectors)] for _ in range(height)]
        lines = [a + (r if self.transposed else a_stride * r) for r in range(height)]
        width, unroll = self.vectors * k.lanes, 4 if height * self.vectors <= 12 else 2

        def step(d: Val, n: int) -> None:
            weights = [(b + d * width)[k.vector(n * width + v * k.lanes)] for v in range(self.vectors)]
            for line, row in zip(lines, sums):
                x = (line[(d + n) * a_stride] if self.transposed else (line + d)[n]).splat(k.lanes)
                for total, w in zip(row, weights):
                    total.value = k.fma(x, w, total.value)

        whole, fetched = depth & -unroll, k.variable(ahead.address)
        with k.loop(0, whole, unroll) as d:
            for _ in range(-(-unroll * width // PREFETCH_EVERY)):
                Ptr.at(fetched.value, UINT8).prefetch()
                fetched.value += ahead_step
            for n in range(unroll):
                step(d, n)
        with k.loop(whole, depth) as d:
            step(d, 0)
        return [[total.value for total in row] for row in sums]


PREFETCH_EVERY = 64  # Weights that a tile reads for each prefetch that it issues.


def prefetch_step(tiles: int) -> int:
    """Bytes between prefetches, such that `tiles` calls on one panel fetch the whole of the next."""
    return min(-(-PREFETCH_EVERY * 4 // tiles), 64)


def row_tiles(k: Builder, rows: Index, tallest: Index) -> Iterator[tuple[Val, Val]]:
    """A loop over the first row and height of each tile. The last two share a remainder, so neither is very short."""
    at = k.variable(0)
    with k.while_(lambda: at.value < rows):
        first = at.value
        left = rows - first
        height = k.select(left <= tallest, left, k.minimum((left + 1) >> 1, tallest))
        yield first, height
        at.value = first + height
