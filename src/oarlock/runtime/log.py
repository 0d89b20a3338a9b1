"""Debug logging: each op as it is created, given to a device's kernels, and run."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence

from oarlock.backends.device import REFERENCE, Device, Instance
from oarlock.ir.graph import Graph, Node
from oarlock.ir.ops.control import all_nodes
from oarlock.ir.types import TensorType
from oarlock.runtime.cost import Meter, signature

LOGGER = "oarlock"


def is_on() -> bool:
    """Importing `logging` takes time, and until someone has, nobody can be listening."""
    logging = sys.modules.get("logging")
    return logging is not None and logging.getLogger(LOGGER).isEnabledFor(logging.DEBUG)


def describe_plan(label: str, lowered: Graph, prepared: Graph, devices: Sequence[Device]) -> None:
    _debug(f"planning {label}")
    for node in all_nodes(lowered):
        _debug(f"created {node.op.name}: {_declared(node)}")
    for node in all_nodes(prepared):
        device = next((device.name for device in devices if device.has_kernel(node)), REFERENCE)
        _debug(f"placed {node.op.name} on {device}: {_declared(node)}")


def describe_shapes(how: str, shapes: Sequence[tuple[int, ...]]) -> None:
    """Of new shapes that no recording could be replayed for."""
    if is_on():
        _debug(f"{how} a segment for {', '.join(str(list(shape)) for shape in shapes)}")


class LoggingMeter(Meter):
    def record(self, device: str, instance: Instance, kernel: str, seconds: float) -> None:
        work = _described(instance.node, instance.inputs, instance.outputs)
        _debug(f"ran {instance.op.name} on {device} with {kernel} in {seconds * 1e3:.3f} ms: {work}")


def _declared(node: Node) -> str:
    return _described(node, (x.type for x in node.inputs), (x.type for x in node.outputs))


def _described(node: Node, inputs: Iterable[TensorType], outputs: Iterable[TensorType]) -> str:
    shapes = signature(inputs, outputs)
    return f"{shapes}, for {'; '.join(map(str, node.origins))}" if node.origins else shapes


def _debug(line: str) -> None:
    sys.modules["logging"].getLogger(LOGGER).debug("%s", line)
