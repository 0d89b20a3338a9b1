"""Finds the variables from which a training cell's optimizers take their learning rates."""

from __future__ import annotations

import math
import re
from collections.abc import Container, Iterator, Mapping

from oarlock.formats.mindir.records import Model, Node
from oarlock.importers.mindir.registry import RULES
from oarlock.importers.source import LearningRate

# What `nn.Optimizer` calls its rates. Some optimizers are plain arithmetic, in which only the name tells.
_NAME = re.compile(r"(.*\.)?learning_rate(_group_\d+)?")
_COPYING = frozenset({"Load", "Depend", "Cast", "TensorMove", "Identity"})


def learning_rates(model: Model, written: Container[str]) -> list[LearningRate]:
    """The weights that hold one, and then the nodes that compute one, as from a schedule."""
    makers = {node.output: node for function in model.functions.values() for node in function.nodes}
    taken = dict.fromkeys(_before_copies(name, makers) for name in _operands(makers))
    held = [
        LearningRate(weight.name, is_settable=True, is_written=weight.name in written, is_fetchable=True)
        for full, weight in model.weights.items()
        if math.prod(weight.tensor.shape) == 1 and (full in taken or _NAME.fullmatch(weight.name))
    ]
    outermost = {node.output for node in model.main.nodes}
    computed = [name for name in taken if name in makers]
    return held + [LearningRate(name, False, is_written=True, is_fetchable=name in outermost) for name in computed]


def _operands(makers: Mapping[str, Node]) -> Iterator[str]:
    for node in makers.values():
        if rule := RULES.get(node.operator):
            yield from (name for role, name in zip(rule.parameters, node.inputs) if role == "learning_rate")


def _before_copies(name: str, makers: Mapping[str, Node]) -> str:
    for _ in makers:  # A damaged file could go round in circles.
        if not ((node := makers.get(name)) and node.operator in _COPYING and node.inputs):
            break
        name = node.inputs[0]
    return name
