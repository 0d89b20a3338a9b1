"""Stacks, on which a branch or each turn of a loop leaves the values that its gradient will need.

At run time a stack is a list: the stack below it, and then the values on top. So no op copies anything, and a frame
is freed once it has been popped.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

from oarlock.errors import InputError, ShapeError
from oarlock.immutable import immutable
from oarlock.ir.dims import Symbol
from oarlock.ir.graph import Value
from oarlock.ir.lists import Items
from oarlock.ir.op import Op
from oarlock.ir.ops.sizes import SizeTensor
from oarlock.ir.types import BOOL, ListType, TensorType

# What is known of a pushed value: its type, in which negative numbers stand for the sizes that may change from frame
# to frame. Or, with no need to keep it, the small constant or the sizes that it is, or None if it is unset.
Slot: TypeAlias = TensorType | Value | SizeTensor | None


@dataclass(unsafe_hash=True, slots=True)
class StackType(ListType):
    """Every frame has the same slots. The dtype and the shape mean nothing."""

    slots: tuple[Slot, ...] = ()


def _check_stack(stack: TensorType) -> None:
    if not isinstance(stack, StackType):
        raise ShapeError(f"expected a stack, but got {stack}")


@immutable
class Push(Op):
    type: StackType

    def infer(self, stack: TensorType, *values: TensorType) -> StackType:
        _check_stack(stack)
        return self.type

    def reference(self, stack: Items, *values: Any) -> Items:
        return Items([stack, *values])  # type: ignore[list-item]


@immutable
class Pop(Op):
    """The stack without its top frame, and then that frame's values."""

    types: tuple[TensorType, ...]
    symbols: tuple[Symbol, ...]

    @property
    def defines(self) -> tuple[Symbol, ...]:
        return self.symbols

    def infer(self, stack: TensorType) -> tuple[TensorType, ...]:
        _check_stack(stack)
        return stack, *self.types

    def reference(self, stack: Items) -> Any:
        if len(stack) != 1 + len(self.types):
            raise InputError("a gradient needs values that the forward pass did not leave")
        return tuple(stack) if self.types else stack[0]


@immutable
class HasFrames(Op):
    def infer(self, stack: TensorType) -> TensorType:
        _check_stack(stack)
        return TensorType(BOOL, ())

    def reference(self, stack: Items) -> bool:
        return len(stack) > 0
