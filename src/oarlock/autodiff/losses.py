"""The losses' formulas, before any mean or sum, and their gradients by the scores.

The gradients are written out, since that is cheaper and rounds better than differentiating the formulas.
"""

from __future__ import annotations

from typing import Self

from oarlock.errors import ShapeError
from oarlock.immutable import immutable
from oarlock.ir import activations, flow
from oarlock.ir.builder import GraphBuilder, normal_axis
from oarlock.ir.graph import Value
from oarlock.ir.ops.control import Check
from oarlock.ir.ops.indexing import GatherElements, ScatterElements
from oarlock.ir.ops.reduction import Softmax
from oarlock.ir.types import INT32, INT64

_NEVER = -1e30  # The logarithm of 0. It is finite, so that a difference of two is a number.


@immutable
class Labels:
    """Hard labels for `scores`, in its shape but for one element along the axis of classes.

    A label is compared with a counter, never spread into a one-hot.
    """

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
        counter = g.reshape(g.iota(shape[self.axis], INT32), (shape[self.axis], *[1] * (len(shape) - self.axis - 1)))
        return g.elementwise("eq", counter, self.classes)

    def masked(self, x: Value) -> Value:
        """One number for each label, or 0 if that is ignored."""
        return self.g.where(self.counted, self.g.reshape(x, self.classes.shape), 0)


def cross_entropy(g: GraphBuilder, log_p: Labels) -> Value:
    """From labels for the logarithms of probabilities."""
    return log_p.masked(g.elementwise("neg", log_p.picked()))


def cross_entropy_gradient(g: GraphBuilder, labels: Labels, softmax: Value, dy: Value) -> Value:
    """By the logits that gave `softmax`. `dy` has a number for each label."""
    return g.mul(g.where(labels.is_labelled(), g.sub(softmax, 1), softmax), labels.masked(dy))


def binary_cross_entropy(g: GraphBuilder, logits: Value, target: Value, tail_weight: Value | None = None) -> Value:
    """Written so that no `exp` can overflow."""
    tail = activations.softplus(g, g.elementwise("neg", g.elementwise("abs", logits)))
    return g.add(g.sub(g.maximum(logits, 0), g.mul(logits, target)), g.mul(tail, tail_weight) if tail_weight else tail)


def binary_cross_entropy_gradient(g: GraphBuilder, logits: Value, target: Value) -> Value:
    return g.sub(g.elementwise("sigmoid", logits), target)


def weighted_binary_cross_entropy(g: GraphBuilder, logits: Value, target: Value, weight: Value) -> Value:
    """`weight` is that of -log(p). For one on the positive targets alone, it is 1 + (that - 1) * target."""
    surprise = activations.softplus(g, g.elementwise("neg", logits))
    return g.add(g.mul(g.sub(1, target), logits), g.mul(weight, surprise))


def binary_surprise(g: GraphBuilder, target: Value, log_yes: Value, log_no: Value) -> Value:
    """Binary cross-entropy, from the logarithms of both outcomes' probabilities."""
    return g.sub(g.mul(g.sub(target, 1), log_no), g.mul(target, log_yes))


def binary_surprise_gradient(g: GraphBuilder, p: Value, target: Value, dy: Value) -> Value:
    """By the probability of yes. It stays finite at 0 and 1."""
    return g.div(g.mul(dy, g.sub(p, target)), g.maximum(g.mul(p, g.sub(1, p)), 1e-12))


def huber(g: GraphBuilder, gap: Value, delta: float) -> Value:
    inner = g.clip(gap, -delta, delta)
    return g.mul(inner, g.sub(gap, g.mul(inner, 0.5)))


def divergence(g: GraphBuilder, log_p: Value, target: Value) -> Value:
    """Kullback and Leibler's."""
    return g.where(g.elementwise("gt", target, 0), g.mul(target, g.sub(g.elementwise("log", target), log_p)), 0)


def squared(g: GraphBuilder, x: Value, target: Value) -> tuple[Value, Value]:
    """The loss and its gradient."""
    gap = g.sub(x, target)
    return g.mul(gap, gap), g.mul(gap, 2)


def l1(g: GraphBuilder, x: Value, target: Value) -> tuple[Value, Value]:
    """The loss and its gradient."""
    gap = g.sub(x, target)
    return g.elementwise("abs", gap), g.elementwise("sign", gap)


def ctc(
    g: GraphBuilder, logits: Value, label: Value, logits_length: Value, label_length: Value, blank: int
) -> tuple[Value, Value]:
    """Connectionist temporal classification of logits [time, batch, classes]: a column of losses, and their gradient.

    Both are 0 for a row that has too few frames for its labels.
    """
    return ctc_of_logarithms(g, g.apply(Softmax(2, log=True), logits), label, logits_length, label_length, blank, 0)


