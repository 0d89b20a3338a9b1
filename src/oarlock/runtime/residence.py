"""Where a plan's values lie, when a device has memory of its own.

A value that such a device makes stays there if the device needs it again, or if it goes into or out of a loop or a
branch. Those only hand it on, so it comes to the host only for a step that reads its elements. A tensor array holds
its elements on the device if they may be needed there, and otherwise on the host.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from oarlock.backends.device import Device, Instance, Resident
from oarlock.backends.mirrored import Mirrored
from oarlock.ir.graph import Graph, Node, Value
from oarlock.ir.lists import Items
from oarlock.ir.ops.control import Control, If, ListJoin, ListRead, ListRemove, ListSlice, ListWrite, While, all_nodes
from oarlock.ir.types import ListType
from oarlock.runtime.loops import LoopStep
from oarlock.runtime.steps import NodeStep, ReferenceStep, Run, SegmentStep, Step, on_host

Stretches = Callable[[Graph], Iterable[tuple[Device | None, list[Node]]]]  # Cuts a graph's nodes as its schedule does.
Move = Callable[[Any], Any]


class Residence:
    """It serves a graph and all its regions. The graph's last `stored` results become variables."""

    def __init__(self, graph: Graph, stretches: Stretches, stored: int) -> None:
        self._fetched = len(graph.results) - stored
        needed = [*graph.results[self._fetched :], *_needed_on_a_device(graph, stretches)]
        self._kept = _with_sources(needed, graph)
        looped = {value for node in graph.nodes if isinstance(node.op, While) for value in node.inputs}
        self._entering = [_mirrored if value in looped else _as_it_is for value in graph.parameters]

    def adapted(self, step: Step) -> Step:
        """The step, given its operands where it needs them."""
        if isinstance(step, SegmentStep) and step.device.has_memory:
            step.segment.keep(self._kept)
            return step
        if isinstance(step, NodeStep) and isinstance(step.node.op, ListRead):
            step = _ListReadStep(step.node)
        return _MovingStep(step, self._moves(step))

    def given(self, arguments: Sequence[Any]) -> list[Any]:
        """The graph's arguments as its steps get them. A loop shares one upload with what was hoisted from it."""
        return [move(array) for move, array in zip(self._entering, arguments)]

    def returned(self, results: Sequence[Any]) -> list[Any]:
        """The graph's results as the caller gets them. Only variables stay on a device."""
        fetched = [x.read().copy() if isinstance(x, Resident) else x for x in results[: self._fetched]]
        return fetched + [x.read() if isinstance(x, Mirrored) else x for x in results[self._fetched :]]

    def _moves(self, step: Step) -> list[Move]:
        """What is done to each operand. A control step reads its own conditions."""
        op, count = step.node.op if isinstance(step, NodeStep) else None, len(step.inputs)
        if isinstance(op, If):
            return [_as_it_is] * count
        if isinstance(step, LoopStep):
            return [_as_it_is, *(on_host if step.needs_on_host(n) else _mirrored for n in range(count - 1))]
        if isinstance(op, ListWrite) and step.outputs[0] in self._kept:
            return [_as_it_is, on_host, _mirrored]
        return [_elements_on_host if isinstance(op, ListJoin) else on_host] * count


def _needed_on_a_device(graph: Graph, stretches: Stretches) -> Iterator[Value]:
    for device, nodes in stretches(graph):
        if device and device.has_memory:
            made = {value for node in nodes for value in node.outputs}
            yield from (value for node in nodes for value in node.inputs if value not in made)
    for node in graph.nodes:
        for region in node.op.regions if isinstance(node.op, Control) else ():
            yield from _needed_on_a_device(region, stretches)
            # Even if no kernel reads them: a loop carries results that matter only after its last turn, or never.
            results = region.results[1:] if isinstance(node.op, While) else region.results
            yield from (value for value in (*node.inputs[1:], *results) if not isinstance(value.type, ListType))


def _with_sources(values: list[Value], graph: Graph) -> set[Value]:
    """`values`, and every value that can be handed on to one of them."""
    sources: defaultdict[Value, list[Value]] = defaultdict(list)
    for node in all_nodes(graph):
        for source, target in _handed_on(node):
            sources[target].append(source)
    found, waiting = set(values), values.copy()
    while waiting:
        new = set(sources[waiting.pop()]) - found
        found |= new
        waiting += new
    return found


def _handed_on(node: Node) -> Iterator[tuple[Value, Value]]:
    """Pairs of a value and another that may be the same array, or a tensor array that holds the same arrays."""
    match node.op:
        case If(regions=regions):
            for region in regions:
                yield from zip(node.inputs[1:], region.parameters)
                yield from zip(region.results, node.outputs)
        case While(regions=(body,)):
            yield from zip(node.inputs[1:], body.parameters)
            yield from zip(body.results[1:], body.parameters)
            yield from zip(body.parameters, node.outputs)
        case ListWrite():
            items, _, x = node.inputs
            yield from ((source, node.outputs[0]) for source in (items, x))
        case ListRead() | ListRemove() | ListSlice():
            yield node.inputs[0], node.outputs[0]


class _MovingStep(Step):
    def __init__(self, step: Step, moves: Sequence[Move]) -> None:
        self._step, self._moves, self.inputs, self.outputs = step, moves, step.inputs, step.outputs

    def __call__(self, run: Run, arrays: list[Any]) -> Sequence[Any]:
        return self._step(run, [move(array) for move, array in zip(self._moves, arrays)])


class _ListReadStep(ReferenceStep):
    """Gives the element where it lies. Evaluating the op would make a NumPy array of it."""

    def _evaluate(self, instance: Instance, arrays: list[Any]) -> list[Any]:
        return [instance.op.reference(*arrays)]


def _as_it_is(array: Any) -> Any:
    return array


def _mirrored(array: Any) -> Any:
    return Mirrored(array) if isinstance(array, np.ndarray) else array


def _elements_on_host(items: Items) -> Items:
    return Items(map(on_host, items))
