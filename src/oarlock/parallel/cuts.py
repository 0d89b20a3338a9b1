"""Where a value has the batch's rows, and where an op takes them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from oarlock.immutable import immutable
from oarlock.ir.dims import Dim, Shape, product
from oarlock.ir.graph import Node
from oarlock.ir.op import Op
from oarlock.ir.ops.movement import Broadcast, Concat, Pad, Reshape, Slice
from oarlock.parallel.lines import Line, lines_of

Item = TypeVar("Item")


@immutable
class Share:
    """`count` rows from `first`, of a batch of `total`."""

    total: int
    first: int
    count: int

    @staticmethod
    def of(total: int, rank: int, workers: int) -> Share:
        first = total * rank // workers
        return Share(total, first, total * (rank + 1) // workers - first)


@immutable
class Cut:
    """The value's `axis` is [outer, rows, inner], flattened."""

    axis: int = 0
    outer: Dim = 1
    inner: Dim = 1

    def with_rows(self, shape: Shape, rows: Dim) -> Shape:
        return _replaced(shape, self.axis, self.outer * rows * self.inner)

    def unflattened(self, shape: Shape, rows: int) -> Shape:
        return _replaced(shape, self.axis, self.outer, rows, self.inner)


class Cuts(NamedTuple):
    """One way to do an op on a worker's rows. None means what it does in a `Line`."""

    operands: Sequence[Cut | None]
    results: Sequence[Cut | None]

    @staticmethod
    def along(line: Line, cut: Cut) -> Cuts:
        return Cuts(*([None if axis is None else replace(cut, axis=axis) for axis in axes] for axes in line))


def cuts_through(node: Node, n: int, cut: Cut, total: Dim) -> Iterator[Cuts]:
    """The ways to do a node that leave operand `n` with `cut`."""
    yield from (Cuts.along(line, cut) for line in lines_of(node) if line.operands[n] == cut.axis)
    op, axis = node.op, cut.axis
    if isinstance(op, Reshape) and (reshaped := _reshaped(cut, node.inputs[0].shape, op.shape, total)):
        yield Cuts([cut], [reshaped])
        return

    # Whole copies of the batch may be joined and parted along its own axis, as a recurrent layer's steps are.
    def copies(size: Dim) -> Cut | None:
        return None if (outer := _quotient(size, total * cut.inner)) is None else replace(cut, outer=outer)

    def are_whole(*sizes: Dim) -> bool:
        return all(size == 0 or copies(size) for size in sizes)

    if not isinstance(op, Concat | Slice | Pad) or not (result := copies(node.outputs[0].shape[axis])):
        return
    if isinstance(op, Concat) and op.axis == axis and all(parts := [copies(x.shape[axis]) for x in node.inputs]):
        yield Cuts(parts, [result])
    elif isinstance(op, Slice) and op.steps[axis] == 1 and are_whole(op.starts[axis]):
        yield Cuts([cut], [result])
    elif isinstance(op, Pad) and op.mode == "constant" and are_whole(*op.pads[axis]):
        yield Cuts([cut, None], [result])


def on_share(op: Op, cuts: Cuts, share: Share) -> Op:
    """The op with a worker's sizes in place of the whole batch's."""
    if not isinstance(op, Reshape | Broadcast | Slice | Pad) or not (cut := cuts.results[0]):
        return op

    def scaled(size: Dim) -> Dim:
        return size // share.total * share.count

    if isinstance(op, Pad):
        before, after = op.pads[cut.axis]
        return replace(op, pads=_replaced(op.pads, cut.axis, (scaled(before), scaled(after))))
    if isinstance(op, Slice):
        starts = _replaced(op.starts, cut.axis, scaled(op.starts[cut.axis]))
        return replace(op, starts=starts, sizes=cut.with_rows(op.sizes, share.count))
    return replace(op, shape=cut.with_rows(op.shape, share.count))


def _replaced(items: Sequence[Item], at: int, *new: Item) -> tuple[Item, ...]:
    return *items[:at], *new, *items[at + 1 :]


def _reshaped(cut: Cut, old: Shape, new: Shape, total: Dim) -> Cut | None:
    """Where the rows are after a reshape, if they provably lie within one axis.

    It is enough to match what comes before them, or what comes after, and free sizes may allow only one of the two.
    """
    before, after = product(old[: cut.axis]) * cut.outer, cut.inner * product(old[cut.axis + 1 :])
    for axis, size in enumerate(new):
        outer, inner = _quotient(before, product(new[:axis])), _quotient(after, product(new[axis + 1 :]))
        if outer is not None:
            inner = _quotient(size, outer * total)
        elif inner is not None:
            outer = _quotient(size, inner * total)
        if outer is not None and inner is not None:
            return Cut(axis, outer, inner)
    return None


def _quotient(a: Dim, b: Dim) -> Dim | None:
    """`a / b`, if that is provably whole and neither is 0."""
    return a // b if 0 not in (a, b) and a // b * b == a else None
