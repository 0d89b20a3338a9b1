"""Derivatives of matrix products, image ops and recurrent layers."""

from __future__ import annotations

import functools
import itertools

from oarlock.autodiff.registry import Applied, derivative
from oarlock.autodiff.tape import pull_back
from oarlock.ir import dims
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value
from oarlock.ir.ops.gradients import MaxPoolGrad, RecurrentGrad, ResampleGrad
from oarlock.ir.ops.linear import Conv, ConvFilterGrad, ConvTranspose, MatMul
from oarlock.ir.ops.movement import Transpose
from oarlock.ir.ops.pooling import AdaptivePool, Pool
from oarlock.ir.ops.recurrent import Recurrent
from oarlock.ir.ops.resize import Resize
from oarlock.ir.ops.sampling import Sample
from oarlock.ir.types import INT64


def _swapped(g: GraphBuilder, x: Value) -> Value:
    return x.operands[0] if _is_swapped(x) else g.move_axis(x, -1, -2)


def _is_swapped(x: Value) -> bool:
    return x.produced_by(Transpose) == Transpose((*range(x.rank - 2), x.rank - 1, x.rank - 2))


def _product_for(g: GraphBuilder, operand: Value, a: Value, b: Value) -> Value:
    """`a @ b` as the gradient of `operand`. If that is a transpose, so is this, and the two will cancel."""
    if _is_swapped(operand):
        return _swapped(g, g.matmul(_swapped(g, b), _swapped(g, a)))
    return g.matmul(a, b)


def _rows(g: GraphBuilder, x: Value) -> Value:
    return g.reshape(x, (dims.product(x.shape[:-1]), x.shape[-1]))


@derivative(MatMul)
def _matmul(g: GraphBuilder, op: MatMul, at: Applied, n: int) -> Value:
    (a, b), dy = at.operands, at.dy
    if n == 0:
        return _shaped_like(g, _product_for(g, a, dy, _swapped(g, b)), a)
    if b.rank == 2:  # One product sums over the whole batch.
        a, dy = _rows(g, a), _rows(g, dy)
    return _shaped_like(g, _product_for(g, b, _swapped(g, a), dy), b)


def _shaped_like(g: GraphBuilder, gradient: Value, matrices: Value) -> Value:
    """Gives equal sizes one name."""
    return g.reshape(gradient, (*gradient.shape[:-2], *matrices.shape[-2:]))


@derivative(Conv)
def _conv(g: GraphBuilder, op: Conv, at: Applied, n: int) -> Value:
    x, w = at.operands
    geometry = op.strides, op.dilations, op.pads, op.groups
    if n == 0:
        return g.apply(ConvTranspose(*geometry, x.shape[1:-1]), at.dy, w)
    return g.apply(ConvFilterGrad(*geometry, tuple(map(g.fixed, w.shape[:-2]))), x, at.dy)


@derivative(ConvTranspose)
def _conv_transpose(g: GraphBuilder, op: ConvTranspose, at: Applied, n: int) -> Value:
    x, w = at.operands
    window, lengths = tuple(map(g.fixed, w.shape[:-2])), x.shape[1:-1]
    reaches = ((length - 1) * s + (k - 1) * d + 1 for length, k, s, d in zip(lengths, window, op.strides, op.dilations))
    pads = tuple((pad, dims.maximum(reach - pad - size, 0)) for (pad, _), reach, size in zip(op.pads, reaches, op.size))
    if n == 1:
        return g.apply(ConvFilterGrad(op.strides, op.dilations, pads, op.groups, window), at.dy, x)
    dx = g.apply(Conv(op.strides, op.dilations, pads, op.groups), at.dy, w)
    return g.slice(dx, {axis + 1: (0, length, 1) for axis, length in enumerate(lengths)})


@derivative(Pool, AdaptivePool, Resize)
def _resample(g: GraphBuilder, op: Pool | AdaptivePool | Resize, at: Applied, n: int) -> Value:
    if isinstance(op, Resize) or op.kind == "mean":
        return g.apply(ResampleGrad(op, at.x.shape[1:-1]), at.dy)
    return g.apply(MaxPoolGrad(op), at.x, at.dy)


@derivative(Sample)
def _sample(g: GraphBuilder, op: Sample, at: Applied, n: int) -> Value:
    return pull_back(g, lambda tape, x, places: [_sampled_by_gathers(tape, op, x, places)], at.operands, [at.dy])[n]


def _sampled_by_gathers(g: GraphBuilder, op: Sample, x: Value, places: Value) -> Value:
    batch, *sizes, _ = x.shape
    is_linear = op.mode == "linear"
    coordinates = g.split(places, places.rank - 1, [1] * len(sizes))[::-1]
    shares = []
    for corner in itertools.product(range(1 + is_linear), repeat=len(sizes)):
        row, weight = g.reshape(g.iota(batch), (batch, *[1] * (places.rank - 1))), g.constant(1, x.dtype)
        for place, size, offset in zip(coordinates, sizes, corner):
            first = g.elementwise("floor" if is_linear else "rint", place)
            pixel, fraction = g.add(first, offset), g.sub(place, first)
            inside = g.elementwise("and", g.elementwise("ge", pixel, 0), g.elementwise("lt", pixel, size))
            row = g.add(g.mul(row, size), g.cast(g.where(inside, pixel, 0), INT64))
            nearness = (fraction if offset else g.sub(1, fraction)) if is_linear else 1
            weight = g.where(inside, g.mul(weight, nearness), 0)
        shares.append(g.mul(g.gather(_rows(g, x), g.squeeze(row, [-1]), 0), weight))
    return functools.reduce(g.add, shares)


@derivative(Recurrent)
def _recurrent(g: GraphBuilder, op: Recurrent, at: Applied, n: int) -> Value:
    """The forward pass keeps only its outputs. From those, one large product gives every step's gates again."""
    x, w, bias, lengths, *first = at.operands
    before = _states_before(g, op, at.y, first[0], lengths)
    recurred = g.add(g.matmul(before, w), bias)
    operands = x, before, recurred, _swapped(g, w), lengths, at.dy, *first, *at.gradients[1:]
    dx, drecurred, *dfirst = g.apply_all(RecurrentGrad(op), *operands)
    if n == 1:
        return _product_for(g, w, _swapped(g, _rows(g, before)), _rows(g, drecurred))
    return dx if n == 0 else drecurred if n == 2 else g.reshape(dfirst[n - 4], first[n - 4].shape)


def _states_before(g: GraphBuilder, op: Recurrent, y: Value, first: Value, lengths: Value) -> Value:
    """The h that each step starts from. Past a row's length it does not matter."""
    time, first = y.shape[0], g.reshape(first, (1, *y.shape[1:]))
    if not op.reverse:
        return g.narrow(g.concat([first, y], 0), 0, 0, time)
    following = g.reshape(g.add(g.iota(time, lengths.dtype), 1), (time, 1, 1))
    has_following = g.elementwise("lt", following, g.reshape(lengths, (y.shape[1], 1)))
    return g.where(has_following, g.narrow(g.concat([y, first], 0), 0, 1, time), first)
