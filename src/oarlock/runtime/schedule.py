"""Cutting a graph into steps, by which device has a kernel for each node."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from oarlock.backends.device import Device
from oarlock.ir.dims import symbols_in
from oarlock.ir.graph import Graph, Node, Value
from oarlock.ir.ops.control import Control, While
from oarlock.ir.ops.movement import Overwrite, Slice, UpdateSlice
from oarlock.ir.ops.sizes import ReadSizes
from oarlock.runtime.loops import LoopStep
from oarlock.runtime.steps import BranchStep, ReadSizesStep, ReferenceStep, Run, SegmentStep, Step

if TYPE_CHECKING:
    from oarlock.runtime.residence import Residence


class Schedule:
    """A graph as a list of steps. Each array is let go after the last step that reads it.

    The last `stored` results become variables, so they may stay in a device's memory. A region is given the `outer`
    graph's residence, and leaves all its results where they are.
    """

    def __init__(
        self, graph: Graph, devices: Sequence[Device], stored: int = 0, outer: Residence | None = None
    ) -> None:
        self._graph, self._devices = graph, devices
        self._own_residence: Residence | None = None
        if outer is None and any(device.has_memory for device in devices):
            from oarlock.runtime import residence  # Late, since a plan for the CPU has no use for it.

            self._own_residence = residence.Residence(graph, self._stretches, stored)
        self._residence = outer or self._own_residence
        steps: list[Step] = []
        uses = graph.use_counts()
        for device, nodes in self._stretches(graph):
            if device:
                steps.append(SegmentStep(device, _subgraph(nodes, uses)))
            else:
                steps += map(self._python_step, nodes)
        self.sole_segment = steps[0] if len(steps) == 1 and isinstance(steps[0], SegmentStep) else None
        # The values that come in memory of their own.
        self.fresh = {value for step in steps if isinstance(step, SegmentStep) for value in step.outputs}
        if self._residence:
            steps = list(map(self._residence.adapted, steps))

        last_step = {value: step for step in steps for value in (*step.outputs, *step.inputs)}
        self._dead_after: dict[Step, list[Value]] = {step: [] for step in steps}
        for value in last_step.keys() - graph.results:
            self._dead_after[last_step[value]].append(value)
        self._constants = {value: value.array for value in (*last_step, *graph.results) if value.is_constant}

    def __call__(self, run: Run, arguments: Sequence[Any]) -> list[Any]:
        arrays, residence = self._constants.copy(), self._own_residence
        arrays.update(zip(self._graph.parameters, residence.given(arguments) if residence else arguments))
        for step, dead in self._dead_after.items():
            arrays.update(zip(step.outputs, step(run, [arrays[value] for value in step.inputs])))
            if run.budget:
                run.budget.hold([arrays[value] for value in step.outputs])
            if run.meter:
                run.meter.see_live(arrays.values())
            for value in dead:
                del arrays[value]
        results = [arrays[value] for value in self._graph.results]
        return residence.returned(results) if residence else results

    def _stretches(self, graph: Graph) -> Iterator[tuple[Device | None, list[Node]]]:
        return ((device, list(nodes)) for (device, _), nodes in itertools.groupby(graph.nodes, self._placement))

    def _placement(self, node: Node) -> tuple[Device | None, Hashable]:
        """Neighbours with equal placements share a segment."""
        device = next((device for device in self._devices if device.has_kernel(node)), None)
        # A slice at a loop's counter is bound again on every turn, which its neighbours should be spared.
        starts = node.op.starts if isinstance(node.op, Slice | UpdateSlice | Overwrite) else ()
        moves = not all(symbol.nonnegative for symbol in symbols_in(starts))
        return device, node if moves else None

    def _python_step(self, node: Node) -> Step:
        if isinstance(node.op, Control):
            return (LoopStep if isinstance(node.op, While) else BranchStep)(
                node, lambda region: Schedule(region, self._devices, outer=self._residence)
            )
        return ReadSizesStep(node) if isinstance(node.op, ReadSizes) else ReferenceStep(node)


def _subgraph(nodes: list[Node], uses: Counter[Value]) -> Graph:
    """`nodes` with what they read as parameters, and what others read of them as results."""
    inner = Counter(value for node in nodes for value in node.inputs)
    made = dict.fromkeys(value for node in nodes for value in node.outputs)
    parameters = [value for value in inner if value not in made and not value.is_constant]
    return Graph(parameters, nodes, [value for value in made if uses[value] > inner[value]])
