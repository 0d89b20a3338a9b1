"""What a run costs, op by op."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from oarlock.backends.device import REFERENCE, BoundSegment, Instance
from oarlock.ir.lists import Items
from oarlock.ir.types import TensorType
from oarlock.runtime.number_types import number_types


@dataclass(frozen=True)
class OpCost:
    """One instruction of a plan. In a loop, the figures are sums over its `calls`."""

    name: str
    device: str
    seconds: float
    flops: int
    bytes: int  # Of its operands and results.
    calls: int
    kernel: str
    shapes: str
    sources: tuple[str, ...]  # The file's ops that it does the work of.
    number_type: str  # What it computes in, such as "fp32", "bf16" or "int8". Empty on a GPU, whose kernels choose.
    weight_type: str  # "fp16" or "bf16" where only the weights are narrow, and otherwise empty.


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_bytes: int
    ops: tuple[OpCost, ...]


def signature(inputs: Iterable[TensorType], outputs: Iterable[TensorType]) -> str:
    return " -> ".join(", ".join(map(str, side)) for side in (inputs, outputs))


class Meter:
    """Collects the costs of one run."""

    def __init__(self) -> None:
        self.ops: dict[Hashable, OpCost] = {}
        self._held: dict[Hashable, int] = {}
        self._most_live = 0

    @property
    def peak_bytes(self) -> int:
        return sum(self._held.values()) + self._most_live

    def see_segment(self, step: Hashable, bound: BoundSegment) -> None:
        self._held[step] = max(bound.held_bytes, self._held.get(step, 0))

    def see_live(self, values: Iterable[Any]) -> None:
        arrays = (array for value in values for array in (value if isinstance(value, Items) else [value]))
        self._most_live = max(self._most_live, sum(array.nbytes for array in arrays if isinstance(array, np.ndarray)))

    def record(self, device: str, instance: Instance, kernel: str, seconds: float) -> None:
        shapes: list[Any] = [(type_.shape, type_.dtype) for type_ in (*instance.inputs, *instance.outputs)]
        size = sum(abs(math.prod(shape)) * dtype.itemsize for shape, dtype in shapes)
        flops: Any = instance.op.flops(instance.inputs, instance.outputs)
        number_type, weight_type = number_types(instance) if device in ("cpu", REFERENCE) else ("", "")
        old = self.ops.get(instance.node) or OpCost(
            name=instance.op.name,
            device=device,
            seconds=0.0,
            flops=0,
            bytes=0,
            calls=0,
            kernel=kernel,
            shapes=signature(instance.inputs, instance.outputs),
            sources=tuple(map(str, instance.node.origins)),
            number_type=number_type,
            weight_type=weight_type,
        )
        self.ops[instance.node] = replace(
            old, seconds=old.seconds + seconds, flops=old.flops + flops, bytes=old.bytes + size, calls=old.calls + 1
        )
