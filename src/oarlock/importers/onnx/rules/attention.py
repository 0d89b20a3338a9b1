"""Attention and rotary positions. Attention is spelled out, and the passes make it one op where they can."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Literal

import numpy as np

from oarlock.errors import ShapeError
from oarlock.importers.onnx.arguments import Context
from oarlock.importers.onnx.registry import onnx_op
from oarlock.importers.onnx.rules.normalization import at_least_single
from oarlock.importers.onnx.rules.stepping import Step, over_time
from oarlock.ir import dims
from oarlock.ir.builder import GraphBuilder, Operand
from oarlock.ir.dims import Dim
from oarlock.ir.graph import Value
from oarlock.ir.ops.reduction import Softmax
from oarlock.ir.types import BOOL, FLOAT16


def _split_heads(g: GraphBuilder, x: Value, heads: Dim | None) -> Value:
    """[batch, tokens, heads * width] as [batch, tokens, heads, width]."""
    if x.rank != 3 or not heads or dims.differ(x.shape[2] % heads, 0):
        raise ShapeError(f"{x.type} is not a batch of tokens with {heads or 'a given number of'} heads")
    return g.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads))


def _merge_heads(g: GraphBuilder, x: Value) -> Value:
    return g.reshape(x, (*x.shape[:2], x.shape[2] * x.shape[3]))


@onnx_op("Attention")
def attention(
    g: GraphBuilder,
    q: Value,
    k: Value,
    v: Value,
    attn_mask: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    nonpad_kv_seqlen: Value | None,
    *,
    q_num_heads: int | None,
    kv_num_heads: int | None,
    scale: float | None,
    softcap: float = 0.0,
    is_causal: bool = False,
    left_window_size: int = -1,
    right_window_size: int = -1,
    softmax_precision: np.dtype | None,
    qk_matmul_output_mode: Literal[0, 1, 2, 3] = 0,
) -> tuple[Value, Value, Value, Value]:
    """Also gives the keys and values so far, and the scores at one of four stages."""
    if is_flat := q.rank == 3:
        q, k, v = (
            g.move_axis(_split_heads(g, x, n), 2, 1) for x, n in zip((q, k, v), (q_num_heads, *[kv_num_heads] * 2))
        )
    if not q.rank == k.rank == v.rank == 4 or dims.differ(q.shape[1] % k.shape[1], 0):
        raise ShapeError(f"queries {q.type} do not fit keys {k.type} and values {v.type}")
    if bool(past_key) != bool(past_value) or (past_key and nonpad_kv_seqlen):
        raise ShapeError("past keys and values must come together, and without nonpad_kv_seqlen")
    if past_key and past_value:
        k, v = g.concat([past_key, k], 2), g.concat([past_value, v], 2)
    (batch, heads, rows, depth), (_, shared_heads, count, _) = q.shape, k.shape
    filled = nonpad_kv_seqlen and g.reshape(nonpad_kv_seqlen, (batch, 1, 1, 1))
    first = g.sub(filled, rows) if filled else past_key.shape[2] if past_key else 0
    allowed = _allowed(g, rows, count, first, filled, left_window_size, 0 if is_causal else right_window_size)
    bias = _bias(g, attn_mask, allowed, count, q.dtype)

    # The heads that share keys become more rows of one head, so that no cache is copied.
    def grouped(x: Value) -> Value:
        if heads == shared_heads or x.shape[1:3] == (1, 1):
            return x
        own = 1 if x.shape[1] == 1 else shared_heads
        spread = g.broadcast(x, (x.shape[0], own * (heads // shared_heads), rows, x.shape[3]))
        return g.reshape(spread, (x.shape[0], own, heads // shared_heads * rows, x.shape[3]))

    def by_head(x: Value) -> Value:
        return g.reshape(x, (batch, heads, rows, x.shape[3]))

    scores = _scores(g, grouped(q), k, g.fixed(depth) ** -0.5 if scale is None else scale)
    capped = g.mul(g.elementwise("tanh", g.div(scores, softcap)), softcap) if softcap > 0 else scores
    logits = g.add(capped, grouped(bias)) if bias else capped
    weights = g.cast(_softmax(g, g.cast(logits, softmax_precision or q.dtype)), q.dtype)
    y, weights = by_head(g.matmul(g.cast(weights, v.dtype), v)), by_head(weights)
    if bias and (attn_mask or filled or left_window_size >= 0):  # A query that may see no key gives zeros.
        sees_any = g.reduce("max", g.elementwise("ne", bias, -math.inf), [3], keep=True)
        y, weights = g.where(sees_any, y, 0), g.where(sees_any, weights, 0)
    y = g.cast(_merge_heads(g, g.move_axis(y, 1, 2)) if is_flat else y, q.dtype)
    return y, k, v, by_head([scores, capped, logits, weights][qk_matmul_output_mode])


def _scores(g: GraphBuilder, q: Value, k: Value, scale: float) -> Value:
    if q.dtype == FLOAT16 and scale > 0:  # The unscaled product could overflow.
        return g.matmul(g.mul(q, math.sqrt(scale)), g.mul(k, math.sqrt(scale)), transpose_b=True)
    return g.mul(g.matmul(q, k, transpose_b=True), scale)


def _softmax(g: GraphBuilder, x: Value) -> Value:
    if x.dtype != FLOAT16 or x.shape[3] == 0:
        return g.apply(Softmax(3), x)
    powers = g.elementwise("exp", g.sub(x, g.reduce("max", x, [3], keep=True)))  # ONNX rounds each step to halves.
    return g.div(powers, g.reduce("sum", powers, [3], keep=True))


def _allowed(
    g: GraphBuilder, rows: Dim, count: Dim, first: Operand, filled: Value | None, left: int, right: int
) -> list[Value]:
    """Conditions on a query and a key. The first query is at `first` among the keys, and -1 is no bound."""
    keys = g.iota(count)
    ahead = g.sub(keys, g.add(g.unsqueeze(g.iota(rows), 1), first))
    conditions = [g.elementwise("lt", keys, filled)] if filled else []
    conditions += [g.elementwise("ge", ahead, -left)] if left >= 0 else []
    return conditions + ([g.elementwise("le", ahead, right)] if right >= 0 else [])


def _bias(g: GraphBuilder, mask: Value | None, allowed: list[Value], count: Dim, dtype: np.dtype) -> Value | None:
    """What is added to the scores, with four axes. A mask that is too short hides the keys after it."""
    if mask is None and not allowed:
        return None
    bias = g.constant(0, dtype)
    if mask:
        bias = g.where(mask, bias, -math.inf) if mask.dtype == BOOL else g.cast(mask, dtype)
        bias = g.pad(g.with_rank(bias, 4), [*[(0, 0)] * 3, (0, count - mask.shape[-1])], fill=-math.inf)
    if allowed:
        bias = g.where(reduce(lambda a, b: g.elementwise("and", a, b), allowed), bias, -math.inf)
    return g.with_rank(bias, 4)


@onnx_op("RotaryEmbedding")
def rotary_embedding(
    g: GraphBuilder,
    x: Value,
    cos_cache: Value,
    sin_cache: Value,
    position_ids: Value | None,
    *,
    interleaved: bool = False,
    num_heads: int | None,
    rotary_embedding_dim: int = 0,
) -> Value:
    heads = x if x.rank == 4 else _split_heads(g, x, num_heads)
    width = heads.shape[3]
    half = (rotary_embedding_dim or width) // 2
    if dims.differ(cos_cache.shape[-1], half) or dims.differ(sin_cache.shape[-1], half):
        raise ShapeError(f"the caches {cos_cache.type} and {sin_cache.type} must have rows of {half}")
    tables = [g.gather(z, position_ids, 0, wraps=False) if position_ids else z for z in (cos_cache, sin_cache)]
    cos, sin = (g.unsqueeze(g.with_rank(table, 3), 1 if x.rank == 4 else 2) for table in tables)
    spans = [(0, half, 2), (1, half, 2)] if interleaved else [(0, half, 1), (half, half, 1)]
    real, imag = (g.slice(heads, {3: span}) for span in spans)
    turned = [g.sub(g.mul(real, cos), g.mul(imag, sin)), g.add(g.mul(real, sin), g.mul(imag, cos))]
    if interleaved:
        turned = [g.reshape(g.stack(turned, -1), (*heads.shape[:3], 2 * half))]
    rest = [] if width == 2 * half else [g.narrow(heads, 3, 2 * half, width - 2 * half)]
    return g.reshape(g.concat([*turned, *rest], 3), x.shape)


@onnx_op("LinearAttention", ignores="chunk_size")
def linear_attention(
    g: GraphBuilder,
    context: Context,
    query: Value,
    key: Value,
    value: Value,
    past_state: Value | None,
    decay: Value | None,
    beta: Value | None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    v_num_heads: int = 0,
    scale: float = 0.0,
    update_rule: Literal["linear", "gated", "delta", "gated_delta"] = "gated_delta",
) -> tuple[Value, ...]:
    """Each head's state is a matrix, which every token decays, writes its value to, and reads with its query."""
    if ("gated" in update_rule, "delta" in update_rule) != (bool(decay), bool(beta)):
        raise ShapeError(f"the update rule {update_rule!r} does not fit the decay and the beta that are given")
    heads, batch = v_num_heads or kv_num_heads, query.shape[0]

    def by_token(x: Value, own_heads: Dim) -> Value:
        """[tokens, batch, heads, rows, width]. A head has several rows if queries share its state."""
        split = g.move_axis(_split_heads(g, at_least_single(g, x), own_heads), 1, 0)
        copies = dims.maximum(heads // own_heads, 1)
        repeated = g.broadcast(g.unsqueeze(split, 3), (*split.shape[:3], copies, split.shape[3]))
        return g.reshape(repeated, (*split.shape[:2], heads, own_heads * copies // heads, split.shape[3]))

    inputs = [by_token(query, q_num_heads), by_token(key, kv_num_heads), by_token(value, heads)]
    shape = batch, heads, inputs[1].shape[4], inputs[2].shape[4]
    inputs += [g.move_axis(g.elementwise("exp", by_token(decay, heads)), 3, 4)] if decay else []
    inputs += [by_token(beta, g.fixed(beta.shape[-1]))] if beta else []
    wants_states = any(context.node.outputs[2:])

    def advance(g: GraphBuilder, token: Sequence[Value], before: Sequence[Value]) -> Step:
        (q, k, v, *gates), (state,) = token, before
        state = g.mul(state, gates[0]) if decay else state
        v = g.mul(g.sub(v, g.matmul(k, state)), gates[-1]) if beta else v
        state = g.add(state, g.mul(g.move_axis(k, 2, 3), v))
        return [g.matmul(q, state), state][: 1 + wants_states], [state]

    first = g.reshape(g.cast(past_state, inputs[0].dtype), shape) if past_state else g.full(shape, 0, inputs[0].dtype)
    (y, *states), (last,) = over_time(g, advance, inputs, [first])
    y = g.mul(g.move_axis(y, 0, 1), scale or g.fixed(shape[2]) ** -0.5)
    y = g.cast(g.reshape(y, (*y.shape[:2], dims.product(y.shape[2:]))), query.dtype)
    return y, *(g.cast(z, (past_state or query).dtype) for z in (last, *(g.move_axis(z, 0, 1) for z in states)))
