"""A stretch of nodes on the CPU, with the weights that all its shapes share."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from oarlock.backends.cpu.codegen.compiler import Compiler
from oarlock.backends.cpu.codegen.kernel import FIRST_ARRAY, SLOT_SHIFT
from oarlock.backends.cpu.execution.arena import Arena
from oarlock.backends.cpu.execution.binder import Binder
from oarlock.backends.cpu.execution.binding import CpuBinding
from oarlock.backends.cpu.execution.pool import Pool
from oarlock.backends.cpu.execution.replay import Replay
from oarlock.backends.cpu.execution.script import Script
from oarlock.backends.cpu.execution.weights import Weights
from oarlock.backends.cpu.kernels.registry import LOWERINGS
from oarlock.backends.device import Binding, Instance, Rebind, Segment
from oarlock.backends.lowering.lifetimes import start_in
from oarlock.backends.lowering.walk import Walk
from oarlock.ir.graph import Graph
from oarlock.ir.recording import Recording
from oarlock.ir.types import TensorType


class CpuSegment(Segment):
    def __init__(self, graph: Graph, compiler: Compiler, arena: Arena, pool: Pool) -> None:
        self._compiler, self._arena, self._pool = compiler, arena, pool
        self._walk, self._weights = Walk(graph, LOWERINGS), Weights()

    def bind(self, instances: Sequence[Instance], inputs: Sequence[TensorType]) -> Binding:
        return CpuBinding(self._lower(instances, inputs), len(inputs), self._arena, self._pool)

    def record(self, recording: Recording, instances: Sequence[Instance], inputs: Sequence[TensorType]) -> Rebind:
        replay, count = Replay(recording, self._lower(instances, inputs)), len(inputs)

        def rebind(numbers: Sequence[int]) -> Binding | None:
            script = replay(numbers)
            return CpuBinding(script, count, self._arena, self._pool) if script else None

        return rebind

    def _lower(self, instances: Sequence[Instance], inputs: Sequence[TensorType]) -> Script:
        b = Binder(self._compiler, self._weights, self._pool.threads)
        outputs = self._walk.lower(b, instances, inputs, itertools.count(FIRST_ARRAY << SLOT_SHIFT, 1 << SLOT_SHIFT))
        for out in outputs:
            start_in(out.buffer)
        return b.finish(outputs)
