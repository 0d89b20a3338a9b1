"""Matrix products, and the recurrent layer that is built on them."""

from __future__ import annotations

from oarlock.errors import UnsupportedError
from oarlock.importers.mindir.registry import mindir_op
from oarlock.importers.mindir.rules.arithmetic import add, promoted, scaled
from oarlock.ir.builder import GraphBuilder, Operand
from oarlock.ir.graph import Value
from oarlock.ir.ops.recurrent import Recurrent
from oarlock.ir.types import INT64


@mindir_op("MatMul BatchMatMul MatMulExt BatchMatMulExt Mm Mv Dot", ignores="transpose_x1 transpose_x2 adj_x1 adj_x2")
def matmul(g: GraphBuilder, x: Value, y: Value, transpose_a: bool = False, transpose_b: bool = False) -> Value:
    a, b = promoted(g, x, y)
    return g.matmul(a, b, transpose_a, transpose_b)


@mindir_op("Dense", ignores="has_bias")
def dense(g: GraphBuilder, x: Value, weight: Value, bias: Value | None = None) -> Value:
    y = matmul(g, x, weight, transpose_b=True)
    return y if bias is None else add(g, y, bias)


@mindir_op("Addmm Addmv Baddbmm")
def add_matmul(g: GraphBuilder, x: Value, a: Value, b: Value, beta: Operand = 1, alpha: Operand = 1) -> Value:
    return add(g, scaled(g, matmul(g, a, b), alpha), 0 if beta == 0 else x, beta)


@mindir_op("Outer Ger")
def outer(g: GraphBuilder, x: Value, y: Value) -> Value:
    return g.mul(*promoted(g, g.unsqueeze(x, 1), y))


@mindir_op("LSTM", ignores="dropout")
def lstm(
    g: GraphBuilder,
    x: Value,
    h: Value,
    c: Value,
    w: Value,
    input_size: int,
    hidden_size: int,
    num_layers: int = 1,
    has_bias: bool = True,
    bidirectional: bool = False,
    proj_size: int = 0,
) -> tuple[Value, Value, Value]:
    """`w` holds the input weights, the state weights, then one bias if exported on a CPU and two if on a GPU."""
    if num_layers != 1 or bidirectional or proj_size:
        raise UnsupportedError("only one layer in one direction, with no projection, is supported, as nn.LSTM exports")
    gates = 4 * hidden_size
    count = g.fixed(w.size) // gates - input_size - hidden_size
    sizes = [gates * input_size, gates * hidden_size, gates * count]
    w_input, w_state, biases = g.split(g.reshape(w, [w.size]), 0, sizes)
    projected = g.matmul(x, g.reshape(w_input, (gates, input_size)), transpose_b=True)
    if has_bias:
        projected = g.add(projected, g.reduce("sum", g.reshape(biases, (count, gates)), [0]))
    y, h, c = g.apply_all(
        Recurrent("lstm"),
        projected,
        g.transpose(g.reshape(w_state, (gates, hidden_size)), (1, 0)),
        g.full([gates], 0, x.dtype),
        g.full(x.shape[1:2], x.shape[0], INT64),
        g.squeeze(h, [0]),
        g.squeeze(c, [0]),
    )
    return y, g.unsqueeze(h, 0), g.unsqueeze(c, 0)
