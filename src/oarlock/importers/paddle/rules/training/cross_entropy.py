"""Losses over classes, and their gradients. A hard label is compared with a counter, never spread into a one-hot."""

import math
from typing import Literal, Self

from oarlock.errors import ShapeError
from oarlock.immutable import immutable
from oarlock.importers.paddle.registry import legacy, paddle_op, pir
from oarlock.importers.paddle.rules.common import along
from oarlock.ir.builder import GraphBuilder, normal_axis
from oarlock.ir.graph import Value
from oarlock.ir.ops.indexing import GatherElements
from oarlock.ir.ops.reduction import SoftmaxFactors
from oarlock.ir.types import FLOAT16, FLOAT32, INT32, INT64

_LEAST_SHARE = math.exp(-64)  # Paddle's softmax gives no class less than this times what it gives the likeliest.
_LOWEST_LOG = -1e20  # What Paddle takes for the logarithm of 0.


@immutable
class _Labels:
    """Hard labels for `scores`, in its shape but for one element along the axis of classes."""

    g: GraphBuilder
    scores: Value
    axis: int
    classes: Value  # Int32, and 0 where ignored.
    counted: Value

    @classmethod
    def checked(cls, g: GraphBuilder, label: Value, scores: Value, axis: int, ignore_index: int) -> Self:
        axis = normal_axis(axis, scores.rank)
        if label.dtype.kind == "f":
            raise ShapeError(f"hard labels must be integers, but are {label.type}")
        count = scores.shape[axis]
        label = g.cast(g.reshape(label, scores.type.with_dim(axis, 1).shape), INT64)
        counted = g.elementwise("ne", label, ignore_index)
        # Looking each label up among the classes fails the run on a bad one, whatever goes on to use it.
        classes = g.gather(g.iota(count, INT32), g.where(counted, label, 0), 0, wraps=False)
        return cls(g, scores, axis, classes, counted)

    def picked(self) -> Value:
        return self.g.apply(GatherElements(self.axis, wraps=False), self.scores, self.classes)

    def is_labelled(self) -> Value:
        """For each score, whether it is its label's."""
        g, shape = self.g, self.scores.shape
        return g.elementwise("eq", along(g, g.iota(shape[self.axis], INT32), self.axis, len(shape)), self.classes)

    def masked(self, x: Value) -> Value:
        """One number for each label, or 0 if that is ignored."""
        return self.g.where(self.counted, self.g.reshape(x, self.classes.shape), 0)


def _loss(
    g: GraphBuilder, p: Value, label: Value, axis: int, soft: bool, ignore_index: int, scale: Value | None = None
) -> Value:
    """With a `scale`, that and `p` are the factors of a softmax."""

    def surprise(p: Value) -> Value:
        p = g.mul(g.maximum(p, _LEAST_SHARE), scale) if scale else p
        return g.elementwise("neg", g.maximum(g.elementwise("log", p), _LOWEST_LOG))

    if soft:
        return g.reduce("sum", g.mul(label, surprise(p)), [axis], keep=True)
    labels = _Labels.checked(g, label, p, axis, ignore_index)
    return labels.masked(surprise(labels.picked()))


def _by_probability(
    g: GraphBuilder, p: Value, label: Value, dy: Value, axis: int, soft: bool, ignore_index: int
) -> Value:
    if soft:
        return g.mul(g.div(label, p), g.elementwise("neg", dy))
    labels = _Labels.checked(g, label, p, axis, ignore_index)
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
    labels = _Labels.checked(g, label, softmax, axis, ignore_index)
    return g.mul(g.where(labels.is_labelled(), g.sub(softmax, 1), softmax), labels.masked(loss_grad))


@legacy("cross_entropy cross_entropy2", "-> Y MatchX")
def cross_entropy(
    g: GraphBuilder, x: Value, label: Value, *, soft_label: bool = False, ignore_index: int = -100
) -> tuple[Value, ...]:
    """The second result is each hard label's probability, or 0 if the label is ignored."""
    results = [_loss(g, x, label, -1, soft_label, ignore_index)]
    if not soft_label:
        labels = _Labels.checked(g, label, x, -1, ignore_index)
        results.append(labels.masked(labels.picked()))
    return tuple(y if label.rank == x.rank else g.squeeze(y, [-1]) for y in results)


@legacy("cross_entropy_grad cross_entropy_grad2", "x=XShape _=MatchX -> X@GRAD")
def cross_entropy_grad(
    g: GraphBuilder, x: Value, label: Value, y_grad: Value, *, soft_label: bool = False, ignore_index: int = -100
) -> Value:
    return _by_probability(g, x, label, y_grad, -1, soft_label, ignore_index)


def _class_weights(g: GraphBuilder, labels: _Labels, weight: Value | None) -> Value:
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
    labels = _Labels.checked(g, label, x, 1, ignore_index)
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
