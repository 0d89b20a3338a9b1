"""A stretch of nodes on a GPU, with the constants and choices that all its shapes share.

Binding and running both claim the GPU, so threads take turns at them, and nothing here needs a lock of its own.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from oarlock.backends.cuda.execution.executable import FIRST_ARRAY, Executable
from oarlock.backends.cuda.execution.gpu import Gpu
from oarlock.backends.cuda.execution.results import ArrayPool, GpuArray
from oarlock.backends.cuda.kernels.families import LOWERINGS
from oarlock.backends.cuda.kernels.tensor.copy import copy
from oarlock.backends.cuda.launching.builder import LaunchBuilder, SegmentState
from oarlock.backends.cuda.launching.constants import Constants
from oarlock.backends.cuda.launching.launch_list import BASE_UNIT, IndexOutOfRange, Launch, LaunchList, Overflow
from oarlock.backends.cuda.precision import stored_narrow
from oarlock.backends.device import BoundSegment, Instance, Report, Segment, blamed
from oarlock.backends.lowering.walk import Walk
from oarlock.backends.mirrored import Mirrored
from oarlock.ir.graph import Graph, Value
from oarlock.ir.ops.indexing import index_error
from oarlock.ir.types import TensorType


class CudaSegment(Segment):
    def __init__(self, graph: Graph, gpu: Gpu, narrow: np.dtype | None) -> None:
        """`narrow` is the 16-bit type, if any, that stands for float32 in products and between them."""
        self.gpu, self._results, self._stays_on_gpu = gpu, graph.results, [False] * len(graph.results)
        self._walk, self._result_pool, self._input_pool = Walk(graph, LOWERINGS), ArrayPool(gpu), ArrayPool(gpu)
        self._state = SegmentState(Constants(gpu), narrow, set() if narrow is None else stored_narrow(graph))

    def keep(self, values: Collection[Value]) -> None:
        self._stays_on_gpu = [value in values for value in self._results]

    def bind(self, instances: Sequence[Instance], inputs: Sequence[TensorType]) -> BoundSegment:
        with self.gpu.claimed():
            return BoundCudaSegment(self, instances, inputs)

    def lower(self, instances: Sequence[Instance], inputs: Sequence[TensorType]) -> tuple[LaunchList, Executable]:
        b = LaunchBuilder(self.gpu, self._state, copy)
        outputs = self._walk.lower(b, instances, inputs, itertools.count(FIRST_ARRAY * BASE_UNIT, BASE_UNIT))
        launch_list = b.finish(outputs)
        return launch_list, launch_list.link(self.gpu, self._stays_on_gpu, self._result_pool)

    def with_copies(self, inputs: Sequence[Any]) -> list[Any]:
        """With its copy on this GPU in place of each mirrored input. The caller must have claimed the GPU."""
        if new := {n: x.read() for n, x in enumerate(inputs) if type(x) is Mirrored and self.gpu not in x.copies}:
            for n, uploaded in self._input_pool.upload(new).items():
                inputs[n].copies[self.gpu] = uploaded
        return [x.copies[self.gpu] if type(x) is Mirrored else x for x in inputs]

    def widen(self, values: Collection[Value]) -> None:
        """Later lowerings store these as float32, and not as halves."""
        self._state.narrowed.difference_update(values)


class BoundCudaSegment(BoundSegment):
    """An executable, and what its launches and faults mean.

    A value that overflows half precision is stored as float32 from then on: the segment is lowered again, and the run
    is repeated. One claim covers all that, so another thread sees either the old executable or the new.
    """

    def __init__(self, segment: CudaSegment, instances: Sequence[Instance], inputs: Sequence[TensorType]) -> None:
        self._segment, self._instances, self._inputs = segment, instances, inputs
        self._lower()

    def run(self, inputs: Sequence[Any], report: Report | None = None) -> list[Any]:
        gpu = self._segment.gpu
        # Before the claim: two threads that each held one GPU and wanted the other would wait for ever.
        inputs = [x.read() if isinstance(x, GpuArray) and x.gpu is not gpu else x for x in inputs]
        with gpu.claimed():
            inputs = self._segment.with_copies(inputs)
            while True:
                by_node = self._launches_by_node() if report else []
                results, faults, times = self._executable.run(inputs, list(map(len, by_node)))
                if not faults:
                    break
                self._recover_from(faults)
        if report:
            for launches, seconds in zip(by_node, times):
                report(launches[0].instance, ", ".join(dict.fromkeys(launch.name for launch in launches)), seconds)
        return results

    def _recover_from(self, faults: dict[int, int]) -> None:
        """Only the first fault is sure to be real: an overflow can spoil the indices that come after it."""
        causes = [self._fault_causes[number] for number in faults]
        if isinstance(first := causes[0], IndexOutOfRange):
            raise blamed(first.node, index_error(faults[min(faults)], first.size))
        self._segment.widen([cause.value for cause in causes if isinstance(cause, Overflow)])
        self._lower()

    def _lower(self) -> None:
        launch_list, executable = self._segment.lower(self._instances, self._inputs)
        self._executable, self._launches, self._fault_causes = (
            executable,
            launch_list.launches,
            launch_list.fault_causes,
        )
        self.held_bytes = executable.temporary_bytes + executable.resident_bytes + launch_list.constants.nbytes

    def _launches_by_node(self) -> list[list[Launch]]:
        return [list(group) for _, group in itertools.groupby(self._launches, lambda launch: launch.instance.node)]
