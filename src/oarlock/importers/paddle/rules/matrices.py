"""Linear algebra: inverses, solvers and factorisations."""

import functools
from typing import Literal

import numpy as np

from oarlock.errors import ShapeError
from oarlock.importers.formulas import take_diagonal
from oarlock.importers.paddle.frame import Context
from oarlock.importers.paddle.registry import legacy, paddle_op, pir
from oarlock.importers.paddle.rules.common import scalar
from oarlock.ir import dims, solvers
from oarlock.ir.builder import GraphBuilder, Operand
from oarlock.ir.graph import Value
from oarlock.ir.ops.factorisations import LU, QR, SVD, Eigh, LogDeterminant
from oarlock.ir.ops.matrices import Determinant, Inverse
from oarlock.ir.solvers import solved, transposed, triangle
from oarlock.ir.types import FLOAT64, INT32, INT64

_PADDLE_3 = (3, 0)


@paddle_op("inverse", "x=Input -> Output")
def inverse(g: GraphBuilder, x: Value) -> Value:
    return g.apply(Inverse(), x)


@paddle_op("determinant / det", "x=Input")
def determinant(g: GraphBuilder, op: Context, x: Value) -> Value:
    y = g.apply(Determinant(), x)
    return g.with_rank(y, 1) if op.version < (2, 5) else y  # Those releases declare a scalar, but give the shape [1].


@pir("slogdet_v2")
def sign_and_log_determinant(g: GraphBuilder, x: Value) -> tuple[Value, ...]:
    return g.apply_all(LogDeterminant(), x)


@paddle_op("slogdeterminant / slogdet", "x=Input")
def stacked_log_determinant(g: GraphBuilder, op: Context, x: Value) -> Value:
    y = g.stack(sign_and_log_determinant(g, x), 0)
    return g.unsqueeze(y, 1) if x.rank == 2 and op.version < (2, 5) else y


@paddle_op("multi_dot")
def multi_dot(g: GraphBuilder, x: list[Value]) -> Value:
    if not x:
        raise ShapeError("there is nothing to multiply")
    return functools.reduce(g.matmul, x)


@paddle_op("matrix_power")
def matrix_power(g: GraphBuilder, x: Value, *, n: int) -> Value:
    return solvers.matrix_power(g, x, n)


# Factorisations


@paddle_op("cholesky")
def cholesky(g: GraphBuilder, x: Value, *, upper: bool = False) -> Value:
    return solvers.cholesky(g, x, upper)


@paddle_op("qr", "-> Q R")
def qr(g: GraphBuilder, x: Value, *, mode: Literal["reduced", "complete", "r"] = "reduced") -> tuple[Value, ...]:
    return g.apply_all(QR(full=mode == "complete"), x)


@paddle_op("svd", "-> U S VH")
def svd(g: GraphBuilder, x: Value, *, full_matrices: bool = False) -> tuple[Value, ...]:
    return g.apply_all(SVD(full_matrices), x)


@paddle_op("svdvals", "-> s")
def singular_values(g: GraphBuilder, x: Value) -> Value:
    return svd(g, x)[1]


@paddle_op("eigh eigvalsh", "uplo=UPLO -> Eigenvalues Eigenvectors")
def eigh(g: GraphBuilder, x: Value, *, uplo: Literal["L", "U"] = "L") -> tuple[Value, ...]:
    return g.apply_all(Eigh(upper=uplo == "U"), x)


@paddle_op("lu", "_=pivot|pivots -> Out Pivots Infos")
def lu(g: GraphBuilder, op: Context, x: Value) -> tuple[Value, ...]:
    """A CPU always pivots. Places count from 1, also that of the first 0 on the diagonal, which is the last result."""
    both, swaps = g.apply_all(LU(), x)
    count = swaps.shape[-1]
    zeros = g.where(g.elementwise("eq", take_diagonal(g, both, 0, -2, -1), 0), g.iota(count), count)
    first_zero = g.elementwise("mod", g.add(g.reduce("min", zeros, [-1]), 1), count + 1)
    if x.rank == 2 and op.version < _PADDLE_3:
        first_zero = g.with_rank(first_zero, 1)
    return both, g.cast(g.add(swaps, 1), INT32), g.cast(first_zero, INT32)


