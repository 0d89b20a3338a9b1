"""A program op by op, in its file's own terms, for people to look at. It needs no op to be supported."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from oarlock.importers.mindir.arguments import as_tensor
from oarlock.importers.mindir.evaluator import Evaluator, origin_of
from oarlock.importers.mindir.memory import Cell, Memory
from oarlock.importers.mindir.source import MindIRSource, _flattened
from oarlock.importers.paddle.binding import Body, Step
from oarlock.importers.paddle.frame import Frame
from oarlock.importers.paddle.source import PaddleSource
from oarlock.importers.source import RANDOM_STATE, Source
from oarlock.ir.builder import GraphBuilder
from oarlock.ir.graph import Origin, Value
from oarlock.ir.types import ListType

Read = Callable[[str], Value]

_ORDERING_OPS = ("Load", "Depend", "UpdateState")  # MindIR's. They order side effects, and compute nothing.


@dataclass(frozen=True)
class Operation:
    origin: Origin
    reads: tuple[str, ...]
    writes: tuple[str, ...]
    attributes: Mapping[str, Any]
    within: str = ""  # The branch, loop or function that holds it.


@dataclass(frozen=True)
class Assignment:
    """A variable taking a value. An input or a weight has no origin, and comes before the first op that reads it."""

    name: str
    origin: Origin | None
    value: Value


def operations(source: Source) -> tuple[list[Operation], list[str]]:
    """Every op, after those whose results it reads; and the variable that holds each of the model's outputs."""
    if isinstance(source, PaddleSource):
        return list(_paddle_operations(source._body, "")), source._output_variables
    assert isinstance(source, MindIRSource)
    return _mindir_operations(source)


def assignments(source: Source, g: GraphBuilder, read: Read) -> list[Assignment]:
    """Lowers the whole program, and gives every tensor outside branches and loops, each time that it is set."""
    found: list[Assignment] = []

    @cache
    def noted(name: str) -> Value:
        found.append(Assignment(name, None, read(name)))
        return found[-1].value

    for spec in source.inputs:
        noted(spec.name)
    if isinstance(source, PaddleSource):
        _lower_paddle(source, g, noted, found)
    else:
        assert isinstance(source, MindIRSource)
        _lower_mindir(source, g, noted, found)
    return [item for item in found if item.name != RANDOM_STATE and not isinstance(item.value.type, ListType)]


def _paddle_operations(body: Body, within: str) -> Iterator[Operation]:
    for op, step in zip(body.block.operations, body.steps):
        for inner in step.bodies:
            yield from _paddle_operations(inner, str(step.origin))
        inner_results = (name for inner in step.bodies for name in (*inner.block.results, *inner.writes))
        reads = (*(name for names in op.inputs.values() for name in names if name), *inner_results)
        yield Operation(step.origin, reads, _results(step), op.attributes, within)


def _results(step: Step) -> tuple[str, ...]:
    return tuple(name for name in step.writes if name not in (RANDOM_STATE, *(step.shape_note or ())[:1]))


def _lower_paddle(source: PaddleSource, g: GraphBuilder, read: Read, found: list[Assignment]) -> None:
    frame = Frame(source._program, lambda name: read(name) if name in source.variables else None, ChainMap())
    for step in source._body.steps:
        frame.run(g, [step])
        found += [Assignment(name, step.origin, value) for name in _results(step) if (value := frame.values.get(name))]


def _mindir_operations(source: MindIRSource) -> tuple[list[Operation], list[str]]:
    model = source._model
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


def _lower_mindir(source: MindIRSource, g: GraphBuilder, read: Read, found: list[Assignment]) -> None:
    def variable(name: str) -> Cell:
        return Cell(lambda _: read(name))

    model = source._model
    weights = {full: variable(weight.name) for full, weight in model.weights.items()}
    evaluator = Evaluator(model, source._calls, g, weights)
    nodes = {node.output: node for function in model.functions.values() for node in function.nodes}
    start, memory = len(found), Memory()
    returned = evaluator.evaluate(model.main, [variable(spec.name) for spec in source.inputs], memory)
    outputs = [as_tensor(g, item) for item in _flattened(memory.read(g, returned))]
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
