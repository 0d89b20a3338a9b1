"""The ops around the loop of Paddle 1's DynamicRNN. Each turn takes one item from every sequence that still has any.

A rank table lists the sequences from the longest down, so that those which have ended are the last. Here it is an
int64 [2, sequence] tensor of their numbers and their lengths, and its offsets are the levels above theirs.
"""

from oarlock.errors import ShapeError
from oarlock.importers.distinct import ranks_of
from oarlock.importers.paddle import ragged
from oarlock.importers.paddle.arguments import Contents
from oarlock.importers.paddle.frame import Context
from oarlock.importers.paddle.lod import Lod, LodTensor, Sequences
from oarlock.importers.paddle.registry import legacy
from oarlock.importers.paddle.rules.sorting import argsort
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.dims import Dim, Symbol
from oarlock.ir.graph import Value
from oarlock.ir.ops.control import Check
from oarlock.ir.ops.sequences import ListPack, ListUnpack
from oarlock.ir.types import INT64, VARIES, ListType


def _numbers_and_lengths(g: GraphBuilder, table: Value) -> list[Value]:
    return [g.squeeze(row, [0]) for row in g.split(table, 0, [1, 1])]


def _turns(g: GraphBuilder, lengths: Value, items: Dim) -> tuple[Value, Value]:
    """For sequences of these lengths: each item's turn, and the offsets of the turns once items are sorted by turn."""
    turns = ragged.positions_of(g, ragged.offsets_of(g, lengths), items)
    return turns, ragged.offsets_of(g, ragged.tally(g, turns, ragged.read_longest(g, lengths)))


@legacy("lod_rank_table")
def lod_rank_table(g: GraphBuilder, x: Sequences, *, level: int = 0) -> LodTensor:
    if not 0 <= level < len(x.lod.levels):
        raise ShapeError(f"there is no level {level} among {len(x.lod.levels)} levels of offsets")
    lengths, numbers = argsort(g, ragged.lengths_of(g, x.lod.levels[level]), descending=True)
    return LodTensor(g.stack([numbers, lengths], 0), Lod(x.lod.levels[:level]))


@legacy("max_sequence_len")
def max_sequence_len(g: GraphBuilder, rank_table: Value) -> Value:
    return g.reduce("max", g.pad(_numbers_and_lengths(g, rank_table)[1], [(1, 0)]), [0], keep=True)


@legacy("reorder_lod_tensor_by_rank")
def reorder_by_rank(g: GraphBuilder, x: LodTensor, rank_table: Value) -> LodTensor:
    numbers, _ = _numbers_and_lengths(g, rank_table)

    def reorder(g: GraphBuilder, x: LodTensor) -> LodTensor:
        ragged.require_equal(
            g, ragged.item_count(x), numbers.size, "it must have a row or a sequence for each sequence"
        )
        return ragged.take(g, x.values, x.lod.levels, numbers)

    return ragged.by_presence(g, x, reorder)


@legacy("shrink_rnn_memory")
def shrink_rnn_memory(g: GraphBuilder, x: LodTensor, rank_table: Value, i: Value) -> LodTensor:
    """Drops what belongs to the sequences that have ended before turn `i`."""
    is_running = g.elementwise("gt", _numbers_and_lengths(g, rank_table)[1], ragged.as_indices(g, i))
    running = ragged.read_size(g, g.reduce("sum", g.cast(is_running, INT64), [0]))

    def shrink(g: GraphBuilder, x: LodTensor) -> LodTensor:
        count, levels = running, []
        for level in x.lod.levels:
            levels.append(g.narrow(level, 0, 0, count + 1))
            count = ragged.read_total(g, levels[-1])
        return ragged.packed(g.narrow(x.values, 0, 0, count), levels)

    return ragged.by_presence(g, x, shrink)


@legacy("lod_tensor_to_array")
def lod_tensor_to_array(g: GraphBuilder, x: Sequences, rank_table: LodTensor) -> LodTensor:
    numbers, lengths = _numbers_and_lengths(g, rank_table.values)
    offsets, *inner = x.lod.levels[len(rank_table.lod.levels) :]
    problem = "its sequences must be as long as those that the rank table was made from"
    ragged.require_equal(g, ragged.count_of(offsets), numbers.size, problem)
    g.emit(Check(problem), [g.elementwise("eq", g.gather(ragged.lengths_of(g, offsets), numbers, 0), lengths)])
    count = ragged.item_count(ragged.packed(x.values, inner))
    items, _ = ragged.ranges(g, g.gather(offsets, numbers, 0), lengths, count)
    turns, by_turn = _turns(g, lengths, count)
    ordered = ragged.take(g, x.values, inner, g.gather(items, argsort(g, turns)[1], 0))
    elements, *lists = g.apply_all(ListUnpack(), ordered.values, by_turn, *ordered.lod.levels)
    return LodTensor(elements, Lod(tuple(lists)))


@legacy("array_to_lod_tensor")
def array_to_lod_tensor(g: GraphBuilder, op: Context, x: Contents, rank_table: LodTensor) -> Sequences:
    if not (x and isinstance(x.type, ListType) and x.rank):
        raise ShapeError("it needs a tensor array with each turn's rows")
    lists = op.lod_of("x").levels
    shape = Symbol(), *(Symbol() if size == VARIES else size for size in x.shape[1:])
    values, by_turn, *inner = g.apply_all(ListPack((shape, *((Symbol(),) for _ in range(1 + len(lists))))), x, *lists)

    numbers, lengths = _numbers_and_lengths(g, rank_table.values)
    ranks, count = ranks_of(g, numbers), ragged.read_size(g, g.reduce("sum", lengths, [0]))
    lengths = g.gather(lengths, ranks, 0)
    (turns, expected), offsets = _turns(g, lengths, count), ragged.offsets_of(g, lengths)
    ragged.require_same_offsets(g, by_turn, expected, "each turn must give one item for each sequence that is running")
    items = g.add(g.gather(by_turn, turns, 0), ragged.for_each_row(g, ranks, offsets, count))
    ordered = ragged.take(g, values, inner, items)
    return Sequences.of(ordered.values, *rank_table.lod.levels, offsets, *ordered.lod.levels)