@paddle_op("lu_unpack", "_=unpack_ludata|unpack_pivots -> Pmat L U")
def lu_unpack(g: GraphBuilder, x: Value, pivots: Value) -> tuple[Value, ...]:
    return solvers.unpacked_lu(g, x, g.sub(g.cast(pivots, INT64), 1))


@legacy("matrix_rank", "atol=TolTensor")
@pir("matrix_rank", "x")
@pir("matrix_rank_tol", "x atol")
@pir("matrix_rank_atol_rtol", is_relative=True)
def matrix_rank(
    g: GraphBuilder,
    op: Context,
    x: Value,
    atol: Value | None,
    rtol: Value | None,
    *,
    tol: float = 0.0,
    use_default_tol: bool = True,
    hermitian: bool = False,
    is_relative: bool = False,
) -> Value:
    """Counts the singular values that pass both an absolute tolerance and a share of the largest."""
    sizes = g.elementwise("abs", eigh(g, x)[0]) if hermitian else singular_values(g, x)
    floor = g.cast(atol, x.dtype) if atol else g.constant(0 if use_default_tol else tol, x.dtype)
    share = g.mul(scalar(g, dims.maximum(*x.shape[-2:]), x.dtype), float(np.finfo(x.dtype).eps))
    if is_relative:
        share = g.cast(rtol, x.dtype) if rtol else g.where(g.elementwise("gt", floor, 0), 0, share)
    limit = g.maximum(floor, g.mul(g.reduce("max", sizes, [-1]), share if use_default_tol else 0))
    counts = g.elementwise("gt", sizes, g.unsqueeze(limit, -1))
    return g.reduce("sum", g.cast(counts, INT32 if op.version < _PADDLE_3 else INT64), [-1])


# Solvers


@paddle_op("solve")
def solve(g: GraphBuilder, x: Value, y: Value) -> Value:
    holds_vectors = y.rank == 1 or y.shape == x.shape[:-1]
    return g.squeeze(solved(g, x, g.unsqueeze(y, -1)), [-1]) if holds_vectors else solved(g, x, y)


@paddle_op("triangular_solve")
def triangular_solve(
    g: GraphBuilder, x: Value, y: Value, *, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> Value:
    return solved(g, transposed(g, triangle(g, x, upper, 1 if unitriangular else None), transpose), y)


@paddle_op("cholesky_solve")
def cholesky_solve(g: GraphBuilder, x: Value, y: Value, *, upper: bool = False) -> Value:
    return solvers.cholesky_solved(g, y, x, upper)


@pir("lu_solve")
def lu_solve(g: GraphBuilder, b: Value, lu: Value, pivots: Value, *, trans: Literal["N", "T", "C"] = "N") -> Value:
    matrix = multi_dot(g, [*lu_unpack(g, g.cast(lu, FLOAT64), pivots)])
    return solved(g, transposed(g, matrix, trans != "N"), b)


@paddle_op("lstsq", "x y rcond -> Solution Residuals Rank SingularValues")
def least_squares(
    g: GraphBuilder, x: Value, y: Value, *, rcond: Operand = 0.0, driver: Literal["gels", "gelsy", "gelsd", "gelss"]
) -> tuple[Value, ...]:
    """The solution of least norm. All drivers agree on it if the matrix has full rank, or clearly lacks it."""
    (rows, columns), wide = x.shape[-2:], g.cast(x, FLOAT64)
    u, sizes, vh = svd(g, wide)
    share = scalar(g, 0 if driver == "gels" else rcond, FLOAT64)
    share = g.where(g.elementwise("lt", share, 0), float(np.finfo(x.dtype).eps), share)
    counts = g.elementwise("gt", sizes, g.mul(g.reduce("max", sizes, [-1], keep=True), share))
    scaled = g.mul(vh, g.unsqueeze(g.where(counts, g.div(1, sizes), 0), -1))
    solution = g.matmul(scaled, g.matmul(u, g.cast(y, FLOAT64), transpose_a=True), transpose_a=True)
    gaps = g.sub(g.matmul(wide, solution), g.cast(y, FLOAT64))
    has_residuals = driver != "gelsy" and g.fixed(rows) > g.fixed(columns)
    residuals = g.reduce("sum", g.mul(gaps, gaps), [-2]) if has_residuals else g.full([0], 0, FLOAT64)
    rank = g.reduce("sum", g.cast(counts, INT32), [-1])
    return g.cast(solution, x.dtype), g.cast(residuals, x.dtype), rank, g.cast(sizes, x.dtype)
