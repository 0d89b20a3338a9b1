"""Special functions."""

from oarlock.importers.formulas import as_float
from oarlock.importers.mindir.registry import mindir_op
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value
from oarlock.ir.ops.special import InverseErf, LogGamma, Polygamma


@mindir_op("Erfinv")
def inverse_erf(g: GraphBuilder, x: Value) -> Value:
    return g.apply(InverseErf(), as_float(g, x))


@mindir_op("Lgamma")
def log_gamma(g: GraphBuilder, x: Value) -> Value:
    return g.apply(LogGamma(), as_float(g, x))


@mindir_op("Digamma")
def digamma(g: GraphBuilder, x: Value) -> Value:
    return polygamma(g, 0, x)


@mindir_op("Polygamma")
def polygamma(g: GraphBuilder, order: int, x: Value) -> Value:
    return g.apply(Polygamma(order), as_float(g, x))
