"""Sinks transposes toward the results, where they meet their inverses and vanish.

Importers wrap each image op in a pair of transposes. After this pass a whole network is channels-last, and only
its edges reorder data.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

from oarlock.ir.dims import Shape, product
from oarlock.ir.graph import Value
from oarlock.ir.ops.elementwise import Pointwise
from oarlock.ir.ops.linear import MatMul
from oarlock.ir.ops.movement import Broadcast, Concat, Pad, Reshape, Slice, Transpose
from oarlock.ir.ops.reduction import ArgReduce, Normalize, Reduce, Softmax
from oarlock.passes.rewriter import Rewriter, rewrite

Item = TypeVar("Item")
Perm = tuple[int, ...]


def inverse(perm: Perm) -> Perm:
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))


def _undone(items: Sequence[Item], perm: Perm) -> tuple[Item, ...]:
    """Per-axis attributes, in the order that the axes had before the transpose."""
    return tuple(items[axis] for axis in inverse(perm))


def keeps_order(shape: Shape, perm: Perm) -> bool:
    """Whether a transpose moves only axes of size 1."""
    moved = [axis for axis in perm if shape[axis] != 1]
    return moved == sorted(moved)


def _ends_an_image_op(perm: Perm) -> bool:
    return len(perm) >= 4 and perm == (0, len(perm) - 1, *range(1, len(perm) - 1))


def _common_perm(operands: Sequence[Value]) -> Perm | None:
    """A transpose that can be taken off all of `operands` without more data being moved than before."""
    perms = [(x, op.perm) for x in operands if (op := x.produced_by(Transpose))]
    if not perms:
        return None
    fullest, perm = min(perms, key=lambda pair: pair[0].shape.count(1))
    undoing, matched = inverse(perm), {x for x, other in perms if other == perm}

    def is_free(x: Value) -> bool:  # Only a thinner operand takes the transpose, or two would trade it forever.
        is_thinner = keeps_order(x.shape, undoing) and x.shape.count(1) > fullest.shape.count(1)
        return x.is_constant or (is_thinner and not _ends_an_image_op(undoing))  # It would hand that one back.

    costly = [x for x in operands if x.rank and x not in matched and not is_free(x)]
    is_worth_it = _ends_an_image_op(perm) and len(costly) <= len(matched) and not any(map(_is_scores, costly))
    return perm if not costly or is_worth_it else None


def _is_scores(x: Value, steps: int = 3) -> bool:
    """Whether it comes from a product with a matrix for each head. A bias by position only looks like an image."""
    if x.produced_by(MatMul):
        return x.operands[1].rank == x.rank
    return bool(steps and x.produced_by(Pointwise)) and _is_scores(x.operands[0], steps - 1)


@rewrite(Transpose)
def merge_transposes(g: Rewriter, op: Transpose, x: Value) -> Value | None:
    inner = x.produced_by(Transpose)
    return g.transpose(x.operands[0], [inner.perm[axis] for axis in op.perm]) if inner else None


@rewrite(Pointwise, Concat)
def sink_through_operands(g: Rewriter, op: Pointwise | Concat, *operands: Value) -> Value | None:
    """f(transpose(a), transpose(b))  ->  transpose(f(a, b))

    Each operand gets the inverse transpose, so this ends only in a pass that has `merge_transposes` to cancel that.
    """
    if (perm := _common_perm(operands)) is None:
        return None
    op = Concat(perm[op.axis]) if isinstance(op, Concat) else op
    return g.transpose(g.apply(op, *(g.transpose(x, inverse(perm)) if x.rank else x for x in operands)), perm)


@rewrite(Pointwise)
def sink_past_fill(g: Rewriter, op: Pointwise, *operands: Value) -> Value | None:
    """f(transpose(a), full(c))  ->  f(transpose(a), c), since a number has no layout to hold the transpose back."""
    shapes = [x.shape for x in operands if x.produced_by(Transpose)]
    fills = {x for x in operands if x.produced_by(Broadcast) and x.shape in shapes and x.operands[0].size == 1}
    return g.apply(op, *(g.reshape(x.operands[0], ()) if x in fills else x for x in operands)) if fills else None


@rewrite(Slice, Pad, Broadcast, Reduce, ArgReduce, Softmax, Normalize)
def sink_through_axes(g: Rewriter, op: Any, x: Value, *others: Value) -> Value | None:
    """f(transpose(x))  ->  transpose(f(x)), with f's axes renamed."""
    if (inner := x.produced_by(Transpose)) is None:
        return None
    perm = inner.perm
    if isinstance(op, Slice):
        op = Slice(_undone(op.starts, perm), _undone(op.sizes, perm), _undone(op.steps, perm))
    elif isinstance(op, Pad):
        op = replace(op, pads=_undone(op.pads, perm))
    elif isinstance(op, Broadcast):
        op = Broadcast(_undone(op.shape, perm))
    elif isinstance(op, Reduce | Normalize):
        if isinstance(op, Normalize) and op.axes == (x.rank - 1,) != (perm[-1],):
            return None  # Rows are the fast case, and what follows a layer norm wants them.
        op = replace(op, axes=tuple(sorted(perm[axis] for axis in op.axes)))
    elif op.axis == x.rank - 1 != perm[-1]:
        return None
    else:
        op = replace(op, axis=perm[op.axis])
    return g.transpose(g.apply(op, x.operands[0], *others), perm)


def _axis_groups(old: Shape, new: Shape) -> list[tuple[list[int], list[int]]] | None:
    """A reshape as runs of old axes that become runs of new ones. Axes of size 1 are left out."""
    olds, news = ([axis for axis, dim in enumerate(shape) if dim != 1] for shape in (old, new))
    groups = []
    while olds and news:
        for taken, made in ((a, b) for a in range(1, len(olds) + 1) for b in range(1, len(news) + 1)):
            if product(old[axis] for axis in olds[:taken]) == product(new[axis] for axis in news[:made]):
                groups.append((olds[:taken], news[:made]))
                olds, news = olds[taken:], news[made:]
                break
        else:
            return None
    return None if olds or news else groups


@rewrite(Reshape)
def sink_through_reshape(g: Rewriter, op: Reshape, x: Value) -> Value | None:
    """reshape(transpose(x))  ->  transpose(reshape(x)), if each run of axes that it regroups is a run in x too."""
    inner = x.produced_by(Transpose)
    groups = _axis_groups(x.shape, op.shape) if inner else None
    if inner is None or groups is None:
        return None
    stored = [axis for axis in inverse(inner.perm) if x.shape[axis] != 1]
    if any(stored[stored.index(olds[0]) :][: len(olds)] != olds for olds, _ in groups):
        return None
    order = [axis for _, news in sorted(groups, key=lambda group: stored.index(group[0][0])) for axis in news]
    for axis in (axis for axis, dim in enumerate(op.shape) if dim == 1):  # Each goes beside its neighbour.
        at = 0 if axis == 0 else min(order.index(axis - 1) + 1, len(order) - 1) if len(order) > 1 else 1
        order.insert(at, axis)
    return g.transpose(g.reshape(x.operands[0], [op.shape[axis] for axis in order]), inverse(tuple(order)))


REWRITES = [merge_transposes, sink_through_operands, sink_past_fill, sink_through_axes, sink_through_reshape]
