"""Linear algebra: inverses, solvers and factorisations."""

from oarlock.importers.mindir.arguments import Option, option
from oarlock.importers.mindir.registry import mindir_op
from oarlock.ir import solvers
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value
from oarlock.ir.ops.factorisations import QR, SVD, LogDeterminant
from oarlock.ir.ops.matrices import Determinant, Inverse
from oarlock.ir.solvers import solved, transposed, triangle


@mindir_op("MatrixInverse MatrixInverseExt")
def inverse(g: GraphBuilder, x: Value, adjoint: bool = False) -> Value:
    return g.apply(Inverse(), transposed(g, x, adjoint))


@mindir_op("MatrixDeterminant")
def determinant(g: GraphBuilder, x: Value) -> Value:
    return g.apply(Determinant(), x)


@mindir_op("LogMatrixDeterminant")
def log_determinant(g: GraphBuilder, x: Value) -> tuple[Value, ...]:
    return g.apply_all(LogDeterminant(), x)


@mindir_op("MatrixPower")
def matrix_power(g: GraphBuilder, x: Value, n: int) -> Value:
    return solvers.matrix_power(g, x, n)


@mindir_op("MatrixSolve")
def solve(g: GraphBuilder, matrix: Value, columns: Value, adjoint: bool = False) -> Value:
    return solved(g, transposed(g, matrix, adjoint), columns)


@mindir_op("TriangularSolve")
def triangular_solve(
    g: GraphBuilder, columns: Value, matrix: Value, upper: bool = True, transpose: bool = False, unit: bool = False
) -> tuple[Value, Value]:
    """Also gives the matrix, once for each solution."""
    solution = solved(g, transposed(g, triangle(g, matrix, upper, 1 if unit else None), transpose), columns)
    return solution, g.broadcast(matrix, (*solution.shape[:-2], *matrix.shape[-2:]))


@mindir_op("Cholesky")
def cholesky(g: GraphBuilder, x: Value, upper: bool = False) -> Value:
    """It reads the lower triangle, whichever it gives."""
    return transposed(g, solvers.cholesky(g, x, upper=False), upper)


@mindir_op("CholeskySolve")
def cholesky_solve(g: GraphBuilder, columns: Value, factor: Value, upper: bool = False) -> Value:
    return solvers.cholesky_solved(g, factor, columns, upper)


@mindir_op("Qr")
def qr(g: GraphBuilder, x: Value, full_matrices: bool = False) -> tuple[Value, ...]:
    return g.apply_all(QR(full_matrices), x)


@mindir_op("LinalgQr")
def qr_by_mode(g: GraphBuilder, x: Value, mode: Option = 0) -> tuple[Value, ...]:
    return qr(g, x, option(mode, "reduced", "complete") == "complete")


@mindir_op("Svd")
def svd(g: GraphBuilder, x: Value, full_matrices: bool = False, compute_uv: bool = True) -> tuple[Value, ...]:
    """S, U and V. A pair of singular vectors may have the other sign than MindSpore gives it."""
    u, sizes, vh = g.apply_all(SVD(full_matrices), x)
    return (sizes, u, transposed(g, vh)) if compute_uv else (sizes,)
