"""Cutting a graph into steps, by which device has a kernel for each node."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

from oarlock.backends.device import Device, Resident
from oarlock.ir.dims import symbols_in
from oarlock.ir.graph import Graph, Node, Value
from oarlock.ir.ops.control import Control, While
from oarlock.ir.ops.movement import Overwrite, Slice, UpdateSlice
from oarlock.ir.ops.sizes import ReadSizes
from oarlock.runtime.loops import LoopStep
from oarlock.runtime.steps import BranchStep, HostStep, ReadSizesStep, ReferenceStep, Run, SegmentStep, Step


class Schedule:
    """A graph as a list of steps. Each array is let go after the last step that reads it.

    The last `stored` results become variables, so they may stay in a device's memory.
    """

    def __init__(self, graph: Graph, devices: Sequence[Device], stored: int = 0) -> None:
        self._graph, self._devices = graph, devices
        self._steps: list[Step] = []
        uses = graph.use_counts()
        for (device, _), nodes in itertools.groupby(graph.nodes, self._placement):
            if device:
                self._steps.append(SegmentStep(device, _subgraph(list(nodes), uses)))
            else:
                self._steps += map(self._python_step, nodes)
        # The values that come in memory of their own.
        self.fresh = {value for step in self._steps if isinstance(step, SegmentStep) for value in step.outputs}
        self._brought_back = 0  # How many of the results must come to the host.
        if any(device.has_memory for device in devices):
            self._brought_back = len(graph.results) - stored
            self._keep_on_devices(graph.results[self._brought_back :])

        last_step = {value: step for step in self._steps for value in (*step.outputs, *step.inputs)}
        self._dead_after: dict[Step, list[Value]] = {step: [] for step in self._steps}
        for value in last_step.keys() - graph.results:
            self._dead_after[last_step[value]].append(value)
        self._constants = {value: value.array for value in (*last_step, *graph.results) if value.is_constant}

    @property
    def sole_segment(self) -> SegmentStep | None:
        return self._steps[0] if len(self._steps) == 1 and isinstance(self._steps[0], SegmentStep) else None

    def __call__(self, run: Run, arguments: Sequence[Any]) -> list[Any]:
        arrays = self._constants.copy()
        arrays.update(zip(self._graph.parameters, arguments))
        for step, dead in self._dead_after.items():
            arrays.update(zip(step.outputs, step(run, [arrays[value] for value in step.inputs])))
            if run.meter:
                run.meter.see_live(arrays.values())
            for value in dead:
                del arrays[value]
        results = [arrays[value] for value in self._graph.results]
        if count := self._brought_back:
            results[:count] = [x.read().copy() if isinstance(x, Resident) else x for x in results[:count]]
        return results

    def _keep_on_devices(self, stored: Sequence[Value]) -> None:
        """A value that a device both makes and needs again stays there, and comes to the host only if it is read."""
        away = {step: None for step in self._steps if isinstance(step, SegmentStep) and step.device.has_memory}
        kept = {*stored, *(value for step in away for value in step.inputs)}
        for step in away:
            step.segment.keep(kept)
        self._steps = [step if step in away else HostStep(step) for step in self._steps]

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
                node, lambda region: Schedule(region, self._devices)
            )
        return ReadSizesStep(node) if isinstance(node.op, ReadSizes) else ReferenceStep(node)


def _subgraph(nodes: list[Node], uses: Counter[Value]) -> Graph:
    """`nodes` with what they read as parameters, and what others read of them as results."""
    inner = Counter(value for node in nodes for value in node.inputs)
    made = dict.fromkeys(value for node in nodes for value in node.outputs)
    parameters = [value for value in inner if value not in made and not value.is_constant]
    return Graph(parameters, nodes, [value for value in made if uses[value] > inner[value]])
