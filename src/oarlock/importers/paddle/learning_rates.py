"""Finds the variables from which a program's optimizers take their learning rates."""

from __future__ import annotations

from collections.abc import Container, Iterator

from oarlock.importers.paddle.matching import Body, MatchedOp
from oarlock.importers.source import LearningRate

# Paddle gives a parameter or a group its own rate by multiplying the optimizer's with one of these ops.
_SCALING = frozenset({"scale", "elementwise_mul", "multiply", "cast", "assign"})
_CONSTANTS = frozenset({"fill_constant", "full"})


def learning_rates(body: Body, variables: Container[str]) -> list[LearningRate]:
    """Each rate once, in the order in which the program first uses them."""
    outermost = {name for op in body.ops for name in op.writes}
    writers: dict[str, MatchedOp] = {}  # The latest so far.
    is_settable: dict[str, bool] = {}
    for op in _in_running_order(body):
        for operand in op.inputs.get("learning_rate", ()):
            name = _before_scaling(operand, writers)
            settable = name in variables and name not in writers
            is_settable.setdefault(name if settable else operand, settable)
        for name in op.writes:
            writers[name] = op
    return [
        LearningRate(name, settable, name in writers, name in variables or name in outermost)
        for name, settable in is_settable.items()
    ]


def _in_running_order(body: Body) -> Iterator[MatchedOp]:
    for op in body.ops:
        for inner in op.bodies:
            yield from _in_running_order(inner)
        yield op


def _before_scaling(name: str, writers: dict[str, MatchedOp]) -> str:
    """The variable of which `name` is a constant multiple."""
    seen = set()  # An op may overwrite its own operand.
    while name not in seen and (op := writers.get(name)) and op.origin.type in _SCALING:
        seen.add(name)
        factors = [x for x in op.reads if x not in writers or writers[x].origin.type not in _CONSTANTS]
        if len(factors) != 1 or op.attributes.get("bias") or "bias" in op.inputs:
            break
        name = factors[0]
    return name
