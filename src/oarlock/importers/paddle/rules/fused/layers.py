"""Whole parts of a transformer's layer as one op, from `paddle.incubate` and from Paddle's optimiser."""

import functools
from typing import Literal

from oarlock.errors import ShapeError, UnsupportedError
from oarlock.importers.paddle.registry import paddle_op
from oarlock.importers.paddle.rules.activations import softmax
from oarlock.importers.paddle.rules.embedding import embedding
from oarlock.importers.paddle.rules.fused.optimised import Activation, activated, fused_dense
from oarlock.importers.paddle.rules.random import DropoutMode, dropped
from oarlock.ir import dims
from oarlock.ir.builder import GraphBuilder, normal_axis
from oarlock.ir.graph import Value
from oarlock.ir.ops.reduction import Normalize

_FOR_TRAINING = 18  # The results of `fused_attention` that only its gradient reads.


def _normalized(
    g: GraphBuilder, x: Value, scale: Value | None, bias: Value | None, epsilon: float, axis: int = -1
) -> Value:
    first = normal_axis(axis, x.rank)
    y = g.apply(Normalize(tuple(range(first, x.rank)), epsilon), x)
    for function, vector in (("mul", scale), ("add", bias)):
        y = g.elementwise(function, y, g.reshape(g.cast(vector, x.dtype), x.shape[first:])) if vector else y
    return y


def _dense(g: GraphBuilder, x: Value, weights: Value, bias: Value | None) -> Value:
    return fused_dense(g, x, weights, bias, in_num_col_dims=x.rank - 1)


def _undropped(g: GraphBuilder, x: Value, rate: float, mode: DropoutMode, is_test: bool) -> Value:
    if rate and not is_test:
        raise UnsupportedError("it drops out elements; export the model in evaluation mode")
    return dropped(g, x, None, rate, mode)


