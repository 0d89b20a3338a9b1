"""The launches for one set of shapes, ready to run: one copy in, the kernels, and one copy out.

The arena starts with all that is copied, and the staging buffer has the same layout for that part:

    tables | inputs | fault words | outputs | temporaries
    '--------- copied in ---------'
                    '----- copied out ------'

Inputs that are on the GPU already, and outputs that are to stay there, lie in blocks of their own.
"""

from __future__ import annotations

import ctypes
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from oarlock.backends.cuda.execution.gpu import Gpu, Work
from oarlock.backends.cuda.execution.memory import ALIGNMENT
from oarlock.backends.cuda.execution.results import ArrayPool, GpuArray, padded_bytes
from oarlock.backends.lowering.extents import round_up
from oarlock.ir.types import INT64

# A run adds one of its bases to each argument. These are their numbers: the first base is 0, for weights and for
# arguments that are not pointers, and the inputs and then the results come last.
ABSOLUTE, TEMPORARIES, TABLES, FAULTS, FIRST_ARRAY = range(5)

_KEPT_GRAPHS = 4  # For each executable. A graph serves one placement.


class Call(NamedTuple):
    """A launch, as the driver needs it."""

    function: Any
    tasks: int
    first_word: int  # Of its arguments.


class ResultSpec(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype
    stays_on_gpu: bool

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class Finished(NamedTuple):
    results: list[np.ndarray | GpuArray]
    faults: dict[int, int]  # The fault words that kernels set, by number, in order.
    seconds: list[float]  # Of each group of launches that was timed.


@dataclass(frozen=True)
class _Placement:
    """Where a run's memory is. A CUDA graph holds all these addresses, so it serves only an equal placement."""

    serials: tuple[int, ...]  # Of the blocks. A new block at a freed one's address is not the same memory.
    bases: tuple[int, ...]
    arena: int
    staging: int
    copied_in: range  # Offsets into the arena and the staging buffer alike.
    copied_out: range


class _Offsets:
    """Lays arrays out one after another."""

    def __init__(self) -> None:
        self.end = 0

    def take(self, nbytes: int) -> int:
        start, self.end = self.end, self.end + round_up(nbytes, ALIGNMENT)
        return start


@dataclass(frozen=True, eq=False)
class Executable:
    gpu: Gpu
    calls: Sequence[Call]
    words: np.ndarray  # All launches' arguments, end to end.
    word_bases: np.ndarray  # The number of each word's base.
    tables: bytes
    fault_words: int
    temporary_bytes: int
    results: Sequence[ResultSpec]
    result_pool: ArrayPool
    held: object  # Keeps alive the weights that words point to.
    _graphs: dict[_Placement, Work | None] = field(default_factory=dict)  # None marks one that has been met once.

    @property
    def resident_bytes(self) -> int:
        """Of the results that stay on the GPU."""
        return sum(padded_bytes(x) for x in self.results if x.stays_on_gpu)

    def run(self, inputs: Sequence[np.ndarray | GpuArray], timed_groups: Sequence[int] = ()) -> Finished:
        """The caller must have claimed the GPU. `timed_groups` cuts the launches into groups of these lengths."""
        staged = _Offsets()
        tables_at = staged.take(len(self.tables))
        inputs_at = [0 if isinstance(x, GpuArray) else staged.take(x.nbytes) for x in inputs]
        faults_at = staged.take(self.fault_words * INT64.itemsize)
        copied_in = range(staged.end)
        results_at = [0 if x.stays_on_gpu else staged.take(x.nbytes) for x in self.results]

        memory = self.gpu.memory
        memory.start_run()
        kept = self.result_pool.empty({n: x for n, x in enumerate(self.results) if x.stays_on_gpu})
        arena, staging = memory.arena(staged.end + self.temporary_bytes), memory.staging(staged.end)
        loans = [x.loan for x in (*inputs, *kept.values()) if isinstance(x, GpuArray)]

        bases = [0] * FIRST_ARRAY
        bases[TEMPORARIES] = arena.address + staged.end
        bases[TABLES], bases[FAULTS] = arena.address + tables_at, arena.address + faults_at
        bases += [x.address if isinstance(x, GpuArray) else arena.address + at for x, at in zip(inputs, inputs_at)]
        bases += [kept[n].address if n in kept else arena.address + at for n, at in enumerate(results_at)]
        serials = (arena.serial, staging.serial, *(x.block.serial for x in loans))
        copied_out = range(faults_at, staged.end)
        placement = _Placement(serials, tuple(bases), arena.address, staging.address, copied_in, copied_out)

        on_host = memoryview((ctypes.c_char * staged.end).from_address(staging.address)).cast("B")
        on_host[tables_at : tables_at + len(self.tables)] = self.tables
        for x, at in zip(inputs, inputs_at):
            if not isinstance(x, GpuArray):
                np.ndarray(x.shape, x.dtype, on_host, at)[...] = x
        faults = np.ndarray(self.fault_words, INT64, on_host, faults_at)
        faults[:] = 0

        if timed_groups:
            seconds = self._enqueue(placement, timed_groups)
        else:
            seconds = []
            self._work_for(placement)()
        self.gpu.wait()

        results = [
            kept[n] if n in kept else np.ndarray(x.shape, x.dtype, on_host, at).copy()
            for n, (x, at) in enumerate(zip(self.results, results_at))
        ]
        return Finished(results, {int(n): int(faults[n]) for n in np.flatnonzero(faults)}, seconds)

    def _work_for(self, placement: _Placement) -> Work:
        """A graph costs more to make than it saves in one run, so a placement gets one only when it comes again."""
        work: Work = partial(self._enqueue, placement)
        if placement not in self._graphs:
            if len(self._graphs) == _KEPT_GRAPHS:
                del self._graphs[next(iter(self._graphs))]
            self._graphs[placement] = None
        elif self.calls:
            work = self._graphs[placement] = self._graphs[placement] or self.gpu.capture(work)
        return work

    def _enqueue(self, placement: _Placement, timed_groups: Sequence[int] = ()) -> list[float]:
        gpu, arena, staging = self.gpu, placement.arena, placement.staging
        arguments = self.words + np.array(placement.bases, np.int64)[self.word_bases]
        pointers = arguments.ctypes.data + arguments.itemsize * np.arange(len(arguments), dtype=np.int64)
        first_pointer = pointers.ctypes.data  # The driver wants a pointer to each argument, and copies them at once.

        def launch(calls: Sequence[Call]) -> None:
            for function, tasks, first_word in calls:
                gpu.launch(function, tasks, first_pointer + pointers.itemsize * first_word)

        if span := placement.copied_in:
            gpu.to_device(arena + span.start, staging + span.start, len(span))
        if not timed_groups:
            launch(self.calls)
        bounds = itertools.pairwise(itertools.accumulate(timed_groups, initial=0))
        seconds = [gpu.time(partial(launch, self.calls[first:end])) for first, end in bounds]
        if span := placement.copied_out:
            gpu.to_host(staging + span.start, arena + span.start, len(span))
        return seconds
