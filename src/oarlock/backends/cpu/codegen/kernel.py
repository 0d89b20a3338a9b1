"""How the dispatcher calls a kernel, and how a kernel finds its arguments.

A kernel is `f(arguments, bases, scratch, task)`. `arguments` is a block of int64 words, filled once for each input
shape. A pointer in it is a slot of `bases` and an offset, so the arena can move and each run can bring its own input
and output arrays without any block being touched.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable

import numpy as np

from oarlock.backends.cpu.codegen.builder import Builder, Index, Routine
from oarlock.backends.cpu.codegen.target import Target
from oarlock.backends.cpu.codegen.values import Ptr, Val
from oarlock.immutable import immutable
from oarlock.ir.types import FLOAT32, FLOAT64, INT64

SLOT_SHIFT = 48
# The words of `bases`: zero, for absolute addresses; the arena; a record of a fault; then inputs and outputs.
ABSOLUTE, ARENA, FAULT_ARGUMENTS, FAULT_INDEX, FAULT_SIZE, FIRST_ARRAY = range(6)


class KernelBuilder(Builder):
    """Arguments are asked for by the names that `Binder.launch` is given."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._block, self._bases = self.pointer_parameter(INT64), self.pointer_parameter(INT64)
        self.scratch = self.pointer_parameter()  # This thread's own, aligned to a cache line.
        self.task = self.int_parameter()

    def _word(self, name: str, kind: str) -> Val:
        assert self.arguments.setdefault(name, kind) == kind, name
        with self.at_entry():
            return self._block[list(self.arguments).index(name)]

    def size(self, name: str) -> Val:
        return self._word(name, "size")

    def sizes(self, names: str) -> list[Val]:
        return [self.size(name) for name in names.split()]

    def number(self, name: str, dtype: np.dtype = FLOAT32) -> Val:
        """An argument that was given as a Python float."""
        with self.at_entry():
            return self._word(name, "number").bits_as(FLOAT64).to(dtype)

    def pointer(self, name: str, dtype: np.dtype = FLOAT32) -> Ptr:
        """The first element of an argument that was given as a tensor."""
        with self.at_entry():
            word = self._word(name, "pointer")
            return Ptr.at(self._bases[word >> SLOT_SHIFT] + (word & (1 << SLOT_SHIFT) - 1), dtype)

    def table(self, name: str) -> Ptr:
        """An argument that was given as a list of integers."""
        with self.at_entry():
            return self._block + self._word(name, "table")

    def share(self, total: Index, step: str = "step") -> tuple[Val, Val]:
        """This task's range of `total` items, when each task takes as many as the argument `step` says."""
        first = self.task * self.size(step)
        return first, self.minimum(first + self.size(step), total)

    def closure(self, name: str) -> Callable[..., None]:
        """An argument that was given as `Binder.closure`: call it with scratch, a task and any further parameters."""
        block = self.pointer(name, INT64)
        return lambda scratch, *parameters: self.call(block[-1], block, self._bases, scratch, *parameters)

    def checked_index(self, index: Val, size: Val, wraps: bool = True) -> Val:
        """An index from data as an int64 below `size`, which must not be 0. A bad one fails the run, and gives 0."""
        index = index.to(INT64)
        wrapped = self.select(index < 0, index + size, index) if wraps else index
        outside = (wrapped < 0) | (wrapped >= size)
        with self.when(outside):
            self._bases[FAULT_ARGUMENTS] = self._block.address
            self._bases[FAULT_INDEX] = index
            self._bases[FAULT_SIZE] = size
        return self.select(outside, 0, wrapped)


@immutable
class Kernel(Routine):
    """A routine that does one task of a launch. Tasks run in any order, on any thread."""

    @abstractmethod
    def emit(self, k: KernelBuilder) -> None: ...

    def generate(self, target: Target) -> Builder:
        k = KernelBuilder(target)
        self.emit(k)
        return k
