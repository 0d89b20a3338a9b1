"""Identities that leave less to do, or put a graph in the one form that other passes look for."""

from __future__ import annotations

from oarlock.ir.dims import is_static, product
from oarlock.ir.graph import Value
from oarlock.ir.ops.elementwise import Elementwise, Pointwise
from oarlock.ir.ops.movement import Broadcast, Concat, Movement, Reshape, Slice, Transpose
from oarlock.ir.types import broadcast_shapes
from oarlock.passes.layout import keeps_order, merge_transposes
from oarlock.passes.patterns import is_per_channel, number
from oarlock.passes.rewriter import Rewriter, rewrite

_COMMUTATIVE = {"add", "mul", "max", "min"}
_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "div": 1, "pow": 1}


@rewrite(Elementwise)
def simplify_constant_operand(g: Rewriter, op: Elementwise, *operands: Value) -> Value | None:
    """Keeps constants on the right, and drops those that change nothing."""
    if len(operands) != 2:
        return None
    a, b = operands
    if a.is_constant and op.function in _COMMUTATIVE:
        return g.apply(op, b, a)
    if not b.is_constant:
        return None
    if b.rank and b.size == 1 and a.rank:
        return g.apply(op, a, g.reshape(b, ()))
    if op.function == "sub" and a.dtype.kind == "f":
        return g.add(a, g.elementwise("neg", b))
    constant = None if b.rank else number(b)
    if constant is not None and constant == _NEUTRAL.get(op.function):
        return a
    if op.function == "pow" and constant in (2, 3):
        return g.mul(g.mul(a, a), a) if constant == 3 else g.mul(a, a)
    if op.function == "pow" and constant in (0.5, -0.5):
        return g.elementwise("sqrt", a) if constant > 0 else g.div(1, g.elementwise("sqrt", a))
    return None


@rewrite(Pointwise)
def broadcast_late(g: Rewriter, op: Pointwise, *operands: Value) -> Value | None:
    """f(broadcast(a), b)  ->  broadcast(f(a, b))"""
    sources = [x.operands[0] if x.produced_by(Broadcast) else x for x in operands]
    shape = broadcast_shapes(*(x.shape for x in operands))
    if sources == list(operands) or not all(x.shape == shape for x in operands if x.produced_by(Broadcast)):
        return None
    return g.broadcast(g.apply(op, *sources), shape)


@rewrite(Reshape)
def merge_reshapes(g: Rewriter, op: Reshape, x: Value) -> Value | None:
    return g.reshape(x.operands[0], op.shape) if x.produced_by(Reshape) else None


@rewrite(Transpose)
def transpose_as_reshape(g: Rewriter, op: Transpose, x: Value) -> Value | None:
    return g.reshape(x, (x.shape[axis] for axis in op.perm)) if keeps_order(x.shape, op.perm) else None


@rewrite(Slice)
def slice_of_concat(g: Rewriter, op: Slice, x: Value) -> Value | None:
    """A slice that lies within one part of a concatenation reads that part."""
    if (concat := x.produced_by(Concat)) is None:
        return None
    axis, lengths = concat.axis, [part.shape[concat.axis] for part in x.operands]
    start, size = op.starts[axis], op.sizes[axis]
    if op.steps[axis] != 1 or not is_static([start, size, *lengths]):
        return None
    for part, length in zip(x.operands, lengths):
        if 0 <= start <= length - size:  # type: ignore[operator]
            return g.slice(part, dict(enumerate(zip(op.starts, op.sizes, op.steps))) | {axis: (start, size, 1)})
        start -= length
    return None


@rewrite(Pointwise)
def reshape_late(g: Rewriter, op: Pointwise, *operands: Value) -> Value | None:
    """f(reshape(y), b)  ->  reshape(f(y, b)), which lets f be fused with whatever makes y."""
    shape = broadcast_shapes(*(x.shape for x in operands))
    sources = [x.operands[0] if x.produced_by(Reshape) else x for x in operands if x.shape == shape]
    # The choice is the same in any shape, so operands from two shapes do not send f to and fro.
    made = [y for y in sources if y.node and y.rank and not isinstance(y.node.op, Movement)]
    y = min(made, key=lambda y: (not g.has_one_use(y), bool(y.produced_by(Pointwise))), default=None)
    if y is None or y.shape == shape or y.size != product(shape):
        return None
    shapes = []
    for z in operands:
        if z.shape == shape or z.size == 1:
            shapes.append(y.shape if z.shape == shape else ())
        elif y.shape[-1] == shape[-1] and is_per_channel(z, y):
            shapes.append((1,) * (y.rank - 1) + shape[-1:])
        else:
            return None
    return g.reshape(g.apply(op, *map(g.reshape, operands, shapes)), shape)


REWRITES = [
    simplify_constant_operand,
    broadcast_late,
    merge_reshapes,
    merge_transposes,
    transpose_as_reshape,
    slice_of_concat,
    reshape_late,
]
