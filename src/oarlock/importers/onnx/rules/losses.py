"""Losses over classes, which lie along the second axis."""

from typing import Literal

from oarlock.importers.onnx.registry import onnx_op
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value
from oarlock.ir.ops.indexing import GatherElements
from oarlock.ir.ops.reduction import Softmax
from oarlock.ir.types import BOOL, INT64

Reduction = Literal["none", "sum", "mean"]


@onnx_op("NegativeLogLikelihoodLoss")
def negative_log_likelihood(
    g: GraphBuilder,
    x: Value,
    target: Value,
    weight: Value | None,
    *,
    ignore_index: int | None,
    reduction: Reduction = "mean",
) -> Value:
    target = g.cast(g.reshape(target, (x.shape[0], *x.shape[2:])), INT64)
    counts = g.full(target.shape, True, BOOL) if ignore_index is None else g.elementwise("ne", target, ignore_index)
    classes = g.where(counts, target, 0)
    picked = g.squeeze(g.apply(GatherElements(1, wraps=False), x, g.unsqueeze(classes, 1)), [1])
    weights = g.where(counts, g.gather(weight, classes, 0), 0) if weight else g.cast(counts, picked.dtype)
    loss = g.where(counts, g.mul(g.elementwise("neg", picked), weights), 0)
    if reduction != "none":
        loss = g.reduce("sum", loss, range(loss.rank))
    if reduction == "mean":
        loss = g.div(loss, g.reduce("sum", weights, range(weights.rank)))
    return loss


@onnx_op("SoftmaxCrossEntropyLoss")
def softmax_cross_entropy(
    g: GraphBuilder,
    scores: Value,
    labels: Value,
    weights: Value | None,
    *,
    ignore_index: int | None,
    reduction: Reduction = "mean",
) -> tuple[Value, Value]:
    logs = g.apply(Softmax(1, log=True), scores)
    return negative_log_likelihood(g, logs, labels, weights, ignore_index=ignore_index, reduction=reduction), logs
