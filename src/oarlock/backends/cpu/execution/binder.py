"""Collects the launches of one segment for one set of shapes. New image sizes come often, so this is a hot path."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock.backends.cpu.codegen.builder import Routine
from oarlock.backends.cpu.codegen.compiler import Compiler
from oarlock.backends.cpu.codegen.kernel import Kernel
from oarlock.backends.cpu.execution.script import Launch, Script
from oarlock.backends.cpu.execution.weights import Weights
from oarlock.backends.lowering.binder import BaseBinder
from oarlock.backends.lowering.tensor import Buffer, Tensor
from oarlock.ir.recording import most, replayed
from oarlock.ir.types import FLOAT32, INT64

_LEAST_CYCLES = 6000  # A task shorter than this costs more to hand to another core than it saves.
_TASKS_PER_THREAD = 12


@replayed
def task_step(threads: int, items: int, cycles_each: float, least_cycles: float = 0) -> int:
    """Tasks are no shorter than `least_cycles`, unless a thread would then have none."""
    long_enough = min(int(least_cycles / (cycles_each + 1)), -(-items // threads))
    step = max(-(-items // (threads * _TASKS_PER_THREAD)), int(_LEAST_CYCLES / (cycles_each + 1)), long_enough, 1)
    tasks = -(-items // step)
    return -(-items // (-(-tasks // threads) * threads)) if tasks > 1 else step  # As many tasks for each thread.


@replayed
def _tabulate(make: Callable[..., np.ndarray], arguments: tuple[Any, ...]) -> tuple[np.ndarray, int]:
    array = np.ascontiguousarray(make(*arguments))
    assert array.dtype in (INT64, FLOAT32)  # On Windows, NumPy 1's integers have 32 bits unless told otherwise.
    return array, array.ctypes.data


@replayed
def _address(compiler: Compiler, routine: Routine) -> int:
    return compiler[routine].address


@replayed
def _bits(number: float) -> int:
    return struct.unpack("q", struct.pack("d", number))[0]


class Binder(BaseBinder):
    def __init__(self, compiler: Compiler, weights: Weights, threads: int) -> None:
        super().__init__()
        self.target, self.weights, self.threads = compiler.target, weights, threads
        self.launches: list[Launch] = []
        self.tasks: list[int] = []  # Of each launch.
        self.words: list[Any] = []
        self.pointers: list[tuple[int, Buffer]] = []  # The words to which a buffer's base is still to be added.
        self.held: list[np.ndarray | None] = []  # What other words point into.
        self.tables: list[np.ndarray] = []
        self.blocks = Buffer(0)  # The words themselves.
        self.scratch_bytes = 0
        self._compiler = compiler
        self._captured: dict[int, list[Buffer]] = {}  # What each closure reads: it must live until the closure's call.

    def holding(self, array: np.ndarray) -> Tensor:
        return Tensor.holding(array)

    def copy(self, x: Tensor, out: Tensor) -> None:
        from oarlock.backends.cpu.kernels.copy import copy  # Kernels import the binder.

        copy(self, x, out)

    def table(self, make: Callable[..., np.ndarray], *arguments: Any) -> Tensor:
        """Where the array that a pure function makes will lie. Unlike `holding`, this can be replayed."""
        array, address = _tabulate(make, arguments)
        self.tables.append(array)
        return Tensor(Buffer(0, address), INT64, (0,), (1,))

    def address(self, routine: Routine) -> int:
        return _address(self._compiler, routine)

    def step(self, items: int, cycles_each: float, multiple: int = 1) -> int:
        """How many of `items` a task should take. No result may depend on it."""
        return -(-task_step(self.threads, items, cycles_each) // multiple) * multiple

    def launch_over(self, kernel: Kernel, items: int, cycles_each: float, /, **arguments: Any) -> None:
        """Launches a kernel whose tasks find their items with `k.share`."""
        step = self.step(items, cycles_each)
        self.launch(kernel, -(-items // step), step=step, **arguments)

    def launch(self, kernel: Kernel, tasks: int, /, scratch_bytes: int = 0, **arguments: Any) -> None:
        """Runs `kernel` once for each task, after all earlier launches have ended.

        An argument is an int, a float, a `Tensor` or a list of ints. Those that the kernel never asks for are ignored.
        """
        if tasks > 0:
            (address, block, reached), now = self._write_block(kernel, arguments), len(self.launches)
            for buffer in reached:
                buffer.last = now
                if buffer.first < 0:
                    buffer.first = now
            self.launches.append(Launch(kernel, address, block, self.instance))
            self.tasks.append(tasks)
            self.scratch_bytes = most(self.scratch_bytes, scratch_bytes)

    def closure(self, kernel: Kernel, /, **arguments: Any) -> Tensor:
        """A kernel with its arguments, as an argument that a later launch can call."""
        _, block, reached = self._write_block(kernel, arguments)
        self._captured[block] = reached
        return Tensor(self.blocks, INT64, (), (), block)

    def finish(self, outputs: Sequence[Tensor]) -> Script:
        """Brings the constants into memory, and gives every word its base if that is known by now."""
        self.weights.fill(self.threads)
        temporaries, pointers = dict[Buffer, int](), []
        for at, buffer in self.pointers:
            if buffer.base is None and buffer.constant:
                self.weights.load(buffer)
            if buffer.base is None:
                pointers.append((at, -1 if buffer is self.blocks else temporaries.setdefault(buffer, len(temporaries))))
            else:
                self.words[at] += buffer.base
                self.held.append(buffer.array)
        return Script(
            self.launches,
            np.array([(launch.address, 8 * launch.block) for launch in self.launches], np.int64).reshape(-1, 2),
            self.tasks,
            self.words,
            list(temporaries),
            np.array(pointers, np.intp).reshape(-1, 2).T.copy(),
            self.scratch_bytes,
            outputs,
            self.weights,
            self.tables,
            self.held,
        )

    def _write_block(self, kernel: Kernel, arguments: dict[str, Any]) -> tuple[int, int, list[Buffer]]:
        """The kernel's address, where its arguments start, and all the buffers that they lead to."""
        compiled, words, reached = self._compiler[kernel], self.words, list[Buffer]()
        words.append(compiled.address)
        block = len(words)
        words += compiled.pick(arguments)
        for at in compiled.pointers:
            x = words[block + at]
            buffer = x.buffer
            words[block + at] = x.offset * x.dtype.itemsize + (buffer.base or 0)
            if buffer.base is not None:
                self.held.append(buffer.array)
                continue
            self.pointers.append((block + at, buffer))
            reached += self._captured[x.offset] if buffer is self.blocks else (buffer,)
        for at in compiled.numbers:
            words[block + at] = _bits(words[block + at])
        for at in compiled.tables:
            table, words[block + at] = words[block + at], len(words) - block
            words += table
        return compiled.address, block, reached
