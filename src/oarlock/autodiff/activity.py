"""Which values have a gradient by some others."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from oarlock.ir.graph import Graph, Node, Value
from oarlock.ir.ops.control import Control, While
from oarlock.ir.ops.elementwise import Cast
from oarlock.ir.ops.movement import Movement
from oarlock.ir.ops.narrow import Dequantize, Quantize
from oarlock.ir.types import BFLOAT16, BOOL


def is_continuous(x: Value) -> bool:
    return x.dtype.kind in "fc" or x.dtype == BFLOAT16


def takes_gradient(node: Node, operand: Value) -> bool:
    """Integers have one only while they are quantised numbers on their way to be floats again."""
    return is_continuous(operand) or isinstance(node.op, Dequantize | Cast | Movement | Control)


def varying_with(nodes: Iterable[Node], sources: Iterable[Value]) -> set[Value]:
    varying = set(sources)
    for node in nodes:
        is_varying = [x in varying and takes_gradient(node, x) for x in node.inputs]
        if not any(is_varying):
            continue
        if isinstance(node.op, Control):
            for region in node.op.regions:
                inner = varying_in(node.op, region, is_varying[1:])
                ends = region.parameters if isinstance(node.op, While) else region.results  # A loop may not turn.
                varying.update(y for y, x in zip(node.outputs, ends) if x in inner)
        else:
            has_steps = isinstance(node.op, Quantize) or not all(map(is_continuous, varying.intersection(node.inputs)))
            is_passed = has_steps and isinstance(node.op, Quantize | Cast | Movement)
            varying.update(y for y in node.outputs if is_continuous(y) or (is_passed and y.dtype != BOOL))
    return varying


def varying_in(op: Control, region: Graph, is_varying: Sequence[bool]) -> set[Value]:
    """Given which of the region's operands vary. A loop's state varies if it does on any turn."""
    sources = {x for x, varies in zip(region.parameters, is_varying) if varies}
    while True:
        varying = varying_with(region.nodes, sources)
        carried = zip(region.parameters, region.results[1:]) if isinstance(op, While) else ()
        if not (more := {old for old, new in carried if new in varying} - sources):
            return varying
        sources |= more
