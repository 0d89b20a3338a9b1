"""Tells batch norm's running statistics from its scale and bias. Inference files store all four alike.

Whatever the format, the layer is (x - mean) * scale / sqrt(variance + epsilon) + bias, multiplied out in some way. So
the variance is what goes under a root, and the mean is what is subtracted without ever multiplying the data.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from oarlock.ir.graph import Node, Value
from oarlock.ir.ops.control import Control
from oarlock.ir.ops.elementwise import Elementwise

_BATCH_NORM = re.compile(r"batch_?norm|(^|_)a?bn", re.IGNORECASE)


def running_statistics(nodes: Sequence[Node], weights: Mapping[Value, frozenset[str]]) -> set[str]:
    """`weights` has the names behind each value that comes from weights alone."""
    behind = dict(weights)
    found: set[str] = set()
    subtracted: set[str] = set()
    factors: set[str] = set()
    for node in nodes:
        if isinstance(node.op, Control):
            for region in node.op.regions:
                inner = {new: behind[old] for new, old in zip(region.parameters, node.inputs[1:]) if old in behind}
                found |= running_statistics(region.nodes, inner)
            continue
        names = [behind.get(x, frozenset()) for x in node.inputs]
        reads_data = not all(x.is_constant or x in behind for x in node.inputs)
        if not reads_data:
            behind.update(dict.fromkeys(node.outputs, frozenset().union(*names)))
        if isinstance(node.op, Elementwise) and any(_BATCH_NORM.search(origin.type) for origin in node.origins):
            if node.op.function == "sqrt":
                found.update(names[0])
            elif node.op.function in ("sub", "neg"):
                subtracted.update(names[-1])
            elif node.op.function in ("mul", "div") and reads_data:
                factors.update(*names)
    return found | (subtracted - factors)
