"""Derivatives of the ops that rearrange, pick and place elements."""

from __future__ import annotations

from oarlock.autodiff.registry import Applied, derivative
from oarlock.autodiff.tape import zeros_like
from oarlock.errors import UnsupportedError
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.dims import Dim
from oarlock.ir.graph import Value
from oarlock.ir.ops.indexing import Gather, GatherElements, GatherND, ScatterElements, ScatterND
from oarlock.ir.ops.movement import Broadcast, Concat, Pad, Reshape, Slice, Transpose, UpdateSlice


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
def _pad(g: GraphBuilder, op: Pad, at: Applied, n: int) -> Value:
    if n:
        raise UnsupportedError("it needs the gradient of a padding's value")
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
    _, indices, updates = at.operands
    gather = GatherND() if isinstance(op, ScatterND) else GatherElements(op.axis)
    if op.combine not in ("set", "add"):
        raise UnsupportedError(f"it needs the gradient of a scatter that combines by {op.combine}")
    if n:
        return g.reshape(g.apply(gather, at.dy, indices), updates.shape)
    return at.dy if op.combine == "add" else g.apply(op, at.dy, indices, zeros_like(g, updates))
