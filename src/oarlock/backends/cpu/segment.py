"""A stretch of nodes on the CPU, with the constants that all its shapes share."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.backends.cpu.codegen.compiler import Compiler
from oarlock.backends.cpu.codegen.dispatcher import EndTurn
from oarlock.backends.cpu.kernels.registry import LOWERINGS
from oarlock.backends.cpu.kernels.tensor.copy import copy
from oarlock.backends.cpu.launching.builder import LaunchBuilder
from oarlock.backends.cpu.launching.constants import Constants
from oarlock.backends.cpu.launching.launch_list import ARENA_BASE, LaunchList
from oarlock.backends.cpu.launching.replay import Replay
from oarlock.backends.device import BoundSegment, BoundTurns, Instance, Rebind, Report, Segment, Temporary, blamed
from oarlock.backends.lowering.extents import fixed
from oarlock.backends.lowering.lifetimes import start_in
from oarlock.backends.lowering.walk import Walk
from oarlock.engine.abi import ADDRESS_BITS, FIRST_ARRAY
from oarlock.engine.executable import BadIndex, Executable
from oarlock.engine.threads import ThreadPool
from oarlock.engine.turns import Turns, Wiring
from oarlock.errors import OarlockError
from oarlock.ir.graph import Graph
from oarlock.ir.ops.indexing import index_error
from oarlock.ir.recording import Recording
from oarlock.ir.types import TensorType


class CpuSegment(Segment):
    can_replay = can_loop = True

    def __init__(self, graph: Graph, compiler: Compiler, pool: ThreadPool, threads: int) -> None:
        self._compiler, self._pool, self._threads = compiler, pool, threads
        self._walk, self._constants = Walk(graph, LOWERINGS), Constants()

    def bind(self, instances: Sequence[Instance], inputs: Sequence[TensorType]) -> BoundSegment:
        launch_list = self._lower(instances, inputs)
        return BoundCpuSegment(launch_list.link(self._pool, self._threads), launch_list)

    def record(self, recording: Recording, instances: Sequence[Instance], inputs: Sequence[TensorType]) -> Rebind:
        launch_list = self._lower(instances, inputs)
        replay = Replay(recording, launch_list)

        def rebind(numbers: Sequence[int]) -> BoundSegment | None:
            executable = replay(numbers, self._pool, self._threads)
            return BoundCpuSegment(executable, launch_list) if executable else None

        return rebind

    def join(self, turns: Sequence[Any], wiring: Wiring) -> BoundTurns:
        return BoundCpuTurns(turns, wiring, self._compiler[EndTurn()].address)

    def _lower(self, instances: Sequence[Instance], inputs: Sequence[TensorType]) -> LaunchList:
        b = LaunchBuilder(self._compiler, self._constants, self._threads, copy)
        bases = itertools.count(FIRST_ARRAY << ADDRESS_BITS, 1 << ADDRESS_BITS)
        outputs = self._walk.lower(b, instances, inputs, bases)
        for out in outputs:
            start_in(out.buffer)
        return b.finish(outputs)


class BoundCpuSegment(BoundSegment):
    """An executable, and which node each of its launches is for."""

    def __init__(self, executable: Executable, launch_list: LaunchList) -> None:
        self.executable = executable
        self._launches, self._temporaries = launch_list.launches, launch_list.temporaries
        self.held_bytes = self.executable.arena_bytes + launch_list.constants.nbytes

    def run(self, inputs: Sequence[np.ndarray], report: Report | None = None) -> list[np.ndarray]:
        try:
            return self._run_timed(inputs, report) if report else self.executable.run(inputs)
        except BadIndex as fault:
            raise self.error_for(fault) from None

    def error_for(self, fault: BadIndex) -> OarlockError:
        return blamed(self._launches[fault.launch].instance.node, index_error(fault.index, fault.size))

    def temporaries(self) -> list[Temporary]:
        nodes = [launch.instance.node for launch in self._launches]
        return [
            Temporary(fixed(x.base or 0) - ARENA_BASE, fixed(x.nbytes), nodes[x.first], nodes[x.last])
            for x in self._temporaries
        ]

    def _run_timed(self, inputs: Sequence[np.ndarray], report: Report) -> list[np.ndarray]:
        by_node = [list(group) for _, group in itertools.groupby(self._launches, lambda launch: launch.instance.node)]
        outputs, times = self.executable.run_timed(inputs, list(map(len, by_node)))
        for launches, seconds in zip(by_node, times):
            report(launches[0].instance, ", ".join(dict.fromkeys(str(launch.kernel) for launch in launches)), seconds)
        return outputs


class BoundCpuTurns(BoundTurns):
    def __init__(self, turns: Sequence[BoundCpuSegment], wiring: Wiring, end_turn: int) -> None:
        self._bound, self._turns = turns, Turns([turn.executable for turn in turns], wiring, end_turn)

    def run(self, inputs: Sequence[np.ndarray]) -> tuple[int, list[np.ndarray]]:
        try:
            return self._turns.run(inputs)
        except BadIndex as fault:
            raise self._bound[fault.turn].error_for(fault) from None
