"""Ops that combine the rows of each sequence."""

import math
from typing import Literal

from oarlock.errors import ShapeError
from oarlock.importers.paddle import ragged
from oarlock.importers.paddle.lod import LodTensor, Sequences
from oarlock.importers.paddle.registry import legacy, paddle_op
from oarlock.importers.paddle.rules.common import along
from oarlock.importers.paddle.rules.embedding import embedding
from oarlock.importers.paddle.rules.sorting import argsort
from oarlock.ir import dims
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value
from oarlock.ir.ops.control import Check
from oarlock.ir.ops.indexing import ScatterND
from oarlock.ir.ops.reduction import Scan
from oarlock.ir.types import check_float

Pooling = Literal["AVERAGE", "SUM", "SQRT", "MAX", "FIRST", "LAST"]


def combined(g: GraphBuilder, x: Sequences, how: Literal["add", "max"]) -> Value:
    """A row for each sequence."""
    check_float(x.values.type)
    start = g.full((ragged.count_of(x.offsets), *x.values.shape[1:]), 0 if how == "add" else -math.inf, x.values.dtype)
    return g.apply(ScatterND(how), start, g.unsqueeze(ragged.owners_of(g, x.offsets, x.rows), 1), x.values)


@paddle_op("sequence_pool", "-> Out MaxIndex")
def sequence_pool(g: GraphBuilder, x: Sequences, *, pooltype: Pooling = "AVERAGE", pad_value: float = 0) -> LodTensor:
    """It pools the last level, and keeps those above it. An empty sequence gives `pad_value`."""
    values, lengths = x.values, along(g, ragged.lengths_of(g, x.offsets), 0, x.values.rank)
    if pooltype in ("FIRST", "LAST"):
        rows = ragged.starts_of(g, x.offsets) if pooltype == "FIRST" else g.sub(ragged.ends_of(g, x.offsets), 1)
        some = g.pad(values, [(0, dims.maximum(1 - x.rows, 0)), *[(0, 0)] * (values.rank - 1)])  # If all are empty.
        pooled = g.gather(some, g.minimum(rows, some.shape[0] - 1), 0)
    else:
        pooled, count = combined(g, x, "max" if pooltype == "MAX" else "add"), g.cast(lengths, values.dtype)
        if pooltype in ("AVERAGE", "SQRT"):
            pooled = g.div(pooled, count if pooltype == "AVERAGE" else g.elementwise("sqrt", count))
    return ragged.packed(g.where(g.elementwise("eq", lengths, 0), pad_value, pooled), x.lod.levels[:-1])


@legacy("fusion_seqpool_concat")
def pool_and_concat(g: GraphBuilder, x: list[Sequences], *, pooltype: Pooling = "SUM", axis: int = 1) -> Sequences:
    joined = g.concat([sequence_pool(g, part, pooltype=pooltype).values for part in x], axis)
    return Sequences.of(joined, g.iota(joined.shape[0] + 1))


@legacy("fused_embedding_seq_pool", "_=grad_inplace|is_sparse")
def embed_and_pool(
    g: GraphBuilder, w: Value, ids: Sequences, *, combiner: Literal["sum"] = "sum", padding_idx: int = -1
) -> Value:
    rows = embedding(g, ids.values, w, padding_idx=padding_idx)
    return combined(g, ids.with_values(g.reshape(rows, (ids.rows, dims.product(rows.shape[1:])))), "add")


@paddle_op("sequence_softmax", "_=data_format")
def sequence_softmax(g: GraphBuilder, x: Sequences) -> Sequences:
    def over_sequence(values: Value, how: Literal["add", "max"]) -> Value:
        return ragged.for_each_row(g, combined(g, x.with_values(values), how), x.offsets, x.rows)

    logits = g.reshape(x.values, [x.rows])
    weights = g.elementwise("exp", g.sub(logits, over_sequence(logits, "max")))
    return x.with_values(g.reshape(g.div(weights, over_sequence(weights, "add")), x.values.shape))


@legacy("sequence_topk_avg_pooling", "rows=ROW columns=COLUMN")
def topk_average(
    g: GraphBuilder, x: Sequences, rows: Sequences, columns: Sequences, *, topks: list[int], channel_num: int
) -> Sequences:
    """Each sequence of `x` is a flat [channel, row, column] block. Each line gives the mean of its k largest."""
    if min(topks) < 1:
        raise ShapeError(f"it cannot average the {topks} largest")
    problem = "each sequence must have an element for each of its channels, rows and columns"
    for other in (rows, columns):
        ragged.require_equal(g, other.offsets.size, x.offsets.size, problem)
    heights, widths = (ragged.lengths_of(g, other.offsets) for other in (rows, columns))
    sizes = g.mul(g.mul(heights, widths), channel_num)
    g.emit(Check(problem), [g.elementwise("eq", ragged.lengths_of(g, x.offsets), sizes)])

    line_count = rows.rows * channel_num
    lines = ragged.offsets_of(g, ragged.for_each_row(g, widths, g.mul(rows.offsets, channel_num), line_count))
    ordered, order = argsort(g, g.reshape(x.values, [x.rows]), descending=True)
    ordered = g.gather(ordered, argsort(g, g.gather(ragged.owners_of(g, lines, x.rows), order, 0))[1], 0)

    first, height, width = (
        g.reshape(ragged.for_each_row(g, each, rows.offsets, rows.rows), (rows.rows, 1, 1))
        for each in (x.offsets, heights, widths)
    )
    row = g.reshape(ragged.positions_of(g, rows.offsets, rows.rows), (rows.rows, 1, 1))
    line, rank = g.add(g.mul(g.unsqueeze(g.iota(channel_num), 1), height), row), g.iota(max(topks))
    places = g.where(g.elementwise("lt", rank, width), g.add(g.add(first, g.mul(line, width)), rank), x.rows)
    sums = g.apply(Scan("sum", 2), g.gather(g.pad(ordered, [(0, 1)]), places, 0))
    means = g.div(g.gather(sums, g.constant([k - 1 for k in topks]), 2), g.constant(topks, sums.dtype))
    return rows.with_values(g.reshape(means, (rows.rows, channel_num * len(topks))))
