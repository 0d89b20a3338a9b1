"""Collects the launches of one segment, for one set of shapes."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from oarlock.backends.cuda.codegen.builder import KernelBuilder
from oarlock.backends.cuda.execution.executable import FAULTS, TABLES, Call
from oarlock.backends.cuda.execution.gpu import SCRATCH_PARAMETERS, Gpu
from oarlock.backends.cuda.launching.constants import Constants
from oarlock.backends.cuda.launching.launch_list import BASE_UNIT, FaultCause, Launch, LaunchList
from oarlock.backends.lowering.builder import BaseLaunchBuilder
from oarlock.backends.lowering.extents import Extents, extents, fixed, fixed_shape
from oarlock.backends.lowering.tensor import Buffer, Tensor
from oarlock.engine.memory import in_lines
from oarlock.ir.graph import Node, Value
from oarlock.ir.types import INT64, TensorType

Chosen = TypeVar("Chosen")


@dataclass
class SegmentState:
    """What lowering keeps from one set of shapes to the next. It changes only while the GPU is claimed."""

    constants: Constants
    narrow: np.dtype | None  # Float16 or bfloat16, if products of float32 values may use tensor cores.
    narrowed: set[Value]  # The float32 values that are stored as `narrow`.
    choices: dict[tuple[Node, Hashable], Any] = field(default_factory=dict)
    static_lengths: dict[Node, frozenset[int] | None] = field(default_factory=dict)


class LaunchBuilder(BaseLaunchBuilder):
    """What a lowering for CUDA is given. `copy` is the kernel that the shared lowerings copy with."""

    def __init__(self, gpu: Gpu, state: SegmentState, copy: Callable[[LaunchBuilder, Tensor, Tensor], None]) -> None:
        super().__init__()
        self.processors, self.narrow, self.constants = gpu.processors, state.narrow, state.constants
        self.narrowed: dict[Buffer, Value] = {}  # The buffers that hold a float32 value as `narrow`.
        self._gpu, self._state, self._copy = gpu, state, copy
        self._launches: list[Launch] = []
        self._words: list[int] = []  # One for each argument. A 32-bit argument is its word's low half.
        self._relocations: list[tuple[int, Buffer]] = []
        self._tables = bytearray()
        self._fault_causes: list[FaultCause] = []

    # Memory

    def memory_for(self, value: Value, type_: TensorType) -> Tensor:
        if self.narrow is None or value not in self._state.narrowed:
            return super().memory_for(value, type_)
        x = self.empty(extents(type_.shape), self.narrow)
        self.narrowed[x.buffer] = value
        return x

    def strided_result(self) -> Tensor:
        """Where the node's result should go, for a kernel that can write with any strides."""
        own = self.result()
        return self.destination if self.destination and self.destination.dtype == own.dtype else own

    def table(
        self, make: Callable[..., np.ndarray], *arguments: Any, shape: Extents | None = None, dtype: np.dtype = INT64
    ) -> Tensor:
        return self.table_of(np.asarray(make(*arguments), dtype).reshape(-1 if shape is None else fixed_shape(shape)))

    def table_of(self, array: np.ndarray) -> Tensor:
        """An array where kernels can read it. Each run sends it along with the inputs."""
        start = len(self._tables)
        self._tables += array.tobytes().ljust(in_lines(array.nbytes), b"\0")
        return Tensor.over(Buffer(array.nbytes, TABLES * BASE_UNIT + start), array.dtype, array.shape)

    def fault_word(self, cause: FaultCause) -> Tensor:
        """An int64 that is zero when a run starts. A kernel reports the fault by storing anything else."""
        start = len(self._fault_causes) * INT64.itemsize
        self._fault_causes.append(cause)
        return Tensor.over(Buffer(INT64.itemsize, FAULTS * BASE_UNIT + start), INT64, ())

    def copy(self, x: Tensor, out: Tensor) -> None:
        self._copy(self, x, out)

    # Keeping to one binary for every input size

    def first_choice(self, topic: Hashable, choice: Chosen) -> Chosen:
        """What this node chose on a topic for the first shapes that it met. If these are the first, it is `choice`."""
        return self._state.choices.setdefault((self.instance.node, topic), choice)

    def is_static(self, length: int) -> bool:
        """Whether a length of the node's tensors is the same for every input."""
        node, known = self.instance.node, self._state.static_lengths
        if node not in known:
            known[node] = _static_lengths(node)
        return (lengths := known[node]) is None or length in lengths

    # Launches

    def kernel(self, name: str, warps: int = 4, stages: int = 1) -> KernelBuilder:
        return KernelBuilder(name, self.is_static, warps, stages)

    def launch(self, k: KernelBuilder) -> None:
        """Runs the kernel after all earlier launches have ended."""
        if not k.tasks:
            return
        number, call = len(self._launches), Call(self._gpu.function(k.finish()), k.tasks, len(self._words))
        self._launches.append(Launch(k.name, call, self.instance))
        for argument in k.arguments:
            if isinstance(argument, Tensor):
                buffer = argument.buffer
                buffer.first, buffer.last = number if buffer.first < 0 else buffer.first, number
                self._relocations.append((len(self._words), buffer))
                self._words.append(fixed(argument.offset) * argument.dtype.itemsize)
            else:
                self._words.append(argument)
        self._words += [0] * SCRATCH_PARAMETERS

    def finish(self, outputs: Sequence[Tensor]) -> LaunchList:
        """Brings the constants that kernels read to the GPU."""
        self.constants.load(buffer for _, buffer in self._relocations)
        return LaunchList(
            launches=self._launches,
            words=self._words,
            relocations=self._relocations,
            tables=bytes(self._tables),
            fault_causes=self._fault_causes,
            outputs=outputs,
            constants=self.constants,
        )


def _static_lengths(node: Node) -> frozenset[int] | None:
    """None means all. If any size is free, only last axes count: a free size seldom equals one of those by chance."""
    if not node.expressions():
        return None
    return frozenset(size for x in (*node.inputs, *node.outputs) for size in x.shape[-1:] if isinstance(size, int))
