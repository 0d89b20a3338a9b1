"""A Paddle program op by op, for people to look at."""

from __future__ import annotations

from collections.abc import Iterator

from oarlock.importers.listing import Assignment, Operation
from oarlock.importers.paddle.frame import Frame
from oarlock.importers.paddle.matching import Body, MatchedOp
from oarlock.importers.source import RANDOM_STATE
from oarlock.ir.builder import GraphBuilder


def operations(body: Body, within: str = "") -> Iterator[Operation]:
    for op, matched in zip(body.block.operations, body.ops):
        for inner in matched.bodies:
            yield from operations(inner, str(matched.origin))
        inner_results = (name for inner in matched.bodies for name in (*inner.block.results, *inner.writes))
        reads = (*(name for names in op.inputs.values() for name in names if name), *inner_results)
        yield Operation(matched.origin, reads, _results(matched), op.attributes, within)


def _results(matched: MatchedOp) -> tuple[str, ...]:
    return tuple(name for name in matched.writes if name not in (RANDOM_STATE, *(matched.shape_note or ())[:1]))


def lower_each_op(g: GraphBuilder, body: Body, frame: Frame, found: list[Assignment]) -> None:
    for matched in body.ops:
        frame.run(g, [matched])
        found += [
            Assignment(name, matched.origin, value) for name in _results(matched) if (value := frame.values.get(name))
        ]
