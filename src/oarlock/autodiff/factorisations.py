"""Derivatives of matrix factorisations. Those of symmetric matrices hold for changes that keep them symmetric."""

from __future__ import annotations

import functools

from oarlock.autodiff.products import swapped
from oarlock.autodiff.registry import Applied, derivative
from oarlock.autodiff.tape import zeros_like
from oarlock.errors import UnsupportedError
from oarlock.ir import dims
from oarlock.ir.builder import GraphBuilder, Operand
from oarlock.ir.dims import Dim
from oarlock.ir.graph import Value
from oarlock.ir.ops.factorisations import LU, QR, SVD, Cholesky, Eigh, LogDeterminant, RowOrder
from oarlock.ir.ops.indexing import ScatterElements
from oarlock.ir.ops.matrices import Inverse


def _product(g: GraphBuilder, *matrices: Value) -> Value:
    return functools.reduce(g.matmul, matrices)


def _where(g: GraphBuilder, test: str, x: Value, otherwise: Operand = 0) -> Value:
    """`x` where its row's number passes a test against its column's, such as "ge" for the lower triangle."""
    rows, columns = g.unsqueeze(g.iota(x.shape[-2]), 1), g.iota(x.shape[-1])
    return g.where(g.elementwise(test, rows, columns), x, otherwise)


def _inverse_transposed(g: GraphBuilder, x: Value) -> Value:
    return swapped(g, g.apply(Inverse(), x))


def _over_gaps(g: GraphBuilder, x: Value, values: Value) -> Value:
    """x[i, j] / (values[j] - values[i]), and 0 on the diagonal."""
    gaps = g.sub(g.unsqueeze(values, -2), g.unsqueeze(values, -1))
    return _where(g, "ne", g.div(x, _where(g, "ne", gaps, 1)))


def cholesky_gradient(g: GraphBuilder, lower: Value, dy: Value) -> Value:
    inner, outer = _where(g, "ge", g.matmul(swapped(g, lower), dy)), _inverse_transposed(g, lower)
    mirrored = g.add(inner, swapped(g, _where(g, "gt", inner)))
    return g.mul(_product(g, outer, mirrored, swapped(g, outer)), 0.5)


@derivative(Cholesky)
def _cholesky(g: GraphBuilder, op: Cholesky, at: Applied, n: int) -> Value:
    return g.reshape(cholesky_gradient(g, at.y, at.dy), at.x.shape)


def eigen_gradient(
    g: GraphBuilder, vectors: Value, dvalues: Value, values: Value | None = None, dvectors: Value | None = None
) -> Value:
    """Without a gradient of the vectors, eigenvalues may repeat."""
    scaled = g.mul(vectors, g.unsqueeze(dvalues, -2))
    if values and dvectors:
        inner = g.matmul(swapped(g, vectors), dvectors)
        turning = _over_gaps(g, g.mul(g.sub(inner, swapped(g, inner)), 0.5), values)
        scaled = g.add(scaled, g.matmul(vectors, turning))
    return g.matmul(scaled, swapped(g, vectors))


@derivative(Eigh)
def _eigh(g: GraphBuilder, op: Eigh, at: Applied, n: int) -> Value:
    (values, vectors), dvectors = at.results, at.gradients[1] if at.has_gradient[1] else None
    return g.reshape(eigen_gradient(g, vectors, at.dy, values, dvectors), at.x.shape)


@derivative(LogDeterminant)
def _log_determinant(g: GraphBuilder, op: LogDeterminant, at: Applied, n: int) -> Value:
    dlog = g.reshape(at.gradients[1], (*at.y.shape, 1, 1))
    return g.reshape(g.mul(dlog, _inverse_transposed(g, at.x)), at.x.shape)


@derivative(QR)
def _qr(g: GraphBuilder, op: QR, at: Applied, n: int) -> Value:
    """The columns of a wide matrix that come after its first square do not change Q."""
    (q, r), (dq, dr), (rows, columns) = at.results, at.gradients, at.x.shape[-2:]
    side = dims.minimum(rows, columns)
    if op.full and side != rows:
        raise UnsupportedError("the complete Q of a tall matrix is not unique, so it has no gradient")
    (square, _), (dsquare, drest), (_, rest) = (
        g.split(z, -1, [side, columns - side]) for z in (r, _where(g, "le", dr), at.x)
    )
    if columns != side:
        dq = g.add(dq, g.matmul(rest, swapped(g, drest)))
    mixed = g.sub(g.matmul(square, swapped(g, dsquare)), g.matmul(swapped(g, dq), q))
    dx = g.matmul(g.add(dq, g.matmul(q, _where(g, "ge", mixed, swapped(g, mixed)))), _inverse_transposed(g, square))
    return g.reshape(dx if columns == side else g.concat([dx, g.matmul(q, drest)], -1), at.x.shape)


@derivative(SVD)
def _svd(g: GraphBuilder, op: SVD, at: Applied, n: int) -> Value:
    """As in the frameworks, the vectors that have no singular value count as constants."""
    (u, s, vh), (du, ds, dvh) = at.results, at.gradients
    u, du, v, dv = (g.narrow(z, -1, 0, s.shape[-1]) for z in (u, du, swapped(g, vh), swapped(g, dvh)))

    def by_vectors(own: Value, down: Value, other: Value) -> Value:
        inner, sizes = g.matmul(swapped(g, own), down), g.unsqueeze(s, -2)
        turning = g.matmul(own, g.mul(_over_gaps(g, g.sub(inner, swapped(g, inner)), g.mul(s, s)), sizes))
        if own.shape[-2] != own.shape[-1]:
            turning = g.add(turning, g.div(g.sub(down, g.matmul(own, inner)), sizes))
        return g.matmul(turning, swapped(g, other))

    dx = g.matmul(g.mul(u, g.unsqueeze(ds, -2)), swapped(g, v))
    dx = g.add(dx, by_vectors(u, du, v)) if at.has_gradient[0] else dx
    dx = g.add(dx, swapped(g, by_vectors(v, dv, u))) if at.has_gradient[2] else dx
    return g.reshape(dx, at.x.shape)


@derivative(LU)
def _lu(g: GraphBuilder, op: LU, at: Applied, n: int) -> Value:
    """Both triangles are filled out to squares with the identity, so one formula serves every shape."""
    rows, columns = at.x.shape[-2:]

    def square(x: Value, side: Dim) -> Value:
        kept = [dims.minimum(length, side) for length in x.shape[-2:]]
        cut = g.slice(x, {-2: (0, kept[0], 1), -1: (0, kept[1], 1)})
        return g.pad(cut, [*[(0, 0)] * (x.rank - 2), *((0, side - length) for length in kept)])

    lower = _where(g, "ne", square(_where(g, "gt", at.y), rows), 1)
    upper = square(_where(g, "le", at.y), columns)
    is_added = g.unsqueeze(g.elementwise("ge", g.iota(columns), rows), 1)
    upper = _where(g, "ne", upper, g.where(is_added, 1, upper))
    by_lower = g.matmul(swapped(g, lower), _where(g, "gt", at.dy))
    by_upper = g.matmul(_where(g, "le", at.dy), swapped(g, upper))
    inner = _where(g, "gt", by_lower, by_upper)
    dx = g.reshape(_product(g, _inverse_transposed(g, lower), inner, _inverse_transposed(g, upper)), at.x.shape)
    order = g.broadcast(g.unsqueeze(g.apply(RowOrder(rows), at.results[1]), -1), dx.shape)
    return g.apply(ScatterElements(dx.rank - 2, "add"), zeros_like(g, dx), order, dx)
