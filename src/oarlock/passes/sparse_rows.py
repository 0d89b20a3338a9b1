"""Makes the work on an embedding's gradient cost the rows that a batch looked up, and not the whole table.

Such a gradient is written as rows scattered into zeros. If that shows that an update leaves all other rows as they
were, the same arithmetic is done on the listed rows alone.
"""

from __future__ import annotations

import math
from itertools import accumulate

import numpy as np

from oarlock.ir.builder import GraphBuilder
from oarlock.ir.constants import SMALL
from oarlock.ir.graph import Value
from oarlock.ir.ops.elementwise import Elementwise, Pointwise
from oarlock.ir.ops.indexing import FirstEqual, ScatterND
from oarlock.ir.ops.movement import Broadcast, Reshape
from oarlock.ir.ops.reduction import Reduce
from oarlock.ir.types import INT64, TensorType
from oarlock.passes.rewriter import Rewriter, rewrite

_FEWEST_ROWS = 1024  # A smaller table is as quickly updated whole.
_DEEPEST = 64  # No optimizer's formula is a longer chain of ops.

Unlisted = float | Value  # One number, or what this value has in the same rows.


class _Rows:
    """`x` in two parts: its rows that some scatter lists, and all the others."""

    def __init__(self, g: GraphBuilder, x: Value) -> None:
        self._g, self._length = g, x.shape[0]
        self._lists: dict[Value, None] = {}  # The indices of each scatter.
        self._unlisted: dict[Value, Unlisted] = {}
        self._listed: dict[Value, Value] = {}
        self._followed: set[Value] = set()  # The values whose own op is repeated on the listed rows.
        self.unlisted = self._elsewhere(x, _DEEPEST)

    @property
    def are_listed(self) -> bool:
        return bool(self._lists)

    def indices(self) -> Value:
        """The listed rows. One that occurs twice has the same contents both times."""
        g = self._g
        rows = g.concat([g.cast(g.squeeze(indices, [1]), INT64) for indices in self._lists], 0)
        return g.where(g.elementwise("lt", rows, 0), g.add(rows, self._length), rows)

    def firsts(self) -> Value:
        return self._g.apply(FirstEqual(), self.indices())

    def listed(self, x: Value) -> Value:
        if x not in self._listed:
            self._listed[x] = self._cut_down(x) if self._has_rows(x) else x
        return self._listed[x]

    def _has_rows(self, x: Value) -> bool:
        return x.shape[:1] == (self._length,)

    def _cut_down(self, x: Value) -> Value:
        g, shape = self._g, (self.indices().shape[0], *x.shape[1:])
        if (fill := _fill_of(x)) is not None:
            return g.full(shape, fill, x.dtype)
        if x.node is None or x not in self._followed:
            return g.gather(x, self.indices(), 0, wraps=False)
        if isinstance(op := x.node.op, ScatterND):  # Updates of one row meet in its first place, and are spread again.
            base, indices, updates = x.operands
            starts = dict(zip(self._lists, accumulate([each.shape[0] for each in self._lists], initial=0)))
            places = g.unsqueeze(g.slice(self.firsts(), {0: (starts[indices], indices.shape[0], 1)}), 1)
            return g.gather(g.apply(op, self.listed(base), places, updates), self.firsts(), 0)
        operands = [self.listed(operand) for operand in x.operands]
        return g.reshape(operands[0], shape) if isinstance(op, Reshape) else g.apply(op, *operands)

    def _elsewhere(self, x: Value, depth: int) -> Unlisted:
        if x not in self._unlisted:
            fill = _fill_of(x)
            can_follow = fill is None and depth and self._has_rows(x)
            self._unlisted[x] = self._follow(x, depth - 1) if can_follow else x if fill is None else fill
        return self._unlisted[x]

    def _follow(self, x: Value, depth: int) -> Unlisted:
        if op := x.produced_by(Pointwise):
            self._followed.add(x)
            return _applied(op, x, [self._elsewhere(operand, depth) for operand in x.operands])
        is_scatter = bool(x.produced_by(ScatterND)) and x.operands[1].shape[1:] == (1,)
        if not (is_scatter or (x.produced_by(Reshape) and self._has_rows(x.operands[0]))):
            return x
        self._followed.add(x)
        if is_scatter:
            self._lists[x.operands[1]] = None
        found = self._elsewhere(x.operands[0], depth)
        return x if isinstance(found, Value) and not is_scatter else found


def _fill_of(x: Value) -> float | None:
    """The number that a constant has in every place, if that is cheap to see."""
    constant = (x.operands[0] if x.produced_by(Broadcast) else x).constant
    if constant is None or not 0 < math.prod(constant.shape) <= SMALL:
        return None
    array = constant.read()
    return array.flat[0].item() if (array == array.flat[0]).all() else None


def _applied(op: Pointwise, x: Value, operands: list[Unlisted]) -> Unlisted:
    """Zero times anything counts as zero: as in the frameworks, a rate of NaN spoils only the rows that it meets."""
    if not any(isinstance(operand, Value) for operand in operands):
        arrays = [np.array(fill, like.dtype) for fill, like in zip(operands, x.operands)]
        return op.evaluate(arrays, [TensorType(x.dtype, ())])[0].item()
    found: Unlisted = x
    match op.function if isinstance(op, Elementwise) else "", operands:
        case ("mul", [0, _] | [_, 0]) | ("div", [0, _]):
            found = 0
        case ("add", [0, other]) | ("add" | "sub", [other, 0]):
            found = other
        case "where", [condition, chosen, other] if chosen is other or not isinstance(condition, Value):
            found = chosen if condition else other
    return x if isinstance(found, Value) and found.shape != x.shape else found


def _is_table(x: Value) -> bool:
    return x.rank == 2 and isinstance(x.shape[0], int) and x.shape[0] >= _FEWEST_ROWS


def changed_rows(g: GraphBuilder, old: Value, new: Value) -> tuple[Value, Value] | None:
    """Indices and rows that make `new` when they are put into `old`, if `new` provably differs in no others."""
    if not _is_table(new) or (rows := _Rows(g, new)).unlisted is not old or not rows.are_listed:
        return None
    return rows.indices(), rows.listed(new)


@rewrite(Reduce)
def sum_listed_rows(g: Rewriter, op: Reduce, x: Value) -> Value | None:
    """sum(x)  ->  sum(x[rows]), if the other rows are zeros: the norm by which gradients are clipped."""
    if op.kind != "sum" or 0 not in op.axes or not _is_table(x):
        return None
    if (rows := _Rows(g, x)).unlisted != 0 or not rows.are_listed:
        return None
    is_first = g.elementwise("eq", rows.firsts(), g.iota(rows.indices().shape[0]))
    return g.emit(op, [g.where(g.unsqueeze(is_first, 1), rows.listed(x), 0)])[0]
