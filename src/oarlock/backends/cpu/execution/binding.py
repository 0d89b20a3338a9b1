"""A segment with its argument blocks filled: each run sets a few base addresses and makes one native call."""

from __future__ import annotations

import itertools
import time
from collections.abc import Sequence

import numpy as np

from oarlock.backends.cpu.codegen.kernel import ARENA, FAULT_ARGUMENTS, FAULT_INDEX, FAULT_SIZE, FIRST_ARRAY, SLOT_SHIFT
from oarlock.backends.cpu.execution.arena import Arena
from oarlock.backends.cpu.execution.dispatcher import LAUNCH_WORDS
from oarlock.backends.cpu.execution.pool import Pool
from oarlock.backends.cpu.execution.script import Script
from oarlock.backends.device import Binding, Report, Temporary, blamed
from oarlock.backends.lowering.lifetimes import in_lines, lay_out
from oarlock.ir.ops.indexing import index_error


class CpuBinding(Binding):
    def __init__(self, script: Script, input_count: int, arena: Arena, pool: Pool) -> None:
        self._arena, self._pool, self._launches, self._temporaries = arena, pool, script.launches, script.temporaries
        self._outputs, self._pointed_into = arena.results.allocators(script.outputs), (script.tables, script.held)
        self._scratch_start = lay_out(self._temporaries, ARENA << SLOT_SHIFT)
        self._scratch_stride = in_lines(script.scratch_bytes)
        self._arena_bytes = self._scratch_start + self._scratch_stride * pool.threads
        self.held_bytes = self._arena_bytes + script.weights.nbytes

        self._words = np.array(script.words, np.int64)
        start, (unbased, owners) = self._words.ctypes.data, script.pointers
        self._words[unbased] += np.array([*[buffer.base for buffer in self._temporaries], start], np.int64)[owners]
        self._table = np.empty((len(script.launches), LAUNCH_WORDS), np.int64)
        self._table[:, :2], self._table[:, 2] = script.entries + (0, start), script.tasks  # noqa: RUF005
        self._bases = np.zeros(FIRST_ARRAY + input_count + len(script.outputs), np.int64)
        self._table_address, self._bases_address = self._table.ctypes.data, self._bases.ctypes.data

    def run(self, inputs: Sequence[np.ndarray], report: Report | None = None) -> list[np.ndarray]:
        inputs = [np.ascontiguousarray(x) for x in inputs]
        outputs = [allocate() for allocate in self._outputs]
        arena = self._arena.reserve(self._arena_bytes)
        self._bases[ARENA:] = [arena, 0, 0, 0, *[x.ctypes.data for x in (*inputs, *outputs)]]
        if report is None:
            self._dispatch(0, len(self._launches), arena)
            return outputs
        first = 0
        for _, group in itertools.groupby(self._launches, lambda launch: launch.instance.node):
            launches, start = list(group), time.perf_counter()
            self._dispatch(first, len(launches), arena)
            seconds = time.perf_counter() - start
            report(launches[0].instance, ", ".join(dict.fromkeys(str(launch.kernel) for launch in launches)), seconds)
            first += len(launches)
        return outputs

    def temporaries(self) -> list[Temporary]:
        nodes, start = [launch.instance.node for launch in self._launches], ARENA << SLOT_SHIFT
        return [Temporary((x.base or 0) - start, x.nbytes, nodes[x.first], nodes[x.last]) for x in self._temporaries]

    def _dispatch(self, first: int, count: int, arena: int) -> None:
        table = self._table_address + first * LAUNCH_WORDS * 8
        self._pool.run(table, count, self._bases_address, arena + self._scratch_start, self._scratch_stride)
        if self._bases[FAULT_ARGUMENTS]:
            raise self._fault()

    def _fault(self) -> Exception:
        block = (self._bases[FAULT_ARGUMENTS] - self._words.ctypes.data) // 8
        launch = next(launch for launch in self._launches if launch.block >= block)
        return blamed(launch.instance.node, index_error(self._bases[FAULT_INDEX], self._bases[FAULT_SIZE]))
