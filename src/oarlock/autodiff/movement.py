"""Derivatives of the ops that rearrange, pick and place elements."""

from __future__ import annotations

from dataclasses import replace

from oarlock.autodiff.registry import Applied, derivative
from oarlock.autodiff.tape import zeros_like
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.dims import Dim, product
from oarlock.ir.graph import Value
from oarlock.ir.op import Op
from oarlock.ir.ops.indexing import Gather, GatherElements, GatherND, ScatterElements, ScatterND
from oarlock.ir.ops.movement import Broadcast, Concat, Pad, Reshape, Slice, Transpose, UpdateSlice
from oarlock.ir.types import BOOL, INT64


@derivative(Reshape)
def _reshape(g: GraphBuilder, op: Reshape, at: Applied, n: int) -> Value:
    return g.reshape(at.dy, at.x.shape)


@derivative(Transpose)
def _transpose(g: GraphBuilder, op: Transpose, at: Applied, n: int) -> Value:
    return g.transpose(at.dy, map(op.perm.index, range(len(op.perm))))


@derivative(Broadcast)
def _broadcast(g: GraphBuilder, op: Broadcast, at: Applied, n: int) -> Value:
    return at.dy


@derivative(Slice)
def _slice(g: GraphBuilder, op: Slice, at: Applied, n: int) -> Value:
    if all(step == 1 for step in op.steps) and 0 not in op.sizes:
        pads = ((start, length - start - size) for start, size, length in zip(op.starts, op.sizes, at.x.shape))
        return g.reshape(g.pad(at.dy, pads), at.x.shape)
    return g.apply(UpdateSlice(op.starts, op.steps), zeros_like(g, at.x), at.dy)


@derivative(UpdateSlice)
def _update_slice(g: GraphBuilder, op: UpdateSlice, at: Applied, n: int) -> Value:
    update = at.operands[1]
    if n == 0:
        return g.apply(op, at.dy, zeros_like(g, update))
    return g.apply(Slice(op.starts, update.shape, op.steps), at.dy)


@derivative(Concat)
def _concat(g: GraphBuilder, op: Concat, at: Applied, n: int) -> Value:
    start, part = sum(part.shape[op.axis] for part in at.operands[:n]), at.operands[n]
    return g.reshape(g.narrow(at.dy, op.axis, start, part.shape[op.axis]), part.shape)


@derivative(Pad)
def _pad(g: GraphBuilder, op: Pad, at: Applied, n: int) -> Value | None:
    if n:
        is_fill = g.pad(g.full(at.x.shape, False, BOOL), op.pads, fill=True)
        return g.where(is_fill, at.dy, 0) if op.mode == "constant" else None
    dx = at.dy
    for axis, (pair, length) in enumerate(zip(op.pads, at.x.shape)):
        if op.mode == "constant" or pair == (0, 0):
            dx = g.narrow(dx, axis, pair[0], length)
        else:
            dx = gather_gradient(g, dx, g.pad(g.iota(length), [pair], op.mode), axis, length)
    return dx


def gather_gradient(g: GraphBuilder, dy: Value, indices: Value, axis: int, length: Dim) -> Value:
    """The gradient of a `Gather` from an axis of `length` elements."""
    before, after = dy.shape[:axis], dy.shape[axis + indices.rank :]
    rows = g.move_axis(g.reshape(dy, (*before, indices.size, *after)), axis, 0)
    zeros = g.full((length, *before, *after), 0, dy.dtype)
    return g.move_axis(g.apply(ScatterND("add"), zeros, g.reshape(indices, (indices.size, 1)), rows), 0, axis)


@derivative(Gather)
def _gather(g: GraphBuilder, op: Gather, at: Applied, n: int) -> Value:
    return gather_gradient(g, at.dy, at.operands[1], op.axis, at.x.shape[op.axis])


@derivative(GatherElements, GatherND)
def _pick(g: GraphBuilder, op: GatherElements | GatherND, at: Applied, n: int) -> Value:
    scatter = ScatterND("add") if isinstance(op, GatherND) else ScatterElements(op.axis, "add")
    return g.apply(scatter, zeros_like(g, at.x), at.operands[1], at.dy)


@derivative(ScatterElements, ScatterND)
def _place(g: GraphBuilder, op: ScatterElements | ScatterND, at: Applied, n: int) -> Value:
    """An update that a later one overwrites has no gradient, and those that tie for an extreme share it."""
    x, indices, updates = at.operands
    gather = GatherND() if isinstance(op, ScatterND) else GatherElements(op.axis)

    def picked(z: Value) -> Value:
        return g.reshape(g.apply(gather, z, indices), updates.shape)

    def summed(start: Value, flags: Value) -> Value:
        return g.apply(replace(op, combine="add"), start, indices, g.cast(flags, x.dtype))

    match op.combine, n:
        case "add", _:
            return picked(at.dy) if n else at.dy
        case "set", 0:
            return g.apply(op, at.dy, indices, zeros_like(g, updates))
        case "set", _:
            return g.where(_is_last_to_its_place(g, op, x, indices), picked(at.dy), 0)
        case "mul", 0:
            return g.apply(op, at.dy, indices, updates)
        case "mul", _:
            is_zero = g.cast(g.elementwise("eq", updates, 0), x.dtype)
            nonzero = g.add(updates, is_zero)
            has_other_zero = g.elementwise("gt", picked(summed(zeros_like(g, x), is_zero)), is_zero)
            return g.where(has_other_zero, 0, g.div(picked(g.mul(at.dy, g.apply(op, x, indices, nonzero))), nonzero))
    stays, wins = g.elementwise("eq", x, at.y), g.elementwise("eq", updates, picked(at.y))
    share = g.div(at.dy, g.maximum(summed(g.cast(stays, x.dtype), wins), 1))
    return g.where(wins, picked(share), 0) if n else g.where(stays, share, 0)


def _is_last_to_its_place(g: GraphBuilder, op: ScatterElements | ScatterND, x: Value, indices: Value) -> Value:
    """For the updates of a scatter into `x`, as bools that broadcast against them."""
    if isinstance(op, ScatterND):
        gather: Op = GatherND()
        shape, places = indices.shape[:-1], x.shape[: g.fixed(indices.shape[-1])]
    else:
        gather, shape, places = GatherElements(op.axis), indices.shape, x.shape
    turns = g.reshape(g.iota(product(shape)), shape)
    last_turns = g.apply(replace(op, combine="max"), g.full(places, 0, INT64), indices, turns)
    is_last = g.elementwise("eq", g.apply(gather, last_turns, indices), turns)
    return g.reshape(is_last, (*shape, *[1] * (x.rank - len(places))))
