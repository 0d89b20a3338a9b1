"""The table of derivatives, and of the reasons why some ops have none."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

from oarlock.errors import UnsupportedError
from oarlock.immutable import immutable
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value
from oarlock.ir.op import Op


@immutable
class Applied:
    """One use of an op, with the gradients of its results."""

    operands: Sequence[Value]
    results: Sequence[Value]
    gradients: Sequence[Value]  # Zeros for a result that has none.
    has_gradient: Sequence[bool]  # For each result.
    is_wanted: Sequence[bool]  # For each operand.

    @property
    def x(self) -> Value:
        return self.operands[0]

    @property
    def y(self) -> Value:
        return self.results[0]

    @property
    def dy(self) -> Value:
        return self.gradients[0]


# Gives the gradient by operand number `n`, in that operand's shape or one that it was broadcast to. None is zero.
Derivative: TypeAlias = Callable[[GraphBuilder, Any, Applied, int], Value | None]
# Gives them for all operands at once, or at least for the wanted ones.
JointDerivative: TypeAlias = Callable[[GraphBuilder, Any, Applied], Sequence[Value | None]]
ADerivative = TypeVar("ADerivative", bound=Derivative)
AJointDerivative = TypeVar("AJointDerivative", bound=JointDerivative)

DERIVATIVES: dict[type[Op], JointDerivative] = {}
REASONS: dict[type[Op], str] = {}


def derivative(*ops: type[Op]) -> Callable[[ADerivative], ADerivative]:
    def register(function: ADerivative) -> ADerivative:
        @joint_derivative(*ops)
        def one_by_one(g: GraphBuilder, op: Op, at: Applied) -> list[Value | None]:
            return [function(g, op, at, n) if is_wanted else None for n, is_wanted in enumerate(at.is_wanted)]

        return function

    return register


def joint_derivative(*ops: type[Op]) -> Callable[[AJointDerivative], AJointDerivative]:
    def register(function: AJointDerivative) -> AJointDerivative:
        DERIVATIVES.update(dict.fromkeys(ops, function))
        return function

    return register


def no_derivative(reason: str, *ops: type[Op]) -> None:
    """A sweep that needs the gradient of one of `ops` fails, and gives the reason. Integers never need one."""
    REASONS.update(dict.fromkeys(ops, reason))


def derivative_of(op: Op) -> JointDerivative:
    if type(op) not in DERIVATIVES:
        reason = REASONS.get(type(op))
        raise UnsupportedError(f"{op.name} has no gradient" + (f", because {reason}" if reason else ""))
    return DERIVATIVES[type(op)]
