"""Taggers' last layers: a conditional random field, and the scoring of the chunks that tags mark."""

from typing import Literal

from oarlock.importers.paddle import ragged
from oarlock.importers.paddle.lod import LodTensor, Sequences
from oarlock.importers.paddle.registry import legacy, paddle_op
from oarlock.importers.paddle.rules.sequences.packing import as_sequences, padded
from oarlock.importers.paddle.rules.sequences.pooling import combined
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value
from oarlock.ir.ops.control import Check
from oarlock.ir.ops.decoding import LogPartition, PackedViterbi
from oarlock.ir.ops.indexing import GatherElements, GatherND
from oarlock.ir.types import FLOAT32, INT64

Scheme = Literal["IOB", "IOE", "IOBES", "plain"]

# A label is a chunk's type and a tag. These say which tags open a chunk, and which close one.
_OPENS: dict[Scheme, list[int]] = {"IOB": [1, 0], "IOE": [0, 0], "IOBES": [1, 0, 0, 1], "plain": [0]}
_CLOSES: dict[Scheme, list[int]] = {"IOB": [0, 0], "IOE": [0, 1], "IOBES": [0, 0, 1, 1], "plain": [0]}


def _tags(g: GraphBuilder, label: Value, of: Sequences, lengths: Value | None) -> Value:
    """A tag for each row of `of`. With `lengths`, the labels are padded."""
    rows = as_sequences(g, LodTensor(label), lengths).values if lengths else label
    return g.cast(g.reshape(rows, [of.rows]), INT64)


def _edges(g: GraphBuilder, x: Sequences) -> tuple[Value, Value]:
    """Whether each row is the first of its sequence, and whether it is the last."""
    is_edge = g.elementwise("gt", ragged.tally(g, x.offsets, x.rows + 1), 0)
    return g.narrow(is_edge, 0, 0, x.rows), g.narrow(is_edge, 0, 1, x.rows)


def _shifted(g: GraphBuilder, x: Value, by: Literal[-1, 1]) -> Value:
    """Each element's successor, or for -1 its predecessor."""
    return g.narrow(g.pad(x, [(1, 1)]), 0, 1 + by, x.size)


@paddle_op("crf_decoding", "-> ViterbiPath")
def crf_decoding(
    g: GraphBuilder, emission: LodTensor, transition: Value, label: Value | None, length: Value | None
) -> LodTensor:
    """With labels, it gives 1 where the best path has the right tag."""
    x = as_sequences(g, emission, length)
    path = g.apply(PackedViterbi(), x.values, transition, x.offsets)
    if label:
        path = g.cast(g.elementwise("eq", path, _tags(g, label, x, length)), INT64)
    if length:
        return LodTensor(padded(g, path, x.offsets, emission.values.shape[1], g.constant(0, INT64)))
    return x.with_values(g.unsqueeze(path, 1))


@legacy("linear_chain_crf", "-> LogLikelihood")
def linear_chain_crf(
    g: GraphBuilder, emission: LodTensor, transition: Value, label: Value, length: Value | None
) -> Value:
    """Despite its name, the result is the negative log-likelihood."""
    x = as_sequences(g, emission, length)
    tags, (is_first, is_last) = _tags(g, label, x, length), _edges(g, x)
    emitted = g.squeeze(g.apply(GatherElements(1, wraps=False), x.values, g.unsqueeze(tags, 1)), [1])
    sources = g.where(is_first, 0, g.add(_shifted(g, tags, -1), 2))
    arriving = g.apply(GatherND(), transition, g.stack([sources, tags], 1))
    leaving = g.where(is_last, g.gather(g.squeeze(g.narrow(transition, 0, 1, 1), [0]), tags, 0), 0)
    score = combined(g, x.with_values(g.add(g.add(emitted, arriving), leaving)), "add")
    return g.unsqueeze(g.sub(g.apply(LogPartition(), x.values, transition, x.offsets), score), 1)


@paddle_op("chunk_eval", "-> Precision Recall F1-Score NumInferChunks NumLabelChunks NumCorrectChunks")
def chunk_eval(
    g: GraphBuilder,
    inference: Value,
    label: LodTensor,
    seq_length: Value | None,
    *,
    num_chunk_types: int,
    chunk_scheme: Scheme = "IOB",
    excluded_chunk_types: list[int] | None,
) -> tuple[Value, ...]:
    """A chunk is right if its first row, its last row and its type are. The type after the last means no chunk."""
    x = as_sequences(g, label, seq_length)
    (is_first, _), tag_count = _edges(g, x), len(_OPENS[chunk_scheme])

    def chunks(labels: Value) -> tuple[Value, Value, Value]:
        """For each row: whether a chunk that counts ends there, that chunk's first row, and its type."""
        is_known = g.elementwise("eq", labels, g.clip(labels, 0, num_chunk_types * tag_count))
        g.emit(Check(f"a label is not one of those for {num_chunk_types} types of chunk"), [is_known])
        types, tags = (g.elementwise(function, labels, tag_count) for function in ("floordiv", "mod"))
        opens, closes = (g.gather(g.constant(table[chunk_scheme], bool), tags, 0) for table in (_OPENS, _CLOSES))
        changes = g.elementwise("or", is_first, g.elementwise("ne", types, _shifted(g, types, -1)))
        begins = g.elementwise("or", changes, g.elementwise("or", opens, _shifted(g, closes, -1)))
        ends = g.narrow(g.pad(begins, [(0, 1)], fill=1), 0, 1, x.rows)
        for ignored in (num_chunk_types, *(excluded_chunk_types or ())):
            ends = g.elementwise("and", ends, g.elementwise("ne", types, ignored))
        number = g.narrow(ragged.offsets_of(g, begins), 0, 1, x.rows)
        return ends, g.gather(ragged.offsets_of(g, ragged.tally(g, number, x.rows + 1)), number, 0), types

    found, wanted = chunks(_tags(g, inference, x, seq_length)), chunks(_tags(g, x.values, x, None))
    is_right = g.elementwise("and", found[0], wanted[0])
    for ours, theirs in zip(found[1:], wanted[1:]):
        is_right = g.elementwise("and", is_right, g.elementwise("eq", ours, theirs))
    counts = [g.reduce("sum", g.cast(ends, INT64), [0], keep=True) for ends in (found[0], wanted[0], is_right)]
    guesses, truths, right = (g.cast(count, FLOAT32) for count in counts)
    totals = guesses, truths, g.mul(g.add(guesses, truths), 0.5)
    return *(g.div(right, g.maximum(total, 0.5)) for total in totals), *counts
