"""For each op, the ways in which it can be done piece by piece. An op that is not here needs its operands whole."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from oarlock.ir.graph import Node, Value
from oarlock.ir.ops.control import Check
from oarlock.ir.ops.elementwise import Pointwise
from oarlock.ir.ops.gradients import MaxPoolGrad, RecurrentGrad, ResampleGrad
from oarlock.ir.ops.indexing import Gather, GatherElements, GatherND, ScatterElements, ScatterND
from oarlock.ir.ops.linear import Conv, ConvFilterGrad, ConvTranspose, MatMul
from oarlock.ir.ops.matrices import OfSquares
from oarlock.ir.ops.movement import Broadcast, Concat, Pad, Slice, Transpose, UpdateSlice
from oarlock.ir.ops.narrow import Dequantize, Quantize
from oarlock.ir.ops.pooling import AdaptivePool, Pool
from oarlock.ir.ops.recurrent import Recurrent
from oarlock.ir.ops.reduction import Accumulate, ArgReduce, Normalize, Reduce, Scan, Softmax, SoftmaxFactors, TopK
from oarlock.ir.ops.resize import Resize
from oarlock.ir.ops.sampling import Sample

Axes = tuple[int | None, ...]


class Line(NamedTuple):
    """An axis of each operand, along which pieces of them give the same pieces of the results, as an einsum's letter.

    An operand with None is needed whole. Where the result has None, each piece gives a term of it, to be added up.
    """

    operands: Axes
    results: Axes


def lines_of(node: Node) -> Iterator[Line]:
    op, inputs = node.op, node.inputs
    if not inputs:
        return
    x = inputs[0]

    def along(axes: Sequence[int], operands: int = 1) -> Iterator[Line]:
        """The first operands and the results all have these axes in the same place."""
        for axis in axes:
            yield Line((axis,) * operands + (None,) * (len(inputs) - operands), (axis,) * len(node.outputs))

    def others(*axes: int) -> list[int]:
        return [axis for axis in range(x.rank) if axis not in axes]

    match op:
        case Pointwise() | Broadcast() | Quantize() | Dequantize():
            yield from _broadcasting(inputs, node.outputs[0], range(node.outputs[0].rank))
        case Check():
            yield from along(others())
        case Transpose():
            yield from (Line((old,), (new,)) for new, old in enumerate(op.perm))
        case Slice():
            yield from along([a for a in others() if (op.starts[a], op.steps[a], op.sizes[a]) == (0, 1, x.shape[a])])
        case UpdateSlice():
            sizes = inputs[1].shape
            yield from along([a for a in others() if (op.starts[a], op.steps[a], sizes[a]) == (0, 1, x.shape[a])], 2)
        case Pad():
            yield from along([axis for axis in others() if op.pads[axis] == (0, 0)])
        case Concat():
            yield from along(others(op.axis), len(inputs))
        case Reduce():
            yield from along(others(*op.axes))
            if (op.kind == "sum" and x.dtype.kind != "b") or (op.kind == "mean" and x.dtype.kind == "f"):
                yield from (Line((axis,), (None,)) for axis in op.axes)
        case Normalize():
            yield from along(others(*op.axes))
        case ArgReduce() | Scan() | Accumulate() | TopK() | Softmax():
            yield from along(others(op.axis))
        case SoftmaxFactors():
            yield from along(others(x.rank - 1))
        case OfSquares():
            yield from along(range(x.rank - 2))
        case MatMul():
            yield from _of_product(x, inputs[1], node.outputs[0])
        case Conv() | ConvTranspose() | Pool() | AdaptivePool() | Resize() | ResampleGrad():
            yield from along([0])
        case MaxPoolGrad() | Sample():
            yield from along([0], len(inputs))
        case ConvFilterGrad():
            yield Line((0, 0), (None,))
        case Recurrent():
            states = (0,) * (len(inputs) - 4)
            yield Line((1, None, None, 0, *states), (1, *states))
        case RecurrentGrad():
            yield Line((1, 1, 1, None, 0, 1, *(0,) * (len(inputs) - 6)), (1, 1, *(0,) * (len(node.outputs) - 2)))
        case Gather():
            count = inputs[1].rank
            yield from (Line((axis, None), (axis + (count - 1) * (axis > op.axis),)) for axis in others(op.axis))
            yield from (Line((None, axis), (op.axis + axis,)) for axis in range(count))
        case GatherElements() | ScatterElements():
            yield from along([a for a in others(op.axis) if x.shape[a] == inputs[1].shape[a]], len(inputs))
            if isinstance(op, GatherElements):
                yield Line((None, op.axis), (op.axis,))
            elif op.combine == "add":
                yield Line((None, op.axis, op.axis), (None,))
        case GatherND() | ScatterND():
            yield from _by_coordinates(node)


def _broadcasting(operands: Sequence[Value], result: Value, axes: Sequence[int]) -> Iterator[Line]:
    """Axes line up from the last, and an operand is needed whole where it is repeated."""
    for axis in axes:
        places = [axis - (result.rank - x.rank) for x in operands]
        yield Line(tuple(at if at >= 0 and x.shape[at] != 1 else None for x, at in zip(operands, places)), (axis,))


def _of_product(a: Value, b: Value, product: Value) -> Iterator[Line]:
    yield from _broadcasting((a, b), product, range(product.rank - 2))
    yield Line((a.rank - 2, None), (product.rank - 2,))
    yield Line((None, b.rank - 1), (product.rank - 1,))
    yield Line((a.rank - 1, b.rank - 2), (None,))


def _by_coordinates(node: Node) -> Iterator[Line]:
    """What is picked or placed has the axes that list the coordinates, and then those of `x` that they leave."""
    x, indices, *updates = node.inputs
    picked, listed = updates[0] if updates else node.outputs[0], indices.rank - 1
    for axis in range(listed):
        if not updates:
            yield Line((None, axis), (axis,))
        elif node.op == ScatterND("add"):
            yield Line((None, axis, axis), (None,))
    for axis in range(listed, picked.rank):
        of_x = axis + x.rank - picked.rank
        yield Line((of_x, None, axis), (of_x,)) if updates else Line((of_x, None), (axis,))
