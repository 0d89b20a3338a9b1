"""Paddle 1's beam search, whose offsets record which prefix each candidate extends."""

from oarlock.errors import ShapeError
from oarlock.importers.paddle import ragged
from oarlock.importers.paddle.arguments import Contents
from oarlock.importers.paddle.frame import Context
from oarlock.importers.paddle.lod import Sequences
from oarlock.importers.paddle.registry import legacy
from oarlock.importers.source import MissingOffsets
from oarlock.ir import dims
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.dims import Symbol
from oarlock.ir.graph import Value
from oarlock.ir.ops.beams import BeamPaths, BeamStep
from oarlock.ir.types import INT32, INT64, ListType


@legacy("beam_search", "-> selected_ids selected_scores parent_idx")
def beam_search(
    g: GraphBuilder,
    pre_ids: Value,
    pre_scores: Value,
    ids: Value | None,
    scores: Sequences,
    *,
    level: int,
    beam_size: int,
    end_id: int,
    is_accumulated: bool = True,
) -> tuple[Sequences, Sequences, Value]:
    """Without `ids`, a candidate's id is its column."""
    if not 0 <= level < len(scores.lod.levels):
        raise ShapeError(f"there is no level {level} among {len(scores.lod.levels)} levels of offsets")
    sources, shape = ragged.in_rows(g, scores.lod.levels[level:]), (scores.rows, dims.product(scores.values.shape[1:]))
    last_ids, last_scores = ragged.as_indices(g, pre_ids), g.reshape(pre_scores, [pre_scores.size])
    totals = g.reshape(scores.values, shape)
    if not is_accumulated:
        totals = g.add(g.unsqueeze(last_scores, 1), g.elementwise("log", totals))
    candidates = g.cast(g.reshape(ids, shape), INT64) if ids else g.broadcast(g.iota(shape[1]), shape)
    *kept, parents = g.apply_all(
        BeamStep(beam_size, end_id, Symbol()), last_ids, last_scores, candidates, totals, sources
    )
    prefixes = ragged.offsets_of(g, ragged.tally(g, parents, scores.rows))
    kept_ids, kept_scores = (Sequences.of(g.unsqueeze(x, 1), sources, prefixes) for x in kept)
    return kept_ids, kept_scores, g.cast(parents, INT32)


@legacy("beam_search_decode", "_=beam_size -> SentenceIds SentenceScores")
def beam_search_decode(
    g: GraphBuilder, op: Context, ids: Contents, scores: Contents, *, end_id: int
) -> tuple[Sequences, Sequences]:
    if not (ids and scores and isinstance(ids.type, ListType) and isinstance(scores.type, ListType)):
        raise ShapeError("it needs tensor arrays of each step's ids and scores")
    if len(lists := op.lod_of("ids").levels) != 2:
        raise MissingOffsets("it works on packed sequences (LoD), but its ids do not have two levels of offsets")
    ids, scores, *levels = g.apply_all(BeamPaths(end_id, (Symbol(), Symbol(), Symbol())), ids, scores, *lists)
    return Sequences.of(ids, *levels), Sequences.of(scores, *levels)
