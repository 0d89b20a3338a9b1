"""Ops that drop tokens from sequences, or compare sequences of them."""

from oarlock.importers.paddle import ragged
from oarlock.importers.paddle.lod import LodTensor, Sequences
from oarlock.importers.paddle.registry import legacy, paddle_op
from oarlock.importers.paddle.rules.sequences.packing import as_sequences, padded
from oarlock.ir import dims
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value
from oarlock.ir.ops.control import Check
from oarlock.ir.ops.distances import EditDistance
from oarlock.ir.types import FLOAT32, INT64


def _tokens(g: GraphBuilder, x: Sequences) -> Value:
    return g.reshape(x.values, [x.rows])


def _only(g: GraphBuilder, x: Sequences, is_kept: Value) -> Sequences:
    offsets = ragged.kept_offsets(g, x.offsets, is_kept)
    kept = g.gather(_tokens(g, x), ragged.indices_where(g, is_kept), 0)
    return Sequences.of(g.unsqueeze(kept, 1), *x.lod.levels[:-1], offsets)


@legacy("sequence_erase")
def sequence_erase(g: GraphBuilder, x: Sequences, *, tokens: list[int]) -> Sequences:
    differs = g.elementwise("ne", g.unsqueeze(_tokens(g, x), 1), g.constant(tokens, x.values.dtype))
    return _only(g, x, g.reduce("min", differs, [1]))


@paddle_op("ctc_align", "-> Output OutputLength")
def ctc_align(
    g: GraphBuilder,
    input: LodTensor,
    input_length: Value | None,
    *,
    blank: int = 0,
    merge_repeated: bool = True,
    padding_value: int = 0,
) -> tuple[LodTensor | Value, ...]:
    """If no packed sequence keeps a token, the result is [[-1]], and its offsets are all 0."""
    x = as_sequences(g, input, input_length)
    tokens = _tokens(g, x)
    is_kept = g.elementwise("ne", tokens, blank)
    if merge_repeated:
        is_new = g.elementwise("ne", tokens, g.narrow(g.pad(tokens, [(1, 0)]), 0, 0, x.rows))
        is_first = g.elementwise("eq", ragged.positions_of(g, x.offsets, x.rows), 0)
        is_kept = g.elementwise("and", is_kept, g.elementwise("or", is_new, is_first))
    kept = _only(g, x, is_kept)
    if input_length:
        fill, shape = g.constant(padding_value, tokens.dtype), input.values.shape
        lengths = g.cast(g.unsqueeze(ragged.lengths_of(g, kept.offsets), 1), tokens.dtype)
        return g.reshape(padded(g, kept.values, kept.offsets, shape[1], fill), shape), lengths
    return (LodTensor(g.pad(kept.values, [(0, dims.maximum(1 - kept.rows, 0)), (0, 0)], fill=-1), kept.lod),)


@paddle_op("edit_distance", "-> SequenceNum Out")
def edit_distance(
    g: GraphBuilder,
    hyps: LodTensor,
    refs: LodTensor,
    hyps_length: Value | None,
    refs_length: Value | None,
    *,
    normalized: bool = False,
) -> tuple[Value, Value]:
    found, wanted = as_sequences(g, hyps, hyps_length), as_sequences(g, refs, refs_length)
    operands = _tokens(g, found), found.offsets, _tokens(g, wanted), wanted.offsets
    distances = g.cast(g.apply(EditDistance(), *operands), FLOAT32)
    if normalized:
        lengths = ragged.lengths_of(g, wanted.offsets)
        g.emit(Check("a distance cannot be divided by an empty reference's length"), [g.elementwise("gt", lengths, 0)])
        distances = g.div(distances, g.cast(lengths, FLOAT32))
    return g.size_tensor([distances.size], INT64), g.unsqueeze(distances, 1)
