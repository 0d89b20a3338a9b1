"""Which ops have kernels, and the function that launches each."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from oarlock.immutable import immutable
from oarlock.ir.graph import Node
from oarlock.ir.op import Op
from oarlock.ir.ops.fused import Fused
from oarlock.ir.ops.narrow import Narrow, inner_of
from oarlock.ir.types import FLOAT32, ListType, TensorType

Function = TypeVar("Function", bound=Callable[..., Any])


@immutable
class Lowering:
    """`lower(b, op, *operands)` runs once for each input shape. It makes the op's launches and gives its result.

    Operands are strided `Tensor`s, whose shapes have passed the op's type rule; `dense` makes a copy if a kernel
    needs one. It is not called when all results are empty, but an operand may be.
    """

    lower: Callable[..., Any]
    accepts: Callable[..., bool]  # Takes the op and its operands' types, whose sizes may be symbolic.
    takes_epilogue: bool  # It writes its one result through an `Output`.


def on_float32(op: Op, first: TensorType, *others: TensorType) -> bool:
    return first.dtype == FLOAT32


def on_anything(op: Op, *operands: TensorType) -> bool:
    return True


class Lowerings(dict[type[Op], Lowering]):
    def lowers(
        self, *kinds: type[Op], accepts: Callable[..., bool] = on_float32, takes_epilogue: bool = False
    ) -> Callable[[Function], Function]:
        def register(lower: Function) -> Function:
            self.update(dict.fromkeys(kinds, Lowering(lower, accepts, takes_epilogue)))
            return lower

        return register

    def has_kernel(self, node: Node) -> bool:
        if isinstance(node.op, Fused | Narrow):  # The device's own passes made it.
            return True
        lowering, types = self.get(type(node.op)), [value.type for value in node.inputs]
        return bool(lowering and not any(isinstance(x, ListType) for x in types) and lowering.accepts(node.op, *types))

    def takes_epilogue(self, node: Node) -> bool:
        return self.has_kernel(node) and self[type(inner_of(node.op))].takes_epilogue

    def lower(self, b: Any, op: Op, operands: Sequence[Any]) -> Any:
        """A `Narrow` op goes to its inner op's lowering, which sees what it is from the operands."""
        inner = inner_of(op)
        return self[type(inner)].lower(b, inner, *operands)
