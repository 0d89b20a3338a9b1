"""The register tile, which does the arithmetic of every matrix product, convolution and attention."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Literal

from oarlock.backends.cpu.codegen.builder import Builder, Routine, Variable
from oarlock.backends.cpu.codegen.target import Target
from oarlock.backends.cpu.codegen.values import UINT8, Ptr, Val
from oarlock.backends.cpu.kernels.lookahead import WEIGHTS, WEIGHTS_STEP, prefetch_input
from oarlock.backends.lowering.tensor import LINE
from oarlock.immutable import immutable
from oarlock.ir.types import FLOAT32, INT64

# How the left-hand side lies. "rows" and "columns" are dense, and a stride apart. If it is "gathered", it is a table
# for the rows and the stride is the address of a table for the columns: two entries add up to an element's address.
Lie = Literal["rows", "columns", "gathered"]

_MOST_ROWS = 8  # Each needs a general register for its address.
_PREFETCH_EVERY = 128  # Weights read for each prefetch. More prefetches cost more than they hide.
_STRETCH = 6144  # Weights that stay in L1 while every tile of the rows uses them.


def tile_rows(target: Target, vectors: int) -> int:
    """The tallest tile whose sums fit in registers, beside a row of weights and one broadcast input."""
    spare = 2 if target.isa == "sse2" else 1  # With no fused multiply-add, a product needs a register too.
    return min((target.registers - vectors - spare) // vectors, _MOST_ROWS if vectors < 4 else 6)


def widest_tile(target: Target) -> int:
    return 4 if target.registers == 32 else 3


@immutable
class Tile(Routine):
    """c[rows, columns] (+)= a[rows, depth] @ b[depth, columns], for `vectors` of columns, a tile of rows at a time.

    It is compiled once and called, so that an epilogue costs a small function and not another copy of these loops.
    `b` is a packed panel. As it goes it prefetches what its `lookahead` is aimed at, which hides main memory.
    """

    vectors: int
    lie: Lie = "rows"

    def generate(self, target: Target) -> Builder:
        k, tallest = Builder(target), tile_rows(target, self.vectors)
        a, a_stride, b, depth = k.pointer_parameter(), k.int_parameter(), k.pointer_parameter(), k.int_parameter()
        c, c_stride, rows, accumulate = k.pointer_parameter(), k.int_parameter(), k.int_parameter(), k.int_parameter()
        ahead, width = k.pointer_parameter(INT64), self.vectors * k.lanes
        fetched, start, stretch = k.variable(ahead[WEIGHTS]), k.variable(0), _STRETCH // width & -4
        with k.while_(lambda: start.value < k.maximum(depth, 1)):
            done = start.value
            steps = k.select(depth - done <= stretch + stretch // 2, depth - done, stretch)
            for first, height in _row_tiles(k, rows, tallest):
                prefetch_input(k, ahead, steps * height)
                elements = self._elements(a, a_stride, first, height, done)
                sums = self._sums(k, height, elements, b + done * width, steps, fetched, ahead[WEIGHTS_STEP])
                _store(k, sums, c + first * c_stride, c_stride, (accumulate | done).differs(0))
            start.value = done + k.maximum(steps, 1)
        ahead[WEIGHTS] = fetched.value
        return k

    def _elements(self, a: Ptr, stride: Val, first: Val, height: int, start: Val) -> Callable[[Val, int], list[Ptr]]:
        """Gives the tile's part of the column `d + n`, for a run-time `d`."""
        if self.lie == "columns":
            return lambda d, n: [a + first + (start + d + n) * stride + r for r in range(height)]
        if self.lie == "rows":
            lines = [(a + start + (first + r) * stride).opaque() for r in range(height)]
            return lambda d, n: [line + d + n for line in lines]
        lines, offsets = [Ptr.at((a.of(INT64) + first)[r], UINT8) for r in range(height)], Ptr.at(stride, INT64) + start
        return lambda d, n: [(line + (offsets + d)[n]).of(FLOAT32) for line in lines]

    def _sums(
        self,
        k: Builder,
        height: int,
        elements: Callable[[Val, int], list[Ptr]],
        b: Ptr,
        depth: Val,
        fetched: Variable,
        fetch_step: Val,
    ) -> list[list[Val]]:
        sums = [[k.variable(k.zeros()) for _ in range(self.vectors)] for _ in range(height)]
        width, tallest = self.vectors * k.lanes, tile_rows(k.target, self.vectors)
        unroll = 4 if height == tallest else 1

        def step(d: Val, n: int) -> None:
            weights = [(b + d * width)[k.vector(n * width + v * k.lanes)] for v in range(self.vectors)]
            for element, row in zip(elements(d, n), sums):
                x = element[0].splat(k.lanes)
                for total, w in zip(row, weights):
                    total.value = k.fma(x, w, total.value)

        whole, prefetches = depth & -unroll, -(-unroll * width // _PREFETCH_EVERY)
        fetch_step = fetch_step * unroll >> 2
        with k.loop(0, whole, unroll) as d:
            for n in range(prefetches):
                (Ptr.at(fetched.value, UINT8) + n * LINE).prefetch()
            fetched.value += fetch_step
            for n in range(unroll):
                step(d, n)
        if unroll > 1:
            with k.loop(whole, depth) as d:
                step(d, 0)
        return [[total.value for total in row] for row in sums]


def _row_tiles(k: Builder, rows: Val, tallest: int) -> Iterator[tuple[Val, int]]:
    """The first row and height of each tile: a loop of the tallest, then the few heights that make up any remainder."""
    at = k.variable(0)
    for height in [tallest, *(height for height in (4, 2, 1) if height < tallest)]:
        with k.while_(lambda: at.value + height <= rows):  # noqa: B023
            yield at.value, height
            at.value += height


def _store(k: Builder, sums: list[list[Val]], c: Ptr, stride: Val, accumulate: Val) -> None:
    for adds in k.either(accumulate):
        line = c
        for row in sums:
            for v, total in enumerate(row):
                place = k.vector(v * k.lanes)
                line[place] = total + line[place] if adds else total
            line += stride
