"""Collects the launches of one segment for one set of shapes. New image sizes come often, so this is a hot path."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from typing import Any

import numpy as np

from oarlock.backends.cpu.codegen.builder import Routine
from oarlock.backends.cpu.codegen.compiler import Compiler
from oarlock.backends.cpu.codegen.kernel import Kernel
from oarlock.backends.cpu.execution.weights import Weights
from oarlock.backends.device import Instance
from oarlock.backends.lowering.binder import BaseBinder
from oarlock.backends.lowering.tensor import Buffer, Tensor
from oarlock.ir.types import INT64

_LEAST_CYCLES = 6000  # A task shorter than this costs more to hand to another core than it saves.
_TASKS_PER_THREAD = 12


@dataclass(slots=True)
class Launch:
    kernel: Kernel
    address: int
    block: int  # Where its arguments start among the words.
    tasks: int
    instance: Instance


class Binder(BaseBinder):
    def __init__(self, compiler: Compiler, weights: Weights, threads: int) -> None:
        super().__init__()
        self.target, self.weights, self.threads = compiler.target, weights, threads
        self.launches: list[Launch] = []
        self.words: list[int] = []
        self.pointers: list[tuple[int, Buffer]] = []  # The words to which a buffer's base is still to be added.
        self.blocks = Buffer(0)  # The words themselves.
        self.scratch_bytes = 0
        self._compiler = compiler
        self._captured: dict[int, list[Buffer]] = {}  # What each closure reads: it must live until the closure's call.

    def holding(self, array: np.ndarray) -> Tensor:
        return Tensor.holding(array)

    def copy(self, x: Tensor, out: Tensor) -> None:
        from oarlock.backends.cpu.kernels.copy import copy  # Kernels import the binder.

        copy(self, x, out)

    def address(self, routine: Routine) -> int:
        return self._compiler[routine].address

    def step(self, items: int, cycles_each: float, multiple: int = 1) -> int:
        """How many of `items` a task should take. No result may depend on it."""
        step = max(-(-items // (self.threads * _TASKS_PER_THREAD)), int(_LEAST_CYCLES / (cycles_each + 1)), 1)
        tasks = -(-items // step)
        if tasks > 1:
            step = -(-items // (-(-tasks // self.threads) * self.threads))  # As many tasks for each thread.
        return -(-step // multiple) * multiple

    def launch_over(self, kernel: Kernel, items: int, cycles_each: float, /, **arguments: Any) -> None:
        """Launches a kernel whose tasks find their items with `k.share`."""
        step = self.step(items, cycles_each)
        self.launch(kernel, -(-items // step), step=step, **arguments)

    def launch(self, kernel: Kernel, tasks: int, /, scratch_bytes: int = 0, **arguments: Any) -> None:
        """Runs `kernel` once for each task, after all earlier launches have ended.

        An argument is an int, a float, a `Tensor` or a list of ints. Those that the kernel never asks for are ignored.
        """
        if tasks > 0:
            address, block = self._write_block(kernel, arguments)
            self.launches.append(Launch(kernel, address, block, tasks, self.instance))
            self.scratch_bytes = max(self.scratch_bytes, scratch_bytes)

    def closure(self, kernel: Kernel, /, **arguments: Any) -> Tensor:
        """A kernel with its arguments, as an argument that a later launch can call."""
        first = len(self.pointers)
        _, block = self._write_block(kernel, arguments)
        self._captured[block] = [buffer for _, buffer in self.pointers[first:]]
        return Tensor(self.blocks, INT64, (), (), block)

    def _write_block(self, kernel: Kernel, arguments: dict[str, Any]) -> tuple[int, int]:
        compiled, words, now = self._compiler[kernel], self.words, len(self.launches)
        words.append(compiled.address)
        block, tables = len(words), []
        for name in compiled.argument_names:
            argument = arguments[name]
            kind = type(argument)
            if kind is Tensor:
                buffer = argument.buffer
                buffer.last = now
                if buffer.first < 0:
                    buffer.first = now
                if buffer is self.blocks:
                    for captured in self._captured[argument.offset]:
                        captured.last = now
                self.pointers.append((len(words), buffer))
                argument = argument.offset * argument.dtype.itemsize
            elif kind is list:
                tables += argument
                argument = len(compiled.argument_names) + len(tables) - len(argument)
            elif kind is float:
                (argument,) = struct.unpack("q", struct.pack("d", argument))
            words.append(argument)
        words += tables
        return compiled.address, block
