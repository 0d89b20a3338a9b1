"""Losses that compare element with element, and their gradients."""

from typing import Literal

from oarlock.autodiff.losses import (
    binary_cross_entropy,
    binary_cross_entropy_gradient,
    binary_surprise,
    binary_surprise_gradient,
    divergence,
    huber,
    weighted_binary_cross_entropy,
)
from oarlock.importers.paddle.frame import Context
from oarlock.importers.paddle.registry import legacy, paddle_op
from oarlock.importers.paddle.rules.products import as_matrix
from oarlock.importers.paddle.rules.training.deriving import derive
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value

_FIRST_WITH_TRUE_POSITIVE_WEIGHT = (3, 0)  # Before it, the loss and its gradient each misplace `pos_weight`.


def _counted(g: GraphBuilder, x: Value, label: Value, normalize: bool, ignore_index: int) -> Value:
    """`x` where the label is not ignored, and with `normalize` divided by the number of those places."""
    counts = g.elementwise("ne", g.elementwise("trunc", label), ignore_index)
    x = g.where(counts, x, 0)
    return g.div(x, g.maximum(g.reduce("sum", g.cast(counts, x.dtype), range(label.rank)), 1e-5)) if normalize else x


@paddle_op("sigmoid_cross_entropy_with_logits")
def sigmoid_cross_entropy(
    g: GraphBuilder,
    op: Context,
    x: Value,
    label: Value,
    pos_weight: Value | None,
    *,
    normalize: bool = False,
    ignore_index: int = -100,
) -> Value:
    if pos_weight and op.version >= _FIRST_WITH_TRUE_POSITIVE_WEIGHT:
        loss = weighted_binary_cross_entropy(g, x, label, pos_weight)
    else:
        loss = binary_cross_entropy(g, x, label, pos_weight)
    return _counted(g, loss, label, normalize, ignore_index)


@paddle_op("sigmoid_cross_entropy_with_logits_grad", "-> X@GRAD")
def sigmoid_cross_entropy_grad(
    g: GraphBuilder,
    op: Context,
    x: Value,
    label: Value,
    pos_weight: Value | None,
    out_grad: Value,
    *,
    normalize: bool = False,
    ignore_index: int = -100,
) -> Value:
    p = g.elementwise("sigmoid", x)
    if pos_weight is None:
        slope = binary_cross_entropy_gradient(g, x, label)
    elif op.version >= _FIRST_WITH_TRUE_POSITIVE_WEIGHT:
        slope = g.sub(g.sub(1, label), g.mul(pos_weight, g.sub(1, p)))
    else:
        slope = g.sub(g.mul(p, pos_weight), label)
    return _counted(g, g.mul(slope, out_grad), label, normalize, ignore_index)


@paddle_op("bce_loss")
def bce_loss(g: GraphBuilder, x: Value, label: Value) -> Value:
    return binary_surprise(g, label, *(g.maximum(g.elementwise("log", p), -100) for p in (x, g.sub(1, x))))


@paddle_op("bce_loss_grad", "-> X@GRAD")
def bce_loss_grad(g: GraphBuilder, x: Value, label: Value, out_grad: Value) -> Value:
    return binary_surprise_gradient(g, x, label, out_grad)


@paddle_op("log_loss", "-> Loss")
def log_loss(g: GraphBuilder, predicted: Value, labels: Value, *, epsilon: float = 1e-4) -> Value:
    logs = (g.elementwise("log", g.add(p, epsilon)) for p in (predicted, g.sub(1, predicted)))
    return binary_surprise(g, labels, *logs)


@paddle_op("hinge_loss", "-> Loss")
def hinge_loss(g: GraphBuilder, logits: Value, labels: Value) -> Value:
    return g.maximum(g.sub(1, g.mul(logits, g.sub(g.mul(labels, 2), 1))), 0)


@paddle_op("huber_loss", "-> Out Residual")
def huber_loss(g: GraphBuilder, x: Value, y: Value, *, delta: float = 1.0) -> tuple[Value, Value]:
    residual = g.sub(y, x)
    return huber(g, residual, delta), residual


@paddle_op("huber_loss_grad", "-> X@GRAD Y@GRAD")
def huber_loss_grad(g: GraphBuilder, residual: Value, out_grad: Value, *, delta: float = 1.0) -> tuple[Value, Value]:
    dy = g.mul(out_grad, g.clip(residual, -delta, delta))
    return g.elementwise("neg", dy), dy


@legacy("smooth_l1_loss", "-> Out Diff")
def smooth_l1_loss(
    g: GraphBuilder,
    x: Value,
    y: Value,
    inside_weight: Value | None,
    outside_weight: Value | None,
    *,
    sigma: float = 1.0,
) -> tuple[Value, Value]:
    gap = g.mul(g.sub(x, y), inside_weight or 1)
    losses = g.mul(g.mul(huber(g, gap, sigma**-2), sigma**2), outside_weight or 1)
    return g.reduce("sum", as_matrix(g, losses, 1), [1], keep=True), gap


@legacy("smooth_l1_loss_grad", "-> X@GRAD Y@GRAD")
def smooth_l1_loss_grad(
    g: GraphBuilder,
    diff: Value,
    inside_weight: Value | None,
    outside_weight: Value | None,
    out_grad: Value,
    *,
    sigma: float = 1.0,
) -> tuple[Value, Value]:
    slope = g.mul(g.mul(g.clip(g.mul(diff, sigma**2), -1, 1), inside_weight or 1), outside_weight or 1)
    dx = g.mul(slope, g.reshape(out_grad, (diff.shape[0], *[1] * (diff.rank - 1))))
    return dx, g.elementwise("neg", dx)


@paddle_op("kldiv_loss", "-> Loss")
def kl_divergence(
    g: GraphBuilder,
    x: Value,
    target: Value,
    *,
    reduction: Literal["none", "sum", "mean", "batchmean"] = "mean",
    log_target: bool = False,
) -> Value:
    losses = g.mul(g.elementwise("exp", target), g.sub(target, x)) if log_target else divergence(g, x, target)
    if reduction == "none":
        return losses
    loss = g.reduce("mean" if reduction == "mean" else "sum", losses, range(losses.rank))
    return g.div(loss, x.shape[0]) if reduction == "batchmean" and x.rank else loss


@paddle_op("identity_loss")
def identity_loss(g: GraphBuilder, x: Value, *, reduction: Literal[0, 1, 2] = 1) -> Value:
    """0 is the sum, 1 the mean, and 2 no reduction."""
    return g.reduce("mean" if reduction else "sum", x, range(0 if reduction == 2 else x.rank))


@paddle_op("label_smooth")
def label_smooth(g: GraphBuilder, x: Value, prior_dist: Value | None, *, epsilon: float = 0.0) -> Value:
    prior = g.reshape(prior_dist, [-1]) if prior_dist else g.div(1, g.value(x.shape[-1], x.dtype))
    return g.add(g.mul(x, 1 - epsilon), g.mul(prior, epsilon))


derive("log_loss", "predicted labels out_grad -> predicted")
derive("hinge_loss", "logits labels out_grad -> logits")
derive("kldiv_loss", "x target out_grad -> x")
derive("identity_loss", "x out_grad -> x")
derive("label_smooth", "out_grad x=out_grad -> x")