def ctc_of_logarithms(
    g: GraphBuilder, log_p: Value, label: Value, length: Value, label_length: Value, blank: int, impossible: float
) -> tuple[Value, Value]:
    """The gradient is by the logits that gave `log_p`. `impossible` is the loss of a row with too few frames.

    A path goes through a row's labels, with a blank on each side of each one. These are its states.
    """
    (time, batch, _), longest = log_p.shape, label.shape[1]
    frames, labels = _lengths(g, length, log_p, 0), _lengths(g, label_length, label, 1)
    given = g.where(g.elementwise("lt", g.iota(longest), labels), g.cast(label, INT64), blank)
    pairs = g.pad(g.unsqueeze(given, 2), [(0, 0), (0, 0), (1, 0)], fill=blank)
    states = g.pad(g.reshape(pairs, (batch, 2 * longest)), [(0, 0), (0, 1)], fill=blank)
    classes = g.broadcast(states, (time, *states.shape))
    emitted = g.maximum(g.apply(GatherElements(2, wraps=False), log_p, classes), _NEVER)
    is_frame = g.elementwise("lt", g.reshape(g.iota(time), (time, 1, 1)), frames)

    up_to = _paths(g, emitted, is_frame, states, g.full(labels.shape, 0, INT64))
    mirrored = g.flip(emitted, [0, 2]), g.flip(is_frame, [0]), g.flip(states, [1])
    from_on = g.flip(_paths(g, *mirrored, g.mul(g.sub(longest, labels), 2)), [0, 2])
    through = g.where(is_frame, g.sub(g.add(up_to, from_on), emitted), _NEVER)
    total = _log_sum(g, g.squeeze(g.narrow(through, 0, 0, 1), [0]), 1)

    is_possible = g.elementwise("gt", total, _NEVER / 2)
    against = g.elementwise("neg", g.elementwise("exp", g.sub(through, total)))
    gradient = g.apply(ScatterElements(2, "add"), g.elementwise("exp", log_p), classes, against)
    loss = g.where(is_possible, g.elementwise("neg", total), impossible)
    return loss, g.where(g.elementwise("and", is_frame, is_possible), gradient, 0)


def _lengths(g: GraphBuilder, lengths: Value, padded: Value, axis: int) -> Value:
    """As a column. `padded` has its rows along the other of its first two axes."""
    column = g.reshape(g.cast(lengths, INT64), (padded.shape[1 - axis], 1))
    fits = g.elementwise("eq", column, g.clip(column, 0, g.size_tensor(padded.shape[axis])))
    g.emit(Check("a sequence's length is negative, or more than its padded length"), [fits])
    return column


def _paths(g: GraphBuilder, emitted: Value, is_frame: Value, states: Value, start: Value) -> Value:
    """[time, batch, states]: the log probability of all paths from the state `start` that are there at that time."""
    time, _, count = emitted.shape
    may_skip = g.elementwise("ne", states, _shifted(g, states, 2))  # Only the blank between two different labels.

    def step(region: GraphBuilder, state: flow.Values) -> tuple[Value, flow.Values]:
        t, before, history = state
        assert t and before
        advancing = _shifted(region, before, 1, _NEVER)
        skipping = region.where(may_skip, _shifted(region, before, 2, _NEVER), _NEVER)
        arriving = region.squeeze(_log_sum(region, region.stack([before, advancing, skipping], 0), 0), [0])
        after = region.where(region.gather(is_frame, t, 0), region.add(arriving, region.gather(emitted, t, 0)), before)
        following = region.add(t, 1)
        return region.elementwise("lt", following, time), [following, after, flow.list_write(region, history, t, after)]

    first = g.where(g.elementwise("eq", g.iota(count), start), g.constant(0, emitted.dtype), _NEVER)
    zero = g.constant(0, INT64)
    *_, history = flow.loop(g, g.elementwise("lt", zero, time), [zero, first, None], step)
    return g.reshape(flow.list_join(g, history, 0, stack=True), emitted.shape) if history else emitted


def _shifted(g: GraphBuilder, x: Value, by: int, fill: float = 0) -> Value:
    return g.narrow(g.pad(x, [(0, 0), (by, 0)], fill=fill), 1, 0, x.shape[1])


def _log_sum(g: GraphBuilder, logs: Value, axis: int) -> Value:
    largest = g.reduce("max", logs, [axis], keep=True)
    shares = g.elementwise("exp", g.sub(logs, largest))
    return g.add(g.elementwise("log", g.reduce("sum", shares, [axis], keep=True)), largest)
