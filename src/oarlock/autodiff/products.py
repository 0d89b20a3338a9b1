"""Derivatives of matrix products, convolutions and linear algebra."""

from __future__ import annotations

from oarlock.autodiff.registry import Applied, derivative
from oarlock.ir import dims
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.dims import Shape
from oarlock.ir.graph import Value
from oarlock.ir.ops.linear import Conv, ConvFilterGrad, ConvTranspose, MatMul
from oarlock.ir.ops.matrices import Determinant, Inverse
from oarlock.ir.ops.movement import Transpose


def swapped(g: GraphBuilder, x: Value) -> Value:
    return x.operands[0] if _is_transposed(x) else g.move_axis(x, -1, -2)


def _is_transposed(x: Value) -> bool:
    return x.produced_by(Transpose) == Transpose((*range(x.rank - 2), x.rank - 1, x.rank - 2))


def product_for(g: GraphBuilder, operand: Value, a: Value, b: Value) -> Value:
    """`a @ b` as the gradient of `operand`. If that is a transpose, so is this, and the two will cancel."""
    if _is_transposed(operand):
        return swapped(g, g.matmul(swapped(g, b), swapped(g, a)))
    return g.matmul(a, b)


def rows_of(g: GraphBuilder, x: Value) -> Value:
    return g.reshape(x, (dims.product(x.shape[:-1]), x.shape[-1]))


@derivative(MatMul)
def _matmul(g: GraphBuilder, op: MatMul, at: Applied, n: int) -> Value:
    (a, b), dy = at.operands, at.dy
    if n == 0:
        return _shaped_like(g, product_for(g, a, dy, swapped(g, b)), a)
    if b.rank == 2:  # One product sums over the whole batch.
        a, dy = rows_of(g, a), rows_of(g, dy)
    return _shaped_like(g, product_for(g, b, swapped(g, a), dy), b)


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
    return _cropped(g, g.apply(Conv(op.strides, op.dilations, pads, op.groups), at.dy, w), lengths)


@derivative(ConvFilterGrad)
def _filter_gradient(g: GraphBuilder, op: ConvFilterGrad, at: Applied, n: int) -> Value:
    x, y = at.operands
    geometry = op.strides, op.dilations, op.pads, op.groups
    if n == 0:
        return g.apply(ConvTranspose(*geometry, x.shape[1:-1]), y, at.dy)
    return _cropped(g, g.apply(Conv(*geometry), x, at.dy), y.shape[1:-1])


def _cropped(g: GraphBuilder, image: Value, size: Shape) -> Value:
    return g.slice(image, {axis + 1: (0, length, 1) for axis, length in enumerate(size)})


def inverse_gradient(g: GraphBuilder, y: Value, dy: Value) -> Value:
    return g.elementwise("neg", g.matmul(swapped(g, y), g.matmul(dy, swapped(g, y))))


@derivative(Inverse)
def _inverse(g: GraphBuilder, op: Inverse, at: Applied, n: int) -> Value:
    return g.reshape(inverse_gradient(g, at.y, at.dy), at.x.shape)


@derivative(Determinant)
def _determinant(g: GraphBuilder, op: Determinant, at: Applied, n: int) -> Value:
    """As in Paddle, a singular matrix gets zeros."""
    y, dy = (g.reshape(z, (*at.y.shape, 1, 1)) for z in (at.y, at.dy))
    numbers = g.iota(at.x.shape[-1])
    identity = g.cast(g.elementwise("eq", g.unsqueeze(numbers, 1), numbers), at.x.dtype)
    inverse = g.apply(Inverse(), g.where(g.elementwise("eq", y, 0), identity, at.x))
    return g.reshape(g.mul(g.mul(dy, y), swapped(g, inverse)), at.x.shape)
