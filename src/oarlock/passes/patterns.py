"""Questions that rewrites ask about values."""

from __future__ import annotations

from oarlock.ir.graph import Value
from oarlock.ir.ops.elementwise import Elementwise


def made_by(x: Value, function: str) -> tuple[Value, ...]:
    """The operands of the element-wise `function` that made `x`, or nothing."""
    op = x.produced_by(Elementwise)
    return x.operands if op and op.function == function else ()


def number(x: Value) -> float | None:
    """What a constant of one element holds."""
    return x.array.item() if x.is_constant and x.size == 1 else None


def is_per_channel(x: Value, like: Value) -> bool:
    """Whether `x` holds one value, or one for each index of the last axis of `like`."""
    return all(dim == 1 for dim in x.shape[:-1]) and x.shape[-1:] in ((), (1,), like.shape[-1:])
