"""The fused ops of transformers. Paddle exports them anywhere, but runs most of them only on a GPU."""

import math
from collections.abc import Sequence

import numpy as np

from oarlock.errors import UnsupportedError
from oarlock.importers.formulas import diagonals, over_root_mean_square
from oarlock.importers.paddle.registry import legacy, paddle_op, pir
from oarlock.importers.paddle.rules.activations import softmax
from oarlock.ir.builder import GraphBuilder, normal_axis
from oarlock.ir.graph import Value
from oarlock.ir.types import FLOAT32, FLOAT64

_QUANTISING = "_=quant_round_type|quant_max_bound|quant_min_bound"


@legacy("rms_norm", f"{_QUANTISING} -> out residual_out")
@pir("fused_rms_norm_quant", _QUANTISING)
def rms_norm(
    g: GraphBuilder,
    x: Value,
    bias: Value | None,
    residual: Value | None,
    norm_weight: Value,
    norm_bias: Value | None,
    *,
    epsilon: float,
    begin_norm_axis: int = -1,
    quant_scale: float = -1,
) -> tuple[Value, Value]:
    """Also gives what it normalised. `bias` counts only beside a residual."""
    if quant_scale > 0:
        raise UnsupportedError("with quant_scale it feeds an integer kernel of the GPU; export the model without it")
    first = normal_axis(begin_norm_axis, x.rank)
    if residual:
        x = g.add(g.add(x, residual), g.reshape(bias, x.shape[first:]) if bias else 0)
    y = over_root_mean_square(g, x, range(first, x.rank), epsilon)
    for function, vector in (("mul", norm_weight), ("add", norm_bias)):
        y = g.elementwise(function, y, g.reshape(g.cast(vector, y.dtype), x.shape[first:])) if vector else y
    return g.cast(y, x.dtype), x


@pir("rms_norm", _QUANTISING)
def rms_norm_of_any_release(
    g: GraphBuilder,
    x: Value,
    second: Value | None,
    residual: Value | None,
    norm_weight: Value | None,
    norm_bias: Value | None,
    *,
    epsilon: float = 1e-5,
    begin_norm_axis: int = -1,
    quant_scale: float = -1,
    normalized_shape: Sequence[int] = (),
) -> tuple[Value, ...]:
    """Paddle 3.3 gave the name to a plainer op, whose only other operand is its scale."""
    if norm_weight:
        operands = x, second, residual, norm_weight, norm_bias
        return rms_norm(g, *operands, epsilon=epsilon, begin_norm_axis=begin_norm_axis, quant_scale=quant_scale)
    first = x.rank - (len(normalized_shape) or 1)
    scale = second or g.full(x.shape[first:], 1, x.dtype)
    return rms_norm(g, x, None, None, scale, None, epsilon=epsilon, begin_norm_axis=first)[:1]


@pir("fused_rms_norm_ext fast_rms_norm")
def plain_rms_norm(g: GraphBuilder, x: Value, scale: Value, *, epsilon: float) -> Value:
    return rms_norm(g, x, None, None, scale, None, epsilon=epsilon)[0]


@paddle_op("flash_attn", "q k v _ attn_mask _=fixed_seed_offset|return_softmax|rng_name -> out")
def attention(
    g: GraphBuilder,
    q: Value,
    k: Value,
    v: Value,
    attn_mask: Value | None,
    *,
    dropout: float = 0,
    causal: bool = False,
    is_test: bool = False,
) -> Value:
    """Operands are [batch, position, head, feature]. A run of query heads may share one head of keys and values."""
    if dropout and not is_test:
        raise UnsupportedError("it drops out attention weights; export the model in evaluation mode")
    heads, dtype = q.shape[2], q.dtype

    def by_head(x: Value) -> Value:
        x = g.move_axis(g.cast(x, FLOAT32), 2, 1)
        shared = g.broadcast(g.unsqueeze(x, 2), (*x.shape[:2], heads // x.shape[1], *x.shape[2:]))
        return g.reshape(shared, (x.shape[0], heads, *x.shape[2:]))

    q, k, v = map(by_head, (q, k, v))
    scores = g.mul(g.matmul(q, k, transpose_b=True), g.fixed(q.shape[3]) ** -0.5)
    if attn_mask:
        scores = g.add(scores, g.cast(attn_mask, FLOAT32))
    weights = causal_softmax(g, scores) if causal else softmax(g, scores)
    return g.cast(g.move_axis(g.matmul(weights, v), 1, 2), dtype)


@paddle_op("fused_softmax_mask_upper_triangle")
def causal_softmax(g: GraphBuilder, x: Value) -> Value:
    """The last query sees the last key."""
    queries, keys = x.shape[-2:]
    is_hidden = g.elementwise("gt", diagonals(g, queries, keys), keys - queries)
    return softmax(g, g.where(is_hidden, -math.inf, x))


@paddle_op("fused_softmax_mask")
def masked_softmax(g: GraphBuilder, x: Value, mask: Value) -> Value:
    return softmax(g, g.add(x, g.cast(mask, x.dtype)))


@paddle_op("add_position_encoding")
def add_position_encoding(g: GraphBuilder, x: Value, *, alpha: float = 1.0, beta: float = 1.0) -> Value:
    """To [batch, position, feature]. The sines take the first half of the features, and the cosines the second."""
    if x.rank != 3:
        raise UnsupportedError(f"it takes a padded batch of sequences, but got {x.type}")
    half = g.fixed(x.shape[2]) // 2
    periods = g.constant(10000.0 ** (np.arange(half) / (half - 1) if half > 1 else np.ones(half)))
    angles = g.div(g.unsqueeze(g.iota(x.shape[1], FLOAT64), 1), periods)
    waves = g.concat([g.elementwise("sin", angles), g.elementwise("cos", angles)], 1)
    return g.add(g.mul(x, alpha), g.cast(g.mul(waves, beta), x.dtype))
