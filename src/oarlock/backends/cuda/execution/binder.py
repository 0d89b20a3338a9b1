"""Collects the launches of one segment for one set of shapes."""

from __future__ import annotations

from collections.abc import Collection, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from oarlock.backends.cuda.codegen.code import Code
from oarlock.backends.cuda.execution.gpu import SCRATCH_PARAMETERS, Gpu
from oarlock.backends.cuda.execution.memory import Weights
from oarlock.backends.device import Instance
from oarlock.backends.lowering.builder import BaseLaunchBuilder
from oarlock.backends.lowering.tensor import Buffer, Tensor
from oarlock.engine.memory import in_lines
from oarlock.ir.graph import Node, Value
from oarlock.ir.types import FLOAT16, INT64

Choice = TypeVar("Choice")

# A buffer whose base is negative has its address in the slot `-base`, which each run fills.
ARENA, TABLES, ALARMS, FIRST_ARRAY = range(1, 5)


@dataclass
class Lasting:
    """What all the bindings of a segment share."""

    weights: Weights
    is_half: bool  # Products may use tensor cores.
    halves: set[Value]  # The float32 values that are stored in half precision.
    choices: dict[tuple[Node, Hashable], Any] = field(default_factory=dict)


@dataclass(slots=True)
class Launch:
    name: str
    function: Any
    programs: int
    first_word: int
    instance: Instance


@dataclass(frozen=True)
class BadIndex:
    node: Node
    size: int


class Binder(BaseLaunchBuilder):
    def __init__(self, gpu: Gpu, lasting: Lasting) -> None:
        super().__init__()
        self.processors, self.is_half, self.weights = gpu.processors, lasting.is_half, lasting.weights
        self.launches: list[Launch] = []
        self.words: list[int] = []  # Each launch's arguments. A 32-bit one is its word's low half.
        self.pointers: list[tuple[int, Buffer]] = []  # The words to which a buffer's base is still to be added.
        self.tables = bytearray()
        self.alarms: list[Value | BadIndex] = []  # What each means. A value means that it overflowed a half.
        self.halved: dict[Buffer, Value] = {}
        self._gpu, self._lasting = gpu, lasting

    def memory_for(self, value: Value, type_: Any) -> Tensor:
        if value not in self._lasting.halves:
            return self.empty(type_.shape, type_.dtype)
        x = self.empty(type_.shape, FLOAT16)
        self.halved[x.buffer] = value
        return x

    def out(self) -> Tensor:
        """Where the node's result should go, for a kernel that can write with any strides."""
        own = self.result()
        return self.destination if self.destination and self.destination.dtype == own.dtype else own

    def holding(self, array: np.ndarray) -> Tensor:
        start = len(self.tables)
        self.tables += array.tobytes().ljust(in_lines(array.nbytes), b"\0")
        table = Tensor.over(Buffer(array.nbytes, -TABLES), array.dtype, array.shape)
        return table.view(table.shape, table.strides, start // array.itemsize)

    def alarm(self, meaning: Value | BadIndex) -> Tensor:
        """A word that is zero when a run starts, and that the host looks at when it ends."""
        self.alarms.append(meaning)
        return Tensor(Buffer(INT64.itemsize, -ALARMS), INT64, (), (), len(self.alarms) - 1)

    def copy(self, x: Tensor, out: Tensor) -> None:
        from oarlock.backends.cuda.kernels.map import copy  # Kernels import the binder.

        copy(self, x, out)

    def settled(self, what: Hashable, choice: Choice) -> Choice:
        """What this node chose for the first shapes that it met, so that new ones need no new binary."""
        return self._lasting.choices.setdefault((self.instance.node, what), choice)

    def is_fixed(self, size: int) -> bool:
        """Whether a length of the node's tensors is the same for every input."""
        fixed = self._lasting.choices.get((self.instance.node, "fixed"))
        return size in (fixed or self.settled("fixed", _fixed_sizes(self.instance.node)))

    def code(self, name: str, warps: int = 4, stages: int = 1) -> Code:
        return Code(name, self.is_fixed, warps, stages)

    def launch(self, k: Code) -> None:
        if not k.programs:
            return
        now = len(self.launches)
        self.launches.append(Launch(k.name, self._gpu.function(k.finish()), k.programs, len(self.words), self.instance))
        for argument in k.arguments:
            if isinstance(argument, Tensor):
                buffer = argument.buffer
                buffer.first, buffer.last = now if buffer.first < 0 else buffer.first, now
                self.pointers.append((len(self.words), buffer))
                argument = argument.offset * argument.dtype.itemsize
            self.words.append(argument)
        self.words += [0] * SCRATCH_PARAMETERS


def _fixed_sizes(node: Node) -> Collection[int]:
    """Where any size is free, only last axes count: a free size is unlikely to equal one of those few by chance."""
    if not node.expressions():
        return range(1 << 62)
    return {size for x in (*node.inputs, *node.outputs) for size in x.shape[-1:] if isinstance(size, int)}
