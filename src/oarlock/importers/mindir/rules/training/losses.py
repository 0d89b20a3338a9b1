"""Losses, and their gradients."""

import math
from typing import Any

from oarlock.autodiff import losses
from oarlock.autodiff.losses import Labels
from oarlock.errors import UnsupportedError
from oarlock.importers.mindir.arguments import Option, option
from oarlock.importers.mindir.registry import mindir_op
from oarlock.importers.mindir.rules.training.deriving import derive
from oarlock.ir import activations
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value
from oarlock.ir.ops.indexing import ScatterND
from oarlock.ir.ops.reduction import Softmax
from oarlock.ir.types import INT64

_NONE_IGNORED = -(2**63)


def _kind(reduction: Option) -> str:
    return option(reduction, "sum", "mean", "none")


def _reduced(g: GraphBuilder, x: Value, reduction: Option) -> Value:
    kind = _kind(reduction)
    return x if kind == "none" else g.reduce("sum" if kind == "sum" else "mean", x, range(x.rank))


# Among classes


@mindir_op("SoftmaxCrossEntropyWithLogits")
def soft_cross_entropy(g: GraphBuilder, logits: Value, target: Value) -> tuple[Value, Value]:
    """Each row's loss, and its gradient if the targets add up to 1."""
    loss = g.reduce("sum", g.mul(g.apply(Softmax(1, log=True), logits), target), [1])
    return g.elementwise("neg", loss), g.sub(g.apply(Softmax(1), logits), target)


@mindir_op("SparseSoftmaxCrossEntropyWithLogitsV2")
def cross_entropy(g: GraphBuilder, logits: Value, label: Value) -> tuple[Value, Value]:
    """Each row's loss, and its gradient."""
    labels = Labels.checked(g, label, g.apply(Softmax(1, log=True), logits), 1, _NONE_IGNORED)
    ones = g.full(label.shape, 1, logits.dtype)
    gradient = losses.cross_entropy_gradient(g, labels, g.apply(Softmax(1), logits), ones)
    return g.squeeze(losses.cross_entropy(g, labels), [1]), gradient


@mindir_op("SparseSoftmaxCrossEntropyWithLogits", ignores="sens")
def mean_cross_entropy(g: GraphBuilder, logits: Value, label: Value, is_grad: bool = False) -> Value:
    loss, gradient = cross_entropy(g, logits, label)
    return g.div(gradient, logits.shape[0]) if is_grad else g.reduce("mean", loss, [0])


@mindir_op("NLLLoss NLLLoss2d")
def negative_log_likelihood(
    g: GraphBuilder, log_p: Value, label: Value, weight: Value, reduction: Option = "mean", ignore_index: int = -100
) -> tuple[Value, Value]:
    """Also the total weight of the labels, by which a mean divides."""
    labels = Labels.checked(g, label, log_p, 1, ignore_index)
    weights = labels.masked(g.gather(g.cast(weight, log_p.dtype), labels.classes, 0))
    each, total = g.reshape(g.mul(losses.cross_entropy(g, labels), weights), label.shape), _reduced(g, weights, "sum")
    return g.div(_reduced(g, each, "sum"), total) if _kind(reduction) == "mean" else _reduced(g, each, reduction), total


derive("NLLLossGrad", "NLLLoss", "log_p dy label weight _ -> log_p")
derive("NLLLoss2dGrad", "NLLLoss", "dy log_p label weight reduction ignore_index _ -> log_p")


@mindir_op("CTCLossV2")
def ctc(
    g: GraphBuilder,
    log_p: Value,
    label: Value,
    length: Value,
    label_length: Value,
    blank: int = 0,
    reduction: Option = "none",
    zero_infinity: bool = False,
) -> tuple[Value]:
    """`nn.CTCLoss` does the reduction, and leaves out the infinite losses, with other operators."""
    option(reduction, "", "", "none")
    return (g.squeeze(losses.ctc_of_logarithms(g, log_p, label, length, label_length, blank, math.inf)[0], [1]),)


@mindir_op("CTCLossV2Grad", ignores="reduction zero_infinity")
def ctc_grad(
    g: GraphBuilder,
    dy: Value,
    log_p: Value,
    label: Value,
    length: Value,
    label_length: Value,
    loss: Any,
    paths: Any,
    blank: int = 0,
) -> Value:
    _, gradient = losses.ctc_of_logarithms(g, log_p, label, length, label_length, blank, math.inf)
    return g.mul(gradient, g.reshape(dy, (dy.size, 1)))


