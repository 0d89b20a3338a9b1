"""Ops that repeat, join, cut and reorder sequences."""

from oarlock.errors import ShapeError
from oarlock.importers.paddle import ragged
from oarlock.importers.paddle.lod import Lod, LodTensor, Sequences
from oarlock.importers.paddle.registry import legacy, paddle_op
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value
from oarlock.ir.ops.control import Check
from oarlock.ir.ops.indexing import ScatterND
from oarlock.ir.types import BOOL


@paddle_op("sequence_expand")
def sequence_expand(g: GraphBuilder, x: LodTensor, y: Sequences, *, ref_level: int = -1) -> LodTensor:
    """Repeats each sequence of `x`, or each row if it has no offsets, by the length of that sequence of `y`."""
    levels = y.lod.levels
    if not -1 <= ref_level < len(levels):
        raise ShapeError(f"there is no level {ref_level} among {len(levels)} levels of offsets")
    offsets, below = levels[ref_level], levels[ref_level:][1:]
    copies = ragged.count_of(below[0]) if below else y.rows

    def expand(g: GraphBuilder, x: LodTensor) -> LodTensor:
        if len(x.lod.levels) > 1:
            raise ShapeError("it cannot repeat nested sequences")
        problem = "it must have one row or sequence to repeat for each sequence of its second operand"
        ragged.require_equal(g, ragged.item_count(x), ragged.count_of(offsets), problem)
        return ragged.take(g, x.values, x.lod.levels, ragged.owners_of(g, offsets, copies))

    return ragged.by_presence(g, x, expand)


@legacy("sequence_expand_as")
def sequence_expand_as(g: GraphBuilder, x: Value, y: Sequences) -> Sequences:
    ragged.require_equal(g, x.shape[0], ragged.count_of(y.offsets), "it must have one row for each sequence")
    return y.with_values(ragged.for_each_row(g, x, y.offsets, y.rows))


@legacy("sequence_concat")
def sequence_concat(g: GraphBuilder, x: list[Sequences]) -> Sequences:
    """Each sequence of the result is that sequence of every operand in turn."""
    for part in x[1:]:
        ragged.require_equal(g, part.offsets.size, x[0].offsets.size, "its operands must have as many sequences")
    joined = g.concat([part.values for part in x], 0)
    firsts = [g.add(ragged.starts_of(g, part.offsets), sum(y.rows for y in x[:n])) for n, part in enumerate(x)]
    lengths = [ragged.lengths_of(g, part.offsets) for part in x]
    starts, runs = (ragged.as_indices(g, g.stack(columns, 1)) for columns in (firsts, lengths))
    rows, _ = ragged.ranges(g, starts, runs, joined.shape[0])
    offsets = g.reduce("sum", g.stack([part.offsets for part in x], 0), [0])
    return Sequences.of(g.gather(joined, rows, 0), offsets)


@legacy("sequence_slice")
def sequence_slice(g: GraphBuilder, x: Sequences, offset: Value, length: Value) -> Sequences:
    skipped, lengths = (ragged.as_indices(g, part) for part in (offset, length))
    for part in (skipped, lengths):
        ragged.require_equal(g, part.size, ragged.count_of(x.offsets), "each sequence needs one offset and one length")
    whole = ragged.lengths_of(g, x.offsets)
    spare = g.minimum(g.minimum(skipped, lengths), g.sub(g.sub(whole, g.maximum(skipped, 0)), lengths))
    g.emit(Check("a slice reaches outside its sequence"), [g.elementwise("ge", spare, 0)])
    rows, offsets = ragged.ranges(g, g.add(ragged.starts_of(g, x.offsets), skipped), lengths)
    return Sequences.of(g.gather(x.values, rows, 0), offsets)


@legacy("sequence_reverse", "-> Y")
def sequence_reverse(g: GraphBuilder, x: Sequences) -> Sequences:
    mirrors = g.sub(g.add(ragged.starts_of(g, x.offsets), ragged.ends_of(g, x.offsets)), 1)
    rows = g.sub(ragged.for_each_row(g, mirrors, x.offsets, x.rows), g.iota(x.rows))
    return x.with_values(g.gather(x.values, rows, 0))


@legacy("sequence_scatter")
def sequence_scatter(g: GraphBuilder, x: Value, ids: Sequences, updates: Value) -> Value:
    """Each sequence of `ids` names columns in its own row of `x`, to which the updates are added."""
    ragged.require_equal(g, x.shape[0], ragged.count_of(ids.offsets), "it must have one row for each sequence of ids")
    table = g.reshape(x, (x.shape[0], -1))
    columns = g.gather(g.iota(table.shape[1]), g.reshape(ids.values, [ids.rows]), 0, wraps=False)
    places = g.stack([ragged.owners_of(g, ids.offsets, ids.rows), columns], 1)
    return g.reshape(g.apply(ScatterND("add"), table, places, g.reshape(updates, [ids.rows])), x.shape)


@legacy("split_lod_tensor", "-> OutTrue OutFalse")
def split_lod_tensor(g: GraphBuilder, x: LodTensor, mask: Value, *, level: int = 0) -> tuple[LodTensor, ...]:
    """The first half of Paddle 1's IfElse, which sends each row or sequence down one of two paths."""
    is_true = g.cast(g.reshape(mask, [mask.size]), BOOL)

    def part(is_taken: Value) -> LodTensor:
        def take(g: GraphBuilder, x: LodTensor) -> LodTensor:
            x = ragged.packed(x.values, x.lod.levels[level:])
            ragged.require_equal(g, mask.size, ragged.item_count(x), "the mask must cover every row or sequence")
            return ragged.take(g, x.values, x.lod.levels, ragged.indices_where(g, is_taken))

        return ragged.by_presence(g, x, take)

    return part(is_true), part(g.elementwise("not", is_true))


@legacy("merge_lod_tensor merge_lod_tensor_infer")
def merge_lod_tensor(
    g: GraphBuilder, x: LodTensor, mask: Value, in_true: LodTensor, in_false: LodTensor, *, level: int = 0
) -> LodTensor:
    """The second half. `x` gives the levels above `level`."""
    parts = [ragged.fitted(g, part) if part.lod.levels else part for part in (in_true, in_false)]
    if len(in_true.lod.levels) != len(in_false.lod.levels):
        raise ShapeError("its two paths give different levels of offsets")
    is_true = g.cast(g.reshape(mask, [mask.size]), BOOL)
    earlier = ragged.offsets_of(g, is_true)  # How many went down the first path before each.
    trues = ragged.item_count(parts[0])
    ragged.require_equal(g, ragged.read_total(g, earlier), trues, "the first path must give back all that it was sent")
    earlier = ragged.starts_of(g, earlier)
    order = g.where(is_true, earlier, g.add(g.sub(g.iota(mask.size), earlier), trues))
    levels = ragged.end_to_end(g, [part.lod.levels for part in parts])
    merged = ragged.take(g, g.concat([part.values for part in parts], 0), levels, order)
    return LodTensor(merged.values, Lod((*x.lod.levels[:level], *merged.lod.levels))) if level else merged
