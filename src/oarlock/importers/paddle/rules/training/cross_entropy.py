"""Losses over classes, and their gradients."""

import math
from typing import Literal

from oarlock.autodiff.losses import Labels, cross_entropy_gradient
from oarlock.importers.paddle.registry import legacy, paddle_op, pir
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value
from oarlock.ir.ops.reduction import SoftmaxFactors
from oarlock.ir.types import FLOAT16, FLOAT32, INT32

_LEAST_SHARE = math.exp(-64)  # Paddle's softmax gives no class less than this times what it gives the likeliest.
_LOWEST_LOG = -1e20  # What Paddle takes for the logarithm of 0.


def _loss(
    g: GraphBuilder, p: Value, label: Value, axis: int, soft: bool, ignore_index: int, scale: Value | None = None
) -> Value:
    """With a `scale`, that and `p` are the factors of a softmax."""

    def surprise(p: Value) -> Value:
        p = g.mul(g.maximum(p, _LEAST_SHARE), scale) if scale else p
        return g.elementwise("neg", g.maximum(g.elementwise("log", p), _LOWEST_LOG))

    if soft:
        return g.reduce("sum", g.mul(label, surprise(p)), [axis], keep=True)
    labels = Labels.checked(g, label, p, axis, ignore_index)
    return labels.masked(surprise(labels.picked()))


def _by_probability(
    g: GraphBuilder, p: Value, label: Value, dy: Value, axis: int, soft: bool, ignore_index: int
) -> Value:
    if soft:
        return g.mul(g.div(label, p), g.elementwise("neg", dy))
    labels = Labels.checked(g, label, p, axis, ignore_index)
    slope = g.div(g.elementwise("neg", g.reshape(dy, labels.classes.shape)), labels.picked())
    return g.where(labels.is_labelled(), labels.masked(slope), 0)


@legacy("softmax_with_cross_entropy", "_=numeric_stable_mode -> Softmax Loss")
@pir("cross_entropy_with_softmax", "_=numeric_stable_mode")
def softmax_cross_entropy(
    g: GraphBuilder,
    logits: Value,
    label: Value,
    *,
    soft_label: bool = False,
    use_softmax: bool = True,
    ignore_index: int = -100,
    axis: int = -1,
) -> tuple[Value, Value]:
    if not use_softmax:
        return logits, _loss(g, logits, label, axis, soft_label, ignore_index)
    dtype = FLOAT32 if logits.dtype == FLOAT16 else logits.dtype
    rows, label = g.move_axis(g.cast(logits, dtype), axis, -1), g.cast(label, dtype) if soft_label else label
    weights, scale = (g.move_axis(factor, -1, axis) for factor in g.apply_all(SoftmaxFactors(), rows))
    loss = _loss(g, weights, label, axis, soft_label, ignore_index, scale)
    return g.cast(g.mul(weights, scale), logits.dtype), g.cast(loss, logits.dtype)


@legacy("softmax_with_cross_entropy_grad", "_=numeric_stable_mode|Loss -> Logits@GRAD")
@pir("cross_entropy_with_softmax_grad", "_=numeric_stable_mode")
def softmax_cross_entropy_grad(
    g: GraphBuilder,
    label: Value,
    softmax: Value,
    loss_grad: Value,
    *,
    soft_label: bool = False,
    use_softmax: bool = True,
    ignore_index: int = -100,
    axis: int = -1,
) -> Value:
    if not use_softmax:
        return _by_probability(g, softmax, label, loss_grad, axis, soft_label, ignore_index)
    if soft_label:
        return g.mul(g.sub(softmax, label), loss_grad)
    return cross_entropy_gradient(g, Labels.checked(g, label, softmax, axis, ignore_index), softmax, loss_grad)


@legacy("cross_entropy cross_entropy2", "-> Y MatchX")
def cross_entropy(
    g: GraphBuilder, x: Value, label: Value, *, soft_label: bool = False, ignore_index: int = -100
) -> tuple[Value, ...]:
    """The second result is each hard label's probability, or 0 if the label is ignored."""
    results = [_loss(g, x, label, -1, soft_label, ignore_index)]
    if not soft_label:
        labels = Labels.checked(g, label, x, -1, ignore_index)
        results.append(labels.masked(labels.picked()))
    return tuple(y if label.rank == x.rank else g.squeeze(y, [-1]) for y in results)


@legacy("cross_entropy_grad cross_entropy_grad2", "x=XShape _=MatchX -> X@GRAD")
def cross_entropy_grad(
    g: GraphBuilder, x: Value, label: Value, y_grad: Value, *, soft_label: bool = False, ignore_index: int = -100
) -> Value:
    return _by_probability(g, x, label, y_grad, -1, soft_label, ignore_index)


def _class_weights(g: GraphBuilder, labels: Labels, weight: Value | None) -> Value:
    return labels.masked(
        g.gather(weight, labels.classes, 0) if weight else g.full(labels.classes.shape, 1, labels.scores.dtype)
    )


def _over_total(g: GraphBuilder, x: Value, total: Value) -> Value:
    return g.div(x, g.where(g.elementwise("eq", total, 0), 1, total))


@paddle_op("nll_loss", "-> Out Total_weight")
def nll_loss(
    g: GraphBuilder,
    x: Value,
    label: Value,
    weight: Value | None,
    *,
    ignore_index: int = -100,
    reduction: Literal["none", "mean", "sum"] = "mean",
) -> tuple[Value, Value]:
    labels = Labels.checked(g, label, x, 1, ignore_index)
    weights = _class_weights(g, labels, weight)
    losses, total = (
        labels.masked(g.mul(g.elementwise("neg", labels.picked()), weights)),
        g.reduce("sum", weights, range(x.rank)),
    )
    if reduction == "none":
        return g.squeeze(losses, [1]), g.full((), 0, x.dtype)
    loss = g.reduce("sum", losses, range(x.rank))
    return _over_total(g, loss, total) if reduction == "mean" else loss, total


@paddle_op("accuracy", "_ indices label _=Out -> Accuracy Correct Total")
def accuracy(g: GraphBuilder, indices: Value, label: Value) -> tuple[Value, Value, Value]:
    """The share of rows whose label is among their `indices`, their number, and the number of all rows."""
    rows = indices.shape[0]
    hits = g.reduce("max", g.elementwise("eq", indices, g.cast(g.reshape(label, (rows, 1)), indices.dtype)), [1])
    correct, total = g.reduce("sum", g.cast(hits, INT32), [0]), g.size_tensor(rows, INT32)
    return _over_total(g, g.cast(correct, "float32"), g.cast(total, "float32")), correct, total
