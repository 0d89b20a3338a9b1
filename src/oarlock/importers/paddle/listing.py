"""A Paddle program op by op, for people to look at."""

from __future__ import annotations

from collections.abc import Iterator

from oarlock.importers.listing import Assignment, Operation
from oarlock.importers.paddle.binding import Body, Step
from oarlock.importers.paddle.frame import Frame
from oarlock.importers.source import RANDOM_STATE
from oarlock.ir.builder import GraphBuilder


def operations(body: Body, within: str = "") -> Iterator[Operation]:
    for op, step in zip(body.block.operations, body.steps):
        for inner in step.bodies:
            yield from operations(inner, str(step.origin))
        inner_results = (name for inner in step.bodies for name in (*inner.block.results, *inner.writes))
        reads = (*(name for names in op.inputs.values() for name in names if name), *inner_results)
        yield Operation(step.origin, reads, _results(step), op.attributes, within)


def _results(step: Step) -> tuple[str, ...]:
    return tuple(name for name in step.writes if name not in (RANDOM_STATE, *(step.shape_note or ())[:1]))


def lower_each_op(g: GraphBuilder, body: Body, frame: Frame, found: list[Assignment]) -> None:
    for step in body.steps:
        frame.run(g, [step])
        found += [Assignment(name, step.origin, value) for name in _results(step) if (value := frame.values.get(name))]
