"""The losses that can be put on a model's output: what each takes for a label, and what it measures."""

from __future__ import annotations

from collections.abc import Callable

from oarlock.autodiff import losses
from oarlock.errors import InputError, UnsupportedError
from oarlock.immutable import immutable
from oarlock.ir import dims
from oarlock.ir.builder import GraphBuilder, normal_axis
from oarlock.ir.dims import Shape
from oarlock.ir.graph import Value
from oarlock.ir.ops.control import Check
from oarlock.ir.ops.elementwise import Cast, Elementwise
from oarlock.ir.ops.indexing import GatherElements
from oarlock.ir.ops.movement import Reshape, Transpose
from oarlock.ir.ops.reduction import ArgReduce, Scan, Softmax
from oarlock.ir.types import FLOAT32, FLOAT64, INT64

LABEL = "label"

_IGNORED = -100  # The class that stands for no label, as in Paddle and PyTorch.
_NEUTRAL = {"add": 0, "mul": 1}


@immutable
class Measured:
    loss: Value
    scores: Value
    gradient: Value  # Of the loss, by the scores.
    label_shape: Shape  # What the label must have had.
    accuracy: Value | None = None


@immutable
class Objective:
    loss: str
    class_axis: int | None = None
    blank: int = 0

    @property
    def takes_classes(self) -> bool:
        return self.loss in ("cross_entropy", "ctc")

    @property
    def has_accuracy(self) -> bool:
        return self.loss not in ("squared", "l1")

    def measure(self, g: GraphBuilder, output: Value, label: Value) -> Measured:
        return LOSSES[self.loss](g, self, g.cast(output, FLOAT64 if output.dtype == FLOAT64 else FLOAT32), label)


def check_label(g: GraphBuilder, label: Value, measured: Measured) -> None:
    """Reshaping the label has checked only its size, which would let a transposed one through."""
    shape = measured.label_shape
    if label.shape != shape and sum(size != 1 for size in shape) > 1:
        listing = ", ".join(map(str, shape))
        fits = g.elementwise("eq", g.size_tensor(label.shape), g.size_tensor(shape))
        g.emit(Check(f"input {LABEL!r} has the wrong shape: expected [{listing}], to match the output"), [fits])


@immutable
class _Logits:
    """An output as it was before its final activation, if it has one."""

    values: Value
    activation: str = ""
    axis: int | None = None  # A softmax's.


def _before_activation(g: GraphBuilder, y: Value) -> _Logits:
    """Looks back through changes of layout, and through the scaling by 1 that Paddle's exporter appends."""
    op = y.node.op if y.node else None
    if isinstance(op, Softmax):
        return _Logits(y.operands[0], "softmax", op.axis)
    if op == Elementwise("sigmoid"):
        return _Logits(y.operands[0], "sigmoid")
    if isinstance(op, Elementwise) and op.function in _NEUTRAL:
        x, other = y.operands
        if other.is_constant and other.size == 1 and other.array.item() == _NEUTRAL[op.function]:
            return _before_activation(g, x)
    if isinstance(op, Cast | Reshape | Transpose) and y.operands[0].dtype.kind == "f":
        inner = _before_activation(g, y.operands[0])
        if inner.activation:
            axis = inner.axis if inner.axis is None else _moved_axis(op, inner.values.shape, inner.axis)
            return _Logits(g.apply(op, inner.values), inner.activation, axis)
    return _Logits(y)


def _moved_axis(op: Cast | Reshape | Transpose, shape: Shape, axis: int) -> int:
    if not isinstance(op, Reshape):
        return op.perm.index(axis) if isinstance(op, Transpose) else axis
    for moved, size in enumerate(op.shape):
        if size == shape[axis] and dims.product(op.shape[moved:]) == dims.product(shape[axis:]):
            return moved
    raise UnsupportedError("the output is a softmax whose classes were reshaped into other axes")


def _logits(g: GraphBuilder, objective: Objective, output: Value, activation: str) -> _Logits:
    logits = _before_activation(g, output)
    if logits.activation not in ("", activation):
        suited = "binary_cross_entropy" if logits.activation == "sigmoid" else "cross_entropy"
        raise InputError(f"the output is a {logits.activation}, which takes the loss {suited}")
    if activation == "sigmoid":
        return logits
    axis = logits.axis if objective.class_axis is None else normal_axis(objective.class_axis, output.rank)
    if logits.axis not in (None, axis):
        raise InputError(f"the output is a softmax along axis {logits.axis}, and not {objective.class_axis}")
    if axis is None:
        axis = 1 if output.rank > 3 else normal_axis(-1, output.rank)  # Images are channels-first.
    if output.shape[axis] == 1:
        raise InputError(f"the output {output.type} has only one class, which takes the loss binary_cross_entropy")
    return _Logits(logits.values, activation, axis)


def _label_shape(label: Value, shape: Shape, axis: int) -> Shape:
    """`shape`, whose `axis` the label may leave out if its size is 1."""
    shorter = shape[:axis] + shape[axis + 1 :]
    choices = [shorter, shape] if shape and shape[axis] == 1 else [shape]
    for choice in choices:
        if len(choice) == label.rank:
            return choice
    expected = " or ".join(str(list(choice)) for choice in choices)
    raise InputError(f"input {LABEL!r} has the wrong rank: got {label.rank} axes, but expected {expected}")


def _total(g: GraphBuilder, x: Value) -> Value:
    return g.reduce("sum", x, range(x.rank))


