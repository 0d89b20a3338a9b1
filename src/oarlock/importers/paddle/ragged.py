"""Arithmetic on offsets, built from ordinary ops. Nothing here pads, so its cost follows the number of rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from oarlock.errors import ShapeError
from oarlock.importers.paddle import carrying
from oarlock.importers.paddle.lod import Carried, Lod, LodTensor, Sequences
from oarlock.importers.source import MissingOffsets
from oarlock.ir import dims
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.dims import Dim, Symbol
from oarlock.ir.graph import Value
from oarlock.ir.ops.control import Check
from oarlock.ir.ops.indexing import NonZero, ScatterElements
from oarlock.ir.ops.reduction import Scan
from oarlock.ir.ops.sequences import Fitting, sequence_count
from oarlock.ir.types import INT64


def fitted(g: GraphBuilder, x: LodTensor, name: str = "") -> Sequences:
    """`x`, which must have offsets. Unless they are known to fit, each run checks them."""
    if not x.lod.levels:
        subject = repr(name) if name else "its operand"
        raise MissingOffsets(f"it works on packed sequences (LoD), but {subject} has no offsets")
    if not x.values.rank:
        raise ShapeError(f"{x.values.type} has no rows, so it cannot be packed sequences")
    rows = x.values.shape[0]
    return Sequences.of(x.values, *(x.lod.levels if x.lod.rows == rows else g.apply_all(Fitting(rows), *x.lod.levels)))


def by_presence(g: GraphBuilder, x: LodTensor, build: Callable[[GraphBuilder, LodTensor], LodTensor]) -> LodTensor:
    """For an op that does one thing with offsets and another without. `build` gets only levels that are present."""
    if not x.lod.levels:
        return build(g, x)
    if x.lod.rows is not None:
        return build(g, fitted(g, x))

    def present(region: GraphBuilder) -> list[Carried]:
        result = build(region, fitted(region, x))
        return [(result.values, result.lod)]

    def absent(region: GraphBuilder) -> list[Carried]:
        result = by_presence(region, LodTensor(x.values, Lod(x.lod.levels[1:])), build)
        return [(result.values, result.lod)]

    ((values, lod),) = carrying.branch(g, g.elementwise("gt", g.size_tensor(x.lod.levels[0].size), 0), present, absent)
    assert values
    return LodTensor(values, lod)


def require_equal(g: GraphBuilder, a: Dim, b: Dim, problem: str) -> None:
    if a != b:
        g.emit(Check(problem), [g.elementwise("eq", g.size_tensor(a), g.size_tensor(b))])


def require_same_offsets(g: GraphBuilder, a: Value, b: Value, problem: str) -> None:
    if a is not b:
        require_equal(g, a.size, b.size, problem)
        g.emit(Check(problem), [g.elementwise("eq", a, b)])


def count_of(offsets: Value) -> Dim:
    """How many sequences there are."""
    return sequence_count(offsets.size)


def item_count(x: LodTensor) -> Dim:
    """The sequences of the first level, or the rows if there are no offsets."""
    return count_of(x.lod.levels[0]) if x.lod.levels else x.values.shape[0]


def starts_of(g: GraphBuilder, offsets: Value) -> Value:
    return g.narrow(offsets, 0, 0, count_of(offsets))


def ends_of(g: GraphBuilder, offsets: Value) -> Value:
    return g.narrow(offsets, 0, dims.minimum(offsets.size, 1), count_of(offsets))


def lengths_of(g: GraphBuilder, offsets: Value) -> Value:
    return g.sub(ends_of(g, offsets), starts_of(g, offsets))


def as_indices(g: GraphBuilder, x: Value) -> Value:
    """A vector of int64, from integers in any shape."""
    return g.cast(g.reshape(x, [x.size]), INT64)


def indices_where(g: GraphBuilder, mask: Value) -> Value:
    return g.squeeze(g.apply(NonZero(Symbol()), g.reshape(mask, [mask.size])), [1])


def offsets_of(g: GraphBuilder, lengths: Value) -> Value:
    return g.apply(Scan("sum", 0), g.pad(as_indices(g, lengths), [(1, 0)]))


def read_size(g: GraphBuilder, x: Value) -> Dim:
    """One number that depends on data, as a size. The run comes back to Python for it."""
    (size,) = g.sizes(g.reshape(x, [1]))
    return dims.maximum(size, 0)


def read_total(g: GraphBuilder, offsets: Value) -> Dim:
    return read_size(g, g.narrow(offsets, 0, offsets.size - 1, 1))


def read_longest(g: GraphBuilder, lengths: Value) -> Dim:
    return read_size(g, g.reduce("max", g.pad(lengths, [(1, 0)]), [0]))


def tally(g: GraphBuilder, indices: Value, size: Dim) -> Value:
    """How often each number below `size` occurs."""
    return g.apply(ScatterElements(0, "add"), g.full([size], 0, INT64), indices, g.full(indices.shape, 1, INT64))


def owners_of(g: GraphBuilder, offsets: Value, rows: Dim) -> Value:
    """The number of each row's sequence, which is how many sequences have ended by then."""
    return g.narrow(g.apply(Scan("sum", 0), tally(g, ends_of(g, offsets), rows + 1)), 0, 0, rows)


def for_each_row(g: GraphBuilder, x: Value, offsets: Value, rows: Dim) -> Value:
    """`x` has something for each sequence, and this repeats it for each of that sequence's rows."""
    return g.gather(x, owners_of(g, offsets, rows), 0)


def positions_of(g: GraphBuilder, offsets: Value, rows: Dim) -> Value:
    """Each row's place in its sequence."""
    return g.sub(g.iota(rows), for_each_row(g, offsets, offsets, rows))


def ranges(g: GraphBuilder, starts: Value, lengths: Value, total: Dim | None = None) -> tuple[Value, Value]:
    """Runs of consecutive numbers, end to end, and their offsets."""
    offsets = offsets_of(g, lengths)
    total = read_total(g, offsets) if total is None else total
    return g.add(for_each_row(g, g.sub(starts, starts_of(g, offsets)), offsets, total), g.iota(total)), offsets


def take(g: GraphBuilder, values: Value, levels: Sequence[Value], indices: Value) -> LodTensor:
    """The first level's sequences at `indices`, with all that is in them. Without levels, it takes rows."""
    taken = []
    for level in levels:
        starts, lengths = (g.gather(x, indices, 0, wraps=False) for x in (level, lengths_of(g, level)))
        indices, offsets = ranges(g, starts, lengths)
        taken.append(offsets)
    return packed(g.gather(values, indices, 0, wraps=False), taken)


def packed(values: Value, levels: Sequence[Value]) -> LodTensor:
    """The caller vouches for the offsets, if there are any."""
    return Sequences.of(values, *levels) if levels else LodTensor(values)


def in_rows(g: GraphBuilder, levels: Sequence[Value]) -> Value:
    """The first level's offsets, counted in rows."""
    offsets, *inner = levels
    for level in inner:
        offsets = g.gather(level, offsets, 0)
    return offsets


def end_to_end(g: GraphBuilder, parts: Sequence[Sequence[Value]]) -> list[Value]:
    """The levels of a concatenation, from those of its parts."""
    return [offsets_of(g, g.concat([lengths_of(g, level) for level in peers], 0)) for peers in zip(*parts, strict=True)]


def kept_offsets(g: GraphBuilder, offsets: Value, is_kept: Value) -> Value:
    """The offsets once only some rows are left."""
    return g.gather(offsets_of(g, is_kept), offsets, 0)
