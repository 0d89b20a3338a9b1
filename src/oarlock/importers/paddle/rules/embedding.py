"""Embedding tables."""

from oarlock.importers.paddle.registry import legacy, paddle_op
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value
from oarlock.ir.types import INT32, INT64

# How gradients are stored, and where a parameter server keeps the table.
STORAGE = (
    "_=sparse|is_sparse|is_distributed|remote_prefetch|grad_inplace|trainer_id|slot|epmap|height_sections"
    "|table_names|table_class|entry|entry_config"
)


@paddle_op("lookup_table_v2 / embedding", f"ids w {STORAGE}")
def embedding(g: GraphBuilder, ids: Value, w: Value, *, padding_idx: int = -1) -> Value:
    ids = ids if ids.dtype == INT32 else g.cast(ids, INT64)
    rows = g.gather(w, ids, 0, wraps=False)
    return rows if padding_idx == -1 else g.where(g.unsqueeze(g.elementwise("eq", ids, padding_idx), -1), 0, rows)


@legacy("lookup_table", STORAGE)
def lookup_table(g: GraphBuilder, ids: Value, w: Value, *, padding_idx: int = -1) -> Value:
    return embedding(g, g.squeeze(ids, [-1]), w, padding_idx=padding_idx)
