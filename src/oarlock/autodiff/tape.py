"""The backward sweep over a list of nodes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from oarlock.autodiff.activity import is_continuous, takes_gradient, varying_with
from oarlock.autodiff.registry import Applied, derivative_of
from oarlock.errors import UnsupportedError
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.dims import Dim, Shape
from oarlock.ir.graph import Node, Value
from oarlock.ir.ops.control import EmptyList
from oarlock.ir.ops.list_gradients import ListAdd, ListGet, ListPut
from oarlock.ir.replay import built
from oarlock.ir.types import FLOAT32, ListType, TensorType


def gradients(
    g: GraphBuilder, outputs: Sequence[Value], seeds: Sequence[Value | None], wanted: Sequence[Value]
) -> list[Value | None]:
    """The gradient of the sum of all `outputs[n] * seeds[n]` by each of `wanted`, through the nodes that `g` has built.

    None stands for zeros, in the seeds and in the answer. A gradient has the type of its value. What is wanted must be
    a parameter or a node's result, since nothing shows where a constant went.
    """
    assert not any(x.is_constant for x in wanted), "a constant has no gradient"
    outputs, wanted = ([g.captures.get(x, x) for x in values] for values in (outputs, wanted))
    sources = [x for x in wanted if is_continuous(x)]
    found = dict(zip(sources, sweep(g, list(g.graph.nodes), {}, zip(outputs, seeds, strict=True), sources)))
    return [found.get(x) for x in wanted]


def pull_back(
    g: GraphBuilder,
    function: Callable[..., Sequence[Value]],
    inputs: Sequence[Value],
    seeds: Sequence[Value | None],
) -> list[Value]:
    """The gradients by `inputs`, given those of the results of `function(builder, *inputs)`. None stands for zeros.

    The function's own ops are built in `g` too. There they are shared with the forward pass, or pruned if not needed.
    """
    tape = g.region()
    graph = tape.finish(function(tape, *(tape.parameter(x.type) for x in inputs)))
    copies = dict(zip(graph.parameters, [*inputs, *tape.captures]))
    for node in graph.nodes:
        copies.update(zip(node.outputs, built(g, node.op, [copies.get(x, x) for x in node.inputs])))
    found = sweep(g, graph.nodes, copies, zip(graph.results, seeds), graph.parameters[: len(inputs)])
    return [dx or zeros_like(g, x) for x, dx in zip(inputs, found)]


def sweep(
    g: GraphBuilder,
    nodes: Sequence[Node],
    copies: Mapping[Value, Value],
    seeds: Iterable[tuple[Value, Value | None]],
    wanted: Sequence[Value],
) -> list[Value | None]:
    """Builds in `g` the gradients by `wanted`. If `nodes` are another graph's, `copies` has their values in `g`."""
    varying = varying_with(nodes, wanted)
    totals: dict[Value, Value] = {}

    def in_g(values: Iterable[Value]) -> list[Value]:
        return [copies.get(x, x) for x in values]

    def accumulate(x: Value, share: Value) -> None:
        totals[x] = added(g, totals[x], share) if x in totals else share

    for y, dy in seeds:
        if dy and y in varying:
            accumulate(y, shaped_like(g, dy if _is_list(y) else g.cast(dy, gradient_dtype(y)), y.type))
    outer = g.origins
    for node in reversed(nodes):
        is_wanted = [x in varying and takes_gradient(node, x) for x in node.inputs]
        if totals.keys().isdisjoint(node.outputs) or not any(is_wanted):
            continue
        g.origins = outer or node.origins
        try:
            results = in_g(node.outputs)
            given = [totals.get(y) or zeros_like(g, result) for y, result in zip(node.outputs, results)]
            at = Applied(in_g(node.inputs), results, given, [y in totals for y in node.outputs], is_wanted)
            for x, wants, share in zip(node.inputs, is_wanted, derivative_of(node.op)(g, node.op, at)):
                if wants and share:
                    accumulate(x, share if _is_list(x) else unbroadcast(g, share, x.shape))
        except UnsupportedError as error:
            raise (UnsupportedError(f"{node}: {error}") if node.origins and not outer else error) from None
        finally:
            g.origins = outer
    return [totals.get(x) for x in wanted]


def _is_list(x: Value) -> bool:
    return isinstance(x.type, ListType)


def gradient_dtype(x: Value) -> np.dtype:
    return x.dtype if x.dtype.kind in "fc" else FLOAT32


def zeros_like(g: GraphBuilder, x: Value) -> Value:
    """A gradient of zero for `x`."""
    return g.apply(EmptyList(x.type)) if isinstance(x.type, ListType) else g.full(x.shape, 0, gradient_dtype(x))


def shaped_like(g: GraphBuilder, x: Value, type_: TensorType) -> Value:
    """Gives equal sizes one name."""
    return x if _is_list(x) else g.reshape(x, type_.shape)


def added(g: GraphBuilder, total: Value, share: Value) -> Value:
    """The sum of two gradients. The share of one element of a list costs only that element."""
    if not _is_list(total):
        return g.add(total, share)
    if share.produced_by(ListPut) and len(share.operands) == 3 and share.operands[0].produced_by(EmptyList):
        _, index, element = share.operands
        return g.apply(ListPut(), total, index, added(g, element_gradient(g, total, index, element), element))
    return g.apply(ListAdd(), total, share)


def element_gradient(g: GraphBuilder, gradient: Value, index: Value, element: Value) -> Value:
    """From the gradient of the list that has `element` at `index`."""
    list_type = element.type if isinstance(element.type, ListType) else None
    return g.apply(ListGet(gradient_dtype(element), element.shape, list_type), gradient, index)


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
