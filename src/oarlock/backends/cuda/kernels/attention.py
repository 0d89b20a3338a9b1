"""Attention in one kernel: a tile of queries meets the keys block by block, and its softmax is kept up to date."""

from __future__ import annotations

import math
from typing import Any

from oarlock.backends.cuda.codegen.code import Index, tile_side
from oarlock.backends.cuda.codegen.pointwise import filled
from oarlock.backends.cuda.execution.binder import Binder
from oarlock.backends.cuda.kernels.gemm import LEAST_SIDE, dot, precision_of
from oarlock.backends.cuda.kernels.registry import lowers
from oarlock.backends.cuda.kernels.sink import put
from oarlock.backends.lowering.tensor import Tensor
from oarlock.ir.ops.attention import Attention

_WIDEST = 128  # Of a tile along a head. Wider heads take several.


@lowers(Attention)
def attention(b: Binder, op: Attention, queries: Tensor, keys: Tensor, values: Tensor, *masks: Tensor) -> Tensor:
    shape: Any = b.instance.outputs[0].shape
    (batch, heads, count, width), (depth, length) = shape, keys.shape[2:]
    # Heads are nearly always joined next, which is free if they lie side by side.
    out = b.memory_for(b.instance.node.outputs[0], b.instance.outputs[0].with_shape((batch, count, heads, width)))
    out = out.transposed((0, 2, 1, 3))
    precision = precision_of(b, queries, keys, values)
    side = 64 if precision == "fp16" else 32
    deep, wide = (tile_side(n, LEAST_SIDE, _WIDEST) for n in (depth, width))

    k = b.code(f"attention_{precision}", stages=2)
    k.grid(image=batch, head=heads, query_tile=-(-count // side), width_tile=-(-width // wide))
    query = k.rows("query", "query_tile", side, k.integer("queries", count))
    column = k.columns("column", "width_tile", wide, k.size("width", width))
    depths, lengths = k.size("depth", depth), k.integer("length", length)
    exp = "tl.exp" if b.is_half else "libdevice.exp"  # The first is faster, and good to fewer bits.

    def load(name: str, x: Tensor, row: Index, column: Index) -> str:
        x = x.broadcast((batch, heads, *x.shape[2:]))
        return k.load(name, x, Index("image"), Index("head"), row, column, widen=False)

    def load_queries(block: object) -> None:
        load("q", queries, query, k.columns("across", block, deep, depths))

    def add_scores(block: object, key: Index) -> None:
        k.let("scores", dot("q", load("keys", keys, k.rows("down", block, deep, depths), key), "scores", precision))

    if depth <= deep:
        load_queries(0)
    k.let("peak", filled((side,), -math.inf))
    k.let("norm", filled((side,), 0))
    k.let("total", filled((side, wide), 0))
    with k.loop("step", k.integer("steps", -(-length // side))) as step:
        key = k.columns("key", step, side, lengths)
        k.let("scores", filled((side, side), 0))
        if depth <= deep:
            add_scores(0, key)
        else:  # Holding every block of the queries would take too much shared memory.
            with k.loop("block", k.integer("blocks", -(-depth // deep))) as block:
                load_queries(block)
                add_scores(block, key)
        k.let("scores", f"scores * {k.number('scale', op.scale)}")
        for mask in masks:
            k(f"scores += {load('mask', mask.broadcast((*mask.shape[:2], count, length)), query, key)}.to(tl.float32)")
        k(
            f'scores = tl.where({key.mask}, scores, float("-inf"))',
            "new_peak = tl.maximum(peak, tl.reduce(scores, 1, larger))",
            'shift = tl.where(new_peak == float("-inf"), 0.0, new_peak)',  # Every key so far is masked.
            f"weights = {exp}(scores - shift[:, None])",
            f"decay = {exp}(peak - shift)",
            "norm = norm * decay + tl.reduce(weights, 1, add)",
            "peak = new_peak",
        )
        tile = load("values", values, k.rows("value", step, side, lengths), column)
        k.let("total", dot("weights", tile, "total * decay[:, None]", precision))
    y = k.let("y", "total / norm[:, None]" if length else filled((side, wide), 0))
    put(b, k, out, y, Index("image"), Index("head"), query, column)
    b.launch(k)
    return out
