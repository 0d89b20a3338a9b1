"""Special functions."""

from oarlock.importers.formulas import as_float
from oarlock.importers.paddle.registry import paddle_op
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value
from oarlock.ir.ops.special import InverseErf, LogGamma, Polygamma


@paddle_op("erfinv")
def inverse_erf(g: GraphBuilder, x: Value) -> Value:
    return g.apply(InverseErf(), as_float(g, x))


@paddle_op("lgamma gammaln")
def log_gamma(g: GraphBuilder, x: Value) -> Value:
    return g.apply(LogGamma(), as_float(g, x))


@paddle_op("digamma polygamma")
def polygamma(g: GraphBuilder, x: Value, *, n: int = 0) -> Value:
    return g.apply(Polygamma(n), as_float(g, x))
