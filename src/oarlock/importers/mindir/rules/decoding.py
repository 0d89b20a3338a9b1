"""Decoding of sequences."""

from oarlock.errors import ShapeError
from oarlock.importers.mindir.registry import mindir_op
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.dims import Symbol
from oarlock.ir.graph import Value
from oarlock.ir.ops.control import Check
from oarlock.ir.ops.indexing import GatherND, NonZero
from oarlock.ir.ops.reduction import ArgReduce, Scan
from oarlock.ir.types import INT64


@mindir_op("CTCGreedyDecoder")
def ctc_greedy(g: GraphBuilder, scores: Value, lengths: Value, merge_repeated: bool = True) -> tuple[Value, ...]:
    """Scores are [time, batch, class], and the last class is the blank.

    Gives the labels as a sparse [batch, position] matrix: its indices, values and shape. Then comes a column with
    the negated sum of each row's best scores.
    """
    if scores.rank != 3:
        raise ShapeError(f"{scores.type} is not [time, batch, class]")
    (time, batch, classes), rows = scores.shape, g.move_axis(scores, 0, 1)
    lengths = g.reshape(g.cast(lengths, INT64), (batch, 1))
    g.emit(Check("a sequence's length is more than its padded length"), [g.elementwise("le", lengths, time)])
    is_frame = g.elementwise("lt", g.iota(time), lengths)
    best = g.squeeze(g.apply(ArgReduce("max", 2), rows), [2])
    is_kept = g.elementwise("and", is_frame, g.elementwise("ne", best, classes - 1))
    if merge_repeated:
        before = g.narrow(g.pad(best, [(0, 0), (1, 0)], fill=-1), 1, 0, time)
        is_kept = g.elementwise("and", is_kept, g.elementwise("ne", best, before))
    counts, frames = g.apply(Scan("sum", 1), g.cast(is_kept, INT64)), g.apply(NonZero(Symbol()), is_kept)
    positions = g.unsqueeze(g.sub(g.apply(GatherND(), counts, frames), 1), 1)
    longest = g.reduce("max", g.pad(g.reshape(counts, [counts.size]), [(1, 0)]), [0], keep=True)
    total = g.reduce("sum", g.where(is_frame, g.reduce("max", rows, [2]), 0), [1], keep=True)
    return (
        g.concat([g.narrow(frames, 1, 0, 1), positions], 1),
        g.apply(GatherND(), best, frames),
        g.concat([g.size_tensor([batch]), longest], 0),
        g.elementwise("neg", total),
    )
