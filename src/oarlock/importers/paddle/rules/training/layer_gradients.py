"""Gradients of the layers that keep something for them: batch norm, embeddings and recurrent layers."""

from collections.abc import Iterator

from oarlock.autodiff import pull_back
from oarlock.autodiff.movement import gather_gradient
from oarlock.autodiff.normalization import batch_norm_gradients
from oarlock.importers.formulas import vector_norm
from oarlock.importers.paddle.frame import Context
from oarlock.importers.paddle.registry import legacy, paddle_op, pir
from oarlock.importers.paddle.rules.common import Layout, along, channel_axis
from oarlock.importers.paddle.rules.embedding import STORAGE
from oarlock.importers.paddle.rules.products import as_matrix
from oarlock.importers.paddle.rules.random import dropped
from oarlock.importers.paddle.rules.recurrent import Mode, layer, layer_output
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value
from oarlock.ir.ops.indexing import ScatterND
from oarlock.ir.types import BOOL, INT64


@paddle_op(
    "batch_norm_grad sync_batch_norm_grad / batch_norm_grad",
    "x scale _ _ _ saved_mean saved_variance _ out_grad out_grad=Y@GRAD data_format=data_layout "
    "_=Bias|Mean|Variance|MeanOut|VarianceOut|ReserveSpace|momentum|epsilon -> X@GRAD Scale@GRAD Bias@GRAD",
)
def batch_norm_grad(
    g: GraphBuilder,
    x: Value,
    scale: Value | None,
    saved_mean: Value,
    saved_variance: Value,
    out_grad: Value,
    *,
    data_format: Layout = "NCHW",
    is_test: bool = False,
    use_global_stats: bool = False,
    trainable_statistics: bool = False,
) -> tuple[Value, Value, Value]:
    """The saved variance is really the inverse deviation."""
    axis, is_fixed = channel_axis(x, data_format), use_global_stats or (is_test and not trainable_statistics)
    return batch_norm_gradients(g, x, out_grad, axis, scale, saved_mean, saved_variance, is_fixed)


@paddle_op(
    "lookup_table_grad lookup_table_v2_grad / embedding_grad sparse_weight_embedding_grad", f"{STORAGE} -> W@GRAD"
)
def embedding_grad(
    g: GraphBuilder, op: Context, ids: Value, w: Value, out_grad: Value, *, padding_idx: int = -1
) -> Value:
    """A sparse gradient is held as a dense one, whose other rows are 0. In Paddle it ignores `padding_idx`."""
    ids = g.cast(g.reshape(ids, [ids.size]), INT64)
    rows = g.reshape(out_grad, (ids.size, *w.shape[1:]))
    if padding_idx != -1 and not op.declared().is_sparse:
        rows = g.where(along(g, g.elementwise("eq", ids, padding_idx), 0, rows.rank), 0, rows)
    return gather_gradient(g, rows, ids, 0, w.shape[0])


@paddle_op("merge_selected_rows get_tensor_from_selected_rows")
def merge_rows(g: GraphBuilder, x: Value) -> Value:
    return x


def listed_rows(g: GraphBuilder, gradient: Value) -> Value:
    """Which rows a sparse gradient lists, though they may hold zeros, as bools that broadcast against it."""
    listed = g.full(gradient.shape[:1], False, BOOL)
    for ids in dict.fromkeys(_ids_behind(gradient)):
        listed = g.apply(ScatterND(), listed, ids, g.full(ids.shape[:1], True, BOOL))
    return along(g, listed, 0, gradient.rank)


def _ids_behind(gradient: Value) -> Iterator[Value]:
    """Looks back through the sums, scales and clips since each `embedding_grad`."""
    if gradient.produced_by(ScatterND):
        yield gradient.operands[1]
    else:
        for operand in gradient.operands:
            if operand.shape == gradient.shape:
                yield from _ids_behind(operand)


@legacy(
    "rnn_grad",
    "x=Input _=Out|State|DropoutState|input_size|hidden_size|seed -> Input@GRAD PreState@GRAD WeightList@GRAD",
)
@pir(
    "rnn_grad", "x pre_state weight_list sequence_length _ _ reserve out_grad state_grad _=input_size|hidden_size|seed"
)
def rnn_grad(
    g: GraphBuilder,
    x: Value,
    pre_state: list[Value],
    weight_list: list[Value],
    sequence_length: Value | None,
    reserve: Value,
    out_grad: Value | None,
    state_grad: list[Value | None],
    *,
    mode: Mode = "RNN_TANH",
    num_layers: int = 1,
    is_bidirec: bool = False,
    dropout_prob: float = 0.0,
) -> tuple[Value, list[Value], list[Value]]:
    """The reserve holds the forward op's dropout masks, if it drew any."""
    count = len(pre_state)

    def forward(tape: GraphBuilder, y: Value, *others: Value) -> list[Value]:
        sweeps = []
        for number in range(num_layers):
            if number and reserve.rank:
                kept = tape.squeeze(tape.narrow(reserve, 0, number - 1, 1), [0])
                y = dropped(tape, y, kept, dropout_prob, "upscale_in_train")
            directions = layer(tape, y, number, others[:count], others[count:], sequence_length, mode, is_bidirec)
            y = layer_output(tape, directions)
            sweeps += directions
        return [y, *(tape.stack(parts, 0) for parts in zip(*(sweep[1:] for sweep in sweeps)))]

    dx, *others = pull_back(g, forward, [x, *pre_state, *weight_list], [out_grad, *state_grad])
    return dx, others[:count], others[count:]


@paddle_op("spectral_norm_grad", "-> Weight@GRAD")
def spectral_norm_grad(
    g: GraphBuilder,
    weight: Value,
    u: Value,
    v: Value,
    out_grad: Value,
    *,
    dim: int = 0,
    power_iters: int = 1,
    eps: float = 1e-12,
) -> Value:
    """Paddle's formula. It is the true gradient, for fixed `u` and `v`, only if `out_grad` is the same everywhere."""

    def unit(x: Value) -> Value:
        return g.div(x, g.add(vector_norm(g, x, 2, [0]), eps))

    rows = g.move_axis(weight, dim, 0)
    matrix, u, v = as_matrix(g, rows, 1), g.reshape(u, [-1]), g.reshape(v, [-1])
    for _ in range(power_iters):
        v = unit(g.matmul(u, matrix))
        u = unit(g.matmul(matrix, v))
    largest = g.matmul(u, g.matmul(matrix, v))
    total = g.div(g.reduce("sum", matrix, [0, 1]), largest)
    slopes = g.div(g.sub(1, g.mul(g.mul(g.unsqueeze(u, 1), v), total)), largest)
    return g.mul(out_grad, g.move_axis(g.reshape(slopes, rows.shape), 0, dim))
