"""The shape of a model's control flow.

MindSpore writes `if` and `while` as functions that end by calling one another. Such a tail call is a jump, the
functions are basic blocks, and a loop is a cycle among them.
"""

from __future__ import annotations

from collections.abc import Set
from dataclasses import dataclass

from oarlock.formats.mindir.records import Function, Model, Node

_ONLY_ORDER = "UpdateState", "Depend", "MakeTuple", "Load"


@dataclass(frozen=True)
class Block:
    nodes: tuple[Node, ...]
    jump: Node | None  # The tail call, if there is one.
    successors: frozenset[Function]  # Every function that it names, and so any that it may jump to.
    raises: bool


class CallGraph:
    def __init__(self, model: Model) -> None:
        self.blocks = {function: _block(model, function) for function in model.functions.values()}

    def reachable(self, start: Function, within: Set[Function]) -> set[Function]:
        """Where one jump or more can lead, without leaving `within`."""
        found: set[Function] = set()
        frontier = [start]
        while frontier:
            new = [f for f in self.blocks[frontier.pop()].successors if f in within and f not in found]
            found.update(new)
            frontier += new
        return found

    def cycle(self, start: Function, within: Set[Function]) -> set[Function]:
        """The functions of the loop that `start` is in, if any."""
        ahead = self.reachable(start, within)
        return {f for f in ahead if start in self.reachable(f, ahead)} if start in ahead else set()

    def head(self, entry: Function, cycle: Set[Function]) -> Function:
        """Where a loop tests its condition: at its entry, unless MindSpore has peeled off the first test."""
        candidates = [entry, *(f for f in self.blocks if f in cycle)]
        return next((f for f in candidates if not self.blocks[f].successors <= cycle), entry)


def _block(model: Model, function: Function) -> Block:
    names = {name for node in function.nodes for name in (node.callee, *node.inputs)}
    successors = frozenset(model.functions[name] for name in names & model.functions.keys())
    raises = any(node.operator == "raise" for node in function.nodes)
    return Block(*_split_tail_call(function), successors, raises)


def _split_tail_call(function: Function) -> tuple[tuple[Node, ...], Node | None]:
    """A call is the last thing that a function does if it gives the result, and nothing but ordering follows it."""
    makers = {node.output: node for node in function.nodes}
    call = makers.get(function.output)
    while call and call.operator == "Depend" and call.inputs:
        call = makers.get(call.inputs[0])
    if call is None or call.operator:
        return function.nodes, None
    later = {call.output}
    for node in function.nodes:
        if not later.isdisjoint((node.callee, *node.inputs)):
            if node.operator not in _ONLY_ORDER:
                return function.nodes, None
            later.add(node.output)
    return tuple(node for node in function.nodes if node.output not in later), call