def _mean(g: GraphBuilder, x: Value) -> Value:
    return g.reduce("mean", x, range(x.rank))


def _best(g: GraphBuilder, scores: Value, axis: int) -> Value:
    return g.reshape(g.apply(ArgReduce("max", axis), scores), scores.type.with_dim(axis, 1).shape)


def _cross_entropy(g: GraphBuilder, objective: Objective, output: Value, label: Value) -> Measured:
    logits = _logits(g, objective, output, "softmax")
    scores, axis = logits.values, logits.axis or 0
    shape = _label_shape(label, scores.type.with_dim(axis, 1).shape, axis)
    log_p = g.apply(Softmax(axis, log=True), scores)
    labels = losses.Labels.checked(g, label, log_p, axis, _IGNORED)
    count = g.maximum(_total(g, g.cast(labels.counted, scores.dtype)), 1)
    share = g.full(labels.classes.shape, g.div(1, count), scores.dtype)
    gradient = losses.cross_entropy_gradient(g, labels, g.elementwise("exp", log_p), share)
    is_right = g.elementwise("eq", _best(g, scores, axis), g.cast(labels.classes, INT64))
    loss, right = (
        _total(g, x) for x in (losses.cross_entropy(g, labels), labels.masked(g.cast(is_right, count.dtype)))
    )
    return Measured(g.div(loss, count), scores, gradient, shape, g.div(right, count))


def _binary_cross_entropy(g: GraphBuilder, objective: Objective, output: Value, label: Value) -> Measured:
    scores = _logits(g, objective, output, "sigmoid").values
    shape, target = _targets(g, label, scores)
    gradient = g.div(losses.binary_cross_entropy_gradient(g, scores, target), scores.size)
    is_right = g.elementwise("eq", g.elementwise("gt", scores, 0), g.elementwise("gt", target, 0.5))
    loss = _mean(g, losses.binary_cross_entropy(g, scores, target))
    return Measured(loss, scores, gradient, shape, _mean(g, g.cast(is_right, scores.dtype)))


def _distance(g: GraphBuilder, objective: Objective, output: Value, label: Value) -> Measured:
    shape, target = _targets(g, label, output)
    each, gradient = (losses.squared if objective.loss == "squared" else losses.l1)(g, output, target)
    return Measured(_mean(g, each), output, g.div(gradient, output.size), shape)


def _targets(g: GraphBuilder, label: Value, scores: Value) -> tuple[Shape, Value]:
    return _label_shape(label, scores.shape, scores.rank - 1), g.cast(g.reshape(label, scores.shape), scores.dtype)


def _ctc(g: GraphBuilder, objective: Objective, output: Value, label: Value) -> Measured:
    """Each row of the label is padded with negative numbers or with the blank."""
    logits = _logits(g, objective, output, "softmax")
    if output.rank != 3 or logits.axis == 0:
        raise InputError(f"it needs an output of [batch, time, classes], but that is {output.type}")
    if label.rank != 2:
        raise InputError(f"input {LABEL!r} has the wrong rank: got {label.rank} axes, but expected [batch, length]")
    scores = g.move_axis(logits.values, logits.axis or 0, 2)
    batch, time, classes = scores.shape
    if not -g.fixed(classes) <= objective.blank < g.fixed(classes):
        raise InputError(f"the blank {objective.blank} is not one of the output's {classes} classes")
    blank, label = objective.blank % g.fixed(classes), g.reshape(label, (batch, label.shape[1]))

    is_given = g.elementwise("and", g.elementwise("ge", label, 0), g.elementwise("ne", label, blank))
    lengths = g.reduce("sum", g.cast(is_given, INT64), [1], keep=True)
    is_packed = g.elementwise("eq", is_given, g.elementwise("lt", g.iota(label.shape[1]), lengths))
    g.emit(Check(f"input {LABEL!r} has a class after padding, which is a negative number or {blank}"), [is_packed])
    each, gradient = losses.ctc(g, g.move_axis(scores, 1, 0), label, g.full([batch], time, INT64), lengths, blank)
    is_right = _reads_as(g, g.squeeze(_best(g, scores, 2), [2]), label, lengths, blank)
    gradient = g.div(g.move_axis(gradient, 0, 1), batch)
    return Measured(_mean(g, each), scores, gradient, label.shape, _mean(g, g.cast(is_right, scores.dtype)))


def _reads_as(g: GraphBuilder, best: Value, label: Value, lengths: Value, blank: int) -> Value:
    """Whether each row of frames is its label, once repeats and blanks are dropped."""
    before = g.narrow(g.pad(best, [(0, 0), (1, 0)], fill=blank), 1, 0, best.shape[1])
    is_new = g.cast(g.elementwise("and", g.elementwise("ne", best, blank), g.elementwise("ne", best, before)), INT64)
    places = g.minimum(g.apply(Scan("sum", 1), is_new), label.shape[1])  # Counted from 1.
    expected = g.apply(GatherElements(1), g.pad(label, [(0, 0), (1, 0)]), places)
    matches = g.mul(is_new, g.cast(g.elementwise("eq", best, expected), INT64))
    counts = (g.elementwise("eq", g.reduce("sum", x, [1], keep=True), lengths) for x in (is_new, matches))
    return g.elementwise("and", *counts)


LOSSES: dict[str, Callable[[GraphBuilder, Objective, Value, Value], Measured]] = {
    "cross_entropy": _cross_entropy,
    "binary_cross_entropy": _binary_cross_entropy,
    "squared": _distance,
    "l1": _distance,
    "ctc": _ctc,
}
