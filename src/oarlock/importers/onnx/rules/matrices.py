"""The rarer products, and determinants."""

from oarlock.importers.distinct import ranks_of
from oarlock.importers.einsum import einsum as einsum_of
from oarlock.importers.onnx.arguments import require, sizes
from oarlock.importers.onnx.registry import onnx_op
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value
from oarlock.ir.ops.matrices import Determinant
from oarlock.ir.ops.reduction import TopK
from oarlock.ir.types import INT64


@onnx_op("Einsum")
def einsum(g: GraphBuilder, *operands: Value, equation: str) -> Value:
    return einsum_of(g, operands, equation)


@onnx_op("Det")
def determinant(g: GraphBuilder, x: Value) -> Value:
    return g.apply(Determinant(), x)


@onnx_op("GroupedMatMul")
def grouped_matmul(
    g: GraphBuilder, x: Value, weights: Value, groups: Value, bias: Value | None, *, trans_b: bool = False
) -> Value:
    """The tokens are sorted by group, so that each group's weights are read once, by one product."""
    (tokens, choices), count = groups.shape, g.fixed(weights.shape[0])
    chosen = g.cast(g.reshape(groups, [groups.size]), INT64)
    require(g, g.elementwise("eq", chosen, g.clip(chosen, 0, count - 1)), f"a group must be from 0 to {count - 1}")
    _, order = g.apply_all(TopK(chosen.size, 0, largest=False), chosen)
    is_member = g.elementwise("eq", g.unsqueeze(g.iota(count), 1), chosen)
    lengths = sizes(g, g.reduce("sum", g.cast(is_member, INT64), [1]))
    rows = g.split(g.gather(x, g.elementwise("floordiv", order, choices), 0), 0, lengths)
    matrices = (g.squeeze(g.narrow(weights, 0, n, 1), [0]) for n in range(count))
    y = g.concat([g.matmul(part, matrix, transpose_b=trans_b) for part, matrix in zip(rows, matrices)], 0)
    y = g.gather(y, ranks_of(g, order), 0)
    y = g.add(y, g.gather(bias, chosen, 0)) if bias else y
    return g.reshape(y, (tokens, choices, y.shape[1]))