@mindir_op("CTCLoss")
def ctc_of_sparse_labels(
    g: GraphBuilder,
    logits: Value,
    places: Value,
    classes: Value,
    length: Value,
    preprocess_collapse_repeated: bool = False,
    ctc_merge_repeated: bool = True,
    ignore_longer_outputs_than_inputs: bool = False,
) -> tuple[Value, Value]:
    """Each row's loss, and its gradient. A label's place is [row, position], and the last class is the blank."""
    if preprocess_collapse_repeated or not ctc_merge_repeated or ignore_longer_outputs_than_inputs:
        raise UnsupportedError("only the default ways with repeated labels and with long ones are supported")
    (time, batch, count), ones = logits.shape, g.full(classes.shape, 1, INT64)
    label = g.apply(ScatterND(), g.full((batch, time), 0, classes.dtype), places, classes)
    label_length = g.apply(ScatterND("add"), g.full([batch], 0, INT64), g.narrow(places, 1, 0, 1), ones)
    log_p = g.apply(Softmax(2, log=True), logits)
    loss, gradient = losses.ctc_of_logarithms(g, log_p, label, length, label_length, g.fixed(count) - 1, math.inf)
    return g.squeeze(loss, [1]), gradient


# Element by element


@mindir_op("SigmoidCrossEntropyWithLogits")
def sigmoid_cross_entropy(g: GraphBuilder, logits: Value, target: Value) -> Value:
    return losses.binary_cross_entropy(g, logits, target)


@mindir_op("SigmoidCrossEntropyWithLogitsGrad")
def sigmoid_cross_entropy_grad(g: GraphBuilder, logits: Value, target: Value, dy: Value) -> Value:
    return g.mul(losses.binary_cross_entropy_gradient(g, logits, target), dy)


@mindir_op("BCEWithLogitsLoss")
def weighted_sigmoid_cross_entropy(
    g: GraphBuilder,
    logits: Value,
    target: Value,
    weight: Value | None = None,
    pos_weight: Value | None = None,
    reduction: Option = "mean",
) -> Value:
    target = g.cast(target, logits.dtype)
    weight, pos_weight = (g.cast(x or g.constant(1), logits.dtype) for x in (weight, pos_weight))
    each = losses.weighted_binary_cross_entropy(g, logits, target, g.add(g.mul(g.sub(pos_weight, 1), target), 1))
    return _reduced(g, g.mul(each, weight), reduction)


derive("BinaryCrossEntropyWithLogitsBackward", "BCEWithLogitsLoss", "dy logits target -> logits")


@mindir_op("BinaryCrossEntropy")
def binary_cross_entropy(
    g: GraphBuilder, p: Value, target: Value, weight: Value | None = None, reduction: Option = "mean"
) -> Value:
    each = losses.binary_surprise(g, target, *(g.elementwise("log", g.add(x, 1e-12)) for x in (p, g.sub(1, p))))
    return _reduced(g, g.mul(each, weight or 1), reduction)


@mindir_op("BinaryCrossEntropyGrad")
def binary_cross_entropy_grad(
    g: GraphBuilder, p: Value, target: Value, dy: Value, weight: Value | None = None, reduction: Option = "mean"
) -> Value:
    share = g.div(dy, p.size) if _kind(reduction) == "mean" else dy
    return losses.binary_surprise_gradient(g, p, target, g.mul(share, weight or 1))


@mindir_op("SmoothL1Loss", ignores="sigma")
def smooth_l1(g: GraphBuilder, x: Value, target: Value, beta: float = 1.0, reduction: Option = "none") -> Value:
    each = g.div(losses.huber(g, g.sub(x, target), beta), beta) if beta else losses.l1(g, x, target)[0]
    return _reduced(g, each, reduction)


@mindir_op("MSELossExt")
def squared(g: GraphBuilder, x: Value, target: Value, reduction: Option = "mean") -> Value:
    return _reduced(g, losses.squared(g, x, target)[0], reduction)


@mindir_op("L1LossExt")
def l1(g: GraphBuilder, x: Value, target: Value, reduction: Option = "mean") -> Value:
    return _reduced(g, losses.l1(g, x, target)[0], reduction)


@mindir_op("SoftMarginLoss")
def soft_margin(g: GraphBuilder, x: Value, target: Value, reduction: Option = "mean") -> Value:
    return _reduced(g, activations.softplus(g, g.elementwise("neg", g.mul(x, target))), reduction)


@mindir_op("KLDivLoss")
def divergence(g: GraphBuilder, x: Value, target: Value, reduction: Option = "mean") -> Value:
    each = losses.divergence(g, x, target)
    return g.div(_reduced(g, each, "sum"), x.shape[0]) if reduction == "batchmean" else _reduced(g, each, reduction)


@mindir_op("L2Loss")
def half_squared_norm(g: GraphBuilder, x: Value) -> Value:
    return g.mul(_reduced(g, g.mul(x, x), "sum"), 0.5)


derive("SmoothL1LossGrad", "SmoothL1Loss", "x target dy -> x")
derive("MSELossGradExt", "MSELossExt", "dy x target -> x")
derive("L1LossBackwardExt", "L1LossExt", "dy x target -> x")
derive("SoftMarginLossGrad", "SoftMarginLoss", "x target dy -> x")
derive("KLDivLossGrad", "KLDivLoss", "dy x target -> x")
