"""Attention in one kernel, as in FlashAttention.

A task has a tile of queries, and goes through the keys a tile at a time. For each query it keeps the largest score so
far, and the sums of weights and of weighted values relative to that, which it scales down when a larger score comes.
"""

from __future__ import annotations

import math

from oarlock.backends.cuda.codegen.maths import NARROW_OPERANDS, dot, exp, fast_exp, fold, full, maximum, where
from oarlock.backends.cuda.codegen.values import Index, Like, Val, in_range
from oarlock.backends.cuda.kernels.common.output import store_checked
from oarlock.backends.cuda.kernels.common.tiling import tile_side
from oarlock.backends.cuda.kernels.gemm.blocking import LEAST_SIDE, arithmetic_for
from oarlock.backends.cuda.kernels.registry import lowers
from oarlock.backends.cuda.launching.builder import LaunchBuilder
from oarlock.backends.lowering.extents import ceil_div, fixed_shape
from oarlock.backends.lowering.tensor import Tensor
from oarlock.ir.ops.attention import Attention
from oarlock.ir.types import FLOAT32

_WIDEST = 128  # Of a tile along a head. Wider heads take several.


@lowers(Attention)
def attention(b: LaunchBuilder, op: Attention, queries: Tensor, keys: Tensor, values: Tensor, *masks: Tensor) -> Tensor:
    (batch, heads, query_count, width), (depth, key_count) = fixed_shape(b.result_shape), fixed_shape(keys.shape[2:])
    # Heads are nearly always joined next, which is free if they lie side by side.
    joined = b.instance.outputs[0].with_shape((batch, query_count, heads, width))
    out = b.memory_for(b.instance.node.outputs[0], joined).transposed((0, 2, 1, 3))
    arithmetic = arithmetic_for(b, queries, keys, values)
    side = 64 if arithmetic in NARROW_OPERANDS else 32  # Of a tile of scores.
    tile_depth, tile_width = (tile_side(length, LEAST_SIDE, _WIDEST) for length in (depth, width))
    exponential = exp if b.narrow is None else fast_exp

    k = b.kernel(f"attention_{arithmetic}", stages=2)
    sample, head, query_tile, width_tile = k.grid(
        sample=batch, head=heads, query_tile=ceil_div(query_count, side), width_tile=ceil_div(width, tile_width)
    )
    query = k.rows("query", query_tile, side, k.integer("queries", query_count))
    column = k.columns("column", width_tile, tile_width, k.size("width", width))
    depth_end, key_end = k.size("depth", depth), k.integer("keys", key_count)

    def load(label: str, x: Tensor, row: Index, column: Index) -> Val:
        x = x.broadcast((batch, heads, *x.shape[2:]))
        return k.load(label, x, Index(sample), Index(head), row, column, widen=False)

    def load_queries(block: Like) -> Val:
        return load("queries", queries, query, k.columns("query_column", block, tile_depth, depth_end))

    def load_keys(block: Like, key: Index) -> Val:
        return load("keys", keys, k.rows("key_row", block, tile_depth, depth_end), key)

    # Queries that are deeper than one tile would take too much shared memory to hold, so they are loaded again.
    held_queries = load_queries(0) if depth <= tile_depth else None
    peak = k.variable("peak", full((side,), -math.inf))
    weight_sum = k.variable("weight_sum", full((side,), 0))
    total = k.variable("total", full((side, tile_width), 0))
    with k.loop("step", k.integer("steps", ceil_div(key_count, side))) as step:
        key = k.columns("key", step, side, key_end)
        scores = k.variable("scores", full((side, side), 0))
        if held_queries is not None:
            scores.value = dot(held_queries, load_keys(0, key), scores.value, arithmetic)
        else:
            with k.loop("block", k.integer("blocks", ceil_div(depth, tile_depth))) as block:
                scores.value = dot(load_queries(block), load_keys(block, key), scores.value, arithmetic)
        scores.value *= k.number("scale", op.scale)
        for mask in masks:
            scores.value += load("mask", mask.broadcast((*mask.shape[:2], query_count, key_count)), query, key).to(
                FLOAT32
            )
        scores.value = where(in_range(key), scores.value, -math.inf)

        new_peak = k.let("new_peak", maximum(peak.value, fold(scores.value, 1, "larger")))
        shift = k.let("shift", where(new_peak.equals(-math.inf), 0.0, new_peak))  # Every key so far may be masked.
        weights = k.let("weights", exponential(scores.value - shift.as_column()))
        decay = k.let("decay", exponential(peak.value - shift))
        weight_sum.value = weight_sum.value * decay + fold(weights, 1, "add")
        peak.value = new_peak
        value_tile = load("values", values, k.rows("value_row", step, side, key_end), column)
        total.value = dot(weights, value_tile, total.value * decay.as_column(), arithmetic)
    y = k.let("y", total.value / weight_sum.value.as_column() if key_count else full((side, tile_width), 0))
    if op.clears_nan:
        y = k.let("cleared", where(weight_sum.value.as_column() > 0, y, 0.0))
    store_checked(b, k, out, y, Index(sample), Index(head), query, column)
    b.launch(k)
    return out