def _by_head(g: GraphBuilder, qkv: Value, heads: int) -> list[Value]:
    """Queries, keys and values, each [batch, head, position, feature], from [batch, position, all their features]."""
    if qkv.rank < 3 or heads < 1:
        raise ShapeError(f"{qkv.type} does not hold {heads} heads for a batch of sequences")
    parts = g.reshape(qkv, (*qkv.shape[:2], 3, heads, dims.product(qkv.shape[2:]) // (3 * heads)))
    return [g.move_axis(g.squeeze(part, [2]), 2, 1) for part in g.split(parts, 2, [1, 1, 1])]


def _weights(g: GraphBuilder, queries: Value, keys: Value, scale: float, mask: Value | None) -> Value:
    scores = g.mul(g.matmul(queries, keys, transpose_b=True), scale)
    return softmax(g, g.add(scores, g.cast(mask, scores.dtype)) if mask else scores)


def _joined(g: GraphBuilder, heads: Value) -> Value:
    batch, count, length, width = heads.shape
    return g.reshape(g.move_axis(heads, 1, 2), (batch, length, count * width))


@paddle_op("self_dp_attention")
def self_attention(g: GraphBuilder, x: Value, *, alpha: float = 1, head_number: int = 1) -> Value:
    q, k, v = _by_head(g, x, head_number)
    return g.move_axis(g.matmul(_weights(g, q, k, alpha, None), v), 1, 2)


@paddle_op(
    "multihead_matmul", "bias_qk=BiasQK _=transpose_Q|transpose_K|transpose_V|transpose_q|transpose_k|transpose_v"
)
def projected_attention(
    g: GraphBuilder,
    input: Value,
    w: Value,
    bias: Value,
    bias_qk: Value | None,
    *,
    alpha: float = 1,
    head_number: int = 1,
) -> Value:
    q, k, v = _by_head(g, _dense(g, input, g.reshape(w, (w.shape[0], -1)), bias), head_number)
    return _joined(g, g.matmul(_weights(g, q, k, alpha, bias_qk), v))


@paddle_op(
    "fused_attention",
    "qkv_weight=QKVW qkv_bias=QKVBias cache_kv=CacheKV out_weight=OutLinearW out_bias=OutLinearBias "
    "ln_scale_2=Ln2Scale ln_bias_2=Ln2Bias is_test=dropout_is_test _=attn_dropout_is_test|attn_dropout_fix_seed"
    f"|attn_dropout_seed|dropout_fix_seed|dropout_seed -> {'_ ' * _FOR_TRAINING} CacheKVOut Y",
)
def attention_layer(
    g: GraphBuilder,
    x: Value,
    ln_scale: Value | None,
    ln_bias: Value | None,
    qkv_weight: Value,
    qkv_bias: Value | None,
    cache_kv: Value | None,
    src_mask: Value | None,
    out_weight: Value,
    out_bias: Value | None,
    ln_scale_2: Value | None,
    ln_bias_2: Value | None,
    *,
    num_heads: int = -1,
    transpose_qkv_wb: bool = False,
    pre_layer_norm: bool = False,
    epsilon: float = 1e-5,
    ln_epsilon: float = 1e-5,
    attn_dropout_rate: float = 0.5,
    attn_dropout_implementation: DropoutMode = "upscale_in_train",
    dropout_rate: float = 0.5,
    dropout_implementation: DropoutMode = "downgrade_in_infer",
    is_test: bool = False,
    add_residual: bool = True,
    ring_id: Literal[-1] = -1,
) -> tuple[Value | None, ...]:
    """The last results are the keys and values, after those of `cache_kv`, and the layer's own."""
    if not transpose_qkv_wb:  # The weights are [3, head, feature, input].
        num_heads = g.fixed(qkv_weight.shape[1])
        qkv_weight = g.move_axis(g.reshape(qkv_weight, (-1, qkv_weight.shape[-1])), 0, 1)
    y = _normalized(g, x, ln_scale, ln_bias, epsilon) if pre_layer_norm else x
    q, k, v = _by_head(g, _dense(g, y, qkv_weight, qkv_bias), num_heads)
    if cache_kv:
        k, v = (g.concat([g.squeeze(old, [0]), new], 2) for old, new in zip(g.split(cache_kv, 0, [1, 1]), (k, v)))
    weights = _weights(g, q, k, g.fixed(q.shape[3]) ** -0.5, src_mask)
    weights = _undropped(g, weights, attn_dropout_rate, attn_dropout_implementation, is_test)
    y = _dense(g, _joined(g, g.matmul(weights, v)), out_weight, out_bias)
    y = _undropped(g, y, dropout_rate, dropout_implementation, is_test)
    y = g.add(x, y) if add_residual else y
    y = y if pre_layer_norm else _normalized(g, y, ln_scale_2, ln_bias_2, ln_epsilon)
    return *[None] * _FOR_TRAINING, g.stack([k, v], 0), y


@paddle_op(
    "fused_feedforward",
    "x dropout1_seed dropout2_seed linear1_weight linear1_bias linear2_weight linear2_bias ln1_scale ln1_bias "
    "ln2_scale ln2_bias dropout1_prob=dropout1_rate dropout2_prob=dropout2_rate is_test=dropout1_is_test "
    "_=dropout2_is_test|dropout1_fix_seed|dropout2_fix_seed|dropout1_seed|dropout2_seed|dropout1_seed_val"
    "|dropout2_seed_val",
)
def feedforward_layer(
    g: GraphBuilder,
    x: Value,
    linear1_weight: Value,
    linear1_bias: Value | None,
    linear2_weight: Value,
    linear2_bias: Value | None,
    ln1_scale: Value | None,
    ln1_bias: Value | None,
    ln2_scale: Value | None,
    ln2_bias: Value | None,
    *,
    pre_layer_norm: bool = False,
    ln1_epsilon: float = 1e-5,
    ln2_epsilon: float = 1e-5,
    act_method: Literal["relu", "gelu"] = "gelu",
    dropout1_prob: float = 0.5,
    dropout2_prob: float = 0.5,
    dropout1_implementation: DropoutMode = "downgrade_in_infer",
    dropout2_implementation: DropoutMode = "downgrade_in_infer",
    is_test: bool = False,
    add_residual: bool = True,
    ring_id: Literal[-1] = -1,
) -> Value:
    y = _normalized(g, x, ln1_scale, ln1_bias, ln1_epsilon) if pre_layer_norm else x
    y = activated(g, _dense(g, y, linear1_weight, linear1_bias), act_method)
    y = _dense(g, _undropped(g, y, dropout1_prob, dropout1_implementation, is_test), linear2_weight, linear2_bias)
    y = _undropped(g, y, dropout2_prob, dropout2_implementation, is_test)
    y = g.add(x, y) if add_residual else y
    return y if pre_layer_norm else _normalized(g, y, ln2_scale, ln2_bias, ln2_epsilon)


@paddle_op("fused_dropout_add", "x y seed_tensor _=seed_tensor|seed|fix_seed")
def dropout_and_add(
    g: GraphBuilder, x: Value, y: Value, *, p: float, is_test: bool = False, mode: str = "upscale_in_train"
) -> Value:
    """The other mode has two spellings."""
    known: DropoutMode = "upscale_in_train" if mode == "upscale_in_train" else "downgrade_in_infer"
    return g.add(_undropped(g, x, p, known, is_test), y)


@paddle_op("fused_bias_dropout_residual_layer_norm", "_=dropout_fix_seed|dropout_seed -> Y")
def dropout_add_and_normalize(
    g: GraphBuilder,
    x: Value,
    residual: Value,
    bias: Value | None,
    ln_scale: Value | None,
    ln_bias: Value | None,
    *,
    dropout_rate: float = 0.5,
    dropout_implementation: DropoutMode = "downgrade_in_infer",
    is_test: bool = False,
    ln_epsilon: float = 1e-5,
) -> Value:
    y = _undropped(g, g.add(x, bias) if bias else x, dropout_rate, dropout_implementation, is_test)
    return _normalized(g, g.add(residual, y), ln_scale, ln_bias, ln_epsilon)


@paddle_op("skip_layernorm")
def add_and_normalize(
    g: GraphBuilder, x: Value, y: Value, scale: Value, bias: Value, *, epsilon: float, begin_norm_axis: int = -1
) -> Value:
    return _normalized(g, g.add(x, y), scale, bias, epsilon, begin_norm_axis)


@paddle_op("fused_fc_elementwise_layernorm")
def dense_add_and_normalize(
    g: GraphBuilder,
    x: Value,
    w: Value,
    y: Value,
    bias0: Value | None,
    scale: Value | None,
    bias1: Value | None,
    *,
    x_num_col_dims: int = 1,
    activation_type: Activation = "",
    epsilon: float = 1e-5,
    begin_norm_axis: int = 1,
) -> Value:
    z = fused_dense(g, x, w, bias0, in_num_col_dims=x_num_col_dims, activation_type=activation_type)
    return _normalized(g, g.add(z, y), scale, bias1, epsilon, begin_norm_axis)


@paddle_op("fused_embedding_eltwise_layernorm", "_=WordId|PosId|SentId")
def embed_and_normalize(
    g: GraphBuilder, ids: list[Value], embs: list[Value], bias: Value, scale: Value, *, epsilon: float = 1e-5
) -> Value:
    """Ids are [batch, position], with or without a last axis of 1."""
    rows = (embedding(g, g.reshape(one, one.shape[:2]), table) for one, table in zip(ids, embs, strict=True))
    return _normalized(g, functools.reduce(g.add, rows), scale, bias, epsilon)
