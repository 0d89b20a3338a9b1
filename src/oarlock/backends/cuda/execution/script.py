"""A segment's launches with their memory laid out: a run is one copy in, the kernels, and one copy out.

The arena starts with what crosses the bus, and the staging buffer is the host's image of that part:

    tables | inputs | alarms | outputs | temporaries
    '------- copied in ------'
                    '-- copied out ----'
"""

from __future__ import annotations

import ctypes
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from oarlock.backends.cuda.execution.binder import ALARMS, ARENA, FIRST_ARRAY, TABLES, BadIndex, Binder, Launch
from oarlock.backends.cuda.execution.gpu import Gpu, Work
from oarlock.backends.cuda.execution.memory import GpuArray, Lease, Leases
from oarlock.backends.device import Report
from oarlock.backends.lowering.lifetimes import lay_out
from oarlock.backends.lowering.tensor import Tensor
from oarlock.ir.graph import Value
from oarlock.ir.types import INT64

_ALIGNMENT = 256
_GRAPHS = 4  # Kept for each script: one for each set of places that its arrays come at.


class _Space:
    """Gives out offsets one after another."""

    def __init__(self) -> None:
        self.end = 0

    def take(self, nbytes: int) -> int:
        start, self.end = self.end, self.end + _aligned(nbytes)
        return start


def _aligned(nbytes: int) -> int:
    return -(-nbytes // _ALIGNMENT) * _ALIGNMENT


def _nbytes(x: Any) -> int:
    return math.prod(x.shape) * x.dtype.itemsize


@dataclass(frozen=True)
class _Places:
    """Every address that a graph holds and that may differ between runs."""

    blocks: tuple[int, ...]  # Their serials. A graph dies with its blocks, even if new ones get the same addresses.
    slots: tuple[int, ...]
    staging: int
    sent: int  # Where the copy in ends,
    alarms: int  # where the copy out starts,
    received: int  # and where that ends.


class Script:
    def __init__(self, gpu: Gpu, b: Binder, outputs: Sequence[Tensor], kept: Sequence[bool], leases: Leases) -> None:
        self._gpu, self._launches, self._outputs, self._kept, self._leases = gpu, b.launches, outputs, kept, leases
        self._tables, self._alarms = bytes(b.tables), b.alarms
        self._graphs: dict[_Places, Work | None] = {}
        self._kept_bytes = sum(_aligned(_nbytes(x)) for x, keep in zip(outputs, kept) if keep)

        buffers = dict.fromkeys(buffer for _, buffer in b.pointers)
        for buffer in buffers:
            if buffer.base is None and buffer.constant:
                buffer.base = b.weights.upload(buffer.constant.read())
        temporaries = dict.fromkeys(buffer for buffer in buffers if buffer.base is None)
        for buffer in temporaries:
            buffer.nbytes = _aligned(buffer.nbytes)
        self._temporary_bytes = lay_out(temporaries, 0)
        self.held_bytes = self._temporary_bytes + self._kept_bytes + b.weights.nbytes

        self._words, self._slots = np.array(b.words, np.int64), np.zeros(len(b.words), np.intp)
        for word, buffer in b.pointers:
            assert buffer.base is not None
            if buffer.base < 0:
                self._slots[word] = -buffer.base
            else:
                self._slots[word] = ARENA if buffer in temporaries else 0
                self._words[word] += buffer.base

    def run(self, inputs: Sequence[Any], report: Report | None) -> tuple[list[Any], list[tuple[Value | BadIndex, int]]]:
        """The results, and the alarms that went off, each with its word."""
        gpu, front, back = self._gpu, _Space(), _Space()
        arrays: list[Any] = [x.read() if isinstance(x, GpuArray) and x.gpu is not gpu else x for x in inputs]
        front.take(len(self._tables))
        sent = {n: front.take(x.nbytes) for n, x in enumerate(arrays) if not isinstance(x, GpuArray)}
        alarms, sent_end = front.take(len(self._alarms) * INT64.itemsize), front.end
        offsets = [(back if keep else front).take(_nbytes(x)) for x, keep in zip(self._outputs, self._kept)]
        lease = self._leases.take(self._kept_bytes) if any(self._kept) else None
        blocks = [gpu.arena(front.end + self._temporary_bytes), gpu.staging(front.end)]
        arena, staging = (block.address for block in blocks)
        blocks += [x.block for x in (*arrays, lease) if isinstance(x, GpuArray | Lease)]

        slots = [0] * FIRST_ARRAY
        slots[ARENA], slots[TABLES], slots[ALARMS] = arena + front.end, arena, arena + alarms
        slots += [arena + sent[n] if n in sent else x.address for n, x in enumerate(arrays)]
        results_at = [(lease.block.address if lease and keep else arena) + n for n, keep in zip(offsets, self._kept)]
        serials = tuple(block.serial for block in blocks)
        places = _Places(serials, (*slots, *results_at), staging, sent_end, alarms, front.end)

        image = memoryview((ctypes.c_char * front.end).from_address(staging)).cast("B")
        image[: len(self._tables)] = self._tables
        for n, offset in sent.items():
            np.ndarray(arrays[n].shape, arrays[n].dtype, image, offset)[...] = arrays[n]
        words = np.ndarray(len(self._alarms), INT64, image, alarms)
        words[:] = 0

        if report:
            self._enqueue(places, report)
        else:
            self._work_for(places)()
        gpu.wait()

        results = [
            GpuArray(lease, address, x.dtype, x.shape)
            if lease and keep
            else np.ndarray(x.shape, x.dtype, image, offset).copy()
            for x, keep, offset, address in zip(self._outputs, self._kept, offsets, results_at)
        ]
        return results, [(self._alarms[n], int(words[n])) for n in np.flatnonzero(words)]

    def _work_for(self, places: _Places) -> Work:
        """A graph costs more to make than it saves in one run, so shapes and addresses get one when they repeat."""
        work: Work = partial(self._enqueue, places)
        if places not in self._graphs:
            if len(self._graphs) == _GRAPHS:
                del self._graphs[next(iter(self._graphs))]
            self._graphs[places] = None
        elif self._launches:
            work = self._graphs[places] = self._graphs[places] or self._gpu.record(work)
        return work

    def _enqueue(self, places: _Places, report: Report | None = None) -> None:
        gpu, arena = self._gpu, places.slots[TABLES]
        words = self._words + np.array(places.slots, np.int64)[self._slots]
        addresses = words.ctypes.data + words.itemsize * np.arange(len(words), dtype=np.int64)
        start = addresses.ctypes.data

        def launch_all(launches: Sequence[Launch]) -> None:
            for launch in launches:  # The driver copies the arguments before it returns.
                gpu.launch(launch.function, launch.programs, start + addresses.itemsize * launch.first_word)

        if places.sent:
            gpu.to_device(arena, places.staging, places.sent)
        if report is None:
            launch_all(self._launches)
        else:
            for _, group in itertools.groupby(self._launches, lambda launch: launch.instance.node):
                launches = list(group)
                seconds = gpu.time(partial(launch_all, launches))
                report(launches[0].instance, ", ".join(dict.fromkeys(launch.name for launch in launches)), seconds)
        if places.received > places.alarms:
            gpu.to_host(places.staging + places.alarms, arena + places.alarms, places.received - places.alarms)
