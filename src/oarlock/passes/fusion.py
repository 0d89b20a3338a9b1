"""Gathers element-wise ops into chains, and makes each chain the epilogue of the op that feeds it."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache

from oarlock.ir.dims import Shape
from oarlock.ir.graph import Graph, Node, Value
from oarlock.ir.ops.control import Control
from oarlock.ir.ops.elementwise import Elementwise, Pointwise
from oarlock.ir.ops.fused import Chain, Fused, Number, Piped
from oarlock.ir.ops.narrow import Quantize
from oarlock.ir.ops.planar import Planar
from oarlock.ir.types import BFLOAT16
from oarlock.passes.log import current_log
from oarlock.passes.patterns import number

_MOST_STEPS = 32  # Longer chains run out of registers, and are less often shared by two nodes.
_MOST_OPERANDS = 12
# Their constants are few and alike in all models, and knowing them saves instructions. Other constants stay operands,
# so that layers which differ only in a learnt scale share a kernel.
_TAKES_NUMBERS = {"max", "min", "eq", "ne", "lt", "le", "gt", "ge", "where"}
_chain = lru_cache(1024)(Chain)  # Equal chains are one object, which makes comparing them quick.


@dataclass(eq=False)
class _Group:
    """Nodes of which only the last is read from outside."""

    last: Node
    nodes: list[Node] = field(default_factory=list)  # In reverse order.
    operands: set[Value] = field(default_factory=set)
    core: Node | None = None


def fuse(graph: Graph, can_chain: Callable[[Node], bool], takes_epilogue: Callable[[Node], bool]) -> Graph:
    """The two predicates are the device's: which element-wise nodes it can generate, and which can end in a chain."""
    readers: dict[Value, set[_Group | None]] = defaultdict(set, {value: {None} for value in graph.results})
    groups: dict[Node, _Group] = {}
    for node in reversed(graph.nodes):
        group = _sole_reader(node, readers)
        if isinstance(node.op, Pointwise) and can_chain(node):
            if not group or len(group.nodes) >= _MOST_STEPS or len(group.operands) >= _MOST_OPERANDS:
                group = _Group(node)
            group.nodes.append(node)
            group.operands = (group.operands | set(node.inputs)) - set(node.outputs)
            groups[node] = group
        else:
            if group and not group.core and takes_epilogue(node) and _can_store(node, group.last):
                group.core, groups[node] = node, group
            group = None
        for value in node.inputs:
            readers[value].add(group)

    nodes, log = [], current_log()
    for node in graph.nodes:
        if isinstance(node.op, Control):
            node.op = node.op.with_regions(lambda region: fuse(region, can_chain, takes_epilogue))
        if node not in groups:
            nodes.append(node)
        elif groups[node].last is node:
            nodes.append(_merged(groups[node]))
            if log is not None:
                log.append(("fuse_epilogue" if groups[node].core else "fuse_chain", nodes[-1].origins))
    return Graph(graph.parameters, nodes, graph.results)


def pipe(graph: Graph, can_pipe: Callable[[Node, Node], bool]) -> Graph:
    """Joins a node to the one that alone reads it, as its first operand, where the device has a kernel for the pair."""
    uses, nodes, log = graph.use_counts(), dict[Node, None](), current_log()
    for node in graph.nodes:
        if isinstance(node.op, Control):
            node.op = node.op.with_regions(lambda region: pipe(region, can_pipe))
        first = node.inputs[0].node if node.inputs and uses[node.inputs[0]] == 1 else None
        if first and first in nodes and can_pipe(first, node):
            op = Piped(first.op, len(first.inputs), node.op)
            joined = Node(op, (*first.inputs, *node.inputs[1:]), node.outputs, first.origins + node.origins)
            node = node.outputs[0].node = joined
            del nodes[first]
            if log is not None:
                log.append(("pipe", joined.origins))
        nodes[node] = None
    return Graph(graph.parameters, list(nodes), graph.results)


def _sole_reader(node: Node, readers: dict[Value, set[_Group | None]]) -> _Group | None:
    """The group that alone reads `node`, if joining it would not repeat the node's work."""
    if len(node.outputs) != 1 or len(readers[node.outputs[0]]) != 1:
        return None
    (group,) = readers[node.outputs[0]]
    return group if group and not _is_stretched(node.outputs[0].shape, group.last.outputs[0].shape) else None


def _can_store(core: Node, last: Node) -> bool:
    """A kernel stores its own dtype, a narrow one that is meant for a product, or a mask that it has resized."""
    if isinstance(core.op, Planar):
        return last.outputs[0].dtype.itemsize <= 4
    is_bytes = isinstance(last.op, Quantize) and last.outputs[0].dtype.itemsize == 1
    return is_bytes or last.outputs[0].dtype in (core.outputs[0].dtype, BFLOAT16)


def _is_stretched(shape: Shape, to: Shape) -> bool:
    return len(shape) != len(to) or any(a == 1 != b for a, b in zip(shape, to))


def _as_number(node: Node, value: Value) -> Number | None:
    if isinstance(node.op, Elementwise) and node.op.function in _TAKES_NUMBERS and value.rank == 0:
        constant = number(value)
        return None if constant is None or math.isnan(constant) else Number(constant, value.dtype)
    return None


def _merged(group: _Group) -> Node:
    members, core = group.nodes[::-1], group.core
    made = [node.outputs[0] for node in members]
    read = (x for node in members for x in node.inputs if x not in made and not _as_number(node, x))
    operands = list(dict.fromkeys([*(core.outputs if core else ()), *read]))
    numbers = {value: n for n, value in enumerate(operands + made)}
    steps = tuple((node.op, tuple(_as_number(node, x) or numbers[x] for x in node.inputs)) for node in members)
    chain = _chain(steps, made[-1].dtype)
    origins = tuple(dict.fromkeys(origin for node in ([core] if core else []) + members for origin in node.origins))
    if core:
        merged = Node(Fused(core.op, len(core.inputs), chain), (*core.inputs, *operands[1:]), (made[-1],), origins)
    else:
        merged = Node(chain, tuple(operands), (made[-1],), origins)
    made[-1].node = merged
    return merged
