"""Message passing for graph networks, and pooling by segment."""

from typing import Literal

from oarlock.importers.paddle.registry import paddle_op
from oarlock.importers.paddle.rules.common import along
from oarlock.ir import dims
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.dims import Dim
from oarlock.ir.graph import Value
from oarlock.ir.ops.indexing import ScatterND

Pooling = Literal["SUM", "MEAN", "MAX", "MIN"]
Message = Literal["ADD", "MUL"]


def _pooled(g: GraphBuilder, rows: Value, groups: Value, count: Dim, pooling: Pooling) -> Value:
    """The rows of each group, pooled. A group with none gets zeros."""
    places, zeros = g.reshape(groups, (groups.size, 1)), g.full((count, *rows.shape[1:]), 0, rows.dtype)
    if pooling in ("MAX", "MIN"):  # Any of a group's rows can start it.
        start = g.apply(ScatterND(), zeros, places, rows)
        return g.apply(ScatterND("max" if pooling == "MAX" else "min"), start, places, rows)
    sums = g.apply(ScatterND("add"), zeros, places, rows)
    if pooling == "SUM":
        return sums
    sizes = _pooled(g, g.full([groups.size], 1, rows.dtype), groups, count, "SUM")
    return g.div(sums, along(g, g.maximum(sizes, 1), 0, rows.rank))


def _at_edges(g: GraphBuilder, nodes: Value, ends: Value) -> Value:
    return g.gather(nodes, g.reshape(ends, [ends.size]), 0, wraps=False)


def _messages(g: GraphBuilder, x: Value, y: Value, message: Message) -> Value:
    """Both have a row for each edge, and the rows broadcast."""
    rank = max(x.rank, y.rank)
    x, y = (g.reshape(z, (z.shape[0], *[1] * (rank - z.rank), *z.shape[1:])) for z in (x, y))
    return g.elementwise(message.lower(), x, y)


@paddle_op("segment_pool")
def segment_pool(g: GraphBuilder, x: Value, segment_ids: Value, *, pooltype: Pooling = "SUM") -> Value:
    (last,) = g.sizes(g.reduce("max", segment_ids, range(segment_ids.rank)))
    return _pooled(g, x, segment_ids, last + 1, pooltype)


@paddle_op("graph_send_recv / send_u_recv", "x src_index dst_index out_size reduce_op=pool_type")
@paddle_op("graph_send_ue_recv / send_ue_recv", "x y src_index dst_index out_size")
def send_and_receive(
    g: GraphBuilder,
    x: Value,
    y: Value | None,
    src_index: Value,
    dst_index: Value,
    out_size: Dim = 0,
    *,
    message_op: Message = "ADD",
    reduce_op: Pooling = "SUM",
) -> Value:
    """Each edge carries its source's row of `x`, joined with its own row of `y`, to its destination."""
    rows = _at_edges(g, x, src_index)
    count = dims.if_negative(out_size - 1, x.shape[0], out_size)
    return _pooled(g, _messages(g, rows, y, message_op) if y else rows, dst_index, count, reduce_op)


@paddle_op("graph_send_uv / send_uv", "-> out")
def send(
    g: GraphBuilder, x: Value, y: Value, src_index: Value, dst_index: Value, *, message_op: Message = "ADD"
) -> Value:
    return _messages(g, _at_edges(g, x, src_index), _at_edges(g, y, dst_index), message_op)
