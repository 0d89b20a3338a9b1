"""Collects the launches of one segment, for one set of shapes."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock.backends.cpu.codegen.arguments import Arguments, BoundSubroutine
from oarlock.backends.cpu.codegen.builder import Routine
from oarlock.backends.cpu.codegen.compiler import Compiler
from oarlock.backends.cpu.codegen.kernel import Args, Kernel, Subroutine
from oarlock.backends.cpu.launching.constants import Constants
from oarlock.backends.cpu.launching.launch_list import Launch, LaunchList
from oarlock.backends.lowering.builder import BaseLaunchBuilder
from oarlock.backends.lowering.extents import Extent, Extents, Real, ceil_div, most, replayed
from oarlock.backends.lowering.tensor import Buffer, Tensor
from oarlock.ir.types import INT64

_SHORTEST_TASK = 6000  # Cycles. A shorter task costs more to hand to another core than it saves.
_LONGEST_TASK = 1e8  # Cycles. A run can be stopped, or lose a worker to another run, only between tasks.
_TASKS_PER_THREAD = 12  # So that a thread which falls behind leaves the others something to take over.


@replayed
def items_per_task(threads: int, items: int, cycles_each: float, least_cycles: float = 0) -> int:
    """Tasks are no shorter than `least_cycles`, unless a thread would then have none."""
    cycles = cycles_each + 1
    balanced = min(ceil_div(items, threads * _TASKS_PER_THREAD), int(_LONGEST_TASK / cycles))
    long_enough = min(int(least_cycles / cycles), ceil_div(items, threads))
    count = max(balanced, int(_SHORTEST_TASK / cycles), long_enough, 1)
    tasks = ceil_div(items, count)
    return ceil_div(items, ceil_div(tasks, threads) * threads) if tasks > 1 else count  # As many for each thread.


class LaunchBuilder(BaseLaunchBuilder):
    """What a lowering for the CPU is given. `copy` is the kernel family that the shared lowerings copy with."""

    def __init__(
        self,
        compiler: Compiler,
        constants: Constants,
        threads: int,
        copy: Callable[[LaunchBuilder, Tensor, Tensor], None],
    ) -> None:
        super().__init__()
        self.target, self.constants, self.threads = compiler.target, constants, threads
        self._compiler, self._copy = compiler, copy
        self._launches: list[Launch] = []
        self._tasks: list[Extent] = []  # Of each launch.
        self._words: list[Any] = []  # All argument blocks, end to end.
        self._relocations: list[tuple[int, Buffer]] = []  # The words to which a buffer's base is still to be added.
        self._tables: list[np.ndarray] = []
        self._scratch_bytes: Extent = 0
        self._cycles: Real = 0

    def copy(self, x: Tensor, out: Tensor) -> None:
        self._copy(self, x, out)

    def table(
        self, make: Callable[..., np.ndarray], *arguments: Any, shape: Extents | None = None, dtype: np.dtype = INT64
    ) -> Tensor:
        array, address, nbytes = _tabulate(make, arguments, dtype)
        self._tables.append(array)
        return Tensor.over(Buffer(nbytes, address), dtype, (nbytes // dtype.itemsize,) if shape is None else shape)

    def address(self, kind: type[Routine], *fields: Any) -> Extent:
        """Of the machine code of `kind(*fields)`, for a kernel to call. A replay picks the routine again."""
        return _address(self._compiler, kind, *fields)

    def launch(
        self,
        kernel: Kernel[Args],
        args: Args,
        items: Extent,
        cycles: Real,
        per_task: Extent | None = None,
        scratch_bytes: Extent = 0,
    ) -> None:
        """Runs `kernel` over `items` that take about `cycles` each, after all earlier launches have ended."""
        if not items:
            return
        per_task = items_per_task(self.threads, items, cycles) if per_task is None else per_task
        self._words += per_task, items
        bound, number = self._write_block(kernel, args), len(self._launches)
        for x in bound.tensors:
            x.buffer.last = number
            if x.buffer.first < 0:
                x.buffer.first = number
        self._launches.append(Launch(kernel, bound.block, bound.tensors, self.instance))
        self._tasks.append(ceil_div(items, per_task))
        self._scratch_bytes = most(self._scratch_bytes, scratch_bytes)
        self._cycles += items * cycles

    def closure(self, subroutine: Subroutine[Args], args: Args) -> BoundSubroutine:
        """A subroutine with its arguments, for the next launch to call."""
        return self._write_block(subroutine, args)

    def finish(self, outputs: Sequence[Tensor]) -> LaunchList:
        """Brings the constants into memory, and gives every pointer its base if that is known by now."""
        self.constants.load([buffer for _, buffer in self._relocations if buffer.constant], self.threads)
        temporaries, relocations = dict[Buffer, int](), []
        for at, buffer in self._relocations:
            if buffer.base is None:
                relocations.append((at, temporaries.setdefault(buffer, len(temporaries))))
            else:
                self._words[at] += buffer.base
        return LaunchList(
            launches=self._launches,
            blocks=np.array([launch.block for launch in self._launches], np.int64),
            tasks=self._tasks,
            words=self._words,
            temporaries=list(temporaries),
            relocations=np.array(relocations, np.intp).reshape(-1, 2).T.copy(),
            scratch_bytes=self._scratch_bytes,
            cycles=self._cycles,
            outputs=outputs,
            constants=self.constants,
            tables=self._tables,
        )

    def _write_block(self, routine: Routine, args: Arguments) -> BoundSubroutine:
        compiled, words, tensors = self._compiler[routine], self._words, list[Tensor]()
        words.append(compiled.address)
        block, tables = len(words), list[Extent]()
        for path, encoding in compiled.argument_words:
            given: Any = args
            for step in path:
                given = given[step] if type(step) is int else getattr(given, step)  # type: ignore[arg-type]
            if given is None:
                words.append(0)
            elif encoding == "integer":
                words.append(given)
            elif encoding == "pointer":
                self._relocations.append((len(words), given.buffer))
                words.append(given.offset * given.dtype.itemsize)
                tensors.append(given)
            elif encoding == "float":
                words.append(_bits(given))
            elif encoding == "table":
                words.append(len(compiled.argument_words) + len(tables))
                tables += given
            else:
                words.append(given.block - block)
                tensors += given.tensors
        words += tables
        return BoundSubroutine(block, tensors)


@replayed
def _tabulate(make: Callable[..., np.ndarray], arguments: tuple[Any, ...], dtype: np.dtype) -> tuple[Any, int, int]:
    array = np.ascontiguousarray(make(*arguments), dtype)
    return array, array.ctypes.data, array.nbytes


@replayed
def _address(compiler: Compiler, kind: type[Routine], *fields: Any) -> int:
    return compiler[kind(*fields)].address


@replayed
def _bits(number: float) -> int:
    return struct.unpack("q", struct.pack("d", number))[0]
