"""A program as boxes and arrows: as its file has it, and as it runs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from oarlock.backends.device import REFERENCE
from oarlock.importers.source import Declared
from oarlock.inspection.plans import PlanView
from oarlock.inspection.summary import Summary
from oarlock.ir.graph import Graph, Node, Value
from oarlock.ir.ops.control import Control
from oarlock.runtime.feeds import shown

_LONGEST_ATTRIBUTE = 200  # Characters.

# The colour of an op, by the first family that has a word of its name. Any other op is "maths".
_FAMILIES = {
    "product": "conv matmul dense linear attention rnn lstm gru recurrent einsum bmm gemm",
    "norm": "norm softmax",
    "window": "pool reduce mean sum interp resize upsample argm arg_m topk top_k",
    "activation": "relu sigmoid swish gelu tanh silu elu mish",
    "control": "while switch conditional select_ partial call",
    "movement": "shape transpose concat slice split squeeze flatten gather stack expand broadcast tile pad cast assign "
    "full fill lookup embedding getitem size",
}


@dataclass
class Tensor:
    name: str
    type: str
    box: int | None = None  # The one that makes it.


@dataclass
class Box:
    title: str
    kind: str  # A family, or "input", "output", "unsupported", "reference" or "view".
    inputs: list[Tensor] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)
    facts: dict[str, str] = field(default_factory=dict)
    attributes: dict[str, str] = field(default_factory=dict)
    origins: list[str] = field(default_factory=list)  # The file's ops that it stands for. They link the diagrams.
    flops: int = 0
    instruction: int | None = None


def file_diagram(summary: Summary) -> list[Box]:
    source, unsupported = summary.source, summary.source.unsupported()
    types = {(item.origin, item.name): str(item.value.type) for item in summary.assignments}
    latest = {name: Tensor(name, types.get((None, name), _typed(spec))) for name, spec in source.variables.items()}
    boxes = []
    for n, spec in enumerate(source.inputs):
        latest[spec.name].box = n
        boxes.append(Box(spec.name, "input", outputs=[latest[spec.name]]))
    listed, results = source.operations()
    for op in listed:
        type_ = op.origin.type
        box = Box(type_, "unsupported" if type_ in unsupported else _family(type_), origins=[str(op.origin)])
        box.inputs = [latest.get(name, Tensor(name, "")) for name in op.reads]
        box.outputs = [Tensor(name, types.get((op.origin, name), ""), len(boxes)) for name in op.writes]
        facts = {"where": op.origin.where, "within": op.within, "unsupported": unsupported.get(type_, "")}
        box.facts = {key: text for key, text in facts.items() if text}
        box.attributes = _shown_attributes(op.attributes)
        box.flops = summary.flops[op.origin] if summary.flops else 0
        latest |= {tensor.name: tensor for tensor in box.outputs}
        boxes.append(box)
    ends = [Box(spec.name, "output", [latest.get(x, Tensor(x, ""))]) for spec, x in zip(source.outputs, results)]
    return boxes + ends


def plan_diagram(view: PlanView, summary: Summary) -> list[Box]:
    numbers = {node: n for n, node in enumerate(view.instructions)}
    boxes: list[Box] = []
    tensors: dict[Value, Tensor] = {}

    def tensor(value: Value) -> Tensor:
        return tensors.get(value) or Tensor(value.name or "constant", str(value.type))

    def add_graph(graph: Graph, operands: Sequence[Tensor]) -> list[Tensor]:
        tensors.update(zip(graph.parameters, operands))
        for node in graph.nodes:
            inputs = list(map(tensor, node.inputs))
            if isinstance(node.op, Control):
                inputs = inputs[:1] + [x for region in node.op.regions for x in add_graph(region, inputs[1:])]
            add_node(node, inputs)
        return list(map(tensor, graph.results))

    def add_node(node: Node, inputs: list[Tensor]) -> None:
        box = Box(node.op.name, "control", inputs, origins=list(map(str, node.origins)), instruction=numbers.get(node))
        box.outputs = [Tensor(value.name, str(view.type_of(value)), len(boxes)) for value in node.outputs]
        if cost := view.instructions.get(node):
            box.kind = "reference" if cost.device == REFERENCE else _family(node.op.name.partition("+")[0])
            box.facts, box.flops = {"device": cost.device, "kernel": cost.kernel}, cost.flops
            if cost.number_type:
                box.facts["type"] = cost.number_type + f", with {cost.weight_type} weights" * bool(cost.weight_type)
            if cost.calls > 1:
                box.facts["calls"] = f"{cost.calls}, which the arithmetic is the sum of"
        elif not isinstance(node.op, Control):
            box.kind, box.facts = "view", {"kernel": "none: it needs no work, or this run did not reach it"}
        tensors.update(zip(node.outputs, box.outputs))
        boxes.append(box)

    for n, value in enumerate(view.graph.parameters):
        boxes.append(Box(value.name, "input", outputs=[Tensor(value.name, str(view.type_of(value)), n)]))
    results = add_graph(view.graph, [box.outputs[0] for box in boxes])
    return boxes + [Box(spec.name, "output", [result]) for spec, result in zip(summary.source.outputs, results)]


def _typed(spec: Declared) -> str:
    return f"{spec.dtype}{'[...]' if spec.shape is None else shown(spec.shape)}"


def _family(name: str) -> str:
    name = name.lower()
    found = (family for family, words in _FAMILIES.items() if any(word in name for word in words.split()))
    return "control" if name == "if" else next(found, "maths")


def _shown_attributes(attributes: Mapping[str, Any]) -> dict[str, str]:
    texts = {key: str(item) for key, item in sorted(attributes.items()) if not key.startswith(("op_", "@"))}
    return {key: text[:_LONGEST_ATTRIBUTE] + "…" * (len(text) > _LONGEST_ATTRIBUTE) for key, text in texts.items()}
