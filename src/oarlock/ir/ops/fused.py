"""Chains of element-wise ops that run as one loop, alone or as the last step of the op that feeds them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TypeVar

import numpy as np

from oarlock.immutable import immutable
from oarlock.ir.dims import Dim
from oarlock.ir.graph import Node
from oarlock.ir.op import Op
from oarlock.ir.ops.elementwise import Pointwise
from oarlock.ir.ops.narrow import Narrow, inner_of
from oarlock.ir.types import TensorType, broadcast_shapes

Item = TypeVar("Item")


@immutable
class Number:
    """A constant that is part of a chain's code, not one of its operands."""

    value: float
    dtype: np.dtype

    def __eq__(self, other: object) -> bool:
        """Equal chains share a kernel, so 0.0 must not equal -0.0."""
        return isinstance(other, Number) and (str(self.value), self.dtype) == (str(other.value), other.dtype)

    def __hash__(self) -> int:
        return hash((self.value, self.dtype))


@immutable
class Chain(Op):
    """Steps in order. An argument numbers an operand or, after those, an earlier step. The last step is the result."""

    steps: tuple[tuple[Pointwise, tuple[int | Number, ...]], ...]
    dtype: np.dtype

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        """Kernels are looked up by their chains for every new input shape."""
        return hash((self.steps, self.dtype))

    @property
    def name(self) -> str:
        return "+".join(op.name for op, _ in self.steps)

    def walk(self, operands: Sequence[Item], number: Callable[[Number], Item], step: Callable[..., Item]) -> Item:
        """The result, from `step(op, *arguments)` for each step."""
        values = list(operands)
        for op, arguments in self.steps:
            values.append(step(op, *(number(n) if isinstance(n, Number) else values[n] for n in arguments)))
        return values[-1]

    def infer(self, *operands: TensorType) -> TensorType:
        return TensorType(self.dtype, broadcast_shapes(*[operand.shape for operand in operands]))

    def reference(self, *operands: np.ndarray) -> np.ndarray:
        return self.walk(operands, lambda number: np.array(number.value, number.dtype), _result)

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return len(self.steps) * outputs[0].size


@immutable
class Fused(Op):
    """`epilogue(core(*operands[:arity]), *operands[arity:])`"""

    core: Op
    arity: int
    epilogue: Chain

    @property
    def name(self) -> str:
        return f"{self.core.name}+{self.epilogue.name}"

    def walk(self, operands: Sequence[Item], number: Callable[[Number], Item], step: Callable[..., Item]) -> Item:
        """As a chain's, with the core as the first step."""
        return self.epilogue.walk([step(self.core, *operands[: self.arity]), *operands[self.arity :]], number, step)

    def infer(self, *operands: TensorType) -> TensorType:
        return self.epilogue.infer(self.core.infer(*operands[: self.arity]), *operands[self.arity :])

    def reference(self, *operands: np.ndarray) -> np.ndarray:
        return self.epilogue.reference(_result(self.core, *operands[: self.arity]), *operands[self.arity :])

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return self.core.flops(inputs[: self.arity], outputs) + self.epilogue.flops(inputs, outputs)


@immutable
class Piped(Op):
    """`second(first(*operands[:arity]), *operands[arity:])`, where the value between need never exist whole."""

    first: Op
    arity: int
    second: Op

    @property
    def name(self) -> str:
        return f"{self.first.name} | {self.second.name}"

    def walk(self, operands: Sequence[Item], number: Callable[[Number], Item], step: Callable[..., Item]) -> Item:
        """As a chain's, with two steps."""
        return step(self.second, step(self.first, *operands[: self.arity]), *operands[self.arity :])

    def infer(self, *operands: TensorType) -> TensorType:
        return self.second.infer(self.first.infer(*operands[: self.arity]), *operands[self.arity :])

    def reference(self, *operands: np.ndarray) -> np.ndarray:
        return self.second.reference(_result(self.first, *operands[: self.arity]), *operands[self.arity :])

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        own, between = inputs[: self.arity], self.first.infer(*inputs[: self.arity])
        return self.first.flops(own, [between]) + self.second.flops([between, *inputs[self.arity :]], outputs)


def _result(op: Op, *arrays: np.ndarray) -> np.ndarray:
    return op.evaluate(arrays, op.result_types([TensorType(x.dtype, x.shape) for x in arrays]))[0]


def core_of(op: Op) -> Op:
    """The op without its epilogue, and whatever its operands' dtypes."""
    return inner_of(op.core if isinstance(op, Fused) else op)


def is_narrow(op: Op) -> bool:
    return isinstance(op.core if isinstance(op, Fused) else op, Narrow)


def may_stretch(node: Node) -> bool:
    """Whether an epilogue's operand could, for some input size, be larger than the result that it is applied to."""
    op = node.op
    if not isinstance(op, Fused):
        return False
    return op.core.infer(*[x.type for x in node.inputs[: op.arity]]).shape != node.outputs[0].shape
