"""Records what a function builds, and walks it backward."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

from oarlock.errors import UnsupportedError
from oarlock.immutable import immutable
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.dims import Dim, Shape
from oarlock.ir.graph import Value
from oarlock.ir.op import Op


@immutable
class Applied:
    """One use of an op, with the gradients of its results."""

    operands: Sequence[Value]
    results: Sequence[Value]
    gradients: Sequence[Value]

    @property
    def x(self) -> Value:
        return self.operands[0]

    @property
    def y(self) -> Value:
        return self.results[0]

    @property
    def dy(self) -> Value:
        return self.gradients[0]


# Gives the gradient by operand number `n`, in that operand's shape or one that it was broadcast to. None is zero.
Derivative: TypeAlias = Callable[[GraphBuilder, Any, Applied, int], Value | None]
ADerivative = TypeVar("ADerivative", bound=Derivative)

_DERIVATIVES: dict[type[Op], Derivative] = {}


def derivative(*ops: type[Op]) -> Callable[[ADerivative], ADerivative]:
    def register(function: ADerivative) -> ADerivative:
        _DERIVATIVES.update(dict.fromkeys(ops, function))
        return function

    return register


def zeros_like(g: GraphBuilder, x: Value) -> Value:
    return g.full(x.shape, 0, x.dtype)


def unbroadcast(g: GraphBuilder, dy: Value, shape: Shape) -> Value:
    """Sums `dy` over the axes along which a tensor of `shape` was repeated.

    Whether a free size n was stretched to N shows only at run time. Summing N // n runs of n is right either way.
    """
    sizes: list[Dim] = []
    axes: list[int] = []
    for have, want in zip(dy.shape, (1,) * (dy.rank - len(shape)) + shape):
        if have != want:
            axes.append(len(sizes))
            sizes.append(have // want)
        if have == want or want != 1:
            sizes.append(want)
    return g.reshape(g.reduce("sum", g.reshape(dy, sizes), axes, keep=True), shape)


def pull_back(
    g: GraphBuilder,
    function: Callable[..., Sequence[Value]],
    inputs: Sequence[Value],
    gradients: Sequence[Value | None],
) -> list[Value]:
    """The gradients by `inputs`, given those of the results of `function(builder, *inputs)`. None stands for zeros.

    The function's own ops are built in `g` too. There they are shared with the forward pass, or pruned if not needed.
    """
    tape = g.region()
    graph = tape.finish(function(tape, *(tape.parameter(x.type) for x in inputs)))
    built = dict(zip(graph.parameters, [*inputs, *tape.captures]))
    varying = set(graph.parameters[: len(inputs)])
    for node in graph.nodes:
        built.update(zip(node.outputs, g.apply_all(node.op, *(built.get(x, x) for x in node.inputs))))
        if not varying.isdisjoint(node.inputs):
            varying.update(y for y in node.outputs if y.dtype.kind == "f")

    totals: dict[Value, Value] = {}

    def accumulate(x: Value, share: Value) -> None:
        totals[x] = g.add(totals[x], share) if x in totals else share

    def total(x: Value) -> Value:
        return totals.get(x) or zeros_like(g, built[x])

    for y, dy in zip(graph.results, gradients):
        if dy and y in varying:
            accumulate(y, g.reshape(g.cast(dy, y.dtype), y.shape))
    for node in reversed(graph.nodes):
        if totals.keys().isdisjoint(node.outputs):
            continue
        if (rule := _DERIVATIVES.get(type(node.op))) is None:
            raise UnsupportedError(f"it needs the gradient of {node.op.name}")
        operands, results = ([built.get(x, x) for x in values] for values in (node.inputs, node.outputs))
        applied = Applied(operands, results, [total(y) for y in node.outputs])
        for n, x in enumerate(node.inputs):
            if x in varying and (share := rule(g, node.op, applied, n)):
                accumulate(x, unbroadcast(g, share, x.shape))
    return [total(x) for x in graph.parameters[: len(inputs)]]
