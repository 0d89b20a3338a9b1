"""A MindIR model op by op, for people to look at."""

from __future__ import annotations

from collections.abc import Callable

from oarlock.formats.mindir.records import Model
from oarlock.importers.listing import Assignment, Operation
from oarlock.importers.mindir.arguments import as_tensor, flattened
from oarlock.importers.mindir.calls import CallGraph
from oarlock.importers.mindir.evaluator import Evaluator, origin_of
from oarlock.importers.mindir.memory import Cell, Memory
from oarlock.importers.source import RANDOM_STATE, Source
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Value

_ORDERING_OPS = ("Load", "Depend", "UpdateState")  # They order side effects, and compute nothing.


def operations(source: Source, model: Model) -> tuple[list[Operation], list[str]]:
    meaning: dict[str, tuple[str, ...]] = {full: (weight.name,) for full, weight in model.weights.items()}
    meaning |= {full: (spec.name,) for full, spec in zip(model.main.inputs, source.inputs)}
    meaning |= {name: (function.output,) for name, function in model.functions.items()}

    def resolved(*names: str) -> tuple[str, ...]:
        return tuple(dict.fromkeys(item for name in names if name for item in meaning.get(name, (name,))))

    listed = []
    called = [function for function in model.functions.values() if function is not model.main]
    for function in (*reversed(called), model.main):
        for node in function.nodes:
            if node.operator in _ORDERING_OPS:
                meaning[node.output] = () if node.operator == "UpdateState" else resolved(*node.inputs[:1])
            elif node.operator == "MakeTuple":
                meaning[node.output] = resolved(*node.inputs)
            else:
                reads, within = resolved(node.callee, *node.inputs), "" if function is model.main else function.name
                listed.append(Operation(origin_of(node), reads, (node.output,), node.attributes, within))
    results = resolved(model.main.output) or ("",)
    count = len(source.outputs)
    return listed, list(results if len(results) == count else results[:1] * count)


def lower_each_op(
    g: GraphBuilder,
    source: Source,
    model: Model,
    calls: CallGraph,
    read: Callable[[str], Value],
    found: list[Assignment],
) -> None:
    def variable(name: str) -> Cell:
        return Cell(lambda _: read(name))

    weights = {full: variable(weight.name) for full, weight in model.weights.items()}
    evaluator = Evaluator(model, calls, g, weights | {RANDOM_STATE: variable(RANDOM_STATE)})
    nodes = {node.output: node for function in model.functions.values() for node in function.nodes}
    start, memory = len(found), Memory()
    returned = evaluator.evaluate(model.main, [variable(spec.name) for spec in source.inputs], memory)
    outputs = [as_tensor(g, item) for item in flattened(memory.read(g, returned))]
    unplaced = {item.name: item for item in found[start:]}
    del found[start:]
    for name, result in evaluator.seen.items():
        node = nodes[name]
        for full in node.inputs:
            if full in model.weights and (weight := unplaced.pop(model.weights[full].name, None)):
                found.append(weight)
        if node.operator not in (*_ORDERING_OPS, "MakeTuple"):
            item = result()
            parts = {f"[{n}]": part for n, part in enumerate(item)} if isinstance(item, tuple) else {"": item}
            found += [Assignment(name + at, origin_of(node), x) for at, x in parts.items() if isinstance(x, Value)]
    found += unplaced.values()
    for spec, value in zip(source.outputs, outputs):  # A branch or a loop may end the model, with no node after it.
        found.append(Assignment(spec.name, next(iter(value.node.origins), None) if value.node else None, value))
