"""A stretch of nodes on a GPU, with the weights and choices that all its shapes share."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

from oarlock.backends.cuda.execution.binder import FIRST_ARRAY, BadIndex, Binder, Lasting
from oarlock.backends.cuda.execution.gpu import Gpu
from oarlock.backends.cuda.execution.memory import Leases, Weights
from oarlock.backends.cuda.execution.script import Script
from oarlock.backends.cuda.kernels.registry import LOWERINGS
from oarlock.backends.cuda.precision import stored_as_halves
from oarlock.backends.device import BoundSegment, Instance, Report, Segment, blamed
from oarlock.backends.lowering.walk import Walk
from oarlock.ir.graph import Graph, Value
from oarlock.ir.ops.indexing import index_error
from oarlock.ir.types import TensorType


class CudaSegment(Segment):
    def __init__(self, graph: Graph, gpu: Gpu, is_half: bool) -> None:
        self._gpu, self._results, self._kept = gpu, graph.results, [False] * len(graph.results)
        self._walk, self._leases = Walk(graph, LOWERINGS), Leases(gpu)
        self._lasting = Lasting(Weights(gpu), is_half, stored_as_halves(graph) if is_half else set())

    def keep(self, values: Collection[Value]) -> None:
        self._kept = [value in values for value in self._results]

    def bind(self, instances: Sequence[Instance], inputs: Sequence[TensorType]) -> BoundSegment:
        return CudaBinding(self._gpu, partial(self._script, instances, inputs), self._lasting.halves)

    def _script(self, instances: Sequence[Instance], inputs: Sequence[TensorType]) -> Script:
        with self._gpu.claimed():
            b = Binder(self._gpu, self._lasting)
            outputs = self._walk.lower(b, instances, inputs, itertools.count(-FIRST_ARRAY, -1))
            return Script(self._gpu, b, outputs, self._kept, self._leases)


class CudaBinding(BoundSegment):
    """A value that overflows half precision is stored as float32 from then on, and the run is done again."""

    def __init__(self, gpu: Gpu, write_script: Callable[[], Script], halves: set[Value]) -> None:
        self._gpu, self._write_script, self._halves = gpu, write_script, halves
        self._rewrite()

    def run(self, inputs: Sequence[Any], report: Report | None = None) -> list[Any]:
        while True:
            with self._gpu.claimed():
                results, alarms = self._script.run(inputs, report)
            if not alarms:
                return results
            first, word = alarms[0]  # Later ones may only follow from it.
            if isinstance(first, BadIndex):
                raise blamed(first.node, index_error(word, first.size))
            self._halves.difference_update(meaning for meaning, _ in alarms)
            self._rewrite()

    def _rewrite(self) -> None:
        self._script = self._write_script()
        self.held_bytes = self._script.held_bytes
