"""Gradients of message passing and of pooling by segment. Each row that ties for an extreme gets all of it."""

from oarlock.autodiff import pull_back
from oarlock.errors import ShapeError
from oarlock.importers.paddle.registry import legacy, paddle_op, pir
from oarlock.importers.paddle.rules import graphs
from oarlock.importers.paddle.rules.common import along
from oarlock.importers.paddle.rules.graphs import Message, Pooling
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value
from oarlock.ir.ops.indexing import ScatterND


def _by_rows(g: GraphBuilder, rows: Value, groups: Value, out: Value | None, dy: Value, pooling: Pooling) -> Value:
    groups = g.reshape(groups, [groups.size])
    if pooling == "MEAN":
        zeros, ones = g.full(dy.shape[:1], 0, dy.dtype), g.full(groups.shape, 1, dy.dtype)
        sizes = g.apply(ScatterND("add"), zeros, g.unsqueeze(groups, 1), ones)
        dy = g.div(dy, along(g, g.maximum(sizes, 1), 0, dy.rank))
    shares = g.reshape(g.gather(dy, groups, 0), rows.shape)
    if pooling in ("SUM", "MEAN"):
        return shares
    if out is None:
        raise ShapeError("out: it is missing")
    return g.where(g.elementwise("eq", rows, g.reshape(g.gather(out, groups, 0), rows.shape)), shares, 0)


@paddle_op("segment_pool_grad", "x segment_ids out _ out_grad _=SummedIds -> X@GRAD")
def segment_pool_grad(
    g: GraphBuilder, x: Value, segment_ids: Value, out: Value | None, out_grad: Value, *, pooltype: Pooling = "SUM"
) -> Value:
    return _by_rows(g, x, segment_ids, out, out_grad, pooltype)


@legacy("graph_send_recv_grad graph_send_ue_recv_grad", "reduce_op=pool_type _=Dst_count|out_size -> X@GRAD Y@GRAD")
@pir("send_u_recv_grad", "x src_index dst_index out _ out_grad")
@pir("send_ue_recv_grad", "x y src_index dst_index out _ out_grad")
def send_and_receive_grad(
    g: GraphBuilder,
    x: Value,
    y: Value | None,
    src_index: Value,
    dst_index: Value,
    out: Value | None,
    out_grad: Value,
    *,
    message_op: Message = "ADD",
    reduce_op: Pooling = "SUM",
) -> tuple[Value, ...]:
    def messages(g: GraphBuilder, x: Value, y: Value | None = None) -> list[Value]:
        if y is None:
            return [g.gather(x, g.reshape(src_index, [src_index.size]), 0, wraps=False)]
        return [graphs.send(g, x, y, src_index, g.iota(y.shape[0]), message_op=message_op)]

    operands = [x, y] if y else [x]
    by_message = _by_rows(g, messages(g, *operands)[0], dst_index, out, out_grad, reduce_op)
    return tuple(pull_back(g, messages, operands, [by_message]))
