"""Linear algebra that importers and derivatives build on inverses and factorisations."""

from __future__ import annotations

from oarlock.errors import ShapeError
from oarlock.ir import dims
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.dims import Dim
from oarlock.ir.graph import Value
from oarlock.ir.ops.factorisations import Cholesky, RowOrder
from oarlock.ir.ops.matrices import Inverse
from oarlock.ir.types import FLOAT64


def transposed(g: GraphBuilder, x: Value, wanted: bool = True) -> Value:
    return g.move_axis(x, -1, -2) if wanted else x


def _compare_places(g: GraphBuilder, test: str, rows: Dim, columns: Dim) -> Value:
    return g.elementwise(test, g.unsqueeze(g.iota(rows), 1), g.iota(columns))


def is_diagonal(g: GraphBuilder, x: Value) -> Value:
    return _compare_places(g, "eq", *x.shape[-2:])


def triangle(g: GraphBuilder, x: Value, upper: bool, diagonal: Value | float | None = None) -> Value:
    """Zeros take the other triangle's place, and `diagonal`, if given, the diagonal's."""
    kept = g.where(_compare_places(g, "le" if upper else "ge", *x.shape[-2:]), x, 0)
    return kept if diagonal is None else g.where(is_diagonal(g, x), diagonal, kept)


def solved(g: GraphBuilder, matrix: Value, columns: Value) -> Value:
    """In float64, where going through the inverse loses nothing that float32 could show."""
    return g.cast(g.matmul(g.apply(Inverse(), g.cast(matrix, FLOAT64)), g.cast(columns, FLOAT64)), columns.dtype)


def cholesky(g: GraphBuilder, x: Value, upper: bool) -> Value:
    return transposed(g, g.apply(Cholesky(), transposed(g, x, upper)), upper)


def cholesky_solved(g: GraphBuilder, factor: Value, columns: Value, upper: bool) -> Value:
    lower = transposed(g, triangle(g, factor, upper), upper)
    return g.cast(solved(g, transposed(g, lower), solved(g, lower, g.cast(columns, FLOAT64))), columns.dtype)


def unpacked_lu(g: GraphBuilder, both: Value, swaps: Value) -> tuple[Value, Value, Value]:
    """P, L and U, with P @ L @ U = x, from the results of `LU` for x."""
    rows, least = both.shape[-2], dims.minimum(*both.shape[-2:])
    is_source = g.elementwise("eq", g.unsqueeze(g.iota(rows), 1), g.unsqueeze(g.apply(RowOrder(rows), swaps), -2))
    lower = triangle(g, g.narrow(both, -1, 0, least), upper=False, diagonal=1)
    return g.cast(is_source, both.dtype), lower, triangle(g, g.narrow(both, -2, 0, least), upper=True)


def matrix_power(g: GraphBuilder, x: Value, n: int) -> Value:
    """By repeated squaring."""
    if x.rank < 2 or dims.differ(*x.shape[-2:]):
        raise ShapeError(f"{x.type} does not hold square matrices")
    if n == 0:
        return g.broadcast(g.cast(is_diagonal(g, x), x.dtype), x.shape)
    y = x = g.apply(Inverse(), x) if n < 0 else x
    for bit in f"{abs(n):b}"[1:]:
        y = g.matmul(y, y)
        y = g.matmul(y, x) if bit == "1" else y
    return y
