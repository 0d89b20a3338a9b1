"""The micro-kernel, which does the arithmetic of every matrix product, convolution and attention.

It keeps a tile of the result in registers, and adds one step of depth after another to it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Literal

import numpy as np

from oarlock.backends.cpu.codegen.builder import Builder, Index, Routine, Variable
from oarlock.backends.cpu.codegen.dots import dot_bf16, dot_int8, int8_parts
from oarlock.backends.cpu.codegen.target import Target
from oarlock.backends.cpu.codegen.values import Ptr, Val
from oarlock.backends.cpu.kernels.common.prefetch import Prefetcher
from oarlock.backends.cpu.kernels.gemm.arithmetic import FLOAT, Arithmetic
from oarlock.backends.lowering.extents import ceil_div
from oarlock.engine.memory import LINE
from oarlock.immutable import immutable
from oarlock.ir.types import FLOAT32, INT32, INT64, UINT8

# How the left operand lies. With "rows" or "columns", those are dense and a stride apart. With "gathered", it is a
# table of addresses, one for each row, and a second table has each column's offset in bytes.
OperandLayout = Literal["rows", "columns", "gathered"]

_MOST_ROWS = 8  # Each needs a general register for its address.
_PREFETCH_EVERY = 128  # Weights read for each prefetch. More prefetches cost more than they hide.
_STRETCH = 6144  # So many weights stay in L1 while every tile of the rows uses them.


def tile_rows(target: Target, vectors: int, arithmetic: Arithmetic = FLOAT) -> int:
    """The tallest tile whose sums fit in registers, beside a row of weights and one broadcast input."""
    spare = vectors + (2 if target.isa == "sse2" else 1)  # With no fused multiply-add, a product needs a register too.
    if arithmetic.is_integer and target.int8_dot == "pmaddwd":  # Likewise, and so does the mask that picks bytes.
        spare = vectors + 3
    return min((target.registers - spare) // vectors, _MOST_ROWS if vectors < 4 else 6)


def widest_tile(target: Target) -> int:
    """In vectors."""
    return 4 if target.registers == 32 else 3


@immutable
class Rows:
    """A matrix in generated code: where it starts, and the stride between its dense lines."""

    start: Ptr
    stride: Index


def call_microkernel(
    k: Builder,
    address: Val,
    left: Rows,
    panel: Ptr,
    sums: Rows,
    rows: Index,
    depth: Index,
    adds: Index = 0,
    offsets: Ptr | None = None,
    prefetcher: Prefetcher | None = None,
) -> None:
    """sums[rows, width] = left[rows, depth] @ panel[depth, width]. If `adds` is not 0, the old sums are added.

    For narrow numbers, the depth counts words.
    """
    operands = left.start, left.stride, offsets or 0, panel, sums.start, sums.stride
    k.call(address, *operands, rows, depth, adds, (prefetcher or Prefetcher.idle(k)).words)


@immutable
class MicroKernel(Routine):
    """For panels of so many `vectors`. `call_microkernel` has its parameters.

    It is compiled once and called, so that an epilogue costs a small function and not another copy of these loops.
    """

    vectors: int
    layout: OperandLayout = "rows"
    arithmetic: Arithmetic = FLOAT

    def generate(self, target: Target) -> Builder:
        k, width = Builder(target), self.vectors * target.lanes
        left, offsets = Rows(k.pointer_parameter(), k.int_parameter()), k.pointer_parameter(INT64)
        panel = k.pointer_parameter(self.arithmetic.panel_dtype)
        out, out_stride = k.pointer_parameter(self._sum_dtype), k.int_parameter()
        rows, depth, adds = k.int_parameter(), k.int_parameter(), k.int_parameter()
        prefetcher = Prefetcher(k.pointer_parameter(INT64))
        next_weights, weights_step = prefetcher.weights
        fetched, start, stretch = k.variable(next_weights), k.variable(0), _STRETCH // width & -4
        with k.while_(lambda: start.value < k.maximum(depth, 1)):
            done = start.value
            steps = k.select(depth - done <= stretch + stretch // 2, depth - done, stretch)
            for first, height in _row_tiles(k, rows, tile_rows(target, self.vectors, self.arithmetic)):
                prefetcher.fetch_input(k, steps * height)
                column = self._column(left, offsets, first, height, done)
                sums = self._sums(k, height, column, panel + done * width, steps, fetched, prefetcher.weights[1])
                _store(k, sums, out + first * out_stride, out_stride, (adds | done).differs(0))
            start.value = done + k.maximum(steps, 1)
        prefetcher.aim_at_weights(fetched.value, weights_step)
        return k

    @property
    def _sum_dtype(self) -> np.dtype:
        return INT32 if self.arithmetic.is_integer else FLOAT32

    def _multiply_add(self, k: Builder, total: Val, x: Val, w: Val, part: int) -> Val:
        if self.arithmetic.per_word == 1:
            return k.fma(x, w.to(FLOAT32), total)
        if self.arithmetic.is_integer:
            return dot_int8(k, total, x.bits_as(INT32), w, part)
        return dot_bf16(k, total, x.bits_as(INT32), w)

    def _column(self, left: Rows, offsets: Ptr, first: Val, height: int, start: Val) -> Callable[[Val, int], list[Ptr]]:
        """Gives a tile's elements in the column `start + d + n`, where only `n` is known while generating."""
        if self.layout == "columns":
            return lambda d, n: [left.start + first + (start + d + n) * left.stride + r for r in range(height)]
        if self.layout == "rows":
            lines = [(left.start + start + (first + r) * left.stride).opaque() for r in range(height)]
            return lambda d, n: [line + d + n for line in lines]
        lines, table = [Ptr.at((left.start.of(INT64) + first)[r], UINT8) for r in range(height)], offsets + start
        return lambda d, n: [(line + (table + d)[n]).of(FLOAT32) for line in lines]

    def _sums(
        self,
        k: Builder,
        height: int,
        column: Callable[[Val, int], list[Ptr]],
        panel: Ptr,
        depth: Val,
        fetched: Variable,
        fetch_step: Val,
    ) -> list[list[Val]]:
        sums = [[k.variable(k.zeros(self._sum_dtype)) for _ in range(self.vectors)] for _ in range(height)]
        width, tallest = self.vectors * k.lanes, tile_rows(k.target, self.vectors, self.arithmetic)
        parts = int8_parts(k.target) if self.arithmetic.is_integer else 1
        unroll = 4 if height == tallest and parts == 1 else 1

        # In these, LLVM would hoist loads until the sums no longer fit in registers.
        keeps_order = self.layout == "gathered" and self.vectors in (2, 3)

        def step(d: Val, n: int, part: int = 0) -> None:
            weights = [(panel + d * width)[k.vector(n * width + v * k.lanes)] for v in range(self.vectors)]
            for element, row in zip(column(d, n), sums):
                if keeps_order:
                    k.keep_order()
                x = element[0].splat(k.lanes)
                for total, w in zip(row, weights):
                    total.value = self._multiply_add(k, total.value, x, w, part)

        whole, fetch_step = depth & -unroll, fetch_step * (unroll * panel.dtype.itemsize) >> 4
        with k.loop(0, whole, unroll) as d:
            for n in range(ceil_div(unroll * width, _PREFETCH_EVERY)):
                (Ptr.at(fetched.value, UINT8) + n * LINE).prefetch()
            fetched.value += fetch_step
            for n in range(unroll):
                step(d, n)
        if unroll > 1:
            with k.loop(whole, depth) as d:
                step(d, 0)
        for part in range(1, parts):  # In one loop, LLVM would reorder the sums, and run out of registers.
            with k.loop(depth) as d:
                step(d, 0, part)
        return [[total.value for total in row] for row in sums]


def _row_tiles(k: Builder, rows: Val, tallest: int) -> Iterator[tuple[Val, int]]:
    """The first row and height of each tile: a loop of the tallest, then the few heights that make up any remainder."""
    at = k.variable(0)
    for height in [tallest, *(height for height in (4, 2, 1) if height < tallest)]:
        with k.while_(lambda: at.value + height <= rows):  # noqa: B023
            yield at.value, height
            at.value += height


def _store(k: Builder, sums: list[list[Val]], out: Ptr, stride: Val, adds_to_old: Val) -> None:
    for adds in k.either(adds_to_old):
        line = out
        for row in sums:
            for v, total in enumerate(row):
                place = k.vector(v * k.lanes)
                line[place] = total + line[place] if adds else total
            line += stride
