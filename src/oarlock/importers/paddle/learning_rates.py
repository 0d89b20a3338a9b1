"""Finds the variables from which a program's optimizers take their learning rates."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from oarlock.importers.paddle.binding import Body, Step
from oarlock.importers.paddle.source import PaddleSource
from oarlock.importers.source import Source

# Paddle gives a parameter or a group its own rate by multiplying the optimizer's with one of these ops.
_SCALING = frozenset({"scale", "elementwise_mul", "multiply", "cast", "assign"})
_CONSTANTS = frozenset({"fill_constant", "full"})


@dataclass(frozen=True)
class LearningRate:
    name: str
    is_settable: bool  # A step takes it from the scope or the feed, and does not compute it first.
    is_written: bool  # By the program: before the optimizer reads it, or afterwards, for the next step.
    is_fetchable: bool  # Not so for a temporary inside a branch or a loop.


def learning_rates(source: Source) -> list[LearningRate]:
    """Each rate once, in the order in which the program first uses them."""
    if not isinstance(source, PaddleSource):
        return []
    outermost = {name for step in source._body.steps for name in step.writes}
    writers: dict[str, Step] = {}  # The latest so far.
    is_settable: dict[str, bool] = {}
    for step in _in_running_order(source._body):
        for operand in step.inputs.get("learning_rate", ()):
            name = _before_scaling(operand, writers)
            settable = name in source.variables and name not in writers
            is_settable.setdefault(name if settable else operand, settable)
        for name in step.writes:
            writers[name] = step
    return [
        LearningRate(name, settable, name in writers, name in source.variables or name in outermost)
        for name, settable in is_settable.items()
    ]


def _in_running_order(body: Body) -> Iterator[Step]:
    for step in body.steps:
        for inner in step.bodies:
            yield from _in_running_order(inner)
        yield step


def _before_scaling(name: str, writers: dict[str, Step]) -> str:
    """The variable of which `name` is a constant multiple."""
    seen = set()  # An op may overwrite its own operand.
    while name not in seen and (step := writers.get(name)) and step.origin.type in _SCALING:
        seen.add(name)
        factors = [x for x in step.reads if x not in writers or writers[x].origin.type not in _CONSTANTS]
        if len(factors) != 1 or step.attributes.get("bias") or "bias" in step.inputs:
            break
        name = factors[0]
    return name
