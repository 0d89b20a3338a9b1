"""Derivatives of lists and stacks. A list's gradient is a list, with gaps where it is 0."""

from __future__ import annotations

from oarlock.autodiff.registry import Applied, derivative, joint_derivative
from oarlock.autodiff.tape import element_gradient, zeros_like
from oarlock.ir import flow
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value
from oarlock.ir.ops.control import ListJoin, ListRead, ListRemove, ListSlice, ListWrite
from oarlock.ir.ops.list_gradients import ListAdd, ListFull, ListGet, ListPlace, ListPut, ListSplit
from oarlock.ir.ops.sequences import ListPack, ListUnpack
from oarlock.ir.ops.stacks import Pop, Push, StackType
from oarlock.ir.types import INT64


@derivative(ListRead, ListGet)
def _read(g: GraphBuilder, op: ListRead | ListGet, at: Applied, n: int) -> Value | None:
    items, index = at.operands
    if n:
        return None
    if isinstance(op, ListRead):  # It may count from the end.
        index = g.elementwise("mod", g.cast(index, INT64), flow.list_length(g, items))
    return g.apply(ListPut(), zeros_like(g, items), index, at.dy)


@joint_derivative(ListWrite, ListPut)
def _write(g: GraphBuilder, op: ListWrite | ListPut, at: Applied) -> list[Value | None]:
    """The read comes first, because reading a list after it has been written copies it."""
    _, index, *written = at.operands
    elements = [
        element_gradient(g, at.dy, index, x) if is_wanted else None for x, is_wanted in zip(written, at.is_wanted[2:])
    ]
    return [g.apply(ListPut(), at.dy, index), None, *elements]


@derivative(ListJoin)
def _join(g: GraphBuilder, op: ListJoin, at: Applied, n: int) -> Value:
    return g.apply(ListSplit(op.axis, op.stack), at.dy, at.x)


@derivative(ListSplit)
def _split(g: GraphBuilder, op: ListSplit, at: Applied, n: int) -> Value | None:
    if n:
        return None
    return g.reshape(flow.list_join(g, _without_gaps(g, at.dy, at.operands[1]), op.axis, op.stack), at.x.shape)


@derivative(ListPack)
def _pack(g: GraphBuilder, op: ListPack, at: Applied, n: int) -> Value:
    return g.apply(ListSplit(0, stack=False), at.dy, at.x)


@derivative(ListUnpack)
def _unpack(g: GraphBuilder, op: ListUnpack, at: Applied, n: int) -> Value:
    return g.reshape(flow.list_join(g, _without_gaps(g, at.dy, at.y), 0, stack=False), at.x.shape)


@derivative(ListSlice, ListRemove)
def _select(g: GraphBuilder, op: ListSlice | ListRemove, at: Applied, n: int) -> Value | None:
    return None if n else g.apply(ListPlace(op), at.dy, *at.operands)


@derivative(ListPlace)
def _place(g: GraphBuilder, op: ListPlace, at: Applied, n: int) -> Value | None:
    _, like, *bounds = at.operands
    return None if n else g.apply(op.forward, _without_gaps(g, at.dy, like), *bounds)


def _without_gaps(g: GraphBuilder, gradient: Value, like: Value) -> Value:
    return g.apply(ListAdd(), gradient, g.apply(ListFull(), like))


@derivative(ListAdd)
def _add(g: GraphBuilder, op: ListAdd, at: Applied, n: int) -> Value:
    return at.dy


@derivative(ListFull)
def _full(g: GraphBuilder, op: ListFull, at: Applied, n: int) -> None:
    return None


@derivative(Push)
def _push(g: GraphBuilder, op: Push, at: Applied, n: int) -> Value:
    return element_gradient(g, at.dy, g.constant(n), at.operands[n])


@derivative(Pop)
def _pop(g: GraphBuilder, op: Pop, at: Applied, n: int) -> Value:
    assert isinstance(at.x.type, StackType)
    return g.apply(Push(at.x.type), *at.gradients)
