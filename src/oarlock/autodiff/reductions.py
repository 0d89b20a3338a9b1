"""Derivatives of the ops that work along axes."""

from __future__ import annotations

from collections.abc import Sequence

from oarlock.autodiff.registry import Applied, derivative
from oarlock.autodiff.tape import pull_back, zeros_like
from oarlock.ir import dims
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value
from oarlock.ir.ops.decoding import Viterbi
from oarlock.ir.ops.indexing import GatherElements, GatherND, ScatterElements
from oarlock.ir.ops.reduction import Accumulate, ArgReduce, Normalize, Reduce, Scan, Softmax, SoftmaxFactors, TopK


@derivative(Reduce)
def _reduce(g: GraphBuilder, op: Reduce, at: Applied, n: int) -> Value:
    x, dy = at.x, at.dy
    if op.kind in ("max", "min"):  # Every element that ties gets the whole gradient.
        return g.where(g.elementwise("eq", x, at.y), dy, 0)
    if op.kind == "prod":
        return g.mul(dy, _product_of_others(g, x, op.axes))
    return g.broadcast(dy if op.kind == "sum" else g.div(dy, dims.product(x.shape[a] for a in op.axes)), x.shape)


def _product_of_others(g: GraphBuilder, x: Value, axes: Sequence[int]) -> Value:
    is_zero = g.cast(g.elementwise("eq", x, 0), x.dtype)
    nonzero = g.add(x, is_zero)
    has_other_zero = g.elementwise("gt", g.reduce("sum", is_zero, axes, keep=True), is_zero)
    return g.where(has_other_zero, 0, g.div(g.reduce("prod", nonzero, axes, keep=True), nonzero))


@derivative(Scan)
def _scan(g: GraphBuilder, op: Scan, at: Applied, n: int) -> Value:
    def sums_to_end(z: Value) -> Value:
        return g.flip(g.apply(Scan("sum", op.axis), g.flip(z, [op.axis])), [op.axis])

    if op.kind == "sum":
        return sums_to_end(at.dy)
    is_zero = g.cast(g.elementwise("eq", at.x, 0), at.x.dtype)
    zeros = g.apply(Scan("sum", op.axis), is_zero)
    is_first_zero = g.elementwise("eq", g.mul(zeros, is_zero), 1)
    at_first_zero = sums_to_end(g.mul(at.dy, g.apply(op, g.where(is_first_zero, 1, at.x))))
    elsewhere = g.div(sums_to_end(g.mul(at.dy, at.y)), g.add(at.x, is_zero))
    return g.where(is_first_zero, at_first_zero, elsewhere)


@derivative(Accumulate)
def _accumulate(g: GraphBuilder, op: Accumulate, at: Applied, n: int) -> Value:
    """Of equal extremes, the latest gets the gradient."""
    if op.function == "logaddexp":
        return _log_sum_gradient(g, op, at)
    leads = g.where(g.elementwise("eq", at.x, at.y), _numbers(g, at.x, op.axis), 0)
    leaders = g.apply(Accumulate("maximum", op.axis), leads)
    return g.apply(ScatterElements(op.axis, "add"), zeros_like(g, at.x), leaders, at.dy)


def _log_sum_gradient(g: GraphBuilder, op: Accumulate, at: Applied) -> Value:
    """The sum of dy * exp(x - y) over later places. It is taken in logarithms, so dy is split in positive parts."""

    def later_sum(part: Value) -> Value:
        logs = g.flip(g.sub(g.elementwise("log", part), at.y), [op.axis])
        return g.elementwise("exp", g.add(at.x, g.flip(g.apply(op, logs), [op.axis])))

    size = g.reduce("mean", g.elementwise("abs", at.dy), [op.axis], keep=True)
    positive = g.add(g.maximum(at.dy, 0), g.where(g.elementwise("eq", size, 0), 1, size))
    return g.sub(later_sum(positive), later_sum(g.sub(positive, at.dy)))


def _numbers(g: GraphBuilder, x: Value, axis: int) -> Value:
    """Each element's index along an axis."""
    return g.reshape(g.iota(x.shape[axis]), (x.shape[axis], *[1] * (x.rank - 1 - axis)))


@derivative(TopK)
def _top(g: GraphBuilder, op: TopK, at: Applied, n: int) -> Value:
    return g.apply(ScatterElements(op.axis, "add"), zeros_like(g, at.x), at.results[1], at.dy)


def softmax_gradient(g: GraphBuilder, y: Value, dy: Value, axis: int, log: bool) -> Value:
    if log:
        return g.sub(dy, g.mul(g.elementwise("exp", y), g.reduce("sum", dy, [axis], keep=True)))
    return g.mul(y, g.sub(dy, g.reduce("sum", g.mul(dy, y), [axis], keep=True)))


@derivative(Softmax)
def _softmax(g: GraphBuilder, op: Softmax, at: Applied, n: int) -> Value:
    return softmax_gradient(g, at.y, at.dy, op.axis, op.log)


@derivative(SoftmaxFactors)
def _softmax_factors(g: GraphBuilder, op: SoftmaxFactors, at: Applied, n: int) -> Value:
    (weights, scale), (dweights, dscale), axis = at.results, at.gradients, at.x.rank - 1
    shifted = g.mul(g.sub(dweights, g.mul(dscale, g.mul(scale, scale))), weights)
    is_largest = g.elementwise("eq", _numbers(g, at.x, axis), g.apply(ArgReduce("max", axis), at.x))
    return g.sub(shifted, g.where(is_largest, g.reduce("sum", shifted, [axis], keep=True), 0))


@derivative(Normalize)
def _normalize(g: GraphBuilder, op: Normalize, at: Applied, n: int) -> Value:
    def mean(z: Value) -> Value:
        return g.reduce("mean", z, op.axes, keep=True)

    centred = g.sub(at.x, mean(at.x))
    inverse = g.div(1, g.elementwise("sqrt", g.add(mean(g.mul(centred, centred)), op.epsilon)))
    return g.mul(g.sub(g.sub(at.dy, mean(at.dy)), g.mul(at.y, mean(g.mul(at.dy, at.y)))), inverse)


@derivative(Viterbi)
def _viterbi(g: GraphBuilder, op: Viterbi, at: Applied, n: int) -> Value:
    """The best score is a sum along the best path."""
    (batch, time, _), paths = at.x.shape, g.unsqueeze(at.results[1], 2)
    lengths = g.reshape(at.operands[2], (batch, 1))
    firsts = g.apply(ArgReduce("max", 2), g.narrow(at.x, 1, 0, 1))  # An empty sequence still scores its first step.

    def along_paths(tape: GraphBuilder, scores: Value, transitions: Value) -> list[Value]:
        later = tape.narrow(paths, 1, 1, time - 1)
        moves = tape.apply(GatherND(), transitions, tape.concat([tape.narrow(paths, 1, 0, time - 1), later], 2))
        tags = tape.where(tape.elementwise("gt", tape.unsqueeze(lengths, 2), 0), paths, firsts)
        steps = tape.add(
            tape.squeeze(tape.apply(GatherElements(2), scores, tags), [2]), tape.pad(moves, [(0, 0), (1, 0)])
        )
        counts = tape.elementwise("lt", tape.iota(time), tape.maximum(lengths, 1))
        return [tape.reduce("sum", tape.where(counts, steps, 0), [1])]

    return pull_back(g, along_paths, at.operands[:2], [at.dy])[n]
