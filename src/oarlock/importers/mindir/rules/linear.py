"""Matrix products, and the recurrent layer that is built on them."""

from oarlock.errors import UnsupportedError
from oarlock.importers.einsum import einsum
from oarlock.importers.mindir.arguments import Values
from oarlock.importers.mindir.registry import mindir_op
from oarlock.importers.mindir.rules.arithmetic import add, promoted, scaled
from oarlock.ir.builder import GraphBuilder, Operand
from oarlock.ir.dims import Dim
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


@mindir_op("Einsum")
def summation(g: GraphBuilder, operands: Values, equation: str) -> Value:
    return einsum(g, promoted(g, *operands), equation)


@mindir_op("EinsumExt")
def summation_ext(g: GraphBuilder, equation: str, operands: Values) -> Value:
    return summation(g, operands, equation)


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
    """`w` holds every input weight, every state weight, then one bias each if made for a CPU, and two for a GPU."""
    gates, directions = 4 * hidden_size, 1 + bidirectional
    count = g.fixed(w.size) // (directions * gates) - input_size - hidden_size
    if num_layers != 1 or proj_size or (bidirectional and count != 1):
        raise UnsupportedError("its weights are in a device's own layout, or it has a projection; use a plain nn.LSTM")
    sizes = [directions * gates * width for width in (input_size, hidden_size, count)]
    w_input, w_state, biases = g.split(g.reshape(w, [w.size]), 0, sizes)

    def one_way(n: int) -> tuple[Value, ...]:
        def own(both: Value, *shape: Dim) -> Value:
            return g.squeeze(g.narrow(g.reshape(both, (directions, *shape)), 0, n, 1), [0])

        projected = g.matmul(x, own(w_input, gates, input_size), transpose_b=True)
        if has_bias:
            projected = g.add(projected, g.reduce("sum", own(biases, count, gates), [0]))
        weights = g.transpose(own(w_state, gates, hidden_size), (1, 0)), g.full([gates], 0, x.dtype)
        lengths, state = g.full(x.shape[1:2], x.shape[0], INT64), (own(s, *s.shape[1:]) for s in (h, c))
        return g.apply_all(Recurrent("lstm", reverse=n == 1), projected, *weights, lengths, *state)

    outputs, last_h, last_c = zip(*map(one_way, range(directions)))
    return g.concat(outputs, -1), g.stack(last_h, 0), g.stack(last_c, 0)
