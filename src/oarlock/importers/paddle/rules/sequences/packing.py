"""Ops that give a tensor offsets, and that go between packed sequences and padded batches."""

from oarlock.errors import ShapeError
from oarlock.importers.paddle import ragged
from oarlock.importers.paddle.frame import Context
from oarlock.importers.paddle.lod import Lod, LodTensor, Sequences
from oarlock.importers.paddle.registry import legacy, paddle_op
from oarlock.ir import dims
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.dims import Dim
from oarlock.ir.graph import Value
from oarlock.ir.ops.control import Check
from oarlock.ir.ops.indexing import ScatterND
from oarlock.ir.types import INT64
from oarlock.packed import MOST_LEVELS


def unpadded(g: GraphBuilder, x: Value, lengths: Value) -> Sequences:
    """From [sequence, step, ...]."""
    if x.rank < 2:
        raise ShapeError(f"a padded batch needs axes for its sequences and their steps, but is {x.type}")
    (count, steps, *rest), lengths = x.shape, ragged.as_indices(g, lengths)
    ragged.require_equal(g, lengths.size, count, "there must be one length for each sequence")
    fits = g.elementwise("eq", lengths, g.clip(lengths, 0, steps))
    g.emit(Check("a sequence's length is negative, or more than its padded length"), [fits])
    rows, offsets = ragged.ranges(g, g.mul(g.iota(count), steps), lengths)
    return Sequences.of(g.gather(g.reshape(x, (count * steps, *rest)), rows, 0), offsets)


def padded(g: GraphBuilder, x: Value, offsets: Value, steps: Dim, fill: Value) -> Value:
    """To [sequence, step, ...]. No sequence may be longer than `steps`."""
    rows, *rest = x.shape
    places = g.stack([ragged.owners_of(g, offsets, rows), ragged.positions_of(g, offsets, rows)], 1)
    return g.apply(ScatterND(), g.broadcast(g.cast(fill, x.dtype), (ragged.count_of(offsets), steps, *rest)), places, x)


def as_sequences(g: GraphBuilder, x: LodTensor, lengths: Value | None) -> Sequences:
    """For an op that takes either packed sequences, or a padded batch and its lengths."""
    return unpadded(g, x.values, lengths) if lengths else ragged.fitted(g, x)


@paddle_op("sequence_pad", "-> Out Length")
def sequence_pad(
    g: GraphBuilder, op: Context, x: Sequences, pad_value: Value, *, padded_length: int = -1
) -> tuple[Value, Value]:
    lengths = ragged.lengths_of(g, x.offsets)
    if padded_length != -1:
        problem = f"a sequence is longer than the {padded_length} steps that it is padded to"
        g.emit(Check(problem), [g.elementwise("le", lengths, padded_length)])
    steps = ragged.read_longest(g, lengths) if padded_length == -1 else padded_length
    fill = g.reshape(pad_value, () if pad_value.size == 1 else x.values.shape[1:])
    is_column = len(op.declared(1).shape or ()) == 2  # Until Paddle 1.6.
    return padded(g, x.values, x.offsets, steps, fill), g.unsqueeze(lengths, 1) if is_column else lengths


@paddle_op("sequence_unpad")
def sequence_unpad(g: GraphBuilder, x: Value, length: Value) -> Sequences:
    return unpadded(g, g.unsqueeze(x, 2) if x.rank == 2 else x, length)


@legacy("lod_reset")
def lod_reset(
    g: GraphBuilder, x: LodTensor, y: LodTensor | None, *, target_lod: list[int] | None, append: bool = False
) -> LodTensor:
    """`y` gives its own offsets if it has any, and otherwise its values are the offsets."""

    def reset(g: GraphBuilder, y: LodTensor) -> LodTensor:
        if y.lod.levels:
            return ragged.fitted(g, LodTensor(x.values, y.lod))
        alone = ragged.fitted(g, LodTensor(x.values, Lod((ragged.as_indices(g, y.values),))))
        return LodTensor(x.values, Lod((*x.lod.levels, alone.offsets))) if append and x.lod.levels else alone

    if len(x.lod.levels) + append > MOST_LEVELS:
        raise ShapeError(f"a tensor cannot have more than {MOST_LEVELS} levels of offsets")
    return ragged.by_presence(g, y or LodTensor(g.constant(target_lod or [], INT64)), reset)


@legacy("sequence_reshape")
def sequence_reshape(g: GraphBuilder, x: Sequences, *, new_dim: int) -> Sequences:
    width = dims.product(x.values.shape[1:])
    if width == new_dim:
        return x
    elements = g.mul(x.offsets, width)
    is_whole = g.elementwise("eq", g.elementwise("mod", elements, new_dim), 0)
    g.emit(Check(f"a sequence does not fill a whole number of rows of {new_dim}"), [is_whole])
    return Sequences.of(g.reshape(x.values, (-1, new_dim)), g.elementwise("floordiv", elements, new_dim))
